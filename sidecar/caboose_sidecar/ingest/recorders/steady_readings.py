"""Joins the windows of hardware readings in which nothing changes, so that a month takes little disk."""

from __future__ import annotations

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


def _has_changed(tag: str, before: float, now: float) -> bool:
    least = _LEAST_MOVES.get(reading.unit) if (reading := reading_of(tag)) else None
    return before != now if least is None else abs(now - before) > max(least, _LEAST_SHARE * abs(before))


class SteadyReadings:
    """A change is recorded at once. After it, the number of windows in a point doubles, up to a limit."""

    def __init__(self) -> None:
        self._first_time: float | None = None
        self._level: dict[str, float] = {}  # as last recorded
        self._steady_windows = 0  # recorded since the last change
        self._held: list[Readings] = []

    def take(self, window: Readings) -> list[Readings]:
        """The points that are to be recorded now."""
        self._first_time = self._first_time or window.time
        is_steady = window.values.keys() == self._level.keys() and not any(
            _has_changed(tag, self._level[tag], value) for tag, value in window.values.items()
        )
        if not is_steady or window.time - self._first_time < _YOUNG_SECONDS:
            points = [*self.flush(), window]
            self._level, self._steady_windows = window.values, self._steady_windows + 1 if is_steady else 0
            return points
        self._held.append(window)
        return self.flush() if len(self._held) >= min(self._steady_windows, _MOST_JOINED) else []

    def flush(self) -> list[Readings]:
        held, self._held = self._held, []
        if not held:
            return []
        joined = Window(fresh_seconds=0)
        for each in held:
            joined.add(each.values, each.time)
        self._level, self._steady_windows = joined.take(0), self._steady_windows + len(held)
        return [held[-1]._replace(values=self._level)]
