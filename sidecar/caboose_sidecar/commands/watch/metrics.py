"""Which scalars to show, and their latest values in one attempt."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence

from caboose_sidecar.commands import chart
from caboose_sidecar.commands.watch.source import DaemonClient, NoSuchRun

_RELIST_SECONDS = 5.0
_REDRAW_SECONDS = 2.0
_LAST_LOOKS = 10
_WITH_BOTH_ENDS = 5  # the fewest `max_points` that keep a series' first and last point


class Metrics:
    def __init__(self, source: DaemonClient, run: str, started: float, chosen: Sequence[str]) -> None:
        self.started = started
        self.values: dict[str, float | None] = dict.fromkeys(chosen)
        self.unknown: dict[str, str] = {}  # by tag, the daemon's words, which name near matches
        self._source = source
        self._run = run
        self._relist_at = math.inf if chosen else -math.inf
        self._since: dict[str, float] = {}
        self._curve: tuple[str, list[float], list[float]] = "", [], []
        self._redraw_at = -math.inf

    def update(self, final: bool) -> None:
        if self._relist_at < (math.inf if final or not self.values else time.monotonic()):
            self.values = {
                tag: self.values.get(tag) for tag in self._source.get("tags", run=self._run)["main"]
            }
            self._relist_at = time.monotonic() + _RELIST_SECONDS
        self.unknown = {}
        for tag in self.values:
            try:
                # Steps may begin again, as a batch's number does, so newer points can lie below the highest.
                for _ in range(_LAST_LOOKS if final else 1):
                    if not self._read_newer(tag):
                        break
            except NoSuchRun as error:
                self.unknown[tag] = str(error)

    def update_curve(self, columns: int, final: bool) -> None:
        """That of the first scalar, with what earlier attempts have left of it."""
        tag = next((tag for tag, value in self.values.items() if value is not None), None)
        if tag is not None and (final or self._redraw_at < time.monotonic()):
            most = chart.POINTS_A_COLUMN * columns
            series = self._source.get("scalars", run=self._run, tag=tag, max_points=most)
            self._curve = tag, series["steps"], list(map(float, series["values"]))
            self._redraw_at = time.monotonic() + _REDRAW_SECONDS

    def curve(self, columns: int, rows: int) -> list[str]:
        return chart.small(*self._curve, columns, rows)

    def _read_newer(self, tag: str) -> bool:
        since = self._since.get(tag, self.started)
        series = self._source.get("scalars", run=self._run, tag=tag, since=since, max_points=_WITH_BOTH_ENDS)
        if series["steps"]:
            self.values[tag] = float(series["values"][-1])
            self._since[tag] = math.nextafter(series["times"][-1], math.inf)
        return bool(series["steps"])
