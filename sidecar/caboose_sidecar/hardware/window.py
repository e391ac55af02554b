"""Folds one source's samples into the one value a tag that is recorded."""

from __future__ import annotations

from collections.abc import Mapping

# A tag ends in its unit, and the unit says how it folds. The first match wins; the rest take the mean.
_LAST = ("_count", "_flag", "_code", "_joules")
_LOWEST = ("available_gib",)
_PEAK = ("_gib", "memory_percent", "used_percent")


class Window:
    """Constant in size however long it stays open. Its owner does the locking."""

    def __init__(self, fresh_seconds: float) -> None:
        self._fresh_seconds = fresh_seconds
        self._folded: dict[str, tuple[float, int]] = {}  # the value so far, and of how many samples
        self._latest: Mapping[str, float] = {}
        self.sampled_at = 0.0

    def add(self, values: Mapping[str, float], sampled_at: float) -> None:
        self._latest, self.sampled_at = values, sampled_at
        for tag, value in values.items():
            so_far, count = self._folded.get(tag, (value, 0))
            self._folded[tag] = _fold(tag, so_far, count, value), count + 1

    def latest(self, now: float) -> dict[str, float]:
        """The last sample, unless it has gone stale."""
        return dict(self._latest) if now - self.sampled_at <= self._fresh_seconds else {}

    def take(self, now: float) -> dict[str, float]:
        folded, self._folded = self._folded, {}
        return {tag: value for tag, (value, _) in folded.items()} or self.latest(now)


def _fold(tag: str, so_far: float, count: int, value: float) -> float:
    if tag.endswith(_LAST):
        return value
    if tag.endswith(_LOWEST):
        return min(so_far, value)
    if tag.endswith(_PEAK):
        return max(so_far, value)
    return so_far + (value - so_far) / (count + 1)
