"""A table's rows as plain JSON cells."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from caboose._limits import Limits
from caboose._values import to_json


def cells_of(
    keys: list[Any], rows: Iterable[Any], limits: Limits, cut: Callable[[str], str]
) -> list[list[Any]] | None:
    """None as soon as the table is known to be past the record limit."""
    table, least_bytes = [], 0
    for row in rows:
        if isinstance(row, Mapping):
            row = [row.get(key) for key in keys]
        elif isinstance(row, str) or not isinstance(row, Iterable):
            row = [row]
        cells = [to_json(cell, limits.nesting.value) for cell in row]
        cells = [cut(cell) if type(cell) is str else cell for cell in cells]
        least_bytes += 3 + sum(len(cell) + 2 if type(cell) is str else 1 for cell in cells)
        if least_bytes > limits.record.value:
            return None
        table.append(cells)
    return table
