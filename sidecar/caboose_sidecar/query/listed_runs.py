"""Runs with the summaries of chosen tags, and which of them is best."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from caboose._shared.numbers import json_number
from caboose_sidecar.index.database import Index
from caboose_sidecar.query import catalog, matching
from caboose_sidecar.query.catalog import RunView
from caboose_sidecar.query.output_formats import Number
from caboose_sidecar.query.runs import RunReport
from caboose_sidecar.query.states import Liveness

_LOWER_IS_BETTER = re.compile(
    r"loss|error|perplexity|entropy|(?<![a-z])(err|ppl|nll|ce|bpb|bpc|wer|cer|mse|rmse|mae|mape|fid|l1|l2)(?![a-z])"
)


@dataclass
class TagSummary:
    """The extremes are those of the finite points that are not hidden."""

    last: Number
    last_step: int
    min: float | None
    min_step: int | None
    max: float | None
    max_step: int | None


@dataclass
class ListedRun(RunReport):
    latest: Number | None
    summary: dict[str, TagSummary]


def listed(view: RunView, liveness: Liveness, tags: Iterable[str], latest: str | None = None) -> ListedRun:
    summaries = {}
    for tag in tags:
        if (series := view.main_series(tag)) and (found := series.summary()):
            summaries[tag] = TagSummary(_number(found.last), *found[1:])
    value = None if latest is None else view.last_value(latest)
    return ListedRun(**vars(view.report(liveness)), latest=_number(value), summary=summaries)


def _number(value: float | None) -> Any:
    return None if value is None else json_number(value)


def chosen_runs(index: Index, globs: Sequence[str]) -> dict[str, dict[int, str]]:
    return catalog.matching_runs(catalog.known_runs(index), globs)


def views(
    index: Index, chosen: Mapping[str, dict[int, str]], where: Sequence[str] = (), hurried: bool = False
) -> Iterator[RunView]:
    """Of those that meet the conditions. Each ends when the next is asked for."""
    for view in catalog.each_run(index, chosen, hurried):
        history = view.history
        if not history.is_withdrawn and (
            not where or matching.meets(history.about("labels"), history.config(), where)
        ):
            yield view


class Order(NamedTuple):
    tag: str
    by: str  # `min`, `max` or `last`
    is_lowest_first: bool

    @classmethod
    def of(cls, text: str) -> Order:
        """From `TAG[:min|:max|:last]`."""
        tag, _, by = text.strip().rpartition(":")
        if not tag or (by := by.lower()) not in ("min", "max", "last"):
            tag, by = text.strip(), ""
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", tag).lower()
        is_lowest_first = by == "min" or (by != "max" and bool(_LOWER_IS_BETTER.search(words)))
        return cls(tag, by or ("min" if is_lowest_first else "max"), is_lowest_first)

    @staticmethod
    def is_spelt_out(text: str, ways: Iterable[str] = ("min", "max", "last")) -> bool:
        return text.strip().lower().endswith(tuple(f":{each}" for each in ways))

    def value(self, run: ListedRun) -> Any:
        return getattr(run.summary.get(self.tag), self.by, None)

    def key(self, run: ListedRun) -> tuple[bool, float]:
        """A run with no finite value comes last."""
        if not isinstance(value := self.value(run), float):
            return True, 0.0
        return False, value if self.is_lowest_first else -value


def differences(settings: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """By flattened key, each one's value wherever they are not all the same. `...` marks a missing one."""
    flat = [dict(matching.flattened(each)) for each in settings]
    columns = {
        key: [each.get(key, ...) for each in flat] for key in {key: 0 for each in flat for key in each}
    }
    return {key: values for key, values in columns.items() if any(each != values[0] for each in values)}
