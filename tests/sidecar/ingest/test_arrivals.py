"""What a trainer that opens an existing name is told, and what TensorBoard shows afterwards."""

import contextlib
import signal
import sqlite3

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from support.lab import eventually
from support.tensorboard_readers import READERS, each_reader

FIRST = """
    def curve(run, steps, value):
        for step in steps:
            run.log({"loss": value}, step=step)
        return run
    def first(name, **more):
        with caboose.init(name, **more) as run:
            curve(run, range(1, 6), 1).log({"test/acc": 1}, step=5)
            return run.state_dict()
"""
OLD, NEW = [(step, 1) for step in range(1, 6)], [(1, 2), (2, 2)]
# The second launch, how many lines it is told, and the loss that TensorBoard shows.
CASES = {
    "again": ("curve(caboose.init(NAME), [1, 2], 2)", 1, NEW),
    "goes-on": ("curve(caboose.init(NAME), [6], 2)", 1, [*OLD, (6, 2)]),
    "logs-nothing": ("caboose.init(NAME)", 1, OLD),
    "logs-after-close": (
        "run = curve(caboose.init(NAME), [1, 2], 2); run.close(); curve(run, [3], 2)",
        1,
        [*NEW, (3, 2)],
    ),
    "twice": ("for value in 3, 2: curve(caboose.init(NAME), range(1, value + 1), value)", 2, NEW),
    "then-resumed": (
        "curve(caboose.init(NAME), [1, 2, 3], 2); curve(caboose.init(NAME, resume_step=2), [3], 3)",
        1,
        [*NEW, (3, 3)],
    ),
    "starts-over": ("curve(caboose.init(NAME, resume=False), [1, 2], 2)", 0, NEW),
    "resumes": ("curve(caboose.init(NAME, resume=True), [6], 2)", 0, [*OLD, (6, 2)]),
    "resumes-at": ("curve(caboose.init(NAME, resume_step=2), [3], 2)", 0, [*OLD[:2], (3, 2)]),
    "loads": (
        "run = caboose.init(NAME); time.sleep(0.5); run.load_state_dict(state); curve(run, [6], 2)",
        0,
        [*OLD, (6, 2)],
    ),
}


@pytest.fixture(scope="module")
def told(shared_lab):
    daemon = shared_lab.serve()
    trainers = {
        name: shared_lab.train(f"{FIRST}\n    state = first(NAME := {name!r})\n    {source}")
        for name, (source, _, _) in CASES.items()
    }
    ranks = "for rank in 0, 1:"
    trainers["ranks"] = shared_lab.train(
        f"{FIRST}\n    {ranks} first('ranks', rank=rank, world_size=2)"
        f"\n    {ranks} curve(caboose.init('ranks', rank=rank, world_size=2, current=False), [1, 2], 2)"
    )
    eventually(lambda: not shared_lab.journals())
    daemon.stop()
    return {name: each.warnings for name, each in trainers.items()}


@pytest.mark.parametrize("name", CASES)
def test_only_a_launch_that_declares_nothing_is_told_that_its_run_exists(told, name):
    assert len(told[name]) == CASES[name][1], told[name]
    for number, line in enumerate(sorted(told[name]), 1):
        assert f"{name} exists" in line and f"{name}@{number}." in line and "resume=False" in line


def test_of_several_ranks_one_is_told(told):
    assert len(told["ranks"]) == 1


def test_tensorboard_shows_one_curve(shared_lab, told):
    expected = {name: case[2] for name, case in CASES.items()} | {"ranks": NEW, "ranks/rank-1": NEW}
    with each_reader(shared_lab.logdir) as readers:
        for kind in READERS:
            assert {name: readers[kind].scalars(name, "loss") for name in expected} == expected, kind
        assert readers["accumulator"].scalars("again", "test/acc") == []


def losses(lab):
    return [
        (each.step, each.value) for each in EventAccumulator(str(lab.logdir / "r")).Reload().Scalars("loss")
    ]


def test_no_acknowledgement_waits_for_the_index(lab):
    daemon = lab.serve()
    lab.train(f"{FIRST}\n    first('r')")
    daemon.run("r")
    with contextlib.closing(sqlite3.connect(next(lab.root.glob("cache/*.sqlite")))) as index:
        index.execute("BEGIN IMMEDIATE")
        trainer = lab.start(f"{FIRST}\n    tell(curve(caboose.init('r'), [1, 2], 2).close(20)); wait()")
        trainer.hear("True")
        assert losses(lab) == OLD + NEW and trainer.warnings == []
    eventually(lambda: losses(lab) == NEW)


def test_a_dead_launch_that_sync_delivers_starts_over_in_tensorboard_too(lab):
    source = f"{FIRST}\n    run = curve(caboose.init('r'), range(1, 6), 1); time.sleep(0.01)\n"
    lab.train(
        f"{source}    curve(caboose.init('r'), [1, 2], 2); die()",
        {"CABOOSE_ADDRESS": lab.address},
        -signal.SIGKILL,
    )
    lab.cli("sync", "--address", lab.address, "--logdir", lab.logdir)
    assert losses(lab) == NEW


def test_what_the_old_trainer_logs_after_a_start_over_stays_out_of_tensorboard(lab):
    lab.serve()
    old = lab.start(
        f"{FIRST}\n    run = curve(caboose.init('r'), [1], 1); tell(run.flush(60)); wait()"
        "\n    assert curve(run, [2, 3], 1).close(60)"
    )
    old.hear("True")
    lab.train(f"{FIRST}\n    assert curve(caboose.init('r', resume=False), [1, 2], 2).close(60)")
    old.finish()
    assert losses(lab) == NEW
