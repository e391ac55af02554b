"""A table's cells as text, and a table as Markdown, LaTeX or CSV. Users' text stays text in each."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from caboose._shared.guard import printable
from caboose_sidecar.commands import tables
from caboose_sidecar.query.groups import Spread
from caboose_sidecar.query.output_formats import Number, csv_lines, spreadsheet_text

Columns = Sequence[Sequence[Any]]

_LATEX = str.maketrans(
    {
        **{char: f"\\{char}" for char in "#$%&_{}"},
        **{char: f"{{{char}}}" for char in "[*"},  # after a row's end they would be its arguments
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
    }
)


class SettingCell(NamedTuple):
    value: Any


class ResultCell(NamedTuple):
    value: Number


class MeanCell(NamedTuple):
    spread: Spread
    runs: int


def text(cell: Any) -> str:
    if isinstance(cell, MeanCell):
        return _mean_text(cell.spread) + (f" (n={cell.spread.n})" if cell.spread.n < cell.runs else "")
    if isinstance(cell, SettingCell):
        cell = tables.setting(cell.value)
    shown = tables.result(cell.value if isinstance(cell, ResultCell) else cell)
    return shown if shown.isprintable() else printable(shown)


def _mean_text(spread: Spread) -> str:
    """With two digits of the spread, and the mean to the same place."""
    mean, std = spread.mean, spread.std
    if mean is None or std is None:
        return tables.result(mean)
    if not 1e-5 <= std < 1e7:
        return f"{tables.result(mean)} ± {std:.2g}"
    decimals = max(1 - math.floor(math.log10(std)), 0)
    return f"{mean:.{decimals}f} ± {std:.{decimals}f}"


def _rows(columns: Columns, escaped: Callable[[str], str], between: str) -> list[str]:
    return [between.join(escaped(text(cell)) for cell in row) for row in zip(*columns, strict=True)]


def _markdown(columns: Columns) -> str:
    head, *body = _rows(columns, lambda cell: re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", cell), " | ")
    return "".join(f"| {row} |\n" for row in (head, " | ".join(["---"] * len(columns)), *body))


def _latex(columns: Columns) -> str:
    rows = _rows(columns, lambda cell: re.sub("-(?=-)", "-{}", cell.translate(_LATEX)), " & ")
    head, *body = (rf"{row} \\" for row in rows)
    begin, rule = rf"\begin{{tabular}}{{{'l' * len(columns)}}}", r"\hline"
    return "\n".join([begin, rule, head, rule, *body, rule, r"\end{tabular}", ""])


def _csv(columns: Columns) -> str:
    """With all digits, and a column for each part of a mean."""
    plain: list[list[Any]] = []
    for heading, *cells in columns:
        if cells and isinstance(cells[0], MeanCell):
            for part in ("mean", "std", "n"):
                plain.append([f"{heading} {part}", *(getattr(cell.spread, part) for cell in cells)])
        else:
            plain.append([heading, *cells])
    return csv_lines(zip(*(map(_csv_cell, column) for column in plain), strict=True)).decode()


def _csv_cell(cell: Any) -> Any:
    if isinstance(cell, ResultCell):
        return cell.value
    if isinstance(cell, SettingCell):
        is_number = type(cell.value) in (int, float)
        cell = None if cell.value is ... else cell.value if is_number else tables.setting(cell.value)
    return spreadsheet_text(printable(cell)) if isinstance(cell, str) else cell


FORMATS: dict[str, Callable[[Columns], str]] = {"md": _markdown, "latex": _latex, "csv": _csv}
