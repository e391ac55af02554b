"""A comparison of runs, as `caboose runs`, the API and the page ask for it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from caboose_sidecar.errors import BadQuestion
from caboose_sidecar.index.database import Index
from caboose_sidecar.query import groups
from caboose_sidecar.query.catalog import NotFound
from caboose_sidecar.query.filters import Filter, typed_number
from caboose_sidecar.query.goals import Goal, goal_of
from caboose_sidecar.query.groups import Group, Lead, Spread
from caboose_sidecar.query.judging import Asked, Judging, Statistic
from caboose_sidecar.query.listed_runs import Chosen, ListedRun, Wanted, no_such_tag
from caboose_sidecar.query.matching import matching
from caboose_sidecar.query.run_keys import FACTS, RunKeys, place_in_order
from caboose_sidecar.query.visibility import HIGHEST_STEP

Lister = Callable[[Chosen, Wanted], list[ListedRun]]

_UNEVEN_SHARE = 0.05  # seeds that log at the ends of episodes never stop at quite the same step


@dataclass
class Question:
    """In the words of the user. The names are those of the flags of `caboose runs`."""

    tags: Sequence[str] = ()
    sort: str | None = None
    reverse: bool = False
    at: str | None = None
    window: str | None = None
    group: Sequence[str] = ()
    latest: str | None = None

    @property
    def needs_all_runs(self) -> bool:
        """Whether a page of the runs could be answered wrongly without the others."""
        return bool(self.group) or not (self.at is None or _steps(self.at) is not None)


@dataclass
class Column:
    """One number of each run."""

    name: str  # in a group's summary: the tag, or `TAG:STATISTIC` if an earlier column has that tag
    tag: str
    statistic: Statistic
    best: Literal["min", "max"]
    best_from: str  # the `source` of its goal
    at: int | None  # the step as of which all runs are judged
    uneven: list[int] | None  # the lowest and the highest of the runs' last steps, if those are far apart
    lead: Lead | None = None

    def value(self, run: ListedRun) -> Any:
        return getattr(run.summary.get(self.tag), self.statistic, None)

    def place(self, value: Any, reverse: bool) -> tuple[bool, float]:
        """What is not finite comes last in both directions."""
        if not isinstance(value, float):
            return True, 0.0
        return False, value if (self.best == "min") != reverse else -value


@dataclass
class Study:
    runs: list[ListedRun]
    columns: list[Column]
    sorted_by: Column | None = None
    groups: list[Group] = field(default_factory=list)


def filtered(list_runs: Lister, chosen: Chosen, where: Filter) -> Chosen:
    return (
        {run.name: chosen[run.name] for run in where.kept(list_runs(chosen, Wanted()))} if where else chosen
    )


def study(index: Index, list_runs: Lister, chosen: Chosen, question: Question) -> Study:
    """Raises BadQuestion, or NotFound for a `sort`, an `at` or a `group` that no run has."""
    judging = _judging(question)
    decisive = [judging.at.tag] if isinstance(judging.at, Asked) else []
    texts = [*question.tags] if question.sort is None else [question.sort, *question.tags]
    globs = dict.fromkeys([*texts, *(Asked.of(text).tag for text in texts), *decisive])
    wanted = Wanted(tuple(globs), judging, question.latest)
    runs = list_runs(chosen, wanted)
    if _is_common(question):
        wanted = wanted._replace(judging=wanted.judging._replace(at=_common_steps(runs)))
        runs = list_runs(chosen, wanted)

    tags = sorted({tag for run in runs for tag in (*run.summary, *run.unreached)})
    if runs and decisive and decisive[0] not in tags:
        raise no_such_tag(index, chosen, decisive[0])
    found = Study(runs, [])
    if question.sort is not None:
        _add_columns(found, question.sort, tags, wanted.judging, None)
        if found.columns[1:]:
            raise BadQuestion(f"cannot sort by {question.sort!r}, which fits {len(found.columns)} tags")
        found.sorted_by = next(iter(found.columns), None)
    for text in question.tags:
        _add_columns(found, text, tags, wanted.judging, "last")
    if question.group:
        _add_groups(found, question.group)
    try:
        _sort(found, question)
    except NotFound:
        settings = [*RunKeys(runs).known, *FACTS]
        raise no_such_tag(index, chosen, Asked.of(question.sort or "").tag, settings) from None
    return found


def _is_common(question: Question) -> bool:
    return (question.at or "").strip().lower() == "common"


def _steps(text: str) -> int | None:
    number = typed_number(text)
    return (
        int(number) if number is not None and abs(number) <= HIGHEST_STEP and number == int(number) else None
    )


def _judging(question: Question) -> Judging:
    at: int | Asked | None = None
    if question.at is not None and not _is_common(question):
        at = Asked.of(question.at) if (step := _steps(question.at)) is None else step
        if isinstance(at, Asked) and at.statistic not in ("min", "max"):
            raise BadQuestion(f"at: {question.at[:100]!r} is not a step, `common`, TAG:min or TAG:max")
    if question.window is None:
        return Judging(at=at)
    window = question.window.strip()
    if window.endswith("%") and 0 < (percent := typed_number(window[:-1]) or 0) <= 100:
        return Judging(window_percent=percent, at=at)
    if (steps := _steps(window) or 0) > 0:
        return Judging(window_steps=steps, at=at)
    raise BadQuestion(f"window: {window[:100]!r} is not a number of steps, or a share such as 10%")


def _common_steps(runs: Sequence[ListedRun]) -> dict[str, int]:
    """For each tag apart, as one may count epochs and another batches."""
    steps: dict[str, int] = {}
    for run in runs:
        for tag, summary in run.summary.items():
            steps[tag] = min(summary.last_step, steps.get(tag, summary.last_step))
    return steps


def _add_columns(
    found: Study, text: str, tags: list[str], judging: Judging, default: Statistic | None
) -> None:
    """With no default, a run's best value is taken. A tag that really ends in `:min` is itself."""
    asked = Asked(text, None) if text in tags else Asked.of(text)
    for tag in matching(tags, [asked.tag]):
        said = asked.statistic
        goal = Goal(said, "asked") if said == "min" or said == "max" else goal_of(tag, found.runs)
        statistic = said or default or goal.best
        taken = [each.statistic for each in found.columns if each.tag == tag]
        if statistic not in taken:
            at = judging.at.get(tag) if isinstance(judging.at, dict) else judging.at
            name = f"{tag}:{statistic}" if taken else tag
            uneven = _uneven(tag, found.runs) if at is None else None
            step = at if isinstance(at, int) else None
            found.columns.append(Column(name, tag, statistic, *goal, step, uneven))


def _uneven(tag: str, runs: Sequence[ListedRun]) -> list[int] | None:
    ends = [run.summary[tag].last_step for run in runs if tag in run.summary]
    return [min(ends), max(ends)] if ends and max(ends) - min(ends) > _UNEVEN_SHARE * abs(max(ends)) else None


def _add_groups(found: Study, keys: Sequence[str]) -> None:
    found.groups, by_name = groups.grouped(found.runs, keys), {run.name: run for run in found.runs}
    for column in found.columns:
        for group in found.groups:
            group.summary[column.name] = Spread.of(column.value(by_name[name]) for name in group.runs)
        column.lead = groups.lead_of(found.groups, column.name, column.best == "min")


def _sort(found: Study, question: Question) -> None:
    reverse = question.reverse
    if column := found.sorted_by:
        found.runs.sort(key=lambda run: column.place(column.value(run), reverse))
        found.groups.sort(key=lambda group: column.place(group.summary[column.name].mean, reverse))
    elif question.sort is not None and found.runs:
        values = RunKeys(found.runs).values(question.sort.strip())
        rows = sorted(
            zip(values, found.runs, strict=True), key=lambda row: place_in_order(row[0]), reverse=reverse
        )
        found.runs = [run for _, run in sorted(rows, key=lambda row: row[0] is ...)]
        places = {run.name: place for place, run in enumerate(found.runs)}
        found.groups.sort(key=lambda group: min(places[name] for name in group.runs))
    elif reverse:
        found.runs.reverse()
        found.groups.reverse()
