import shutil

import pytest
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.event_file_writer import EventFileWriter

import caboose
from caboose.testing import MemoryRun
from caboose_sidecar.logdir import label_file
from support.lab import eventually, strict_json
from support.tensorboard_readers import Accumulator


def labels(lab, *arguments):
    return {
        run["name"]: run["labels"]
        for run in strict_json(lab.cli("runs", "--json", *arguments).output)["runs"]
    }


def test_the_latest_word_wins_and_outlasts_a_rerun_and_a_copy(lab):
    daemon = lab.serve()
    trainer = lab.start("""
        run = caboose.init("a", labels={"variant": "adam", "owner": "me", "old": 1})
        run.log({"x": 0}, step=0)
        run.flush(); tell(); wait()
        run.update_labels({"owner": "you", "old": None})
        run.log({"x": 1}, step=1)
        run.close(); tell(); wait()
        with caboose.init("a", resume=False, labels={"variant": "lion"}) as run:
            run.log({"x": 5}, step=0)
        state = run.state_dict()
        with caboose.init("fork", labels={"variant": "forked"}) as run:
            run.load_state_dict(state)
        """)
    trainer.hear()
    lab.cli("label", "a", "variant=sgd", "owner=nobody", "note=why it = mattered")
    live = {"variant": "sgd", "owner": "nobody", "old": 1, "note": "why it = mattered"}
    assert daemon.run("a")["labels"] == live
    eventually(lambda: [run["labels"] for run in daemon.get("/status")["runs"]] == [live])
    trainer.tell()
    trainer.hear()
    first = {"variant": "sgd", "owner": "you", "note": "why it = mattered"}
    assert labels(lab) == {"a": first}
    assert len(lab.event_files("a")) == 1 and Accumulator(lab.logdir).scalars("a", "x") == [(0, 0), (1, 1)]

    trainer.finish()
    assert labels(lab) == {"a": first | {"variant": "lion"}, "fork": {"variant": "forked"}}
    shutil.copytree(lab.logdir / "a", lab.logdir / "copy")
    lab.cli("label", "a", "owner=", "note=")  # after `caboose runs` has remembered the run
    assert labels(lab, "--where", "variant=lion") == {
        "a": {"variant": "lion"},
        "copy": first | {"variant": "lion"},
    }
    assert labels(lab, "a@1") == {"a@1": first}
    assert "why it = mattered" in lab.cli("show", "copy").output


def test_other_loggers_runs_take_labels_and_slips_are_refused(lab, refusal):
    for name in ("lr=1", "lr=2"):
        writer = EventFileWriter(str(lab.logdir / name))
        writer.add_event(Event(step=1, summary={"value": [{"tag": "x", "simple_value": 1}]}))
        writer.close()
    (lab.logdir / "lr=1" / label_file.NAME).write_text('{"time": 1, "labels": {"torn')
    (lab.logdir / "_hardware").mkdir()
    lab.cli("label", "runs/_hardware", "runs/lr=1", "runs/lr=2", " seed = 3 ", "note=\x1b[2J")
    assert "'it' is not KEY=VALUE" in refusal(lab, "label", "lr=1", "note=why", "it", code=2)
    assert "no run 'lr=3'" in refusal(lab, "label", "lr=3", "a=b")
    assert "one attempt" in refusal(lab, "label", "lr*@1", "a=b")
    assert labels(lab, "--where", "seed>2") == {
        name: {"seed": "3", "note": "\x1b[2J"} for name in ("lr=1", "lr=2")
    }
    assert "\x1b" not in lab.cli("show", "lr=1").output


def test_the_client_takes_a_mapping():
    with pytest.raises(ValueError, match="labels must be a mapping"):
        caboose.init("a", labels=["best"])
    with MemoryRun() as run:
        run.update_labels({"variant": "adam"})
        run.update_labels(["best"])
    assert sum(run.dropped.values()) == 1
    assert [each["value"] for each in run.records if each["kind"] == "labels"] == [{"variant": "adam"}]
