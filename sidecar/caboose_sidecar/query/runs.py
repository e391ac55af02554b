"""A run's state, step, config and drops, from its ranks' streams."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from caboose._shared.exit_statuses import outcome_of_status
from caboose._shared.records import TRAINING_PHASE, Exit, Parent
from caboose_sidecar.index.stream_summary import StreamSummary
from caboose_sidecar.logdir.label_file import Given
from caboose_sidecar.query.advances import Advances, advanced
from caboose_sidecar.query.attempts.history import History
from caboose_sidecar.query.attempts.launches import Launch
from caboose_sidecar.query.attempts.openings import Opening, last_unpurged_steps
from caboose_sidecar.query.labels import labels_of
from caboose_sidecar.query.states import Liveness, badness


@dataclass
class PhaseProgress:
    step: int
    total: int | None
    epoch: float | None


@dataclass
class ParentReport:
    run: str
    step: int


@dataclass
class RankReport:
    rank: int
    state: str
    reason: str | None
    step: int | None
    started: float
    last_seen: float
    host: str | None
    pid: int | None
    progress: dict[str, PhaseProgress]
    progress_times: dict[str, float]  # by phase, on the trainer's clock: a rate must not depend on delivery
    hardware: dict[str, float]
    step_seconds: float | None
    eta_seconds: float | None


@dataclass
class RunReport:
    name: str
    state: str
    reason: str | None
    step: int | None
    last_seen: float | None
    config: dict[str, Any]
    dropped: dict[str, int]
    ranks: list[RankReport]
    attempts: int  # the number of its launches
    config_attempt: int | None  # whose config this is: not the last, if that has not trained
    parent: ParentReport | None
    seconds: float | None
    origin: dict[str, Any] | None
    labels: dict[str, Any]
    exit_status: int | None  # of its command, under `caboose run`
    step_seconds: float | None  # of its lowest rank that has one, as is the time left
    eta_seconds: float | None


def parent_report(parent: Parent | None) -> ParentReport | None:
    return None if parent is None else ParentReport(parent.run, parent.step)


def _rank_report(rank: int, opening: Opening, liveness: Liveness) -> RankReport:
    latest, streams = opening.latest, opening.streams.values()
    phases = {phase: each for stream in streams for phase, each in stream.progress.items()}
    state = liveness.state_of(next(reversed(opening.streams)), latest)
    pace = max((each.pace for each in streams), key=lambda each: each.time)
    training = phases.get(TRAINING_PHASE)
    left = training.total - training.step if training and training.total and state == "running" else -1
    return RankReport(
        rank=rank,
        state=state,
        reason=latest.goodbye.reason if latest.goodbye else None,
        step=opening.step,
        started=latest.opened / 1e9 + liveness.correction(latest),
        last_seen=latest.last_seen + liveness.correction(latest),
        host=latest.hello.host if latest.hello else None,
        pid=latest.hello.pid if latest.hello else None,
        progress={phase: PhaseProgress(each.step, each.total, each.epoch) for phase, each in phases.items()},
        progress_times={phase: each.time for phase, each in phases.items()},
        hardware=max(streams, key=lambda stream: stream.hardware_time).hardware,
        step_seconds=pace.step_seconds,
        eta_seconds=pace.seconds_for(left) if left >= 0 else None,
    )


def _foreign_step(streams: dict[str, StreamSummary]) -> int | None:
    """The highest that no restart has hidden."""
    limits = last_unpurged_steps(streams)
    reached = ((stream, each.position.step) for stream, each in streams.items() if each.foreign)
    return max((min(at, limits.get(stream, at)) for stream, at in reached if at is not None), default=None)


def _decides(exit: Exit, own: RankReport, ranks: list[RankReport]) -> bool:
    """Whether the command's status says more of how the rank ended than its process could."""
    if own.state == "finished":
        return exit.is_last and exit.status != 0 and all(each.state == "finished" for each in ranks)
    return exit.is_last and exit.is_own and own.state in ("running", "stalled", "lost", "killed")


def rank_reports(
    history: History, launch: Launch, liveness: Liveness, advances: Advances | None = None
) -> list[RankReport]:
    openings = launch.ranks
    if advances:
        openings = {n: advanced(each, advances.get(history.directories[n])) for n, each in openings.items()}
    ranks = [_rank_report(rank, each, liveness) for rank, each in openings.items()]
    for report in ranks:
        exit = history.exits.get((report.rank, openings[report.rank].latest.opened))
        if exit and _decides(exit, report, ranks):
            (report.state, report.reason), report.eta_seconds = outcome_of_status(exit.status), None
    return ranks


def worst_of(ranks: list[RankReport]) -> RankReport | None:
    return max(ranks, key=lambda rank: badness(rank.state), default=None)


def run_report(
    name: str,
    history: History,
    liveness: Liveness,
    given: Sequence[Given] = (),
    advances: Advances | None = None,
) -> RunReport:
    launch = history.latest.launch if history.latest else Launch(0)
    ranks = rank_reports(history, launch, liveness, advances)
    worst = worst_of(ranks)
    exits = (history.exits.get((rank, each.latest.opened)) for rank, each in launch.ranks.items())
    streams = [stream for of_rank in history.streams.values() for stream in of_rank.values()]
    steps = [rank.step for rank in ranks] or list(map(_foreign_step, history.streams.values()))
    dropped: Counter[str] = Counter()
    for stream in streams:
        if stream.dropped:
            dropped.update(stream.dropped)
    seen = [each.last_seen + liveness.correction(each) for each in streams if each.last_seen]
    etas = [each.eta_seconds for each in ranks if each.eta_seconds is not None]
    return RunReport(
        name=name,
        state=worst.state if worst else "unknown",
        reason=worst.reason if worst else None,
        step=max((step for step in steps if step is not None), default=None),
        last_seen=max(seen + [rank.last_seen for rank in ranks]) if seen else None,
        config=history.config(),
        dropped=dict(dropped),
        ranks=ranks,
        attempts=len(history.attempts),
        config_attempt=history.configured.number if history.configured else None,
        parent=parent_report(history.parent),
        seconds=history.seconds(),
        origin=history.origin(),
        labels=labels_of(history, given),
        exit_status=next((each.status for each in exits if each), None),
        step_seconds=next((each.step_seconds for each in ranks if each.step_seconds), None),
        eta_seconds=etas[0] if etas and worst and worst.state == "running" else None,
    )
