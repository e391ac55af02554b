"""Puts the page's questions in advance. `answering.js` looks them up by the same keys."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, get_args

from msgspec import json, to_builtins

from caboose_sidecar.alerts.diagnosis.answer import diagnose
from caboose_sidecar.api.runs import tags_of
from caboose_sidecar.api.views import ConsoleQuery, console_of
from caboose_sidecar.errors import Refusal
from caboose_sidecar.index.database import Index
from caboose_sidecar.query import curves, listed_runs, study
from caboose_sidecar.query.catalog import RunView
from caboose_sidecar.query.filters import Filter
from caboose_sidecar.query.judging import Statistic
from caboose_sidecar.query.listed_runs import Chosen, ListedRun
from caboose_sidecar.query.main_tags import main_tags
from caboose_sidecar.query.run_keys import RunKeys
from caboose_sidecar.query.states import Liveness
from caboose_sidecar.query.timeline import timeline
from caboose_sidecar.report import charts, samples
from caboose_sidecar.report.anonymous import Anonymous

_MOST_RUNS = 500
_DRAWN_AT_FIRST = 10
_ALERTS, _CONSOLE_LINES = 50, 200  # the last of each run

Answers = dict[tuple[object, ...], Any]  # by route and parameters


@dataclass
class Question:
    """The names are those of the flags of `caboose report`."""

    tags: Sequence[str] = ()
    where: Sequence[str] = ()
    group: Sequence[str] = ()
    at: str | None = None
    including: Sequence[str] = ()


@dataclass
class Contents:
    answers: dict[str, str]  # as JSON, by the JSON of their keys
    view: dict[str, list[str]]  # the page's choices at first
    notes: list[str]  # what is thinned or left out


def contents(index: Index, chosen: Chosen, question: Question) -> Contents:
    list_runs = partial(listed_runs.list_runs, index, Liveness(), False)
    chosen = study.filtered(list_runs, chosen, Filter(question.where))
    if not 0 < len(chosen) <= _MOST_RUNS:
        raise Refusal(f"{len(chosen)} runs fit, and a report takes from 1 to {_MOST_RUNS}")
    groups = study.study(index, list_runs, chosen, study.Question(group=question.group)).groups
    plan = charts.plan(index, chosen, question.tags, len(groups))
    asked = study.Question(list(plan.axes), at=question.at)
    table = study.study(index, list_runs, chosen, asked)
    runs = [each if "origin" in question.including else replace(each, origin=None) for each in table.runs]
    differing = list(RunKeys(runs).differing())
    answers: Answers = {("runs",): {"runs": runs, "columns": table.columns, "differing": differing}}
    if question.group:
        ways = [f"{tag}:{way}" for tag in plan.axes for way in get_args(Statistic)]
        found = study.study(index, list_runs, chosen, replace(asked, tags=ways, group=question.group))
        answers["groups",] = {"groups": found.groups, "columns": found.columns}
        answers |= _curves(index, runs, chosen, plan, question.group)

    gathered, hosts, as_logged = samples.gather(index, chosen), set[str](), Answers()
    as_logged |= {(each.kind, each.run, each.tag): each.answer() for each in gathered if each.kept}
    for view in listed_runs.views(index, chosen):
        streams = (each for of_rank in view.history.streams.values() for each in of_rank.values())
        hosts.update(each.hello.host for each in streams if each.hello and each.hello.host)
        as_logged |= {("line", view.name, tag, x): line for tag, x, line in charts.lines_of(view, plan)}
        as_logged["tags", view.name] = _tags(view, as_logged)
        answers |= _of_run(view, question)
    view_at_first = {"run": [each.name for each in runs[:_DRAWN_AT_FIRST]], "group": list(question.group)}
    if plan.axes and (main_tags(plan.axes).main_loss is None or question.tags):
        view_at_first["column"] = [f"{next(iter(plan.axes))}:mean"]
    if "origin" not in question.including:
        anonymous = Anonymous(hosts, {*chosen, *plan.axes, *differing})
        answers = {key: anonymous.of(to_builtins(each)) for key, each in answers.items()}
    texts = {_text(key): _text(each) for key, each in (answers | as_logged).items()}
    return Contents(texts, view_at_first, list(_notes(plan, gathered, question)))


def _text(value: object) -> str:
    return json.encode(value).decode()


def _curves(
    index: Index, runs: Sequence[ListedRun], chosen: Chosen, plan: charts.Charts, group: Sequence[str]
) -> Answers:
    return {
        ("curves", tag, x): {
            bins: curves.curves(index, runs, chosen, [tag], group, bins, x) for bins in charts.BINS
        }
        for tag, axes in plan.axes.items()
        for x in (None if axis == "step" else axis.removeprefix("tag:") for axis in axes)
    }


def _tags(view: RunView, stored: Answers) -> dict[str, Any]:
    """Only those that the report has."""
    tags = dict(vars(tags_of(view)))
    tags["scalars"] = [tag for tag in tags["scalars"] if ("line", view.name, tag, "step") in stored]
    return tags | {
        kind: [tag for tag in tags[kind] if (kind, view.name, tag) in stored] for kind in samples.KINDS
    }


def _of_run(view: RunView, question: Question) -> Answers:
    answers: Answers = {
        ("diagnosis", view.name): diagnose(view, Liveness()),
        ("alerts", view.name): {"alerts": view.latest_alerts(_ALERTS)[:_ALERTS][::-1]},
        ("attempts", view.name): timeline(view, Liveness()),
    }
    if "console" in question.including:
        printed = console_of(view, ConsoleQuery(run=view.name, rank=None, last=_CONSOLE_LINES))
        answers["console", view.name] = replace(printed, count=len(printed.lines))
    return answers


def _notes(plan: charts.Charts, gathered: Sequence[samples.Samples], question: Question) -> Iterator[str]:
    yield time.strftime("This report shows the runs as they were on %Y-%m-%d at %H:%M UTC.", time.gmtime())
    if question.at is not None:
        at = question.at.strip()
        step = f"the step that has its {at}" if ":" in at else f"step {at}"
        step = "the last step that all have reached" if at.lower() == "common" else step
        yield f"The table judges each run as of {step}."
    if plan.is_thinned:
        yield f"Longer curves are thinned to {plan.points:,} points with their highs and lows, zoomed or not."
    if plan.left_out:
        yield f"It has no room for {len(plan.left_out):,} scalar tags, such as {plan.left_out[0]}."
    kept, logged = sum(len(each.kept) for each in gathered), sum(len(each.steps) for each in gathered)
    if kept < logged:
        yield f"Of {logged:,} steps of texts and media it has room for {kept:,}, the last ones first."
    console = f", and the last {_CONSOLE_LINES} lines of its console" * ("console" in question.including)
    yield f"It has each run's first rank, and its last {_ALERTS} alerts at most{console}."
    absent = ["the tags that were not asked for" if question.tags else "pace and hardware", "profiles"]
    absent += ["consoles"] * ("console" not in question.including)
    absent += ["origins", "host names", "directories"] * ("origin" not in question.including)
    yield f"Left out: {', '.join(absent)}."
