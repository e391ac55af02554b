"""Files of format 2 open whole. Never record `format-2` again: see `record.py`."""

import json
import re
import shutil
from pathlib import Path

import pytest

from support.tensorboard_readers import each_reader

FIXTURES = Path(__file__).with_name("format-2")
ADDRESS = "ipc:///mnt/caboose.sock"  # in the journals; with --logdir beside it, nothing connects there
NEW_KINDS = {"image", "histogram", "console", "exit", "profile"}


@pytest.fixture(scope="module")
def daemon(shared_lab):
    """`caboose sync` has made the journals the run `synced/r`."""
    lab = shared_lab
    shutil.copytree(FIXTURES / "logs", lab.logdir)
    shutil.copytree(FIXTURES / "spool", lab.spool)
    lab.cli("sync", "--address", ADDRESS, "--logdir", lab.logdir / "synced")
    assert lab.journals() == []
    return lab.serve()


def test_the_fixtures_have_the_kinds_that_the_format_added():
    data = b"".join(path.read_bytes() for path in (FIXTURES / "logs").rglob("*") if path.is_file())
    assert {kind.decode() for kind in re.findall(rb'\{"type":"(\w+)"', data)} > NEW_KINDS


@pytest.mark.parametrize("name", ["r", "synced/r"])
def test_events_and_journals_give_every_kind(daemon, name):
    assert daemon.scalars(name, "exact", history="all") == [(step, 16777217) for step in range(1, 201)]
    assert daemon.texts(name, "sample") == [(10, "<b>as\nis</b>")]
    (image,) = daemon.get("/api/v1/images", run=name, tag="picture")["values"]
    assert (image["caption"], image["width"], image["height"]) == ("squares", 2, 2)
    (histogram,) = daemon.get("/api/v1/histograms", run=name, tag="spread")["values"]
    assert (histogram["counts"][0], histogram["counts"][-1]) == (1, 2)
    assert daemon.run(name)["config"] == {"lr": 0.001, "model": {"name": "t5"}}
    assert daemon.get("/status")["daemon"]["problems"] == []


def test_a_run_that_started_over_under_caboose_run(daemon):
    run = daemon.run("again")
    assert (run["state"], run["attempts"], run["exit_status"]) == ("finished", 2, 0)
    assert (run["config"], run["origin"]["directory"]) == ({"lr": 0.25}, "/mnt")
    assert daemon.scalars("again", "loss") == [(step, 0.25) for step in range(30)]
    assert daemon.scalars("again", "loss", attempt=1) == [(step, 0.5) for step in range(60)]
    assert len(daemon.scalars("again", "loss", history="all")) == 90  # without TensorBoard's copies
    assert len(daemon.get("/api/v1/images", run="again", tag="picture", history="all")["values"]) == 2
    assert "the last line" in daemon.texts("again", "console")[-1][1]


def test_events_that_are_hidden_from_tensorboard_are_read(daemon, shared_lab):
    assert daemon.scalars("late", "loss") == [(step, 1 if step <= 10 else 2) for step in range(1, 16)]
    with each_reader(shared_lab.logdir / "late") as readers:
        for reader in readers.values():
            assert reader.scalars(".", "loss") == [(step, 2) for step in range(11, 16)]


def test_a_state_dict_continues_its_run(daemon, shared_lab):
    state = json.loads((FIXTURES / "state.json").read_text()) | {"name": "loaded"}
    shared_lab.train(f"run = caboose.init(); run.load_state_dict({state!r}); run.log_losses()")
    assert daemon.scalars("loaded", "loss/ce") == [(20, 2)]
