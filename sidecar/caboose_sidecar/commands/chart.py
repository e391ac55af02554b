"""Curves as text for a terminal. plotille draws them in braille dots, and letters tell them apart."""

from __future__ import annotations

import math
import os
import re
import string
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from plotille import Canvas

from caboose._shared.guard import printable
from caboose_sidecar.commands import tables

POINTS_A_COLUMN = 6  # for thinning, so that each column of dots gets its own lowest and highest point
_COLOURS = "blue", "yellow", "green", "red", "magenta", "cyan"
_LETTERS_APART = 24  # columns
_AS_ASCII = str.maketrans("┤│└─┬", "+|+-+")
_DOTS = re.compile("[\u2801-\u28ff]")


@dataclass
class Line:
    label: str
    xs: list[float]
    ys: list[float]  # it has a gap at one that is not finite
    marks: list[float] = field(default_factory=list)  # the places of points that are NaN or infinite

    @classmethod
    def through(cls, label: str, xs: list[float], ys: list[float]) -> Line:
        return cls(label, xs, ys, [x for x, y in zip(xs, ys, strict=True) if not math.isfinite(y)])


def symbol(place: int, is_coloured: bool) -> tuple[str, str | None]:
    """The letter and the colour of that line."""
    return string.ascii_uppercase[place], _COLOURS[place % len(_COLOURS)] if is_coloured else None


def wants_colour() -> bool:
    return sys.stdout.isatty() and os.environ.get("TERM") != "dumb" and not os.environ.get("NO_COLOR")


class _Axis:
    """Maps values to a number of dots, with round ticks."""

    def __init__(self, values: Sequence[float], dots: int, is_log: bool = False) -> None:
        # Halved, so that the distance between any two floats is finite.
        self._scaled: Callable[[float], float] = math.log10 if is_log else lambda value: value / 2
        self._least, self._most, self._dots = min(values, default=1), max(values, default=1), dots
        self._is_log, self._ends = is_log, sorted({self._least, self._most}) if values else []

    def dot(self, value: float) -> int:
        low, high = self._scaled(self._least), self._scaled(self._most)
        return round((self._dots - 1) * ((self._scaled(value) - low) / (high - low) if high > low else 0.5))

    def ticks(self, most: int) -> dict[int, str]:
        """By dot. Where fewer than two round values fit, they are the ends."""
        found: list[float] = []
        if self._is_log and self._most > 100 * self._least:
            powers = range(math.ceil(math.log10(self._least)), math.floor(math.log10(self._most)) + 1)
            found = [10.0**power for power in powers[:: math.ceil(len(powers) / most)]]
        elif most > 2 and 1e-300 < (gap := self._most / most - self._least / most) < 1e300:
            unit = 10.0 ** math.floor(math.log10(gap))
            gap = next(each * unit for each in (1, 2, 5, 10) if each * unit >= gap)
            found = [n * gap for n in range(math.ceil(self._least / gap), math.floor(self._most / gap) + 1)]
        found = found if found[1:] else self._ends
        spellings = ([number(each, digits) for each in found] for digits in range(3, 18))
        texts = next((each for each in spellings if len(set(each)) == len(found)), [])
        return {self.dot(value): text for value, text in zip(found, texts, strict=False)}


def number(value: float, digits: int) -> str:
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e9 else f"{value:.{digits}g}"


def rows(
    lines: Sequence[Line], width: int, height: int, is_log: bool = False, is_coloured: bool = False
) -> list[str]:
    """`height` rows of curves, one for the marks if there are any, and two for the axis."""
    y_axis = _Axis([y for line in lines for y in line.ys if math.isfinite(y)], 4 * height, is_log)
    labels = {height - 1 - dot // 4: text for dot, text in y_axis.ticks(max(height // 3, 2)).items()}
    has_marks = any(line.marks for line in lines)
    margin = max(map(len, [*labels.values(), "NaN/inf" * has_marks]))
    width = max(width - margin - 2, 2)
    x_axis = _Axis([x for line in lines for x in (*line.xs, *line.marks)], 2 * width)
    drawn = _drawn(lines, x_axis, y_axis, Canvas(width, height, 0, 0, 2 * width, 4 * height), is_coloured)
    found = [
        f"{labels.get(place, ''):>{margin}} {'┤' if place in labels else '│'}{row}"
        for place, row in enumerate(drawn)
    ]
    if has_marks:
        marks = [" "] * width
        for place, line in enumerate(lines):
            for x in line.marks:
                marks[x_axis.dot(x) // 2] = symbol(place, False)[0] if lines[1:] else "x"
        found.append(f"{'NaN/inf':>{margin}} │{''.join(marks)}")
    found += (" " * (margin + 1) + row for row in _x_axis(x_axis, width))
    if not sys.stdout.encoding.lower().startswith("utf"):
        found = [_DOTS.sub(".", row).translate(_AS_ASCII) for row in found]
    return [row.rstrip() for row in found]


def small(tag: str, steps: list[float], values: list[float], width: int, height: int) -> list[str]:
    """One series under its name, if it has the points for a curve."""
    title = tables.shortened(printable(f"{tag} by step"), width)
    return [title, *rows([Line.through(tag, steps, values)], width, height)] if steps[2:] else []


def _drawn(
    lines: Sequence[Line], x_axis: _Axis, y_axis: _Axis, canvas: Canvas, is_coloured: bool
) -> list[str]:
    letters = []
    for place, line in enumerate(lines):
        letter, colour = symbol(place, is_coloured)
        before, due = None, 2 * _LETTERS_APART * (place + 0.5) / len(lines)
        for x, y in zip(line.xs, line.ys, strict=True):
            point = (x_axis.dot(x), y_axis.dot(y)) if math.isfinite(y) else None
            if point:
                canvas.line(*(before or point), *point, color=colour)
                if point[0] >= due or x == line.xs[-1]:
                    letters.append((point, letter, colour))
                    due = point[0] + 2 * _LETTERS_APART
            before = point
    for point, letter, colour in letters if lines[1:] else ():
        canvas.point(*point, color=colour, marker=letter)
    return str(canvas.plot()).replace("\u2800", " ").splitlines()


def _x_axis(axis: _Axis, width: int) -> Iterator[str]:
    rule, texts = ["─"] * width, ""
    for dot, text in axis.ticks(max(width // 12, 2)).items():
        start = min(max(dot // 2 + 1 - len(text) // 2, 0), width + 1 - len(text))
        if start >= len(texts) + bool(texts):
            rule[dot // 2], texts = "┬", texts.ljust(start) + text
    yield "└" + "".join(rule)
    yield texts
