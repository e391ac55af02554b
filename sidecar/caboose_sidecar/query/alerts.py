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
from caboose_sidecar.query.attempts.history import History


@dataclass
class AlertReport:
    run: str | None  # None for an alert about a whole host
    rank: int | None
    kind: str
    step: int | None
    time: float
    message: str
    attempt: int | None  # the number of the launch that raised it
    subject: str  # what tells it from others of its kind: a tag, a GPU, a reason


@dataclass
class FullAlertReport(AlertReport):
    hardware: dict[str, list[float | None]]


def report_of(directory: str, alert: AlertNote, attempt: int | None = None) -> AlertReport:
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
    )


def _select(
    db: sqlite3.Connection,
    directories: Iterable[str],
    condition: str,
    order: str,
    limit: int,
    *values: object,
) -> list[tuple[str, AlertNote, int | None]]:
    wanted = set(directories)
    found: list[tuple[str, AlertNote, int | None]] = []
    runs = by_run(wanted)
    history = functools.cache(lambda run: History(db, runs.get(run, {})))
    query = f"SELECT directory, stream, record FROM alerts WHERE {condition} ORDER BY time {order}"
    for directory, stream, record in db.execute(query, values):
        if directory in wanted:
            alert = json.decode(record, type=AlertNote)
            # Equal times stay on one page, as a page's cursor is a time.
            if len(found) >= limit and alert.time != found[-1][1].time:
                break
            run, rank = layout.run_and_rank(directory)
            found.append((directory, alert, history(run).launch_of(rank, stream)))
    return found


def newest(db: sqlite3.Connection, directories: Iterable[str], limit: int) -> list[AlertReport]:
    return [report_of(*each) for each in _select(db, directories, "1", "DESC", limit)]


def later_than(
    index: Index, directories: list[str], time: float, kind: str | None, limit: int
) -> list[FullAlertReport]:
    """The oldest first."""
    with contextlib.closing(index.snapshot(directories, hurried=True)) as db:
        found = _select(db, directories, "time > ? AND kind = coalesce(?, kind)", "ASC", limit, time, kind)
    return [FullAlertReport(**vars(report_of(*each)), hardware=each[1].hardware) for each in found]
