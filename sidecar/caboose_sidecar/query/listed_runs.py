"""Runs with the summaries of chosen tags."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from caboose._shared.numbers import json_number
from caboose_sidecar.errors import BadQuestion
from caboose_sidecar.index.database import Index
from caboose_sidecar.logdir.listing import by_run
from caboose_sidecar.query import catalog, matching, overview
from caboose_sidecar.query.catalog import NotFound, RunView
from caboose_sidecar.query.judging import Asked, Judging
from caboose_sidecar.query.main_tags import main_tags
from caboose_sidecar.query.output_formats import Number
from caboose_sidecar.query.runs import RunReport
from caboose_sidecar.query.series import Series
from caboose_sidecar.query.states import Liveness
from caboose_sidecar.tag_roles import is_loss

Chosen = Mapping[str, dict[int, str]]  # runs by name, with their ranks' directories

_MOST_TAGS = 1000
_AS_THEY_ENDED = Judging()


@dataclass
class TagSummary:
    """The extremes are those of the finite points that are not hidden."""

    last: Number
    last_step: int
    min: float | None
    min_step: int | None
    max: float | None
    max_step: int | None
    mean: Number  # of the points in the window of its last steps


@dataclass
class ListedRun(RunReport):
    latest: Number | None
    summary: dict[str, TagSummary]
    bytes: int
    goals: dict[str, str]  # `min` or `max`, for those of the tags that it has declared one for
    best_step: int | None  # as of which it is judged, if that is where a tag was best
    unreached: list[str]  # tags that it has, but with no value as of the step that was asked for
    non_finite: list[str]  # of the tags and its main losses, those whose last value is not finite


class Wanted(NamedTuple):
    tags: tuple[str, ...] = ()  # globs
    judging: Judging = _AS_THEY_ENDED
    latest: str | None = None


def chosen_tags(view: RunView, globs: Sequence[str]) -> list[str]:
    found = matching.matching(view.tags("scalars"), globs) if globs else []
    if len(found) > _MOST_TAGS:
        raise BadQuestion(f"{len(found)} tags of one run fit, and at most {_MOST_TAGS} can be compared")
    return found


def listed(
    view: RunView,
    liveness: Liveness,
    tags: Iterable[str],
    latest: str | None = None,
    judging: Judging = _AS_THEY_ENDED,
) -> ListedRun:
    report, at = view.report(liveness), judging.at
    series = {tag: found for tag in tags if (found := view.main_series(tag))}
    lasts = {tag: each.last for tag, each in series.items() if each.last}
    best_step = _best_step(view, at) if isinstance(at, Asked) else None
    summaries = {}
    for tag, (last_step, _, _) in lasts.items():
        step = best_step if isinstance(at, Asked) else at.get(tag) if isinstance(at, dict) else at
        reached = last_step if report.step is None else max(last_step, report.step)
        if at is None:
            summaries[tag] = _summary(series[tag], judging)
        elif step is not None and step <= reached:
            summaries[tag] = _summary(series[tag].until(step), judging)

    losses = filter(is_loss, main_tags(view.tags("scalars")).main)
    ends = {tag: view.last_value(tag) for tag in losses if tag not in lasts}
    ends |= {tag: last[2] for tag, last in lasts.items()}
    goals = view.history.about("goals")
    return ListedRun(
        **vars(report),
        latest=None if latest is None else _number(view.last_value(latest)),
        summary={tag: each for tag, each in summaries.items() if each},
        bytes=view.size(),
        goals={tag: goal for tag in lasts if (goal := matching.said_of(tag, goals)) in ("min", "max")},
        best_step=best_step,
        unreached=[tag for tag in lasts if not summaries.get(tag)],
        non_finite=[tag for tag, value in ends.items() if not math.isfinite(value or 0)],
    )


def _best_step(view: RunView, asked: Asked) -> int | None:
    found = series.summary() if (series := view.main_series(asked.tag)) else None
    return None if found is None else found.min_step if asked.statistic == "min" else found.max_step


def _summary(series: Series, judging: Judging) -> TagSummary | None:
    if (found := series.summary()) is None:
        return None
    first, last = series.first_step(), found.last_step
    mean = series.mean_from(max(last - judging.window(first, last) + 1, first))
    return TagSummary(_number(found.last), *found[1:], _number(mean))


def _number(value: float | None) -> Any:
    return None if value is None else json_number(value)


def chosen_runs(index: Index, globs: Sequence[str]) -> Chosen:
    """Those in a hung directory are as the index last saw them."""
    with contextlib.closing(index.connect()) as db:
        return catalog.matching_runs(by_run(overview.directories_of(index, db, index.listing())), globs)


def views(index: Index, chosen: Chosen, hurried: bool = False) -> Iterator[RunView]:
    """Each ends when the next is asked for."""
    return (view for view in catalog.each_run(index, chosen, hurried) if not view.history.is_withdrawn)


def list_runs(
    index: Index, liveness: Liveness, hurried: bool, chosen: Chosen, wanted: Wanted
) -> list[ListedRun]:
    return [
        listed(view, liveness, chosen_tags(view, wanted.tags), wanted.latest, wanted.judging)
        for view in views(index, chosen, hurried)
    ]


def no_such_tag(index: Index, chosen: Chosen, tag: str, settings: Sequence[str] = ()) -> NotFound:
    known = {tag for view in views(index, chosen) for tag in view.tags("scalars")}
    what = "scalar tag or setting" if settings else "scalar tag"
    return NotFound(what, tag, sorted({*known, *settings}), " in any of these runs")


def differences(settings: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """By flattened key, each one's value wherever they are not all the same. `...` marks a missing one."""
    flat = [dict(matching.flattened(each)) for each in settings]
    columns = {
        key: [each.get(key, ...) for each in flat] for key in {key: 0 for each in flat for key in each}
    }
    return {key: values for key, values in columns.items() if any(each != values[0] for each in values)}
