"""Turns counters that only grow into rates."""

from __future__ import annotations

from collections.abc import Mapping


class Rates:
    def __init__(self) -> None:
        self._counters: Mapping[str, float] = {}
        self._read_at = 0.0

    def update(self, counters: Mapping[str, float], now: float) -> dict[str, float]:
        """Each counter's gain a second. One that is new, has wrapped or was reset has none this time."""
        before, seconds = self._counters, now - self._read_at
        self._counters, self._read_at = counters, now
        return {
            name: (value - before[name]) / seconds
            for name, value in counters.items()
            if name in before and value >= before[name] and seconds > 0
        }
