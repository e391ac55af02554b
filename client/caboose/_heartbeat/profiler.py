"""Samples the stacks of the threads that opened this process's runs. It runs on the sender's thread.

A sample has to wait for the GIL, so it stands for all the time since the sample before.
"""

from __future__ import annotations

import math
import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Collection

from caboose._heartbeat import counters
from caboose._heartbeat.activities import Stack, place_of, stack_of
from caboose._heartbeat.collector_time import CollectorTimer
from caboose._shared import os_threads
from caboose._shared.profile import (
    LONGEST_NAME,
    LONGEST_WINDOW_SECONDS,
    MOST_PLACES,
    Activity,
    Profile,
    TimeSpent,
)
from caboose._shared.text import to_text

SAMPLE_SECONDS = 0.125
_WINDOW_SECONDS = 4.0  # a window grows with its run's age
_LEAST_WINDOW_SECONDS = 2.0
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2

_Place = tuple[Activity, str, str]


def is_wanted() -> bool:
    """Without the GIL, a thread's frames can be freed while another reads them."""
    is_off = os.environ.get("CABOOSE_PROFILE", "").strip().lower() in ("0", "false", "no", "off")
    return not is_off and getattr(sys, "_is_gil_enabled", lambda: True)()


class Profiler:
    """Of one stream. Make it on the thread that it is to watch."""

    def __init__(self, current_step: Callable[[], int], is_resting: Callable[[], bool]) -> None:
        self.thread = os_threads.thread_id()
        self._native_thread = os_threads.native_thread_id()
        self._current_step, self._is_resting = current_step, is_resting
        self._workers = counters.LoaderWorkers()
        self._step: int | None = None
        self._seen_at: dict[Activity, int] = {}
        self._has_moved = False
        self._age = self._quiet = 0.0
        self._totals: counters.ProcessTotals | None = None
        self._finished: Profile | None = None
        self._clear()

    def _clear(self) -> None:
        self._places: dict[_Place, TimeSpent] = {}
        self._occasions: Counter[Activity] = Counter()
        self._seconds, self._moves, self._first_step = 0.0, 0, self._step

    def add(self, place: _Place, seconds: float, collecting: float) -> None:
        step, before = self._current_step(), self._step
        self._step = step
        if before is None:
            self._totals, self._first_step = counters.totals(self._native_thread), step
            return
        spent = self._places.get(place) or self._places.setdefault(place, TimeSpent(*place))
        spent.seconds += seconds
        spent.collecting += collecting
        if self._seen_at.get(place[0]) != step:
            self._seen_at[place[0]] = step
            self._occasions[place[0]] += 1
        self._seconds += seconds
        self._age += seconds
        self._quiet = self._quiet + seconds if step == before else 0.0
        if step != before and not self._has_moved:  # the start-up has a window of its own, with no move
            self._has_moved = True
            self._end_window()
            return
        self._moves += step != before
        if self._seconds >= min(max(self._age / 30, _WINDOW_SECONDS), LONGEST_WINDOW_SECONDS):
            self._end_window()

    def take(self, is_last: bool) -> Profile | None:
        if is_last and self._finished is None and self._seconds >= _LEAST_WINDOW_SECONDS:
            self._end_window()
        finished, self._finished = self._finished, None
        return finished

    def _end_window(self) -> None:
        before, self._totals = self._totals, counters.totals(self._native_thread)
        if before and self._seconds >= _LEAST_WINDOW_SECONDS:
            workers, worker_cores = self._workers.read()
            self._finished = Profile(
                time=time.time(),
                step=self._step or 0,
                seconds=round(self._seconds, 3),
                first_step=self._first_step or 0,
                places=_largest(self._places.values()),
                occasions=dict(self._occasions),
                moves=self._moves,
                quiet=round(self._quiet, 3),
                resting=self._is_resting(),
                cores=counters.cores(),
                workers=workers,
                worker_cores=worker_cores and round(worker_cores, 2),
                groups=counters.collectives(),
                has_cuda=counters.has_started_cuda(),
                gpus=counters.gpus_in_use(),
            )
            for name, now, then in zip(before._fields, self._totals, before, strict=True):
                if now is not None and then is not None:
                    setattr(self._finished, name, round(max(now - then, 0), 3))
        self._clear()


def _largest(places: Collection[TimeSpent]) -> list[TimeSpent]:
    """The others keep only their activities."""
    ordered = sorted(places, key=lambda each: -each.seconds)
    rest: dict[Activity, TimeSpent] = {}
    for each in ordered[MOST_PLACES:]:
        total = rest.setdefault(each.activity, TimeSpent(each.activity, "", ""))
        total.seconds += each.seconds
        total.collecting += each.collecting
    return [
        TimeSpent(
            each.activity,
            to_text(each.line)[-LONGEST_NAME:],
            to_text(each.function)[-LONGEST_NAME:],
            round(each.seconds, 3),
            round(each.collecting, 3),
        )
        for each in (*ordered[:MOST_PLACES], *rest.values())
    ]


class StackSampler:
    """One for the process, so that many open runs cost one reading of a stack."""

    def __init__(self) -> None:
        self.due = 0.0
        self._before = time.monotonic()
        self._collector = CollectorTimer()
        self._count = 0

    def sample(self, profilers: Collection[Profiler]) -> None:
        try:
            with os_threads.collector_paused():
                stacks = _stacks_of({each.thread for each in profilers})
        except Exception:  # an audit hook forbids the reading of frames
            self.due = math.inf
            return
        places = {thread: place_of(stack) for thread, stack in stacks.items()}
        then, now = self._before, time.monotonic()
        self._before, collecting = now, self._collector.seconds_in(max(now - then, 1e-9))
        for each in profilers:
            if place := places.get(each.thread):
                each.add(place, now - then, collecting)
        # At an even pace, the samples could fall on the same part of every step.
        self._count += 1
        self.due = now + SAMPLE_SECONDS * (0.5 + self._count * _GOLDEN_RATIO % 1)


def _stacks_of(threads: set[int]) -> dict[int, Stack]:
    """No frame outlives this call, as one would keep its tensors alive."""
    return {thread: stack_of(frame) for thread, frame in sys._current_frames().items() if thread in threads}
