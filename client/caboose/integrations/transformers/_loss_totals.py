"""One rank's loss terms since the last log or over one evaluation, averaged both ways that Trainer may.

A callback is not told which way: that depends on the Trainer's class and on its `compute_loss`. So both are
kept, as two *views*, and `LossBreakdown` finds the one that gives Trainer's own number.
"""

from __future__ import annotations

from collections import deque
from typing import Any, NamedTuple

from caboose.integrations.transformers._device_sums import DeviceSums, Row

# In training and in evaluation, the first view is the plain mean.
MEAN, OTHER = 0, 1

# A step that raised never ends, and its model may go on to run under another Trainer.
_MOST_FORWARDS_A_STEP = 1 << 14


class Totals(NamedTuple):
    """One rank's terms as plain numbers. Those of all ranks add up, and an average is a sum over a count."""

    sums: list[dict[str, float]]
    counts: list[float]
    epsilon: float


def _read(sums: DeviceSums, counts: list[float]) -> Totals:
    views: list[dict[str, float]] = [{}, {}]
    for name, value, weights in sums.read():
        for view, weight in zip(views, weights, strict=True):
            view[name] = view.get(name, 0.0) + (weight * value if weight else 0.0)
    return Totals(views, counts, sums.epsilon)


def averages(by_rank: list[Totals]) -> list[dict[str, float]]:
    views = []
    for view in (MEAN, OTHER):
        count = sum(totals.counts[view] for totals in by_rank) or 1
        means: dict[str, float] = {}
        for totals in by_rank:
            for name, value in totals.sums[view].items():
                means[name] = means.get(name, 0.0) + value / count
        views.append(means)
    return views


class TrainingTotals:
    """A step is the mean of its micro-batches, or else their sum, if they share a count of items."""

    def __init__(self) -> None:
        self.steps = 0
        self.in_step = False
        self.micro_batches = 1
        self.found: deque[Row] = deque(maxlen=_MOST_FORWARDS_A_STEP)
        self.added: deque[Row] = deque(maxlen=_MOST_FORWARDS_A_STEP)
        self._sums = DeviceSums()

    def end_step(self) -> None:
        # DataParallel's replicas, and losses that run the model twice, make several forwards a micro-batch.
        forwards = max(len(self.found), self.micro_batches)
        for rows, count in ((self.found, forwards), (self.added, self.micro_batches)):
            for row in rows:
                self._sums.add(row, (1 / count, 1))
            rows.clear()
        self.steps += 1
        self.in_step, self.micro_batches = False, 1

    def take(self) -> Totals:
        sums, steps = self._sums, self.steps
        self._sums, self.steps = DeviceSums(), 0
        return _read(sums, [steps, steps])


class EvaluationTotals:
    """A batch counts by its examples, or else, as under Seq2SeqTrainer, as much as any other."""

    def __init__(self) -> None:
        # Nothing announces an evaluation, so a forward counts only once Trainer reports its batch.
        self._found: dict[object, Row] = {}
        self._added: dict[tuple[str, ...], Row] = {}
        self.restart()

    def restart(self) -> None:
        self._sums = DeviceSums()
        self._examples = self._batches = 0

    def offer_found(self, device: Any, row: Row | None) -> None:
        """One for each device, where DataParallel has a replica."""
        if row is None:
            self._found.pop(device, None)
        else:
            self._found[device] = row

    def offer_added(self, row: Row) -> None:
        self._added[row.names] = row

    def end_batch(self, examples: int) -> None:
        for row in self._found.values():
            self._sums.add(row, (examples / len(self._found), 1 / len(self._found)))
        for row in self._added.values():
            self._sums.add(row, (examples, 1))
        self._found, self._added = {}, {}
        self._examples += examples
        self._batches += 1

    def take(self) -> Totals:
        sums, counts = self._sums, [float(self._examples), float(self._batches)]
        self.restart()
        return _read(sums, counts)
