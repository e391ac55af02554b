import math

import duckdb
import pytest

from caboose_sidecar import Reader
from support.forwarding import leave, scalars

pytestmark = pytest.mark.framework


def rows(lab, query):
    return duckdb.connect().sql(query.replace("'data/", f"'{lab.root}/data/")).fetchall()


def points(lab):
    return sorted(map(repr, rows(lab, "FROM 'data/scalars/*.parquet'")))


def export(lab, *arguments):
    return lab.cli("export", "--format", "parquet", "-o", "data", *arguments).output.strip()


def as_reader_has_them(lab, **how):
    frame = Reader(lab.logdir).scalars(**how).astype(object)
    return sorted(map(repr, frame.itertuples(index=False, name=None)))


def inodes(lab):
    return {path: path.stat().st_ino for path in (lab.root / "data").glob("*/*")}


def test_it_has_what_reader_gives_and_writes_only_what_changed(lab, monkeypatch, refusal):
    monkeypatch.setenv("CABOOSE_CACHE_DIR", lab.settings["CABOOSE_CACHE_DIR"])
    trainer = lab.start("""
        for name, rank in (("a", 0), ("a", 1), ("f/it's", 0), ("gone", 0)):
            with caboose.init(name, rank=rank, world_size=2, config={"lr": 0.1, "net": {"depth": 2}}) as run:
                for step, value in enumerate((0.1, float("nan"), float("inf"), 1e-300)):
                    run.log({"loss": value, "é/x": step, "words": "text"}, step=step << 40)
        tell(); wait()
        with caboose.init("f/it's", resume=False) as run:
            run.log({"loss": 7}, step=0)
        """)
    trainer.hear()
    assert export(lab) == "runs in data: 3 written, 0 unchanged, 0 dropped"
    assert points(lab) == as_reader_has_them(lab)
    (total,) = rows(lab, "SELECT count(*) FROM 'data/scalars/*.parquet' WHERE tag = 'loss' AND isnan(value)")
    assert total == (4,)
    (lab.root / "data/scalars/README").write_text("not Caboose's")
    before = inodes(lab)
    assert export(lab) == "runs in data: 0 written, 3 unchanged, 0 dropped" and inodes(lab) == before

    trainer.finish()
    lab.cli("rm", "gone", "--yes")
    lab.cli("label", "a", "note=best")
    assert export(lab) == "runs in data: 1 written, 1 unchanged, 1 dropped"
    assert points(lab) == as_reader_has_them(lab) and (lab.root / "data/scalars/README").exists()
    assert rows(lab, "SELECT name, config->>'$.net.depth', labels->>'note' FROM 'data/runs/*.parquet'") == [
        ("a", "2", "best"),
        ("f/it's", None, None),
    ]
    export(lab, "--history", "all", "--tag", "lo*")
    assert points(lab) == as_reader_has_them(lab, tags="lo*", history="all")
    assert "name one with -o" in refusal(lab, "export", "--format", "parquet", code=2)


def test_a_kill_leaves_a_data_set_that_can_be_read_and_finished(lab):
    for name in ("a", "b"):
        leave(lab, name, scalars(range(300_000)))
    killed = lab.start("""
        from pyarrow.parquet import ParquetWriter
        from caboose_sidecar import cli
        write = ParquetWriter.write_table
        def write_and_die(self, table):
            write(self, table)
            if "run" in table.column_names and table["run"][0].as_py() == "b":
                die()
        ParquetWriter.write_table = write_and_die
        sys.argv[1:] = ["export", "--format", "parquet", "-o", "data"]
        cli.main()
        """)
    killed.finish(code=-9)
    query = "SELECT run, sum(value) FROM 'data/scalars/*.parquet' GROUP BY run ORDER BY run"
    total = math.fsum(range(300_000))
    assert rows(lab, query) == [("a", total)] and len(rows(lab, "FROM 'data/runs/*.parquet'")) == 2
    assert export(lab) == "runs in data: 1 written, 1 unchanged, 0 dropped"
    assert rows(lab, query) == [("a", total), ("b", total)]
    assert sorted(path.name for path in (lab.root / "data").iterdir()) == ["runs", "scalars"]
