"""Runs the manual's examples that change a log directory, and its query of a Parquet export."""

import pytest

from caboose_sidecar import Reader
from support.lab import strict_json
from support.manual import Shell, examples


def test_tidying(lab):
    lab.serve()
    lab.train(*examples("docs/tidying.md", "python"))
    labelled, moved, removed = map(Shell(lab).run, examples("docs/tidying.md", "sh"))
    assert labelled.splitlines()[-1].startswith("try-2 ") and moved.endswith(
        "moved keep/lion to paper/lion\n"
    )
    assert removed.endswith("would remove try-1\nremoved debug\nbrought back debug\n")
    assert {run["name"]: run["labels"] for run in strict_json(lab.cli("runs", "--json").output)["runs"]} == {
        "debug": {"variant": "adam", "data": "v2"},
        "paper/lion": {"variant": "lion", "note": "best so far"},
        "try-1": {"variant": "adam"},
    }


@pytest.mark.framework
def test_duckdb_gives_what_reader_gives(lab, monkeypatch):
    import duckdb

    lab.train("""
        for name, lr in (("a", 0.001), ("b", 0.3), ("a", 0.1)):
            with caboose.init(name, config={"lr": lr}, resume=False) as run:
                for step in range(1, 50):
                    run.log({"loss": lr / step if step != 7 else float("nan"), "other": 0}, step=step)
        """)
    Shell(lab).run(*examples("docs/reading.md", "sh", "Export to DuckDB, Polars or Spark"))
    monkeypatch.chdir(lab.root)
    monkeypatch.setenv("CABOOSE_CACHE_DIR", lab.settings["CABOOSE_CACHE_DIR"])
    runs = Reader().runs(summary="loss").sort_values("loss.min")
    expected = list(zip(runs.index, runs["config.lr"].astype(str), runs["loss.min"], strict=True))
    assert duckdb.sql(*examples("docs/reading.md", "sql")).fetchall() == expected
    assert expected == [("a", "0.1", 0.1 / 49), ("b", "0.3", 0.3 / 49)]
