"""What a chart draws of one scalar: few points, on any axis, within a range of that axis."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from caboose_sidecar.index.points import Points, joined
from caboose_sidecar.query import reduce
from caboose_sidecar.query.catalog import RunView
from caboose_sidecar.query.output_formats import Number, numbers
from caboose_sidecar.query.series import Series
from caboose_sidecar.query.visibility import HIGHEST_STEP, LOWEST_STEP, Selection

LEAST_POINTS = 5
_GAP_TIMES_THE_USUAL = 20
_GAP_SHARE_OF_AXIS = 0.05


@dataclass
class Trace:
    steps: list[int]
    x: list[Number]
    values: list[Number]


@dataclass
class Line:
    points: Trace
    count: int  # of the points that these stand for
    smooth: Trace | None
    band: list[Trace]  # with the ranks' mean, their lowest and their highest
    gaps: list[float]  # the times at which nothing was logged for long, or the run was down
    first_non_finite: Trace  # at any step, and against the step


@dataclass
class Drawing:
    """The names are those of the route's parameters."""

    tag: str
    rank: int | Literal["mean"] | None = None
    x: str = "step"  # or `time`, or `tag:TAG`
    start: int = LOWEST_STEP
    end: int = HIGHEST_STEP
    low: float = -math.inf
    high: float = math.inf
    smooth: float | None = None
    max_points: int = 600
    log_x: bool = False


class _Source:
    """The points of one rank, or of all ranks together."""

    def __init__(self, view: RunView, asked: Drawing) -> None:
        self._view, self._tag, self._is_mean = view, asked.tag, asked.rank == "mean"
        ranks = view.find_ranks("scalars", asked.tag, None if asked.rank == "mean" else asked.rank)
        self.ranks = ranks if self._is_mean else ranks[:1]

    def series(self, start: int = LOWEST_STEP, end: int = HIGHEST_STEP) -> list[Series]:
        return [self._view.series("scalars", self._tag, rank, Selection(start, end)) for rank in self.ranks]

    def points(self, start: int, end: int, how: reduce.Aggregate = "mean") -> Iterator[Points]:
        each = (series.points() for series in self.series(start, end))
        return reduce.across_ranks(each, how) if self._is_mean else next(each)

    def thinned(self, start: int, end: int, most: int, how: reduce.Aggregate = "mean") -> Iterator[Points]:
        if self._is_mean:
            return reduce.thinned(lambda: self.points(start, end, how), most)
        return self.series(start, end)[0].thinned(most)

    def count(self, start: int, end: int) -> int:
        return max(each.count() for each in self.series(start, end))

    def smoothed(self, start: int, end: int, most: int, span: float) -> Iterator[Points]:
        means = reduce.smoothed(self.points(LOWEST_STEP, end), span)
        size = math.ceil(self.count(start, end) / most) or 1
        return reduce.averaged((each[each["step"] >= start] for each in means), size)


class _Axis:
    def __init__(self, view: RunView, asked: Drawing, source: _Source) -> None:
        self._asked, self._source, self._is_time = asked, source, asked.x == "time"
        shown = view.history.shown_streams
        self._began = min((each.first_seen for own in shown.values() for each in own.values()), default=0.0)
        self._lives = sorted((each.first_seen, each.last_seen) for each in shown[source.ranks[0]].values())
        is_tag = asked.x.startswith("tag:")
        self._series = view.axis(asked.x[4:], source.ranks[0], Selection()) if is_tag else None

    def places(self, points: Points) -> NDArray[Any]:
        """NaN before the axis' first value."""
        if self._series:
            latest = next(reduce.latest_values([points], self._series.points()), [])
            return np.array(latest, object).astype(float)
        return points["time"] - self._began if self._is_time else points["step"]

    def holds(self, places: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(np.isfinite(places) & (places >= self._asked.low) & (places <= self._asked.high))

    def steps(self) -> tuple[int, int]:
        """The first and the last that can lie in the range, which differ from run to run."""
        start, end = self._asked.start, self._asked.end
        if (self._asked.low, self._asked.high) == (-math.inf, math.inf):
            return start, end
        first, last, is_open = HIGHEST_STEP, LOWEST_STEP, False
        for block in self._series.points() if self._series else self._source.points(start, end):
            inside = self.holds(block["value"] if self._series else self.places(block))
            # A value of the axis stands until its next.
            if len(reached := block["step"][np.append(is_open, inside[:-1]) | inside]):
                first, last, is_open = min(first, int(reached[0])), int(reached[-1]), inside[-1]
        return max(start, first), end if is_open else min(end, last)

    def gaps(self, places: NDArray[Any]) -> list[float]:
        if not self._is_time or len(places := np.sort(places)) < 2:
            return []
        waits = np.diff(places)
        long = max(_GAP_TIMES_THE_USUAL * np.median(waits), _GAP_SHARE_OF_AXIS * np.ptp(places))
        alive = itertools.accumulate((last for _, last in self._lives), max)
        pauses = zip(alive, (first for first, _ in self._lives[1:]), strict=False)
        down = [(since + until) / 2 - self._began for since, until in pauses if since < until]
        return sorted([*down, *(places[:-1] + waits / 2)[waits > long].tolist()])


def _decades(start: int, end: int, last: int) -> list[tuple[int, int]]:
    """Ranges of steps that are equally wide on a logarithmic axis."""
    cuts = [10**power for power in range(1, 19) if start < 10**power <= last]
    return list(zip([start, *cuts], [*(cut - 1 for cut in cuts), end], strict=True))


def line(view: RunView, asked: Drawing) -> Line:
    source = _Source(view, asked)
    axis = _Axis(view, asked, source)
    start, end = axis.steps()
    count, pieces = source.count(start, end), [(start, end)]
    if asked.log_x and count > asked.max_points:
        pieces = _decades(start, end, max(each.last[0] for each in source.series(start, end) if each.last))
    most = max(asked.max_points // len(pieces), LEAST_POINTS)

    def trace(of_pieces: Iterable[Iterable[Points]]) -> Trace:
        points = joined([block for blocks in of_pieces for block in blocks])
        inside = axis.holds(places := axis.places(points))
        return Trace(*(numbers(each[inside]) for each in (points["step"], places, points["value"])))

    points = trace(source.thinned(*piece, most) for piece in pieces)
    ends: tuple[reduce.Aggregate, ...] = ("min", "max") if asked.rank == "mean" else ()
    outline = joined(list(source.thinned(LOWEST_STEP, HIGHEST_STEP, LEAST_POINTS)))
    odd, span = outline[~np.isfinite(outline["value"])][:1], asked.smooth
    return Line(
        points=points,
        count=count if count > asked.max_points else len(points.steps),
        smooth=trace(source.smoothed(*piece, most // 2, span) for piece in pieces) if span else None,
        band=[trace(source.thinned(*piece, most, how) for piece in pieces) for how in ends],
        gaps=axis.gaps(np.array(points.x)),
        first_non_finite=Trace(*(numbers(odd[each]) for each in ("step", "step", "value"))),
    )
