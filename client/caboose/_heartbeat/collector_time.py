"""How long the garbage collector runs.

A callback written in Python would also run a signal's handler, and the collector discards what a callback
raises: a Ctrl-C during a collection would be lost. So the callback is put together from built-in callables.
"""

from __future__ import annotations

import gc
import time
from collections import deque
from functools import partial
from itertools import accumulate

_MOST_TIMED_A_SECOND = 3000  # collections; timing one takes a third of a microsecond
_starts, _stops = deque([0], maxlen=1), deque([0], maxlen=1)  # each holds the sum of those times


def _adding_the_time(total: deque[int]) -> property:
    return property(partial(next, map(total.append, accumulate(iter(time.monotonic_ns, None)))))


class _Phases:
    """The collector calls `callback(phase, info)`, which here reads the attribute of that name."""

    start = _adding_the_time(_starts)
    stop = _adding_the_time(_stops)


_callback = partial(getattr, _Phases())


class CollectorTimer:
    """Where collections are so frequent that timing all would show, it times every eighth period."""

    def __init__(self) -> None:
        self._total = self._collections = self._periods = 0
        self._share = 0.0

    def seconds_in(self, period: float) -> float:
        """Of the seconds since the last call."""
        total, collections = _stops[0] - _starts[0], gc.get_stats()[0]["collections"]
        if _callback in gc.callbacks:
            share = (total - self._total) / 1e9 / period
            self._share = share if 0 <= share <= 1 else 0.0  # a reading fell into a collection
        self._periods += 1
        is_skipped = collections - self._collections > _MOST_TIMED_A_SECOND * period and self._periods % 8
        self._total, self._collections = total, collections
        if is_skipped and gc.callbacks == [_callback]:  # the collector may be going through any others
            gc.callbacks.remove(_callback)
        elif not is_skipped and _callback not in gc.callbacks:
            gc.callbacks.insert(0, _callback)  # first, as the trainer may `pop` its own
        return self._share * period
