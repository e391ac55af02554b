"""The alerts in a log directory's event files."""

from __future__ import annotations

import contextlib
import functools
import itertools
import sqlite3
from collections.abc import Iterable, Iterator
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
    step = alert.step if alert.has_step else None
    return AlertReport(run, rank, alert.kind, step, alert.time, alert.message, attempt, alert.subject, hidden)


def _select(
    db: sqlite3.Connection, directories: Iterable[str], until: int | None, clauses: str, *values: object
) -> Iterator[tuple[AlertReport, AlertNote]]:
    wanted = set(directories)
    runs = by_run(wanted)
    history = functools.cache(lambda run: history_of(db, runs[run], until))
    for directory, stream, record in db.execute(
        f"SELECT directory, stream, record FROM alerts {clauses}", values
    ):
        if directory in wanted:
            alert = json.decode(record, type=AlertNote)
            run, rank = layout.run_and_rank(directory)
            if run not in runs:  # a host's
                yield report_of(directory, alert), alert
            elif stream in (of_run := history(run)).streams[rank]:
                hidden = of_run.hides(rank, stream, alert.step if alert.has_step else None)
                yield report_of(directory, alert, of_run.number_of(rank, stream), hidden), alert


def newest(
    db: sqlite3.Connection, directories: Iterable[str], limit: int, until: int | None = None
) -> list[AlertReport]:
    return [
        report for report, _ in itertools.islice(_select(db, directories, until, "ORDER BY time DESC"), limit)
    ]


def later_than(
    index: Index, directories: list[str], time: float, kind: str | None, limit: int, until: int | None = None
) -> tuple[list[FullAlertReport], bool]:
    """A page of them, the oldest first, and whether more follow."""
    page: list[FullAlertReport] = []
    clauses = "WHERE time > ? AND kind = coalesce(?, kind) ORDER BY time"
    with contextlib.closing(index.snapshot(directories, hurried=True)) as db:
        for report, alert in _select(db, directories, until, clauses, time, kind):
            # Equal times stay on one page, as a page's cursor is a time.
            if len(page) >= limit and report.time != page[-1].time:
                return page, True
            page.append(FullAlertReport(**vars(report), hardware=alert.hardware))
    return page, False
