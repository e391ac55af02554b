"""The alerts in a log directory's event files."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

from msgspec import json

from caboose_sidecar.store import layout
from caboose_sidecar.store.index import Index
from caboose_sidecar.store.notes import Alert


@dataclass
class AlertReport:
    run: str | None  # None for an alert about a whole host
    rank: int | None
    kind: str
    step: int | None
    time: float
    message: str


@dataclass
class FullAlertReport(AlertReport):
    hardware: dict[str, list[float | None]]


def report_of(directory: str, alert: Alert) -> AlertReport:
    run, rank = (None, None) if layout.is_host_directory(directory) else layout.run_and_rank(directory)
    return AlertReport(
        run, rank, alert.kind, alert.step if alert.has_step else None, alert.time, alert.message
    )


def _select(
    index: Index, directories: list[str], condition: str, order: str, limit: int, *values: object
) -> list[tuple[str, Alert]]:
    wanted = set(directories)
    found: list[tuple[str, Alert]] = []
    with contextlib.closing(index.snapshot(directories)) as db:
        query = f"SELECT directory, record FROM alerts WHERE {condition} ORDER BY time {order}"
        for directory, record in db.execute(query, values):
            if directory in wanted:
                alert = json.decode(record, type=Alert)
                # Equal times stay on one page, as a page's cursor is a time.
                if len(found) >= limit and alert.time != found[-1][1].time:
                    break
                found.append((directory, alert))
    return found


def newest(index: Index, limit: int) -> list[AlertReport]:
    return [report_of(*each) for each in _select(index, layout.directories(index.logdir), "1", "DESC", limit)]


def later_than(
    index: Index, directories: list[str], time: float, kind: str | None, limit: int
) -> list[FullAlertReport]:
    """The oldest first."""
    found = _select(index, directories, "time > ? AND kind = coalesce(?, kind)", "ASC", limit, time, kind)
    return [FullAlertReport(**vars(report_of(name, alert)), hardware=alert.hardware) for name, alert in found]
