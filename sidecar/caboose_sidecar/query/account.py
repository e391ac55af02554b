"""Where a run's time has gone, from the start of its first launch that shows to now or its end."""

from __future__ import annotations

import bisect
import itertools
import math
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from caboose_sidecar.durations import spoken
from caboose_sidecar.index.step_times import LEAST_PAUSE_SECONDS, MOST_PAUSES, Pause, StepTimes
from caboose_sidecar.index.stream_summary import StreamSummary
from caboose_sidecar.query import profiles, runs
from caboose_sidecar.query.attempts.guess import Verdict
from caboose_sidecar.query.attempts.history import History
from caboose_sidecar.query.attempts.judging import Attempt
from caboose_sidecar.query.states import LIVE_STATES, Liveness

PARTS = ("starting", "training", "redone", "stalled", "down")
_TIMES_THE_USUAL = 5
_WORK = ("evaluation", "checkpoint", "compiling")

_SecondsOfWork = Callable[[Pause], float]


@dataclass
class AttemptAccount:
    attempt: int
    started: float
    ended: float
    seconds: dict[str, float]  # `down` came before `started`
    steps_redone: int


@dataclass
class CheckpointAdvice:
    save_seconds: float  # a save that is shorter than a sample of the stack counts as a whole one
    every_seconds: float
    every_steps: int


@dataclass
class Account:
    seconds: dict[str, float]
    goodput: float
    restarts: int
    steps_redone: int
    checkpoints: CheckpointAdvice | None
    attempts: list[AttemptAccount]

    def __str__(self) -> str:
        rest = {name: each for name, each in self.seconds.items() if name != "training" and each >= 0.001}
        parts = ", ".join(f"{name} {spoken(rest[name])}" for name in sorted(rest, key=lambda n: -rest[n]))
        text = f"Training took {self.goodput:.0%} of {spoken(sum(self.seconds.values()))} in all"
        text += f" ({parts})." if parts else "."
        if self.restarts:
            cost = sum(each.seconds["down"] + each.seconds["starting"] for each in self.attempts[1:])
            restarts = "1 restart" if self.restarts == 1 else f"{self.restarts:,} restarts"
            steps = "1 step was" if self.steps_redone == 1 else f"{self.steps_redone:,} steps were"
            text += f" {restarts} cost {spoken(cost + self.seconds['redone'])}, and {steps} redone."
        if advice := self.checkpoints:
            text += (
                f" A save takes up to {spoken(advice.save_seconds)}, so one every"
                f" {spoken(advice.every_seconds)} ({advice.every_steps:,} steps) would cost less."
            )
        return text


class _Steps:
    """When one attempt took its steps, by the rank and the count of steps that moved most often."""

    def __init__(self, attempt: Attempt) -> None:
        found = {
            (rank, name): [
                (stream, summary)
                for opening in openings
                for stream, summary in opening.streams.items()
                if name in summary.step_times
            ]
            for rank, openings in sorted(attempt.launch.openings.items())
            for name in ("progress", "given", "counted")
        }
        self.rank, name = max(found, key=lambda key: sum(s.step_times[key[1]].moves for _, s in found[key]))
        self.streams: dict[str, StreamSummary] = dict(found[self.rank, name])
        counts: list[StepTimes] = [each.step_times[name] for each in self.streams.values()]
        self.moves = sum(each.moves for each in counts)
        self.pauses = sorted((pause for each in counts for pause in each.pauses), reverse=True)
        self.marks = sorted(mark for each in counts for mark in each.marks)
        self.base = attempt.kept_step  # the step that it went on from
        if self.moves:
            longest = self.pauses[: self.moves // 2]
            seconds = self.marks[-1][0] - self.marks[0][0] - sum(each.seconds for each in longest)
            self.usual = max(seconds, 0) / (self.moves - len(longest))  # from one move to the next
            (_, first), (_, second), (_, last) = self.marks[0], self.marks[1], self.marks[-1]
            self.stride = max((last - second) / (self.moves - 1) if self.moves > 1 else last - first, 1)
            self.base = first - 1 if self.base is None and attempt.number > 1 else self.base
            self.evaluated_at = max(each.evaluated_at for each in counts)
            # Pauses that are too many to keep belong to the script.
            common = self.pauses[-1].seconds if len(self.pauses) >= MOST_PAUSES else 0
            self.limit = max(LEAST_PAUSE_SECONDS, _TIMES_THE_USUAL * self.usual, 3 * common)

    def began(self) -> float:
        """A record that a long pause follows came before the loop. Any other ended some steps."""
        (at, first), (next_at, _) = self.marks[:2]
        if next_at - at > self.limit:
            return next_at - self.usual
        steps = first - self.base if self.base is not None else max(first, 1)
        return at - self.usual * min(max(steps / self.stride, 0), 1)

    def left(self, step: int) -> float:
        """When the step after that one began, so a checkpoint counts with the step that it saves."""
        ends = [
            mark
            for seconds, start, before, after in self.pauses
            for mark in ((start, before), (start + max(seconds - self.usual, 0), before))
            if before < after
        ]
        marks = sorted([(self.began(), self.marks[0][1] - self.stride), *self.marks, *ends])
        highest = list(itertools.accumulate((each for _, each in marks), max))
        if (after := bisect.bisect_right(highest, step)) in (0, len(marks)):
            return math.inf if after else -math.inf
        share = (step - highest[after - 1]) / (highest[after] - highest[after - 1])
        return marks[after - 1][0] + share * (marks[after][0] - marks[after - 1][0])

    def stalls(self) -> list[Pause]:
        """Three pauses of like length at even distances are the script's own, such as its checkpoints."""
        long = [each for each in self.pauses if each.seconds > self.limit]
        regular = {
            pause
            for three in itertools.combinations(sorted(long, key=lambda each: each.start), 3)
            if three[1].step - three[0].step == three[2].step - three[1].step
            and max(three).seconds < 2 * min(three).seconds
            for pause in three
        }
        return [each for each in long if each not in regular]


def _parts(
    steps: _Steps, start: float, end: float, kept: float, has_finished: bool, work_in: _SecondsOfWork
) -> Counter[str]:
    """The times are by the clock of the rank whose steps these are."""
    began, (last_at, last) = min(max(steps.began(), start), end), steps.marks[-1]
    cut = min(max(steps.left(int(kept)) if kept < last else end, began), end)
    parts: Counter[str] = Counter({"starting": began - start, "training": cut - began, "redone": end - cut})
    stalls = [(each, "stalled") for each in steps.stalls()]
    if has_finished and end - last_at > steps.limit:
        stalls.append((Pause(end - last_at, last_at, last, last), "finishing"))
    elif end - (quiet_since := max(last_at, steps.evaluated_at)) > steps.limit:
        stalls.append((Pause(end - quiet_since, quiet_since, last, last), "stalled"))
    for pause, name in stalls:
        low, high = max(pause.start, began), min(pause.start + pause.seconds - steps.usual, end)
        # The stacks are samples, and lag behind, so they excuse a pause whole or not at all.
        if low < high and (name == "finishing" or work_in(pause) < pause.seconds / 2):
            before = min(max(cut - low, 0), high - low)
            parts.update({name: high - low, "training": -before, "redone": before - (high - low)})
    return parts


def _work_in(db: sqlite3.Connection, history: History, steps: _Steps, pause: Pause) -> float:
    """A stack that keeps moving is at work too, whatever its functions are called."""
    found = profiles.overlapping(db, history.directories[steps.rank], steps.streams, pause)
    return sum(
        place.seconds
        for each in found
        for place in each.places
        if place.activity in _WORK or (not each.moves and each.is_moving())
    )


def _advice(
    steps: Sequence[_Steps], states: Sequence[str], seconds: dict[str, float]
) -> CheckpointAdvice | None:
    """By Young's formula, if the failures have lost twice what they would at that interval."""
    streams = [stream for each in steps for stream in each.streams.values()]
    saves, failures = sum(each.saves for each in streams), sum(each != "finished" for each in states[:-1])
    if not saves or not failures:
        return None
    save = sum(each.save_seconds for each in streams) / saves
    best = math.sqrt(2 * save * (seconds["training"] + seconds["redone"]) / failures)
    lead = max(steps, key=lambda each: each.moves)
    if seconds["redone"] / failures <= best or not lead.usual:
        return None
    every_steps = float(f"{max(best / lead.usual * lead.stride, 1):.2g}")
    return CheckpointAdvice(round(save, 3), round(best, 3), round(every_steps))


def _rounded(parts: Counter[str]) -> dict[str, float]:
    return {name: round(max(parts[name], 0.0), 3) for name in (*PARTS, *parts)}


def account_of(db: sqlite3.Connection, history: History, liveness: Liveness) -> Account | None:
    """None for a run with no steps to go by, and for another logger's, whose launches are not known."""
    attempts = [each for each in history.shown if not (each.overlaps and each.verdict is Verdict.APART)]
    steps = list(map(_Steps, attempts))
    if not any(each.moves for each in steps):
        return None
    states = [
        worst.state if (worst := runs.worst_of(runs.rank_reports(history, each.launch, liveness))) else ""
        for each in attempts
    ]
    if liveness.clock_offset is None:  # the hosts' clocks must still agree with each other
        liveness = liveness._replace(clock_offset=attempts[-1].launch.streams[0].clock_offset)
    spans = [_span(each, liveness) for each in attempts]
    if states[-1] in LIVE_STATES and history.streams is history.known:
        spans[-1] = spans[-1][0], spans[-1][1], max(spans[-1][2], time.time())
    bases = (math.inf if each.base is None else each.base for each in reversed(steps[1:]))
    kept_steps = list(itertools.accumulate(bases, min, initial=math.inf))[::-1]

    accounts, total, before = [], Counter[str](), spans[0][0]
    next_opened = [*(opened for _, opened, _ in spans[1:]), math.inf]
    for attempt, own, state, (start, _, end), kept, latest_end in zip(
        attempts, steps, states, spans, kept_steps, next_opened, strict=True
    ):
        start = max(start, before)
        end = max(min(end, latest_end), start)
        parts, redone = Counter({"starting": end - start}), 0
        if own.moves:
            shift = liveness.correction(next(iter(own.streams.values())))
            work_in = partial(_work_in, db, history, own)
            parts = _parts(own, start - shift, end - shift, kept, state == "finished", work_in)
            redone = int(max(own.marks[-1][1] - max(kept, own.base or 0), 0))
        parts.update({"down": start - before})
        accounts.append(AttemptAccount(attempt.number, start, end, _rounded(parts), redone))
        total.update(parts)
        before = end
    seconds = _rounded(total)
    return Account(
        seconds=seconds,
        goodput=round(seconds["training"] / (sum(seconds.values()) or 1), 3),
        restarts=len(attempts) - 1,
        steps_redone=sum(each.steps_redone for each in accounts),
        checkpoints=_advice(steps, states, seconds),
        attempts=accounts,
    )


def _span(attempt: Attempt, liveness: Liveness) -> tuple[float, float, float]:
    """When its first process started, when that opened the run, and its last sign of life."""
    streams = [(each, liveness.correction(each)) for each in attempt.launch.streams]
    opened = [(each.opened / 1e9 + shift, each.hello) for each, shift in streams]
    return (
        min(at - (hello.process_age if hello else 0) for at, hello in opened),
        min(at for at, _ in opened),
        max(each.last_seen + shift for each, shift in streams),
    )
