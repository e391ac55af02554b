"""What must be said beside the table of `caboose runs`, so that it leads to no wrong conclusion."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from caboose_sidecar.commands import tables
from caboose_sidecar.commands.tables import some
from caboose_sidecar.query.study import Column, Question, Study

_BECAUSE = {
    "declared": "as the runs declare",
    "name": "by its name",
    "curves": "by the way its curves moved",
    "default": "though nothing says so",
}


def notes(found: Study, question: Question) -> Iterator[str]:
    judged = found.sorted_by or next(iter(found.columns), None)
    if judged and judged.lead:
        yield _lead(judged)
    if judged and (found.sorted_by or judged.lead) and judged.best_from != "asked":
        yield _direction(judged, question.reverse, bool(found.sorted_by))
    for tag, (first, last) in [(each.tag, each.uneven) for each in found.columns if each.uneven][:1]:
        yield (
            f"The runs' lengths differ: {tag} ends between steps {first} and {last}. "
            "`--at common` compares them at equal steps."
        )
    for step in dict.fromkeys(each.at for each in found.columns if each.at is not None):
        yield f"As of step {step}: {some(list(dict.fromkeys(c.tag for c in found.columns if c.at == step)))}."
    if behind := [run.name for run in found.runs if run.unreached]:
        yield f"With no value as of that step: {some(behind)}."
    if judged and question.group:
        valueless = [run for run in found.runs if not isinstance(judged.value(run), float)]
        if names := [run.name for run in valueless if not run.unreached]:
            yield f"Not counted, as {judged.tag} is missing or not finite: {some(names)}."
    if broken := [f"{run.name} ({run.non_finite[0]})" for run in found.runs if run.non_finite]:
        yield f"The last value is NaN or infinite in {some(broken)}."


def _group(key: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={tables.setting(value)}" for name, value in key.items())


def _lead(column: Column) -> str:
    lead = column.lead
    assert lead
    start = f"{_group(lead.group)} leads on {column.tag}:{column.statistic}"
    if lead.within_spread_of:
        rivals = some(list(map(_group, lead.within_spread_of)))
        return f"{start}, but its lead over {rivals} is within the spread between runs."
    if lead.too_few_runs:
        return f"{start}, but one run of {some(list(map(_group, lead.too_few_runs)))} is too few to judge by."
    return f"{start}, by more than the spread between runs."


def _direction(column: Column, reverse: bool, is_sorted: bool) -> str:
    better, other = ("Lower", "max") if column.best == "min" else ("Higher", "min")
    taken = f"{better} {column.tag} is taken as better, {_BECAUSE[column.best_from]}"
    if not is_sorted:
        return f"{taken}."
    first = "lowest" if (column.best == "min") != reverse else "highest"
    opposite = f"{column.tag}:{other}" if column.statistic == column.best else "--reverse"
    return f"{taken}. Sorted {first} first; {opposite} is the opposite."
