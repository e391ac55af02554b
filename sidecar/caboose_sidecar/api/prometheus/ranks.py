"""The metrics of ranks. Only the daemon that took a rank's latest attempt reports it, so sums are true."""

from __future__ import annotations

import contextlib
import heapq
import sqlite3
from collections import Counter
from collections.abc import Iterable, Sequence

from caboose_sidecar.api.parts import Parts
from caboose_sidecar.api.prometheus import hardware
from caboose_sidecar.api.prometheus.families import Family, MetricSamples
from caboose_sidecar.api.prometheus.scraped_directories import OwnDirectory
from caboose_sidecar.logdir import layout
from caboose_sidecar.query import runs, series
from caboose_sidecar.query.account import account_of
from caboose_sidecar.query.attempts.history import history_of
from caboose_sidecar.query.attempts.openings import Opening
from caboose_sidecar.query.visibility import Selection
from caboose_sidecar.readings import DAEMON_TAGS
from caboose_sidecar.tag_roles import by_interest

MAX_RANKS = 256  # live ones, and as many that have ended
MAX_SCALARS = 2000
MAX_SCALARS_A_RANK = 100
_MAX_DROP_REASONS = 16  # they come from the client, which may be newer

_STATE = Family("caboose_rank_state", "1 for the state that a rank is in.")
_STEP = Family("caboose_rank_step", "The step that it has reached.")
_PACE = Family("caboose_rank_step_seconds", "How long its recent steps have taken.")
_ETA = Family("caboose_rank_eta_seconds", "The time left, if it has told its total of steps.")
_STARTED = Family("caboose_rank_start_time_seconds", "When its attempt began.")
_LAST_SEEN = Family("caboose_rank_last_seen_timestamp_seconds", "Its last sign of life.")
_DEATH = Family("caboose_rank_earlier_death_timestamp_seconds", "When an earlier attempt last died.")
_DROPPED = Family("caboose_rank_dropped_total", "What it has dropped over all attempts, by reason.")
_ALERTS = Family("caboose_rank_open_alerts", "The daemon's alerts about it that are still true, by kind.")
_SCALAR = Family("caboose_rank_scalar", "A tag's value at its highest step.")
_SECONDS = Family("caboose_run_seconds", "The parts of a run's time since its first launch.")
_GOODPUT = Family("caboose_run_goodput_ratio", "The share of that time that went to the steps it has kept.")
_RESTARTS = Family("caboose_run_restarts", "Its launches after the first.")
_REDONE = Family("caboose_run_steps_redone", "The steps that its restarts have discarded.")
_LEFT_OUT = Family("caboose_metrics_left_out", "What the caps have kept out of this scrape.")


def add_ranks(samples: MetricSamples, parts: Parts, directories: Sequence[OwnDirectory]) -> None:
    live = _within_cap(each for each in directories if each.live)
    chosen = live + _within_cap(each for each in directories if not each.live)
    left_out = Counter(
        runs=len(_runs(directories) - _runs(chosen)),
        ranks=len(directories) - len(chosen),
        scalars=0,
        drop_reasons=0,
    )
    share = min(MAX_SCALARS_A_RANK, MAX_SCALARS // max(len(live), 1))
    with contextlib.closing(parts.index.snapshot([each.name for each in chosen], hurried=True)) as db:
        for directory in chosen:
            left_out.update(_add_rank(samples, parts, db, directory, share))
    for what, count in left_out.items():
        samples.add(_LEFT_OUT, count, what=what)


def _runs(directories: Iterable[OwnDirectory]) -> set[str]:
    return {layout.run_and_rank(each.name)[0] for each in directories}


def _within_cap(directories: Iterable[OwnDirectory]) -> list[OwnDirectory]:
    """Those that ended last. Live ones tie, and go by rank, so that one large run crowds out no other."""
    return heapq.nsmallest(
        MAX_RANKS, directories, key=lambda each: (-each.held_at, layout.run_and_rank(each.name)[1], each.name)
    )


def _add_rank(
    samples: MetricSamples, parts: Parts, db: sqlite3.Connection, directory: OwnDirectory, scalars: int
) -> dict[str, int]:
    """Returns what it has left out."""
    run, rank = layout.run_and_rank(directory.name)
    # Of this rank alone: a view of the run would index every other node's files too.
    history = history_of(db, {rank: directory.name})
    openings = [each for attempt in history.attempts for each in attempt.launch.all_openings]
    if not openings or (stream := next(reversed(openings[-1].streams))) not in directory.streams:
        return {}
    report = runs.run_report(run, history, parts.ingest.liveness())
    own, labels = report.ranks[0], {"run": run, "rank": rank}
    samples.add(_STATE, 1, **labels, state=own.state)
    samples.add(_STEP, own.step, **labels)
    samples.add(_STARTED, own.started, **labels)
    samples.add(_LAST_SEEN, own.last_seen or None, **labels)
    samples.add(_DEATH, _last_death(openings[:-1]), **labels)
    for reason in sorted(report.dropped)[:_MAX_DROP_REASONS]:
        samples.add(_DROPPED, report.dropped[reason], **labels, reason=reason)
    left_out = {"drop_reasons": max(len(report.dropped) - _MAX_DROP_REASONS, 0)}
    if rank == 0 and (account := account_of(db, history, parts.ingest.liveness())):
        for part, seconds in account.seconds.items():
            samples.add(_SECONDS, seconds, run=run, part=part)
        samples.add(_GOODPUT, account.goodput, run=run)
        samples.add(_RESTARTS, account.restarts, run=run)
        samples.add(_REDONE, account.steps_redone, run=run)

    if directory.live and own.state in ("running", "stalled"):
        samples.add(_PACE, own.step_seconds, **labels)
        samples.add(_ETA, own.eta_seconds, **labels)
        for kind, count in _open_alerts(parts, stream).items():
            samples.add(_ALERTS, count, **labels, kind=kind)
        hardware.add_trainer(samples, parts.monitor.latest(stream), **labels)
        tags = [tag for tag in series.tags(db, directory.name, "scalars") if not tag.startswith(DAEMON_TAGS)]
        for tag in by_interest(tags)[:scalars]:
            points = series.Series(db, history, rank, "scalars", tag, Selection())
            samples.add(_SCALAR, points.last_value(), **labels, tag=tag)
        left_out["scalars"] = max(len(tags) - scalars, 0)
    return left_out


def _last_death(openings: Iterable[Opening]) -> float | None:
    """A launcher can restart a rank between two scrapes, and its state would then never tell."""
    ends = (each.latest for each in openings)
    deaths = (end for end in ends if end.goodbye is None or end.goodbye.state in ("failed", "killed"))
    return max((end.last_seen for end in deaths), default=None)


def _open_alerts(parts: Parts, stream_id: str) -> Counter[str]:
    stream = parts.ingest.intake.streams.get(stream_id)
    health = stream.health if stream else None
    return Counter(health.book.open_kinds() if health else ())
