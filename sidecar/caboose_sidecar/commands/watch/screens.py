"""Where the lines go: redrawn in place on a terminal, or appended to a pipe.

All text passes through `printable` here, so nothing that a run logged can act on a terminal.
"""

from __future__ import annotations

import math
import os
import shutil
import sys
import time
from collections.abc import Iterable

import click
from rich.console import Console
from rich.text import Text

from caboose._shared.guard import printable

_ERASE_BELOW = "\r\x1b[J"
_PIPED_READINGS_SECONDS = 60.0
_CURVE_COLUMNS, _CURVE_ROWS = 72, 5
_ROOM_FOR_A_CURVE = 40, 20  # columns and lines


def _shown(line: str) -> str:
    return printable(line).encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding)


def _write(lines: Iterable[str], before: str = "", after: str = "") -> None:
    print(before, *(f"{line}\n" for line in lines), sep="", end=after, flush=True)


class Pipe:
    default_interval = 5.0
    bar_cells = 10

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._hardware_said_at = -math.inf

    def keep(self, lines: Iterable[str], colour: str | None = None) -> None:
        _write(map(_shown, lines))

    def show(self, bars: list[str], hardware: str, note: str) -> None:
        if hardware and time.monotonic() - self._hardware_said_at > _PIPED_READINGS_SECONDS:
            self._hardware_said_at = time.monotonic()
            self.keep([hardware])
        self.keep(line for line in (*bars, note) if line and line not in self._lines)
        self._lines = [*bars, note]

    def curve_size(self) -> None:
        """A pipe would get the whole curve again at each change."""

    def release(self) -> None:
        """A pipe has kept everything already."""


class Terminal:
    """The cursor rests at the top of the live rows. Unlike rich's `Live`, that erases them after a resize."""

    default_interval = 0.5

    def __init__(self) -> None:
        self.bar_cells = min(max(shutil.get_terminal_size().columns - 90, 10), 40)
        self._console = Console()
        self._rows: list[str] = []

    def keep(self, lines: Iterable[str], colour: str | None = None) -> None:
        is_plain = not colour or os.environ.get("NO_COLOR")
        _write(
            (line if is_plain else click.style(line, fg=colour) for line in map(_shown, lines)), _ERASE_BELOW
        )

    def show(self, bars: list[str], hardware: str, note: str) -> None:
        columns, lines = shutil.get_terminal_size()
        text = Text("\n".join(_shown(line) for line in (*bars, hardware, note) if line))
        self._rows = [row.plain for row in text.wrap(self._console, max(columns - 1, 2))][: max(lines - 1, 1)]
        _write(self._rows, _ERASE_BELOW, "\x1b[A" * len(self._rows))

    def curve_size(self) -> tuple[int, int] | None:
        columns, lines = shutil.get_terminal_size()
        has_room = columns >= _ROOM_FOR_A_CURVE[0] and lines >= _ROOM_FOR_A_CURVE[1]
        return (min(columns - 1, _CURVE_COLUMNS), _CURVE_ROWS) if has_room else None

    def release(self) -> None:
        """Leave the live rows as they are, with the cursor below them."""
        self.keep(self._rows)
        self._rows = []


def for_stdout() -> Terminal | Pipe:
    return Terminal() if sys.stdout.isatty() and os.environ.get("TERM") != "dumb" else Pipe()
