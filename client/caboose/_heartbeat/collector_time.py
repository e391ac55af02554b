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

_starts, _stops = deque([0], maxlen=1), deque([0], maxlen=1)  # each holds the sum of those times


def _adding_the_time(total: deque[int]) -> property:
    return property(partial(next, map(total.append, accumulate(iter(time.monotonic_ns, None)))))


class _Phases:
    """The collector calls `callback(phase, info)`, which here reads the attribute of that name."""

    start = _adding_the_time(_starts)
    stop = _adding_the_time(_stops)


_callback = partial(getattr, _Phases())


def collector_seconds() -> float:
    """Only the difference of two readings has a meaning, and none if one was taken during a collection."""
    if _callback not in gc.callbacks:
        gc.callbacks.insert(0, _callback)  # first, as the trainer may `pop` its own
    return (_stops[0] - _starts[0]) / 1e9
