"""Files of format 1 open whole. Never record `format-1` again: see `record.py`."""

import json
import math
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from support.lab import eventually
from support.tensorboard_readers import READERS, each_reader

FIXTURES = Path(__file__).with_name("format-1")
ADDRESS = "ipc:///mnt/caboose.sock"  # in the journal; with --logdir beside it, nothing connects there

LOSS = [(step, 1 / step) for step in range(1, 201)]
RESUMED_LOSS = LOSS[:150] + [(step, 0.5) for step in range(151, 161)]
TEXTS = {
    "sample": "<b>as\nis</b>",
    "notes": "**bold**",
    "table": {"columns": ["a", "b"], "rows": [["x|y", 1.5]]},
}
CONFIG = {"lr": 0.001, "model": {"name": "t5"}}
DROPPED = {"invalid_summary": 1, "unsupported_value": 1}
RECORDS = {"hello", "goodbye", "text", "table", "progress", "config", "loss_charts", "summary"}
NOTES = {"alive", "alert", "episodes", "killed", "dropped", "missing"}


@pytest.fixture(scope="module")
def daemon(shared_lab):
    """The event files are its runs `stored/r`, and `caboose sync` has made the journal `synced/r`."""
    lab = shared_lab
    shutil.copytree(FIXTURES / "logs" / "r", lab.logdir / "stored" / "r")
    shutil.copytree(FIXTURES / "logs" / "_hardware", lab.logdir / "_hardware")
    shutil.copytree(FIXTURES / "spool", lab.spool)
    lab.cli("sync", "--address", ADDRESS, "--logdir", lab.logdir / "synced")
    assert lab.journals() == []
    return lab.serve()


@pytest.fixture(scope="module")
def readers(shared_lab, daemon):
    with each_reader(shared_lab.logdir) as readers:
        yield readers


@pytest.mark.parametrize(("part", "kinds"), [("logs", RECORDS | NOTES), ("spool", RECORDS)])
def test_the_fixtures_have_every_kind_of_record(part, kinds):
    data = b"".join(path.read_bytes() for path in (FIXTURES / part).rglob("*") if path.is_file())
    assert {kind.decode() for kind in re.findall(rb'\{"type":"(\w+)"', data)} == kinds


def check_every_record(api, name):
    assert api.scalars(name, "exact", history="all") == [(step, 16777217) for step in range(1, 201)]
    assert api.scalars(name, "odd 损失", history="all", level="epoch") == [(200, "NaN")]
    assert [api.scalars(name, f"loss/{tag}") for tag in ("ce", "kl", "total")] == [
        [(10, n)] for n in (2, 1, 3)
    ]
    assert {tag: api.texts(name, tag) for tag in TEXTS} == {tag: [(10, text)] for tag, text in TEXTS.items()}
    assert (api.run(name)["config"], api.run(name)["dropped"]) == (CONFIG, DROPPED)
    assert api.get("/status")["daemon"]["problems"] == []


def check_the_journal(api, name):
    check_every_record(api, name)
    assert api.scalars(name, "loss") == LOSS
    run = api.run(name)
    assert (run["state"], run["reason"], run["step"]) == ("failed", "an example", 200)
    assert run["ranks"][0]["progress"] == {"train": {"step": 200, "total": 300, "epoch": 1}}


def test_the_event_files_open_through_the_api(daemon):
    check_every_record(daemon, "stored/r")
    assert daemon.scalars("stored/r", "loss") == RESUMED_LOSS
    assert daemon.scalars("stored/r", "loss", rank=1) == [(1, 7)]
    assert daemon.scalars("stored/r", "eval") == [(90, 3)]
    assert daemon.run("stored/r")["state"] == "finished"
    assert daemon.scalars("stored/r", "hardware/ram/used_gib")
    assert daemon.scalars("_hardware/example", "hardware/ram/used_gib")
    alerts = daemon.get("/api/v1/alerts", run="stored/r")["alerts"]
    assert sorted(alert["kind"] for alert in alerts) == ["dropped", "dropped", "killed", "non_finite"]


def test_sync_delivers_the_journal(daemon):
    check_the_journal(daemon, "synced/r")


def test_a_daemon_adopts_the_journal(lab):
    shutil.copytree(FIXTURES / "spool", lab.spool)
    (lab.journals()[0] / "logdir").write_text(str(lab.logdir))
    daemon = lab.serve()
    eventually(lambda: not lab.journals())
    check_the_journal(daemon, "r")


@pytest.mark.parametrize(("run", "loss"), [("stored/r", RESUMED_LOSS), ("synced/r", LOSS)])
def test_export_has_every_point(shared_lab, daemon, run, loss):
    output = shared_lab.cli("export", "--run", run, "--format", "jsonl")
    rows = [row for row in map(json.loads, output.output.splitlines()) if row["rank"] == 0]
    assert [(row["step"], row["value"]) for row in rows if row["tag"] == "loss"] == loss
    assert {row["tag"]: row["value"] for row in rows if row["kind"] == "text"} == TEXTS
    assert output.said == ""


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize(("run", "loss"), [("stored/r", RESUMED_LOSS), ("synced/r", LOSS)])
def test_tensorboard_reads_them(readers, name, run, loss):
    assert readers[name].scalars(run, "loss") == [(step, float(np.float32(value))) for step, value in loss]
    assert readers[name].texts(run, "sample") == [(10, TEXTS["sample"])]
    assert {"notes", "table"} <= set(readers[name].tags(run)["text"])


def test_the_ready_made_histogram_and_the_nan_are_kept(shared_lab, daemon):
    synced, stored = (
        EventAccumulator(str(shared_lab.logdir / run)).Reload() for run in ("synced/r", "stored/r")
    )
    assert [each.Histograms("weights")[0].histogram_value.bucket for each in (synced, stored)] == [[1, 1]] * 2
    assert math.isnan(synced.Scalars("odd 损失")[0].value)
