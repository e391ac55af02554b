"""Runs one source on a thread of its own, times it and records its health."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Callable, Mapping

from caboose_sidecar.hardware.report import HUNG_SECONDS, SourceHealth, State
from caboose_sidecar.hardware.source import Sample, Source, Trainer, Watch

logger = logging.getLogger(__name__)

SLOW_SECONDS = 2.0
# A rate needs two samples, and a short script should not wait a whole interval for the second.
FOLLOW_UP_SECONDS = 0.2
# Kernel counters move in ticks of 10 ms, so a rate over much less than this is noise.
MIN_GAP_SECONDS = 0.1


class Sampler(threading.Thread):
    def __init__(
        self,
        name: str,
        source: Source,
        interval: float,
        trainers: Callable[[], Mapping[Watch, Trainer]],
        publish: Callable[[str, Sample, float], None],
    ) -> None:
        """`publish` gets the name, a sample with an entry for every trainer, and the time it began."""
        super().__init__(name=f"hardware-{name}", daemon=True)
        self._source_name = name
        self._source = source
        self._interval = interval
        self._trainers = trainers
        self._publish = publish
        self._woken = threading.Event()
        self._stopped = threading.Event()
        # The thread replaces these whole, so that others can read them with no lock.
        self._health = SourceHealth("starting", "No sample has been taken yet.")
        self._busy_since: float | None = None
        self._known_tags: tuple[str, ...] = ()

    def wake(self) -> None:
        """Ask for a sample now, and another soon after."""
        self._woken.set()

    def stop(self) -> None:
        self._stopped.set()
        self._woken.set()

    def health(self) -> SourceHealth:
        health, since = self._health, self._busy_since
        busy = 0.0 if since is None else time.monotonic() - since
        # A source that is retrying after a fault keeps its own, more exact, account.
        if busy < SLOW_SECONDS or health.state in ("hung", "failed"):
            return health
        state: State = "slow" if busy < HUNG_SECONDS else "hung"
        detail = f"No answer for {busy:.0f} s."
        return SourceHealth(state, detail, dict.fromkeys(self._known_tags, detail), health.sample_seconds)

    def run(self) -> None:
        self._woken.set()
        while not self._stopped.is_set():
            woken = self._woken.is_set()
            if woken:
                self._woken.clear()
            began = time.monotonic()
            self._sample(began)
            due = began + (min(FOLLOW_UP_SECONDS, self._interval) if woken else self._interval)
            if self._woken.wait(due - time.monotonic()):
                due = began
            if due < (earliest := began + min(MIN_GAP_SECONDS, self._interval)):
                self._stopped.wait(earliest - time.monotonic())

    def _sample(self, began: float) -> None:
        trainers = self._trainers()
        self._busy_since = began
        try:
            sample = self._source.sample(trainers)
        except Exception as error:
            sample = Sample(f"Sampling failed: {type(error).__name__}: {error}", "failed")
            if sample.detail != self._health.detail:
                logger.exception("Hardware source %r failed", self._source_name)
        if self._stopped.is_set():
            return
        seconds = time.monotonic() - began

        for tag in sample.host.keys() - _finite(sample.host).keys():
            sample.unavailable[tag] = "The value is not a finite number."
        sample.host = _finite(sample.host)
        sample.runs = {watch: _finite(sample.runs.get(watch, {})) for watch in trainers}
        if sample.host:
            self._known_tags = tuple(sample.host)
        elif sample.state != "ok":
            sample.unavailable = dict.fromkeys(self._known_tags, sample.detail) | sample.unavailable
        if sample.state == "ok" and seconds >= SLOW_SECONDS:
            sample.state, sample.detail = "slow", f"The last sample took {seconds:.1f} s."

        self._health = SourceHealth(sample.state, sample.detail, sample.unavailable, seconds)
        self._busy_since = None
        self._publish(self._source_name, sample, began)


def _finite(values: Mapping[str, float]) -> dict[str, float]:
    return {tag: float(value) for tag, value in values.items() if math.isfinite(value)}
