"""A panel as text: its title, chart, legend and notes."""

from __future__ import annotations

import math
import shutil
import textwrap
from collections.abc import Iterator

import click

from caboose._shared.guard import printable
from caboose_sidecar.commands import chart, tables
from caboose_sidecar.commands.plot.panels import Curve, Panel, Question

_IN_A_PIPE = 100, 30  # columns and lines
_LOWEST, _HIGHEST = 6, 24
_OTHER_ROWS = 5  # the title, the marks, the axis and the next prompt


def points() -> int:
    return chart.POINTS_A_COLUMN * shutil.get_terminal_size(_IN_A_PIPE).columns


def rows(panel: Panel, question: Question) -> Iterator[str]:
    width, lines = shutil.get_terminal_size(_IN_A_PIPE)
    is_coloured = chart.wants_colour()
    how = (
        "mean of each group" * bool(question.group),
        "smoothed" * question.smooth,
        "log scale" * question.log,
    )
    title = ", ".join([f"{panel.tag} by {panel.x or 'step'}", *filter(None, how)])
    entries = [[each.label, _ending(each)] for each in panel.curves]
    legend = [
        f"{click.style(letter, fg=colour) if colour else letter}  {row}" if entries[1:] else row
        for place, row in enumerate(tables.lines(entries, width - 3))
        for letter, colour in [chart.symbol(place, is_coloured)]
    ]
    notes = [row for note in panel.notes for row in textwrap.wrap(printable(note), width)]
    yield tables.shortened(printable(title), width)
    if panel.curves:
        height = min(max(lines - len(legend) - len(notes) - _OTHER_ROWS, _LOWEST), _HIGHEST)
        yield from chart.rows(panel.curves, width, height, question.log, is_coloured)
    yield from (*legend, *notes)


def _ending(curve: Curve) -> str:
    """A band would hide the other curves, so a group's spread is given as a number."""
    whole = [place for place, is_partial in enumerate(curve.is_partial) if not is_partial]
    if whole and curve.spread[last := whole[-1]] >= 0:
        return f"{curve.ys[last]:.4g} ± {curve.spread[last]:.2g} near {chart.number(curve.xs[last], 3)}"
    if not curve.ys or (math.isnan(curve.ys[-1]) and curve.xs[-1] not in curve.marks):
        return ""  # a logarithmic scale has left it out
    return f"{curve.ys[-1]:.4g} at {chart.number(curve.xs[-1], 3)}"
