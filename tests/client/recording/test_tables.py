"""Tables in the forms that people have them in."""

import collections
import dataclasses
import importlib
import sys

import numpy as np
import pytest

from caboose.testing import MemoryRun

COLUMNS = {"word": ["a", "b", "c"], "n": [1, 2, 3]}
ROWS = [["a", 1], ["b", 2], ["c", 3]]
Row = dataclasses.make_dataclass("Row", ["word", "n"])


def with_package(name, build):
    return pytest.param(lambda: build(importlib.import_module(name)), id=name, marks=pytest.mark.framework)


def logged(*arguments):
    with MemoryRun() as run:
        run.log_table("t", *arguments, step=0)
    tables = [record["value"] for record in run.records if record["kind"] == "table"]
    assert run.dropped == ({} if tables else {"unsupported_value": 1})
    return (tables[0]["columns"], tables[0]["rows"]) if tables else None


@pytest.mark.parametrize(
    "table",
    [
        pytest.param(lambda: COLUMNS, id="columns"),
        pytest.param(lambda: {name: np.array(cells) for name, cells in COLUMNS.items()}, id="arrays"),
        pytest.param(lambda: [{"word": word, "n": n} for word, n in ROWS], id="dicts"),
        pytest.param(lambda: (Row(*row) for row in ROWS), id="dataclasses"),
        pytest.param(lambda: np.rec.fromrecords(ROWS, names=list(COLUMNS)), id="records"),
        with_package("pandas", lambda pandas: pandas.DataFrame(COLUMNS, index=[7, 8, 9])),
        with_package("pyarrow", lambda pyarrow: pyarrow.table(COLUMNS)),
    ],
)
def test_a_table_that_names_its_columns_is_taken_whole_or_by_name(table):
    assert logged(["word", "n"], table()) == logged(table()) == (["word", "n"], ROWS)
    assert logged(["n", "word"], table()) == (["n", "word"], [row[::-1] for row in ROWS])
    assert logged("n", table()) == (["n"], [[1], [2], [3]])


@pytest.mark.framework
def test_a_data_frames_repeated_names_missing_values_and_rows_are_kept():
    import pandas as pd

    frame = pd.DataFrame([[1, 0.5], [pd.NA, 1.5]], columns=["x", "x"])
    cells = [[1, 0.5], [None, 1.5]]
    assert logged(frame.columns, frame) == logged(frame.columns, frame.values) == (["x", "x"], cells)
    assert logged(["a", "b"], frame) == (["a", "b"], cells)
    assert logged(["a", "b"], (row for _, row in frame.iterrows())) == (["a", "b"], cells)
    assert logged(["a", "b"], frame.iterrows()) == (["a", "b"], cells)
    assert logged(pd.DataFrame(COLUMNS).groupby("word").sum()) == (["word", "n"], ROWS)
    assert logged(["a", "b"], [("label", pd.Series([1, 2]))])[1][0][0] == "label"
    assert logged("n", pd.Series([1, 2])) == (["n"], [[1], [2]])


def test_arrays_named_tuples_one_row_and_no_rows_are_tables():
    pair = collections.namedtuple("pair", ["x", "y"])
    expected = (["a", "b"], [[0, 1]])
    assert logged(["a", "b"], np.array([[0, 1]])) == logged(["a", "b"], [pair(0, 1)]) == expected
    assert logged({"a": 0, "b": 1}) == logged(["a", "b"], {"a": 0, "b": 1}) == expected
    assert logged(["word", "n"], dict(ROWS)) == (["word", "n"], ROWS)
    assert logged("a", np.arange(2)) == (["a"], [[0], [1]])
    assert logged(["a"], []) == logged(["a"], {}) == (["a"], [])


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float16, float, np.longdouble, object])
def test_an_array_gives_what_its_rows_give(dtype):
    array = np.arange(18_000).reshape(-1, 3).astype(dtype)
    if array.dtype.kind == "f":
        array[-1] = np.nan, -np.inf, -0.0
    assert logged(range(3), array) == logged(range(3), list(array))


def calls_to_log(*arguments):
    calls = []
    with MemoryRun() as run:
        sys.setprofile(lambda *_: calls.append(None))
        run.log_table("t", *arguments, step=0)
        sys.setprofile(None)
    return len(calls), run.dropped


def test_an_array_costs_no_call_for_a_row_and_a_table_past_the_limit_is_not_read():
    calls, dropped = calls_to_log(range(10), np.ones((10_000, 10)))
    assert calls < 2000 and not dropped
    array = np.broadcast_to(1.0, (10**6, 10))
    for table in (range(10), array), (dict(enumerate(array.T)),), ([dict.fromkeys(range(10), 1)] * 10**6,):
        calls, dropped = calls_to_log(*table)
        assert calls < 2000 and dropped == {"record_too_large": 1}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((["word", "m"], COLUMNS), "no column 'm'"),
        (({"a": [1], "b": [1, 2]},), "differ in length, from 1 to 2"),
        (({"a": [1, 2], "b": "xy"},), "column 'b' is a str"),
        ((["word", "n"], list(COLUMNS.values())), "2 columns, but its rows have 3 cells"),
        ((["a"], [{"b": 1}]), "no row has a cell"),
        ((["a"], "text"), "got str"),
        ((ROWS,), "needs `columns`"),
    ],
)
def test_what_makes_no_table_is_refused_with_the_cause(warnings, arguments, cause):
    assert logged(*arguments) is None
    (warning,) = warnings()
    assert cause in warning
