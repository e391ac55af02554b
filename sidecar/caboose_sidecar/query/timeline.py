"""A run's launches in the order of time, with what each has changed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from caboose_sidecar.query import details, listed_runs
from caboose_sidecar.query.catalog import RunView
from caboose_sidecar.query.states import Liveness


@dataclass
class TimedLaunch(details.LaunchReport):
    ended: float  # or when it was last seen
    changed: dict[str, list[Any]]  # since the last launch with a config: each setting's old and new value


@dataclass
class Timeline:
    run: str  # its name without `@N`
    launches: list[TimedLaunch]
    earlier: dict[str, details.EarlierResult]


def timeline(view: RunView, liveness: Liveness) -> Timeline:
    launches, before = [], dict[str, Any]()
    for attempt in view.history.attempts:
        report = details.launch_report(view.history, attempt, liveness)
        seen = (each.last_seen + liveness.correction(each) for each in attempt.launch.streams)
        changes = listed_runs.differences([before, report.config]) if before and report.config else {}
        changed = {key: [None if each is ... else each for each in both] for key, both in changes.items()}
        launches.append(TimedLaunch(**vars(report), ended=max(report.started, *seen), changed=changed))
        before = report.config or before
    return Timeline(view.run, launches, details.earlier_results(view, view.tags("scalars")))
