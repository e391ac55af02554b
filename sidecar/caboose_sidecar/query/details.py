"""All that there is to say of one run in a few lines, and how two runs differ."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from caboose_sidecar.index.series_ids import KINDS_OF_SERIES
from caboose_sidecar.query import listed_runs, runs
from caboose_sidecar.query.account import Account
from caboose_sidecar.query.attempts.history import History
from caboose_sidecar.query.attempts.judging import Attempt
from caboose_sidecar.query.catalog import RunView
from caboose_sidecar.query.listed_runs import ListedRun, TagSummary
from caboose_sidecar.query.states import Liveness
from caboose_sidecar.readings import DAEMON_TAGS
from caboose_sidecar.tag_roles import by_interest

_MOST_EARLIER_ATTEMPTS = 10  # each costs a look at the whole run
_DIGITS = re.compile(r"[0-9]+")


@dataclass
class LaunchReport:
    attempt: int
    started: float
    state: str
    reason: str | None
    step: int | None
    resume_step: int | None
    starts_over: bool
    commit: str | None
    resumed_at: int | None  # its `resume_step`, or else the step that its points follow
    is_guess: bool  # neither it nor its framework has said whether it resumes
    has_trained: bool
    parent: runs.ParentReport | None
    config: dict[str, Any]


@dataclass
class EarlierResult(TagSummary):
    attempt: int


@dataclass
class RunDetails(ListedRun):
    run: str  # its name without `@N`
    launches: list[LaunchReport]
    other_tags: dict[str, list[str]]
    earlier: dict[str, EarlierResult]  # results of other settings, which later attempts have not logged
    account: Account | None


def launch_report(history: History, attempt: Attempt, liveness: Liveness) -> LaunchReport:
    launch = attempt.launch
    ranks = runs.rank_reports(history, launch, liveness)
    worst, git = runs.worst_of(ranks), launch.about("origin").get("git")
    assert worst
    return LaunchReport(
        attempt=attempt.number,
        started=min(each.started for each in ranks if each.rank in launch.openings),
        state=worst.state,
        reason=worst.reason,
        step=max((each.step for each in ranks if each.step is not None), default=None),
        resume_step=next(iter(launch.ranks.values())).resume_step,
        starts_over=attempt.starts_over,
        commit=git.get("commit") if isinstance(git, dict) else None,
        resumed_at=attempt.resumed_at,
        is_guess=attempt.is_guess,
        has_trained=attempt.has_trained,
        parent=runs.parent_report(attempt.parent),
        config=launch.config,
    )


def foremost(tags: Sequence[str], most: int) -> list[str]:
    """In their order. Those of a large family, such as a norm for each layer, are the first to go."""
    if len(tags) <= most:
        return list(tags)
    shapes = {tag: _DIGITS.sub("", tag) for tag in tags}
    folders = {tag: shape.rpartition("/")[0] for tag, shape in shapes.items()}
    alike, beside = Counter(shapes.values()), Counter(folders.values())
    ranked = sorted(by_interest(tags), key=lambda tag: (beside[folders[tag]] > most, alike[shapes[tag]]))
    return sorted(ranked[:most])


def details(view: RunView, tags: Sequence[str]) -> RunDetails:
    """With the results of those scalars."""
    launches = [launch_report(view.history, each, Liveness()) for each in view.history.attempts]
    others: dict[str, list[str]] = {kind: view.tags(kind) for kind in KINDS_OF_SERIES if kind != "scalars"}
    listed = listed_runs.listed(view, Liveness(), tags)
    return RunDetails(
        **vars(listed),
        run=view.run,
        launches=launches,
        other_tags=others,
        account=view.account(Liveness()),
        earlier=earlier_results(view, tags),
    )


def earlier_results(view: RunView, tags: Sequence[str]) -> dict[str, EarlierResult]:
    by_attempt: dict[int, list[str]] = {}
    for tag, number in view.earlier_results(tags).items():
        if number and not tag.startswith(DAEMON_TAGS):
            by_attempt.setdefault(number, []).append(tag)
    return {
        tag: EarlierResult(**vars(summary), attempt=number)
        for number in sorted(by_attempt, reverse=True)[:_MOST_EARLIER_ATTEMPTS]
        for tag, summary in listed_runs.listed(
            view.as_it_stood(number), Liveness(), by_attempt[number]
        ).summary.items()
    }


def _facts(run: ListedRun) -> dict[str, Any]:
    parent = {"fork of": f"{run.parent.run} at step {run.parent.step}"} if run.parent else {}
    return {"state": run.state, "step": run.step, **parent, **run.labels}


def difference(one: ListedRun, other: ListedRun) -> dict[str, dict[str, list[Any]]]:
    """By section and key, the two values. `...` marks a missing one."""
    both = one, other
    tags = sorted({*one.summary, *other.summary})
    return {
        "run": listed_runs.differences(list(map(_facts, both))),
        "config": listed_runs.differences([run.config for run in both]),
        "origin": listed_runs.differences([run.origin or {} for run in both]),
        "results": {
            tag: [run.summary.get(tag, ...) for run in both]
            for tag in tags
            if one.summary.get(tag) != other.summary.get(tag)
        },
    }
