"""`caboose.testing`."""

import pickle

import pytest

import caboose
from caboose.testing import MemoryRun


def every_call(run):
    for step in range(4):
        run.add_losses({"ce": step, "kl": 1})
        run.log_losses(step)
        with run.name_scope("train"):
            run.log({"x": step / 3, "odd": None, "note": "<b>"}, step=step)
    run.progress(5, total=9)
    run.log_table("table", ["a"], [[1]])
    run.log({"best": 2**70}, level=caboose.Level.FIT)
    run.logger.warning("careful")
    run.update_config({"lr": 1})


def test_it_keeps_just_what_a_real_run_stores(init, stored, report):
    real, memory = init(log_every=2), MemoryRun(log_every=2)
    every_call(real)
    every_call(memory)

    points = {}
    for record in memory.records:
        if "tag" in record:
            points.setdefault(record["tag"], []).append((record["step"], record["value"]))
    assert points == stored(real)
    assert memory.dropped == report(real)["dropped"] == {"unsupported_value": 2}


def test_inside_with_it_is_the_current_run_and_records_how_the_block_ended():
    before = caboose.current()
    with pytest.raises(KeyError), MemoryRun(config={"lr": 1}) as run:
        caboose.log({"x": 1}, step=2, level=caboose.Level.EPOCH)
        raise KeyError("image")

    config, scalar, end = run.records
    assert caboose.current() is before
    assert config["value"] == {"lr": 1}
    assert scalar == {
        "kind": "scalar",
        "tag": "x",
        "step": 2,
        "value": 1,
        "level": "epoch",
        "time": scalar["time"],
    }
    assert (end["kind"], end["state"]) == ("end", "failed") and "KeyError" in end["reason"]
    assert type(pickle.loads(pickle.dumps(run))) is MemoryRun


def test_it_starts_nothing_and_writes_nothing(lab):
    source = """
        import threading
        from caboose.testing import MemoryRun
        run = MemoryRun()
        run.log({"x": 1}); run.load_state_dict(run.state_dict()); run.log({"x": 2})
        assert run.flush() and run.close()
        values = [each["value"] for each in run.records if "tag" in each]
        tell((values, threading.active_count(), "zmq" in sys.modules))
    """
    assert lab.train(source, {"CABOOSE_DISABLED": 1}).output == "([1.0, 2.0], 1, False)\n"
    assert not lab.logdir.exists() and not lab.spool.exists()
