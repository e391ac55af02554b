"""Values and tables as text that fits a terminal."""

from __future__ import annotations

import shlex
import shutil
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import json
from rich.cells import cell_len

from caboose._shared.guard import printable
from caboose_sidecar.durations import spoken

GAP = "  "
_NARROWEST = 12
NAMED = 5


def terminal_width() -> int:
    """Output that goes to a program or a file is not cut, unless COLUMNS asks for it."""
    return shutil.get_terminal_size((100 if sys.stdout.isatty() else sys.maxsize, 0)).columns


def setting(value: Any) -> str:
    """With all its digits, so that two that differ look different. `...` marks a missing one."""
    return "-" if value is ... else value if isinstance(value, str) and value else json.encode(value).decode()


def named_setting(key: str, value: Any) -> str:
    is_command = key == "command" and isinstance(value, list)
    return shlex.join(map(str, value)) if is_command else setting(value)


def result_at(value: Any, step: int | None) -> str:
    return "-" if value is None else f"{result(value)} ({step})"


def result(value: Any) -> str:
    return "-" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)


def some(names: Sequence[str]) -> str:
    return ", ".join(names[:NAMED]) + (f" and {len(names) - NAMED} more" if names[NAMED:] else "")


def duration(seconds: float | None) -> str:
    return "-" if seconds is None else spoken(seconds)


def width_of(text: str) -> int:
    return len(text) if text.isascii() else cell_len(text)


def shortened(text: str, width: int) -> str:
    """From the middle, as names mostly differ at their ends."""
    short, kept = text, min(width, len(text))
    while width_of(short) > width and kept > 1:
        kept -= 1
        short = f"{text[: kept // 3]}~{text[len(text) - (kept - kept // 3) :]}"
    return short


def lines(rows: Sequence[Sequence[str]], width: int) -> Iterator[str]:
    """The widest columns are shortened until the table fits. No number is as wide as those that are.

    rich's `Table` is not used, as it takes seconds for 5,000 rows and cuts names at their ends.
    """
    cells = [[cell if cell.isprintable() else printable(cell) for cell in row] for row in rows]
    widths = [min(max(map(width_of, column)), width) for column in zip(*cells, strict=True)]
    while (excess := sum(widths) + len(GAP) * (len(widths) - 1) - width) > 0 and max(widths) > _NARROWEST:
        widths[widths.index(max(widths))] -= max(excess // (2 * len(widths)), 1)
    for row in cells:
        fitted = (shortened(cell, most) for cell, most in zip(row, widths, strict=True))
        yield GAP.join(
            cell + " " * (most - width_of(cell)) for cell, most in zip(fitted, widths, strict=True)
        ).rstrip()
