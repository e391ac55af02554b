"""Weighted means of loss components over the micro-batches since they were last logged."""

from __future__ import annotations

import threading
from collections.abc import Mapping

TOTAL = "total"


class LossWindows:
    """One window for each name scope: its weight, and each component's sum of weight times value."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # re-entrant, as a signal handler may log
        self._windows: dict[str, tuple[float, dict[str, float]]] = {}

    def add(self, scope: str, components: Mapping[str, float], weight: float) -> None:
        with self._lock:
            weights, sums = self._windows.get(scope) or (0.0, {})
            for name, value in components.items():
                sums[name] = sums.get(name, 0.0) + weight * value
            if TOTAL not in components:
                sums[TOTAL] = sums.get(TOTAL, 0.0) + weight * sum(components.values())
            self._windows[scope] = weights + weight, sums

    def take(self, scope: str) -> dict[str, float]:
        """The window's means, which closes it."""
        with self._lock:
            weights, sums = self._windows.pop(scope, (0.0, {}))
        return {name: value / weights for name, value in sums.items()}

    def open_scopes(self) -> list[str]:
        return list(self._windows)

    def state(self) -> dict[str, dict[str, object]]:
        with self._lock:
            windows = self._windows.items()
            return {scope: {"weight": weights, "sums": dict(sums)} for scope, (weights, sums) in windows}

    def restore(self, scope: str, weight: float, sums: Mapping[str, float]) -> None:
        if not weight > 0:
            raise ValueError("a loss window's weight must be positive")
        self._windows[scope] = weight, {str(name): float(value) for name, value in sums.items()}
