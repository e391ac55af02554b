"""The mean curve of each group of runs, with its spread. Seeds seldom log at the same steps, so each run
is first brought to common ones: the mean of its points in each of some equal bins."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from caboose_sidecar.errors import BadQuestion
from caboose_sidecar.index.database import Index
from caboose_sidecar.index.sums import SUM, Sums
from caboose_sidecar.query import groups, reduce
from caboose_sidecar.query.catalog import RunView
from caboose_sidecar.query.groups import Group
from caboose_sidecar.query.listed_runs import Chosen, ListedRun, chosen_tags, no_such_tag, views
from caboose_sidecar.query.matching import matching
from caboose_sidecar.query.output_formats import Number, numbers
from caboose_sidecar.query.series import Series
from caboose_sidecar.query.visibility import HIGHEST_STEP, Selection

MOST_BINS = 10_000
_MOST_VALUES = 5_000_000  # runs times tags times bins

Floats = NDArray[Any]


@dataclass
class Curve:
    key: dict[str, Any]
    tag: str
    runs: list[str]
    left_out: list[str]  # the group's runs that lack the tag or the axis
    steps: list[Number]  # with `x`, the values of that axis
    mean: list[Number]
    std: list[Number]  # the sample's, and NaN for one run
    n: list[int]


@dataclass
class RankMeans:
    ranks: list[int]
    edges: list[int]  # each bin's first step, and the step after the last bin
    means: list[list[Number | None]]  # by rank and bin


class _Binned(NamedTuple):
    """For each bin, the number of a run's points there, and the sums of their places and their values."""

    counts: Floats
    places: Floats
    values: Floats


def curves(
    index: Index,
    runs: Sequence[ListedRun],
    chosen: Chosen,
    tags: Sequence[str],
    group: Sequence[str] = (),
    bins: int = 100,
    x: str | None = None,
) -> list[Curve]:
    """Of `runs`, which are among the chosen. Raises NotFound if none has the tags, the axis or a key."""
    if not 1 <= bins <= MOST_BINS:
        raise BadQuestion(f"bins must be from 1 to {MOST_BINS}, not {bins}")
    own = {run.name: chosen[run.name] for run in runs}
    found_groups, ranges = groups.grouped(runs, group), _ranges(views(index, own, hurried=True), tags, x)
    if runs and not ranges:
        known = {tag for view in views(index, own, hurried=True) for tag in view.tags("scalars")}
        if absent := [each for each in (*tags, x) if each is not None and not matching(known, [each])]:
            raise no_such_tag(index, own, absent[0])
    if len(runs) * len(ranges) * bins > _MOST_VALUES:
        raise BadQuestion(f"runs times tags times bins must not be over {_MOST_VALUES:,}: ask for fewer")
    binned: dict[str, dict[str, _Binned]] = {tag: {} for tag in sorted(ranges)}
    for view in views(index, own, hurried=True):
        for tag, (low, high) in ranges.items():
            if (series := view.main_series(tag)) and x is None:
                binned[tag][view.name] = _by_step(series, int(low), int(high), bins)
            elif series and x is not None and (axis := view.main_series(x)):
                binned[tag][view.name] = _by_axis(series, axis, low, high, bins)
    with np.errstate(all="ignore"):
        return [curve for tag, each in binned.items() if each for curve in _of_tag(tag, each, found_groups)]


def rank_means(view: RunView, tag: str, start: int, end: int, bins: int = 60) -> RankMeans:
    ranks = view.find_ranks("scalars", tag)
    series = [view.series("scalars", tag, rank, Selection(end=end)) for rank in ranks]
    ends = [(each.first_step(), each.last[0]) for each in series if each.last and each.last[0] >= start]
    if not ends:
        return RankMeans([], [], [])
    low, high = max(start, min(first for first, _ in ends)), max(last for _, last in ends)
    width, means = _round_width(low, high, bins), []
    edges = [low, *range((low // width + 1) * width, high + 1, width), high + 1]
    for each in series:
        counts, _, sums = (column[: len(edges) - 1] for column in _by_step(each, low, high, bins))
        found = numbers(sums / np.maximum(counts, 1))
        means.append([mean if count else None for mean, count in zip(found, counts, strict=True)])
    return RankMeans(ranks, edges, means)


def _ranges(runs: Iterable[RunView], tags: Sequence[str], x: str | None) -> dict[str, tuple[float, float]]:
    """By tag, the first and the last place that any run has."""
    ends: dict[str, list[float]] = {}
    for view in runs:
        axis = None if x is None else (found := view.main_series(x)) and found.summary()
        for tag in chosen_tags(view, tags):
            if (series := view.main_series(tag)) and (last := series.last):
                if x is None:
                    ends.setdefault(tag, []).extend([series.first_step(), last[0]])
                elif axis and axis.min is not None and axis.max is not None:
                    ends.setdefault(tag, []).extend([axis.min, axis.max])
    return {tag: (min(each), max(each)) for tag, each in ends.items()}


def _round_width(low: int, high: int, bins: int) -> int:
    """The least with two leading digits whose multiples cut these steps into at most `bins` parts.

    The index keeps sums over round ranges of steps, and those then fit the bins exactly.
    """
    width = max((high - low) // bins, 1)
    while True:
        unit = 10 ** max(len(str(width)) - 2, 0)
        width = min(-(-width // unit) * unit, HIGHEST_STEP)
        if high // width - low // width < bins or width == HIGHEST_STEP:
            return int(width)
        width += 1


def _by_step(series: Series, low: int, high: int, bins: int) -> _Binned:
    width = _round_width(low, high, bins)
    sums = np.frombuffer(b"".join(each.tobytes() for each in series.sums(low, width)), SUM)
    sums = sums[sums["step"] <= high]  # a live run has gone on meanwhile
    return _added_up(sums["step"] // width - low // width, sums, bins)


def _added_up(places: NDArray[Any], sums: Sums, bins: int) -> _Binned:
    places = np.clip(places, 0, bins - 1).astype(int)
    return _Binned(*(np.bincount(places, sums[each], bins) for each in ("count", "steps", "values")))


def _by_axis(series: Series, axis: Series, low: float, high: float, bins: int) -> _Binned:
    """A point lies at the axis' latest value, and is left out if there is none or that is not finite."""
    total, edges = np.zeros((3, bins)), np.linspace(low, high, bins + 1)[1:-1]
    blocks, again = itertools.tee(filter(len, series.points()))
    for block, latest in zip(blocks, reduce.latest_values(again, axis.points()), strict=True):
        sums = np.ones(len(block), SUM)
        sums["steps"], sums["values"] = np.array(latest, object).astype(float), block["value"]
        sums = sums[np.isfinite(sums["steps"])]
        with np.errstate(all="ignore"):
            total += _added_up(np.searchsorted(edges, sums["steps"], "right"), sums, bins)
    return _Binned(*total)


def _of_tag(tag: str, binned: dict[str, _Binned], found_groups: Sequence[Group]) -> Iterator[Curve]:
    counts = np.sum([each.counts for each in binned.values()], axis=0)
    used = counts > 0
    common = np.sum([each.places for each in binned.values()], axis=0)[used] / counts[used]
    for group in found_groups:
        having = [name for name in group.runs if name in binned and binned[name].counts.any()]
        runs, places = [binned[name] for name in having], common.copy()
        _join_short_ends(runs)
        if runs:  # a longer group must not carry this one's last point past its end
            own = _Binned(*np.sum(runs, axis=0)[:, used])
            last = _last_bin(own)
            places[last] = own.places[last] / own.counts[last]
        values = np.array([_on_common_places(each, used, places) for each in runs])
        finite = np.isfinite(values := values.reshape(len(having), len(places)))
        n = finite.sum(axis=0)
        mean = np.where(finite, values, 0).sum(axis=0) / n
        std = np.sqrt(np.where(finite, (values - mean) ** 2, 0).sum(axis=0) / (n - 1))
        steps, means, stds = (numbers(each[n > 0]) for each in (places, mean, std))
        left_out = sorted({*group.runs} - {*having})
        yield Curve(group.key, tag, having, left_out, steps, means, stds, n[n > 0].tolist())


def _last_bin(run: _Binned) -> int:
    return int(np.flatnonzero(run.counts)[-1])


def _join_short_ends(runs: Sequence[_Binned]) -> None:
    """Where runs end early in a bin, its few points would be far noisier than the rest of the curve.

    Those that end in the same bin go together, or the mean there would be of only some of them.
    """
    for end, ending in itertools.groupby(sorted(runs, key=_last_bin), _last_bin):
        alike = list(ending)
        if end and sum(2 * each.counts[end] - each.counts[end - 1] for each in alike) < 0:
            for column in itertools.chain(*alike):
                column[end - 1 : end + 1] = column[end - 1] + column[end], 0


def _on_common_places(run: _Binned, used: NDArray[Any], places: Floats) -> Floats:
    """A bin that it has skipped lies on the line between its neighbours. Past its ends it has no value."""
    means, own = (run.values / run.counts)[used], run.counts[used] > 0
    means[~own] = np.interp(places[~own], places[own], means[own], np.nan, np.nan)
    return np.asarray(means)
