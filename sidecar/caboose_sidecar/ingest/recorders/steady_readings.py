"""Joins the windows in which a hardware reading does not change, so that a month takes little disk."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from caboose_sidecar.hardware.window import Window
from caboose_sidecar.readings import Unit, reading_of

_YOUNG_SECONDS = 60.0  # until this age, every window is recorded
_MOST_JOINED = 12
_LEAST_SHARE = 0.05
# A reading has changed if it has moved by that share of itself, and by more than this.
# In any other unit, every move is a change.
_LEAST_MOVES = {
    Unit.PERCENT: 5.0,
    Unit.GIB: 0.01,
    Unit.MIB_PER_SECOND: 1.0,
    Unit.WATTS: 5.0,
    Unit.CELSIUS: 2.0,
    Unit.MHZ: 50.0,
    Unit.JOULES: float("inf"),  # a total, which always grows
}


class Readings(NamedTuple):
    values: dict[str, float]
    time: float
    step: int
    is_partial: bool = False  # the readings that it lacks still stand


def _has_changed(tag: str, before: float, now: float) -> bool:
    least = _LEAST_MOVES.get(reading.unit) if (reading := reading_of(tag)) else None
    return before != now if least is None else abs(now - before) > max(least, _LEAST_SHARE * abs(before))


@dataclass
class _Series:
    level: float  # as last recorded
    steady_windows: int = 0  # recorded since the last change
    held: list[float] = field(default_factory=list)


class SteadyReadings:
    """A reading's change is recorded at once. After it, the number of windows in its points doubles.

    All readings are recorded together at a fixed interval, and whenever one appears or goes.
    """

    def __init__(self) -> None:
        self._first_time: float | None = None
        self._series: dict[str, _Series] = {}
        self._last = Readings({}, 0.0, 0)
        self._windows_since_whole = 0

    def take(self, window: Readings) -> list[Readings]:
        """The points that are to be recorded now."""
        self._first_time = self._first_time or window.time
        points, values = [], window.values
        if values.keys() != self._series.keys():
            points, self._series = self.flush(), {}
        known = self._series
        changed = [
            tag for tag in values if tag not in known or _has_changed(tag, known[tag].level, values[tag])
        ]
        points += self._record(tag for tag in changed if tag in known)
        known.update({tag: _Series(values[tag], steady_windows=-1) for tag in changed})
        for tag, value in values.items():
            known[tag].held.append(value)

        self._last, self._windows_since_whole = window, self._windows_since_whole + 1
        is_young = window.time - self._first_time < _YOUNG_SECONDS
        if is_young or self._windows_since_whole >= _MOST_JOINED:
            self._windows_since_whole = 0
            return points + self._record(values)
        return points + self._record(
            tag for tag in values if len(known[tag].held) >= known[tag].steady_windows
        )

    def flush(self) -> list[Readings]:
        return self._record(self._series)

    def _record(self, tags: Iterable[str]) -> list[Readings]:
        """One point with what is held of those readings, if anything is."""
        values = {}
        for tag in tags:
            if (series := self._series[tag]).held:
                joined = Window(fresh_seconds=0)
                for value in series.held:
                    joined.add({tag: value}, 0)
                series.level = joined.take(0)[tag]
                series.steady_windows += len(series.held)
                series.held, values[tag] = [], series.level
        is_partial = len(values) < len(self._series)
        return [self._last._replace(values=values, is_partial=is_partial)] if values else []
