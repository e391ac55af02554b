"""Reads a table, in any of the forms that people have one in, into plain JSON cells."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from msgspec import Raw, json

from caboose._recording.values import JsonWalk, fields_of
from caboose._shared.limits import Limits
from caboose._shared.media.base import TooLarge
from caboose._shared.numbers import json_number
from caboose._shared.text import start_of, to_text

_CELLS_A_BLOCK = 1 << 14


def read_table(
    columns: Any, rows: Any, limits: Limits, walk: JsonWalk, cut: Callable[[str], str]
) -> tuple[list[str], Any]:
    """The columns' names, and the rows as lists or as encoded JSON.

    Raises TooLarge as soon as the table is known to be past the record limit, and an error that names
    the cause if the arguments make no table.
    """
    if rows is None:  # a table that names its own columns may be given alone
        columns, rows = None, columns
    if not _is_sequence(rows):
        raise TypeError(f"expected rows, columns by name or a data frame, got {type(rows).__name__}")
    keys = None if columns is None else [columns] if isinstance(columns, str) else list(columns)
    if 2 * _cell_count(rows, keys) > limits.record.value:  # each takes a character and a comma at least
        raise TooLarge
    if keys and _is_array_of_numbers(rows) and rows.shape[1] == len(keys):
        return [to_text(key) for key in keys], _encoded(rows, walk)
    if keys is None and hasattr(type(rows), "itertuples"):
        rows = _with_labels(rows)
    elif keys and len(keys) == 2 and _is_pairs(rows, keys):
        rows = rows.items()
    if named := _with_own_names(rows):
        names, rows = named
        keys = names if keys is None else keys
        rows = _select(keys, names, rows)
    else:
        if keys is None:
            keys, rows = _keys_of_first_row(rows)
        rows = _in_column_order(keys, rows)
    cells = [_cells_of(row, limits, walk, cut) for row in rows]
    if cells and all(len(row) != len(keys) for row in cells):
        raise ValueError(f"it has {len(keys)} columns, but its rows have {len(cells[0])} cells")
    return [to_text(key) for key in keys], cells


def _is_sequence(value: object) -> bool:
    is_one_value = isinstance(value, (str, bytes)) or getattr(value, "ndim", None) == 0
    return not is_one_value and (isinstance(value, Iterable) or hasattr(type(value), "__getitem__"))


def _cell_count(table: Any, keys: list[Any] | None) -> int:
    """How many it has at least, as far as that shows without reading it."""
    if isinstance(table, Mapping):
        first = next(iter(table.values()), None)
        height, width = operator.length_hint(first) if _is_sequence(first) else 0, len(table)
    else:
        height, shape = operator.length_hint(table), list(getattr(table, "shape", ()))
        has_named_cells = type(table) is list and table and type(table[0]) is dict
        width = len(table[0]) if has_named_cells else shape[1] if len(shape) > 1 else 1
    return height * (width if keys is None else len(keys))


def _is_array_of_numbers(table: Any) -> bool:
    """NumPy's, or a tensor, whose type of element has no `kind`."""
    if getattr(table, "ndim", None) != 2 or not hasattr(table, "tolist"):
        return False
    corner = [type(cell) for row in table[:1, :1].tolist() for cell in row]  # a long double stays NumPy's
    return getattr(table.dtype, "kind", "f") in "biuf" and corner in ([bool], [int], [float])


def _encoded(array: Any, walk: JsonWalk) -> Raw:
    """A block at a time, so that an array past the limit costs no more than one at the limit."""
    height, blocks = max(_CELLS_A_BLOCK // array.shape[1], 1), []
    for start in range(0, len(array), height):
        rows = array[start : start + height].tolist()
        if b"null" in (block := json.encode(rows)):  # which is how a number that is not finite is encoded
            block = json.encode([[cell and json_number(cell) for cell in row] for row in rows])
        walk.spend(len(block) - 1)
        blocks.append(block[1:-1])
    return Raw(b"[%b]" % b",".join(blocks))


def _with_labels(frame: Any) -> Any:
    """The rows of `groupby` or `describe` mean nothing without their index. Mere row numbers are left out."""
    index = frame.index
    has_labels = any(index.names) or index.dtype.kind not in "iu"
    return (
        frame.reset_index()
        if len(index) and has_labels and not set(index.names) & set(frame.columns)
        else frame
    )


def _is_pairs(table: Any, keys: list[Any]) -> bool:
    """Whether it is a dict of single values whose keys are not the columns', such as metrics by name."""
    return (
        isinstance(table, Mapping)
        and not any(key in table for key in keys)
        and not any(map(_is_sequence, table.values()))
    )


def _with_own_names(table: Any) -> tuple[list[Any], Iterable[Any]] | None:
    """The names and the rows of a table that is stored by column. Iterating over one gives no rows."""
    kind = type(table)
    if hasattr(kind, "itertuples"):  # pandas
        return list(table.columns), table.itertuples(index=False, name=None)
    if hasattr(kind, "iter_rows"):  # Polars
        return list(table.columns), table.iter_rows()
    if names := getattr(getattr(table, "dtype", None), "names", None):  # NumPy's records
        return list(names), table
    if hasattr(kind, "to_pydict"):  # Arrow
        table = table.to_pydict()
    if not isinstance(table, Mapping):
        return None
    if not any(map(_is_sequence, table.values())):
        return list(table), [table.values()] if table else []
    for name, column in table.items():
        if not _is_sequence(column) or isinstance(column, Mapping):
            raise TypeError(f"its column {name!r} is a {type(column).__name__}, not a sequence of cells")
    if len(lengths := {len(column) for column in table.values() if hasattr(column, "__len__")}) > 1:
        raise ValueError(f"its columns differ in length, from {min(lengths)} to {max(lengths)}")
    return list(table), zip(*table.values(), strict=True)


def _select(keys: list[Any], names: list[Any], rows: Iterable[Any]) -> Iterable[Any]:
    """Picks columns by name. A full set of other names renames them."""
    places = {name: place for place, name in enumerate(names)}
    missing = [key for key in keys if key not in places]
    if keys == names or len(missing) == len(keys) == len(names) or not names:
        return rows
    if missing:
        raise ValueError(f"it has no column {missing[0]!r}")
    return ([row[places[key]] for key in keys] for row in map(list, rows))


def _keys_of_first_row(rows: Iterable[Any]) -> tuple[list[Any], Iterable[Any]]:
    """Rows that are already in memory may add keys of their own."""
    rest = iter(rows)
    seen = list(rest if isinstance(rows, (list, tuple)) else itertools.islice(rest, 1))
    fields = [fields_of(row) for row in seen]
    if any(each is None for each in fields):
        raise TypeError("its rows do not name their cells, so it needs `columns`")
    return list(dict.fromkeys(key for each in fields for key in each or ())), itertools.chain(seen, rest)


def _is_from_iterrows(row: Any, keys: list[Any]) -> bool:
    """A label and the series of that name. Any other series in a row is one of its cells."""
    is_pair = type(row) is tuple and len(row) == 2 and type(row[1]).__name__ == "Series"
    return is_pair and row[1].name is row[0] and len(row[1]) == len(keys)


def _in_column_order(keys: list[Any], rows: Iterable[Any]) -> Iterator[Iterable[Any]]:
    named, matched = False, False
    for row in rows:
        if _is_from_iterrows(row, keys):
            row = row[1]
        fields = None if type(row) in (list, tuple) else fields_of(row)
        # A pandas row whose labels are not the columns' is still a sequence.
        if fields is not None and (not hasattr(row, "ndim") or all(key in fields for key in keys)):
            named, matched = True, matched or any(key in fields for key in keys)
            yield [fields.get(key) for key in keys]
        else:
            yield row if _is_sequence(row) else [row]
    if named and not matched:
        raise ValueError("no row has a cell under any of the columns' names")


def _cells_of(row: Iterable[Any], limits: Limits, walk: JsonWalk, cut: Callable[[str], str]) -> list[Any]:
    is_short = type(row) in (list, tuple) and operator.length_hint(row) <= _CELLS_A_BLOCK
    if is_short and all(type(cell) in (float, int) and -1e300 < cell < 1e300 for cell in row):
        walk.spend(len(json.encode(row)))  # JSON holds these as they are
        return list(row)
    cells = []
    walk.spend(2)
    for given in row:
        cell = walk.plain(start_of(given, limits.text.value))
        cells.append(cut(cell) if type(cell) is str else cell)
        walk.spend(1)
    return cells
