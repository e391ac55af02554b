"""Tokens and operations a second, from one stream's progress. A resume is a new stream, so it counts anew."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Sequence

from caboose._shared.records import EVALUATION_PHASES, TRAINING_PHASE, Progress
from caboose_sidecar.events.scalar_events import ScalarTable
from caboose_sidecar.readings import MFU_TAG, PEAK_TAG, TOKENS_TAG
from caboose_sidecar.tag_roles import of_evaluation


class _Rate:
    """Of a count that grows. It leaves out an interval with an evaluation, unless each has one."""

    def __init__(self) -> None:
        self.last: tuple[float, float] | None = None  # the count and its time
        self._was_paused = False
        self._amount = self._seconds = 0.0

    def reach(self, count: float, time: float, evaluated_at: float, weight: float = 1.0) -> None:
        before, then = self.last or (count, time)
        if count > before and time > then:
            if evaluated_at <= then or self._was_paused:
                self._amount += weight * (count - before)
                self._seconds += time - then
            self._was_paused = evaluated_at > then
        if count != before or not self.last:
            self.last = count, time

    def take(self) -> float | None:
        amount, seconds, self._amount, self._seconds = self._amount, self._seconds, 0.0, 0.0
        return amount / seconds if seconds else None


class Throughput:
    def __init__(self) -> None:
        self._tokens, self._operations = _Rate(), _Rate()
        self._flops: float | None = None  # the rank's share of a step's, as last told
        self._evaluated_at = 0.0

    def observe(self, tables: Sequence[ScalarTable], progress: Sequence[Progress]) -> None:
        if not (self._flops or self._tokens.last or any(p.flops or p.tokens is not None for p in progress)):
            return
        evaluations = [each.time for each in progress if each.phase.lower().startswith(EVALUATION_PHASES)]
        for tags, rows in (part for table in tables for part in table.by_tags()):
            evaluations += rows.times.tolist() if any(map(of_evaluation, tags)) else []
        evaluations = sorted([self._evaluated_at, *evaluations])
        for each in (each for each in progress if each.phase == TRAINING_PHASE):
            evaluated_at = evaluations[max(bisect.bisect(evaluations, each.time) - 1, 0)]
            if each.tokens is not None:
                self._tokens.reach(each.tokens, each.time, evaluated_at)
            self._flops = each.flops or self._flops
            if self._flops:
                self._operations.reach(each.step, each.time, evaluated_at, self._flops)
        self._evaluated_at = evaluations[-1]

    def take(self, gpus_of_rank: Callable[[], tuple[float, float] | None]) -> dict[str, float]:
        """Since the last take. `gpus_of_rank` gives their number and the peak of each, if it knows them."""
        values = {TOKENS_TAG: rate} if (rate := self._tokens.take()) else {}
        if (rate := self._operations.take()) and (gpus := gpus_of_rank()):
            count, peak = gpus
            values |= {MFU_TAG: 100 * rate / (count * peak * 1e12), PEAK_TAG: peak}
        return values
