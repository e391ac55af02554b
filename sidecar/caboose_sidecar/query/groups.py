"""Runs in groups by their settings, each group's mean and spread, and whether one group is ahead."""

from __future__ import annotations

import math
import statistics
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from caboose_sidecar.query.listed_runs import ListedRun
from caboose_sidecar.query.run_keys import RunKeys, meaning, place_in_order

FALSE_WINNER_RATE = 0.05
_SLICES = 4096  # of the integral in `_chance_beyond`


@dataclass
class Spread:
    """Of one number a run, over the runs for which that is finite."""

    n: int
    mean: float | None
    std: float | None  # the sample's
    min: float | None
    max: float | None

    @classmethod
    def of(cls, values: Iterable[object]) -> Spread:
        if not (finite := [each for each in values if isinstance(each, float)]):
            return cls(0, None, None, None, None)
        # `statistics` does not round on the way, so equal values have no spread at all.
        try:
            std = statistics.stdev(finite) if finite[1:] else None
        except OverflowError:
            std = None
        return cls(len(finite), statistics.mean(finite), std, min(finite), max(finite))


@dataclass
class Group:
    key: dict[str, Any]  # null for a setting that its runs lack
    runs: list[str]
    summary: dict[str, Spread] = field(default_factory=dict)


@dataclass
class Lead:
    group: dict[str, Any]  # the key of the one with the best mean
    within_spread_of: list[dict[str, Any]]  # it is the winner only if this and the next are empty
    too_few_runs: list[dict[str, Any]]  # those that have no spread to judge by


def grouped(runs: Sequence[ListedRun], keys: Sequence[str]) -> list[Group]:
    """In the order of their keys' values. With no key, all are one group."""
    known = RunKeys(runs)
    rows = list(zip(runs, *(known.values(key) for key in keys if runs), strict=True))
    found: dict[Hashable, Group] = {}
    for run, *values in sorted(rows, key=lambda row: list(map(place_in_order, row[1:]))):
        values = [None if each is ... else each for each in values]
        found.setdefault(meaning(values), Group(dict(zip(keys, values, strict=True)), [])).runs.append(
            run.name
        )
    return list(found.values())


def lead_of(groups: Sequence[Group], column: str, is_lower_better: bool) -> Lead | None:
    """None with fewer than two groups that have a value.

    The leader must differ from every other group by a two-sided test. That holds the rate of false winners
    however many groups there are, since each further group is one more that it has to beat.
    """
    valued = [each for each in groups if each.summary[column].n]
    if len(valued) < 2:
        return None
    first = (min if is_lower_better else max)(valued, key=lambda each: each.summary[column].mean or 0.0)
    rivals = (each for each in valued if each is not first)
    chances = ((each.key, p_value(first.summary[column], each.summary[column])) for each in rivals)
    return Lead(
        first.key,
        [key for key, chance in chances if chance is not None and chance >= FALSE_WINNER_RATE],
        [each.key for each in valued if each.summary[column].std is None],
    )


def p_value(one: Spread, other: Spread) -> float | None:
    """The larger of Student's and Welch's. One errs with unequal spreads, and the other with few runs."""
    if one.std is None or other.std is None or one.mean is None or other.mean is None:
        return None
    if not (scale := max(one.std, other.std)):
        return float(one.mean == other.mean)
    gap, n, m = abs(one.mean - other.mean) / scale, one.n, other.n
    a, b = (one.std / scale) ** 2, (other.std / scale) ** 2  # the variances, scaled so that none overflows
    pooled = ((n - 1) * a + (m - 1) * b) / (n + m - 2) * (1 / n + 1 / m)
    apart = a / n + b / m
    freedom = apart**2 / ((a / n) ** 2 / (n - 1) + (b / m) ** 2 / (m - 1))
    return max(_chance_beyond(gap / pooled**0.5, n + m - 2), _chance_beyond(gap / apart**0.5, freedom))


def _chance_beyond(t: float, freedom: float) -> float:
    """Both tails of Student's t, whose density is a power of the cosine of atan(t / sqrt(freedom))."""
    start = math.atan(t / math.sqrt(freedom))
    width = (math.pi / 2 - start) / _SLICES
    area = width * (np.cos(start + width * (np.arange(_SLICES) + 0.5)) ** (freedom - 1)).sum()
    return float(
        2 * area * math.exp(math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2)) / math.pi**0.5
    )
