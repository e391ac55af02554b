"""When a stream took its steps, in a space that does not grow with their number."""

from __future__ import annotations

import heapq
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from caboose._shared.records import COUNTED, EVALUATION_PHASES, TIME_GIVEN, TRAINING_PHASE, Progress
from caboose_sidecar.tag_roles import of_evaluation

LEAST_PAUSE_SECONDS = 1.0
MOST_PAUSES = 32
_MOST_MARKS = 64
_LEAST_SPACING = 0.25
_LATEST_TIME = 1e10  # so that no difference of times is infinite, which JSON cannot hold


class Pause(NamedTuple):
    seconds: float
    start: float
    step: int  # the one before it
    next_step: int


class StepTimes(Struct, omit_defaults=True):
    """Of one count of steps. A move is a record with another step than the record before."""

    marks: list[tuple[float, int]] = []  # times with the highest step so far; the first two and the last stay
    pauses: list[Pause] = []  # the longest times between two moves, apart from those with an evaluation
    moves: int = 0
    step: int = 0  # the latest, which is lower if it begins again in each epoch
    spacing: float = _LEAST_SPACING  # of the marks
    evaluated_at: float = 0.0

    def take(self, times: Any, steps: Any, evaluations: Any) -> None:
        """Each array is in the order of time."""
        if not self.marks:
            self.marks, self.step = [(float(times[0]), int(steps[0]))], int(steps[0])
        last_time, highest = self.marks[-1]
        is_move = steps != np.append(self.step, steps[:-1])
        times = np.maximum.accumulate(np.append(last_time, times[is_move]))
        steps = np.append(self.step, steps[is_move])
        self.moves, self.step = self.moves + len(steps) - 1, int(steps[-1])

        gaps = np.diff(times)
        so_far = np.sort(np.append(evaluations, self.evaluated_at)).searchsorted(times, "right")
        long = np.flatnonzero((gaps > LEAST_PAUSE_SECONDS) & (np.diff(so_far) == 0))
        pauses = (Pause(float(gaps[n]), float(times[n]), int(steps[n]), int(steps[n + 1])) for n in long)
        self.pauses = heapq.nlargest(MOST_PAUSES, [*self.pauses, *pauses])

        earlier_times, earlier_steps = zip(*self.marks, strict=True)
        reached = np.maximum.accumulate(np.append(highest, steps[1:]))
        self._mark(np.append(earlier_times, times[1:]), np.append(earlier_steps, reached[1:]))

    def _mark(self, times: Any, steps: Any) -> None:
        while times[-1] - times[0] > _MOST_MARKS * self.spacing:
            self.spacing *= 2
        is_kept = np.diff((times - times[0]) // self.spacing, prepend=-1) > 0
        is_kept[:2] = is_kept[-1] = True
        self.marks = list(zip(times[is_kept].tolist(), steps[is_kept].tolist(), strict=True))


class NewSteps:
    """What one block of events has of a stream. Its scalars are read by their tags, so it sorts them."""

    def __init__(self) -> None:
        self._pieces: defaultdict[str, list[tuple[Any, Any]]] = defaultdict(list)
        self._progress: list[Progress] = []
        self._evaluations: list[float] = []

    def add_scalars(self, tags: list[str], times: Any, steps: Any, flags: int) -> None:
        if not flags & TIME_GIVEN:
            self._pieces["counted" if flags & COUNTED else "given"].append((times, steps))
            if any(map(of_evaluation, tags)):
                self._evaluations += times.tolist()

    def add_progress(self, progress: Progress) -> None:
        if progress.phase == TRAINING_PHASE:
            self._progress.append(progress)
        elif progress.phase.lower().startswith(EVALUATION_PHASES):
            self._evaluations.append(progress.time)

    def add_to(self, counts: dict[str, StepTimes]) -> None:
        if progress := self._progress:
            self._pieces["progress"].append(([p.time for p in progress], [p.step for p in progress]))
        for name, pieces in self._pieces.items():
            times, steps = map(np.concatenate, zip(*pieces, strict=True))
            times = times.clip(0, _LATEST_TIME)
            order = times.argsort(kind="stable")
            counts.setdefault(name, StepTimes()).take(times[order], steps[order], self._evaluations)
        for each in counts.values():
            each.evaluated_at = max([each.evaluated_at, *self._evaluations])
