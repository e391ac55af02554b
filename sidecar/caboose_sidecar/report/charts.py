"""The scalars that a report has room for, and their lines."""

from __future__ import annotations

import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from caboose_sidecar.index.database import Index
from caboose_sidecar.query import lines
from caboose_sidecar.query.catalog import RunView
from caboose_sidecar.query.listed_runs import Chosen, no_such_tag, views
from caboose_sidecar.query.main_tags import main_tags
from caboose_sidecar.query.matching import axes_of, matching
from caboose_sidecar.query.visibility import Selection
from caboose_sidecar.readings import DAEMON_TAGS
from caboose_sidecar.tag_roles import by_interest

SPANS = 10, 100, 1000  # of the smoothing
BINS = 25, 50, 100, 200  # of a group's curve
_ROOM = 150_000  # points, each of which takes up to 20 bytes of the file
_POINTS = range(200, 5001)  # of a line
_OVERHEAD = 20  # of a line, in points
_MOST_TAGS = 200


@dataclass
class Charts:
    axes: dict[str, list[str]]  # by tag, as the page names them
    left_out: list[str]
    points: int  # the most that a line has
    is_thinned: bool


def plan(index: Index, chosen: Chosen, globs: Sequence[str], groups: int) -> Charts:
    """Takes tags until their lines would be too coarse, and shares the rest of the room among the lines."""
    known: dict[str, set[str]] = {}
    for view in views(index, chosen):
        axes = axes_of(scalars := view.tags("scalars"), view.history.about("axes"))
        for tag in scalars:
            known.setdefault(tag, {"step"}).update([f"tag:{axes[tag]}"] if tag in axes else [])
    if absent := [glob for glob in globs if not matching(known, [glob])]:
        raise no_such_tag(index, chosen, absent[0])
    fitting = matching(known, globs) if globs else [tag for tag in known if not tag.startswith(DAEMON_TAGS)]
    ordered = [*main_tags(fitting).main, *by_interest(fitting)]
    # The page draws against an axis only if it is among the tags.
    wanted = list(dict.fromkeys(each for tag in ordered for each in (tag, *_axis_tags(known[tag]))))
    counts: dict[str, list[int]] = {tag: [] for tag in wanted[:_MOST_TAGS]}
    for view in views(index, chosen):
        for tag, own in counts.items():
            ranks = view.ranks_with("scalars", tag)[:1]
            own += [view.series("scalars", tag, rank, Selection()).count() for rank in ranks]

    def cost(tags: Sequence[str], points: int) -> int:
        def of_axis(own: list[int]) -> int:
            drawn = (min(each, points) + len(SPANS) * min(each, points // 4) + _OVERHEAD for each in own)
            return sum(drawn) + 2 * groups * sum(min(bins, sum(own)) for bins in BINS)

        return sum(len(known[tag]) * of_axis(counts[tag]) for tag in tags)

    ends = range(2, len(counts) + 1)
    tags = wanted[: 1 + bisect.bisect(ends, _ROOM, key=lambda end: cost(wanted[:end], _POINTS[0]))]
    points = _POINTS[bisect.bisect(_POINTS[1:], _ROOM, key=lambda points: cost(tags, points))]
    is_thinned = any(count > points for tag in tags for count in counts[tag])
    return Charts({tag: sorted(known[tag]) for tag in tags}, wanted[len(tags) :], points, is_thinned)


def _axis_tags(axes: set[str]) -> list[str]:
    return [axis.removeprefix("tag:") for axis in sorted(axes - {"step"})]


def lines_of(view: RunView, charts: Charts) -> Iterator[tuple[str, str, object]]:
    """Each with its tag and axis. `smooth` has a trace for each span."""
    own = view.tags("scalars")
    possible = {"step", *(f"tag:{tag}" for tag in own)}
    for tag in charts.axes.keys() & own:
        for axis in possible.intersection(charts.axes[tag]):
            asked = lines.Drawing(tag, x=axis, max_points=charts.points)
            means = (replace(asked, smooth=span, max_points=charts.points // 2) for span in SPANS)
            smooth = {each.smooth: lines.line(view, each).smooth for each in means}
            yield tag, axis, vars(lines.line(view, asked)) | {"smooth": smooth}
