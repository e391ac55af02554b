"""What `caboose plot` draws: a panel for each tag, and what must be said beside it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from caboose_sidecar.commands import reading, tables
from caboose_sidecar.commands.chart import Line
from caboose_sidecar.errors import Refusal
from caboose_sidecar.index.database import Index
from caboose_sidecar.index.points import Points
from caboose_sidecar.query import curves, listed_runs, reduce
from caboose_sidecar.query.catalog import RunView
from caboose_sidecar.query.declared_axes import declared_axis
from caboose_sidecar.query.filters import Filter
from caboose_sidecar.query.listed_runs import Chosen, Wanted
from caboose_sidecar.query.main_tags import main_tags
from caboose_sidecar.query.matching import matching
from caboose_sidecar.query.series import Series

_MOST_PANELS = 12
_MOST_CURVES = 20
_BINS, _SMOOTH_BINS = 100, 25
_FEWEST_SPANS = 50  # in a smoothed curve. A longer span would lag too far behind the points.


@dataclass
class Question:
    """The names are those of the flags."""

    globs: Sequence[str]
    tags: Sequence[str]
    where: Sequence[str]
    group: Sequence[str]
    x: str | None
    smooth: bool
    log: bool


@dataclass
class Curve(Line):
    spread: list[float] = field(default_factory=list)  # of a group: the standard deviation between its runs
    is_partial: list[bool] = field(default_factory=list)  # where a group's mean lacks some of its runs
    unsmoothed: Line | None = None


@dataclass
class Panel:
    tag: str
    x: str | None  # the scalar that stands in for the step
    curves: list[Curve] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def note(self, what: str, names: Sequence[str]) -> None:
        if names:
            self.notes.append(f"{what}: {tables.some(names)}.")


def ask(index: Index, question: Question, points: int) -> list[Panel]:
    """A run's curve is thinned to that many points."""
    chosen = reading.find_runs(index, question.globs)
    runs = reading.lister(index)(chosen, Wanted())
    reading.name_unread(index, chosen)
    if not (runs := Filter(question.where).kept(runs)):
        raise Refusal("no run meets these filters" if chosen else f"there is no run in {index.logdir}")
    chosen = {run.name: chosen[run.name] for run in runs}
    panels = [_of_runs(index, chosen, tag, question, points) for tag in _tags(index, chosen, question)]
    for panel in panels:
        if question.group and panel.curves:
            bins = _SMOOTH_BINS if question.smooth else _BINS
            found = curves.curves(index, runs, chosen, [panel.tag], question.group, bins, panel.x)
            _put_in_groups(panel, [each for each in found if each.tag == panel.tag and each.runs])
        hint = "" if question.group else " (try --where or --group)"
        left_out = [each.label for each in panel.curves[_MOST_CURVES:]]
        panel.note(f"Only {_MOST_CURVES} curves are drawn{hint}. Left out", left_out)
        del panel.curves[_MOST_CURVES:]
        if question.log:
            _drop_what_has_no_logarithm(panel)
    if not any(panel.curves for panel in panels):
        raise Refusal(f"there is nothing to draw. {panels[0].notes[0]}")
    return panels


def _tags(index: Index, chosen: Chosen, question: Question) -> list[str]:
    known = sorted({tag for view in listed_runs.views(index, chosen) for tag in view.tags("scalars")})
    tags = []
    for glob in question.tags or main_tags(known).main:
        if not (fitting := matching(known, [glob])):
            raise listed_runs.no_such_tag(index, chosen, glob)
        tags += fitting
    if question.x is not None and question.x not in (*known, "step"):
        raise listed_runs.no_such_tag(index, chosen, question.x)
    if not tags:
        raise Refusal("these runs have logged no metric, so say with --tag what to draw")
    if len(tags := list(dict.fromkeys(tags))) > _MOST_PANELS:
        raise Refusal(f"{len(tags)} tags fit, and at most {_MOST_PANELS} can be drawn: {tables.some(tags)}")
    return tags


def _axis(index: Index, chosen: Chosen, tag: str, asked: str | None) -> str | None:
    views = listed_runs.views(index, chosen)
    if asked is None:
        return declared_axis(views, tag)
    return asked if any(view.ranks_with("scalars", asked) for view in views) else None


def _of_runs(index: Index, chosen: Chosen, tag: str, question: Question, points: int) -> Panel:
    panel, span = Panel(tag, _axis(index, chosen, tag, question.x)), 1.0
    if question.smooth and not question.group:
        series = filter(None, (view.main_series(tag) for view in listed_runs.views(index, chosen)))
        # The same for all, or a short run would lag less than a long one.
        longest = max((sum(map(len, each.points())) for each in series), default=0)
        span = max(min(longest / _FEWEST_SPANS, math.sqrt(longest)), 1)
    for view in listed_runs.views(index, chosen):
        if (curve := _of_run(view, tag, panel.x, span, points)) and curve.xs:
            panel.curves.append(curve)
    drawn = {each.label for each in panel.curves}
    lacking = tag if panel.x is None else f"{tag} against {panel.x}"
    panel.note(f"Left out, with no {lacking}", [name for name in chosen if name not in drawn])
    broken = [f"{each.label} (at {each.marks[0]:.10g})" for each in panel.curves if each.marks]
    panel.note(f"{tag} has points that are NaN or infinite in", broken)
    return panel


def _of_run(view: RunView, tag: str, x: str | None, span: float, points: int) -> Curve | None:
    series, axis = view.main_series(tag), None if x is None else view.main_series(x)
    if series is None or (x is not None and axis is None):
        return None
    raw = _line(view.name, series.thinned(points), axis)
    if span == 1:
        return Curve(**vars(raw))
    means = reduce.thinned(lambda: reduce.smoothed(series.points(), span), points)
    return Curve(**vars(_line(view.name, means, axis)), unsmoothed=raw)


def _line(label: str, blocks: Iterable[Points], axis: Series | None) -> Line:
    """A point from before the axis has a value has no place."""
    if not (kept := list(filter(len, blocks))):
        return Line(label, [], [])
    points = np.concatenate(kept)
    places = points["step"] if axis is None else next(reduce.latest_values([points], axis.points()))
    xs = np.array(places, object).astype(float)
    return Line.through(label, xs[np.isfinite(xs)].tolist(), points["value"][np.isfinite(xs)].tolist())


def _put_in_groups(panel: Panel, groups: Sequence[curves.Curve]) -> None:
    marks = {each.label: each.marks for each in panel.curves}
    panel.curves = [
        Curve(
            f"{', '.join(_named(each))} (n={len(each.runs)})",
            list(map(float, each.steps)),
            list(map(float, each.mean)),
            marks=[x for run in each.runs for x in marks.get(run, ())],
            spread=list(map(float, each.std)),
            is_partial=[n < len(each.runs) for n in each.n],
        )
        for each in groups
    ]
    partial = [
        f"{each.label} at {sum(each.is_partial)} of {len(each.xs)} points"
        for each in panel.curves
        if any(each.is_partial)
    ]
    panel.note(f"The mean of {panel.tag} lacks runs that have ended or have no finite value", partial)


def _named(group: curves.Curve) -> Iterator[str]:
    """A word names itself, and a number needs its key."""
    for key, value in group.key.items():
        yield value if isinstance(value, str) and value[:1].isalpha() else f"{key}={tables.setting(value)}"


def _drop_what_has_no_logarithm(panel: Panel) -> None:
    names = [each.label for each in panel.curves if any(-math.inf < y <= 0 for y in each.ys)]
    panel.note(f"A logarithmic scale leaves out values of {panel.tag} that are 0 or less, in", names)
    for line in filter(None, (line for each in panel.curves for line in (each, each.unsmoothed))):
        line.ys = [y if y > 0 else math.nan for y in line.ys]
