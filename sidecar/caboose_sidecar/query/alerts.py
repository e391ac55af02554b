"""The alerts in a log directory's event files."""

from __future__ import annotations

import contextlib
import functools
import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass

from msgspec import json

from caboose_sidecar.events.notes import AlertNote
from caboose_sidecar.index.database import Index
from caboose_sidecar.logdir import layout
from caboose_sidecar.logdir.listing import by_run
from caboose_sidecar.query.attempts.history import history_of


@dataclass
class AlertReport:
    run: str | None  # None for an alert about a whole host
    rank: int | None
    kind: str
    step: int | None
    time: float
    message: str
    attempt: int | None  # the number of the one that raised it
    subject: str  # what tells it from others of its kind: a tag, a GPU, a reason
    hidden: bool  # it is about steps that a later attempt has discarded


@dataclass
class FullAlertReport(AlertReport):
    hardware: dict[str, list[float | None]]


def report_of(
    directory: str, alert: AlertNote, attempt: int | None = None, hidden: bool = False
) -> AlertReport:
    run, rank = (None, None) if layout.is_host_directory(directory) else layout.run_and_rank(directory)
    return AlertReport(
        run,
        rank,
        alert.kind,
        alert.step if alert.has_step else None,
        alert.time,
        alert.message,
        attempt,
        alert.subject,
        hidden,
    )


def _select(
    db: sqlite3.Connection,
    directories: Iterable[str],
    condition: str,
    order: str,
    limit: int,
    until: int | None,
    *values: object,
) -> list[tuple[str, AlertNote, int | None, bool]]:
    wanted = set(directories)
    found: list[tuple[str, AlertNote, int | None, bool]] = []
    runs = by_run(wanted)
    history = functools.cache(lambda run: history_of(db, runs.get(run, {}), until))
    query = f"SELECT directory, stream, record FROM alerts WHERE {condition} ORDER BY time {order}"
    for directory, stream, record in db.execute(query, values):
        if directory in wanted:
            alert = json.decode(record, type=AlertNote)
            # Equal times stay on one page, as a page's cursor is a time.
            if len(found) >= limit and alert.time != found[-1][1].time:
                break
            run, rank = layout.run_and_rank(directory)
            if run not in runs:  # a host's
                found.append((directory, alert, None, False))
            elif stream in (of_run := history(run)).streams[rank]:
                hidden = of_run.hides(rank, stream, alert.step if alert.has_step else None)
                found.append((directory, alert, of_run.number_of(rank, stream), hidden))
    return found


def newest(
    db: sqlite3.Connection, directories: Iterable[str], limit: int, until: int | None = None
) -> list[AlertReport]:
    return [report_of(*each) for each in _select(db, directories, "1", "DESC", limit, until)]


def later_than(
    index: Index, directories: list[str], time: float, kind: str | None, limit: int, until: int | None = None
) -> list[FullAlertReport]:
    """The oldest first."""
    with contextlib.closing(index.snapshot(directories, hurried=True)) as db:
        found = _select(
            db, directories, "time > ? AND kind = coalesce(?, kind)", "ASC", limit, until, time, kind
        )
    return [FullAlertReport(**vars(report_of(*each)), hardware=each[1].hardware) for each in found]
