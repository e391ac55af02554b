"""Panels as a figure for a paper, drawn by matplotlib."""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.figure import Figure
from matplotlib.ticker import AutoLocator, EngFormatter, NullLocator, ScalarFormatter

from caboose._shared.guard import printable
from caboose_sidecar.commands import tables
from caboose_sidecar.commands.plot.panels import Curve, Panel, Question
from caboose_sidecar.errors import Refusal

POINTS = 2000
# Okabe and Ito's, which colour-blind readers tell apart. The markers do that in grey print.
_COLOURS = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"
_MARKERS = "os^Dv"
_MARKERS_A_CURVE = 6
_MOST_CROSSES = 30
_PANEL_INCHES = 3.4, 2.4  # one column of a paper
_LONGEST_LABEL = 60
_STYLE = {
    "font.size": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.3,
    "grid.linewidth": 0.5,
    "legend.frameon": False,
    "lines.linewidth": 1.0,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "text.usetex": False,  # whatever the user's matplotlibrc says, as TeX would read the runs' names
    "savefig.dpi": 300,
    "savefig.bbox": "tight",
}


def save(panels: Sequence[Panel], question: Question, path: Path) -> list[str]:
    """Returns what matplotlib has warned of, such as a letter that its font lacks."""
    content = io.BytesIO()  # so that a failure leaves an earlier figure whole
    with style.context(_STYLE), warnings.catch_warnings(record=True) as warned:
        try:
            _figure(panels, question).savefig(content, format=path.suffix[1:].lower())
        except (OverflowError, ValueError) as error:
            raise Refusal(f"matplotlib cannot draw these values: {error}") from None
    path.write_bytes(content.getvalue())
    return [str(each.message) for each in warned]


def _text(text: str) -> str:
    """Between two `$`, matplotlib would read a formula."""
    return tables.shortened(printable(text), _LONGEST_LABEL).replace("$", r"\$")


def _figure(panels: Sequence[Panel], question: Question) -> Figure:
    columns = min(len(panels), 2)
    rows = math.ceil(len(panels) / columns)
    figure = Figure((_PANEL_INCHES[0] * columns, _PANEL_INCHES[1] * rows), layout="constrained")
    # A run looks the same in every panel.
    labels = list(dict.fromkeys(curve.label for panel in panels for curve in panel.curves))
    legend = {}
    for place, panel in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, place, yscale="log" if question.log else "linear")
        axes.set(xlabel=_text(panel.x or "step"), ylabel=_text(panel.tag))
        if any(x >= 10_000 for curve in panel.curves for x in curve.xs):
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        for curve in panel.curves:
            legend[curve.label] = _draw(axes, curve, labels.index(curve.label), len(labels))
        if question.log and axes.get_ylim()[1] < 20 * axes.get_ylim()[0]:  # too few powers of ten to read by
            axes.yaxis.set(
                major_locator=AutoLocator(), major_formatter=ScalarFormatter(), minor_locator=NullLocator()
            )
    if any(curve.marks for panel in panels for curve in panel.curves):
        legend["NaN or infinite"] = axes.plot([], [], "kx")[0]
    # Below the panels it hides no curve. Labels that are given outright may begin with an underscore.
    texts = list(map(_text, legend))
    across = max(54 * columns // (max(map(len, texts)) + 8), 1)
    figure.legend(legend.values(), texts, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=across)
    return figure


def _draw(axes: Any, curve: Curve, number: int, of: int) -> Any:
    colour, xs, ys = _COLOURS[number % len(_COLOURS)], np.array(curve.xs), np.array(curve.ys)
    if curve.unsmoothed:
        axes.plot(curve.unsmoothed.xs, curve.unsmoothed.ys, color=colour, alpha=0.15, lw=0.5, zorder=1)
    if curve.spread:
        axes.fill_between(xs, ys - curve.spread, ys + curve.spread, color=colour, alpha=0.2, lw=0)
    if any(curve.is_partial):
        axes.plot(xs, ys, ":", color=colour)
        ys = np.where(curve.is_partial, np.nan, ys)
    if curve.marks:  # along the top edge, and far enough apart to stay crosses
        ends = [*curve.xs, *curve.marks]
        cells = np.digitize(curve.marks, np.linspace(min(ends), max(ends), _MOST_CROSSES))
        marks = np.take(curve.marks, np.unique(cells, return_index=True)[1])
        top = {"transform": axes.get_xaxis_transform(), "clip_on": False}
        axes.plot(marks, np.ones(len(marks)), "x", color=colour, markersize=4, **top)
    finite = np.pad(np.isfinite(ys), 1)
    is_marked = ~(finite[:-2] | finite[2:])  # a point with no neighbour makes no line
    apart = max(len(ys) // _MARKERS_A_CURVE, 1)
    is_marked[apart * (2 * number + 1) // (2 * of) :: apart] = True
    look = {"marker": _MARKERS[number % len(_MARKERS)], "markeredgecolor": "white", "markeredgewidth": 0.3}
    return axes.plot(xs, ys, color=colour, markevery=list(is_marked), **look)[0]
