"""A fork's directory has its parent's points up to the step, once, and needs the parent no more."""

import json
import shutil
import signal
import time

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.text.summary_v2 import text_pb

from caboose_sidecar.events import framing
from support.lab import eventually
from support.tensorboard_readers import READERS, each_reader

KILLED = -signal.SIGKILL
THIRD = 1 / 3  # which no float32 holds

CURVE = """
    def curve(run, first, last, value):
        for step in range(first, last + 1):
            run.log({"loss": value, "lr": step}, step=step)
        return run
"""
# All in one process, with no flush, so that each parent's records are still on their way.
STORY = f"""{CURVE}
    import numpy
    curve(caboose.init("parent", config={{"lr": 9}}), 1, 30, 9).log({{"old": 9}}, step=2)
    run = caboose.init("parent", config={{"lr": 1, "only_parent": 1}}, resume=False)
    for step in range(1, 9):
        curve(run, step, step, 1 / 3).log_text("sample", f"*{{step}}*", step=step)
    run.log({{"loss": 7}}, step=4, level=caboose.Level.EPOCH)
    run.log_table("table", ["a"], [[1]], step=3)
    run.log_image("picture", numpy.zeros((2, 3)), step=3, caption="dark")
    run.log_histogram("weights", numpy.arange(9), step=3)
    run.log({{"broken": float("nan")}}, step=3)
    run = curve(caboose.init("parent", resume_step=5), 6, 20, 2)
    run.log_text("sample", "resumed", step=7)
    run.log_image("picture", numpy.zeros((2, 3)), step=11)

    curve(caboose.init("child", config={{"lr": 3}}, fork=("parent", 10)), 11, 15, 3)
    curve(caboose.init("child", fork=("parent", 10), resume_step=15), 16, 17, 4)
    curve(caboose.init("grandchild", fork=("child", 12)), 13, 14, 5)
    curve(caboose.init("of-first", fork=("parent@1", 2)), 3, 4, 5)
    curve(caboose.init("of-foreign", fork=("foreign", 2)), 3, 4, 5)
    for step, more in (10, {{}}), (2, {{}}):
        curve(caboose.init("moved", fork=("parent", step)), step + 1, step + 2, step)
    for value, resume in (8, None), (9, False):
        curve(caboose.init("anew", fork=("parent", 2), resume=resume), 3, 12 - value, value)

    for rank in 0, 1:
        curve(caboose.init("two", rank=rank, world_size=2, current=False), 1, 4, rank)
    for rank in 0, 1, 2:
        assert curve(caboose.init("three", rank=rank, world_size=3, fork=("two", 2)), 3, 3, 5).close(60)

    state = curve(caboose.init("saved"), 1, 2, 1).state_dict()
    for last in 4, 3:
        (run := caboose.init("loaded")).load_state_dict(state)
        run.log({{f"final/{{last}}": 1}}, step=last)
        assert curve(run, 3, last, 5).close(60)
"""


def points(*stretches):
    return [(step, value) for first, last, value in stretches for step in range(first, last + 1)]


INHERITED = sorted([*points((1, 5, THIRD), (6, 10, 2)), (4, 7)])
LOSSES = {
    "child": INHERITED + points((11, 15, 3), (16, 17, 4)),
    "grandchild": INHERITED + points((11, 12, 3), (13, 14, 5)),
    "of-first": points((1, 2, 9), (3, 4, 5)),
    "of-foreign": points((1, 2, 0.5), (3, 4, 5)),
    "moved": points((1, 2, THIRD), (3, 4, 2)),
    "anew": points((1, 2, THIRD), (3, 3, 9)),
    "three": points((1, 2, 0), (3, 3, 5)),
    "three/rank-1": points((1, 2, 1), (3, 3, 5)),
    "three/rank-2": points((3, 3, 5)),
    "loaded": points((1, 2, 1), (3, 3, 5)),
}


def write_as_another_logger(directory):
    events = [Event(wall_time=1, file_version="brain.Event:2")]
    for step in 1, 2, 3:
        histogram = {"min": 0, "max": 1, "num": 1, "bucket_limit": [1], "bucket": [1]}
        summary = Summary(value=[{"tag": "loss", "simple_value": 0.5}, {"tag": "h", "histo": histogram}])
        events += [
            Event(wall_time=step, step=step, summary=each) for each in (summary, text_pb("note", f"*{step}*"))
        ]
    directory.mkdir(parents=True)
    content = b"".join(framing.frame(each.SerializeToString()) for each in events)
    (directory / "events.out.tfevents.1.other").write_bytes(content)


@pytest.fixture(scope="module")
def daemon(shared_lab):
    write_as_another_logger(shared_lab.logdir / "foreign")
    daemon = shared_lab.serve("--destination", f"jsonl:{shared_lab.root / 'forwarded.jsonl'}")
    assert shared_lab.train(STORY).warnings == []
    for parent in "parent", "foreign", "two", "saved":
        shutil.rmtree(shared_lab.logdir / parent)
    return daemon


@pytest.mark.parametrize("directory", LOSSES)
def test_a_fork_has_what_showed_of_its_parent_and_then_its_own(daemon, directory):
    run, _, rank = directory.partition("/rank-")
    assert daemon.scalars(run, "loss", rank=rank or 0) == LOSSES[directory]


def test_levels_text_and_media_are_inherited_and_what_describes_the_parent_is_not(daemon):
    for run in "child", "grandchild":
        assert daemon.scalars(run, "loss", level="epoch") == [(4, 7)]
        assert daemon.texts(run, "sample") == [*((step, f"*{step}*") for step in range(1, 6)), (7, "resumed")]
        assert daemon.texts(run, "table") == [(3, {"columns": ["a"], "rows": [[1]]})]
        assert "old" not in daemon.tags(run)["scalars"]
        assert daemon.get("/api/v1/histograms", run=run, tag="weights")["steps"] == [3]
        images = daemon.get("/api/v1/images", run=run, tag="picture")
        assert images["steps"] == [3] and "dark" in json.dumps(images)
        assert daemon.get("/api/v1/alerts", run=run)["alerts"] == []
    child = daemon.run("child")
    assert (child["parent"], child["config"]) == ({"run": "parent", "step": 10}, {"lr": 3})
    assert (child["state"], child["step"], child["attempts"]) == ("finished", 17, 2)
    assert len(daemon.scalars("child", "loss", history="all")) == len(LOSSES["child"])
    assert daemon.texts("of-foreign", "note") == [(1, "*1*"), (2, "*2*")]
    assert daemon.get("/api/v1/histograms", run="of-foreign", tag="h")["steps"] == [1, 2]


def test_loading_the_parents_state_again_hides_what_came_after_it(daemon):
    assert (daemon.scalars("loaded", "final/4"), daemon.scalars("loaded", "final/3")) == ([], [(3, 1)])


def test_all_of_tensorboards_readers_show_a_forks_whole_curve(shared_lab, daemon):
    with each_reader(shared_lab.logdir) as readers:
        for name in READERS:
            for directory, losses in LOSSES.items():
                # Of the two points at step 4, the default reader keeps the later.
                expected = dict(losses) if name == "rust" else losses
                found = readers[name].scalars(directory, "loss")
                assert [value for _, value in found] == pytest.approx(
                    list(expected.values()) if name == "rust" else [value for _, value in expected]
                ), (name, directory)
            assert [step for step, _ in readers[name].texts("child", "sample")] == [1, 2, 3, 4, 5, 7]


def test_a_destination_is_not_offered_inherited_points_again(shared_lab, daemon):
    def forwarded():
        lines = (shared_lab.root / "forwarded.jsonl").read_text().split("\n")[:-1]
        rows = [row for row in map(json.loads, lines) if row["run"] == "grandchild"]
        assert any(row["type"] == "end" for row in rows)
        return [row["step"] for row in rows if "loss" in row.get("metrics", ())]

    assert eventually(forwarded) == [13, 14]


def test_an_unknown_parent_and_a_step_beyond_the_last_cost_one_warning_each(shared_lab, daemon):
    trainer = shared_lab.train(f"""{CURVE}
    for rank in 0, 1:
        curve(caboose.init("orphan", fork=("chidl", 3), rank=rank, world_size=2), 4, 4, 1)
    curve(caboose.init("eager", fork=("child", 99)), 100, 100, 1)
    """)
    unknown, beyond = sorted(trainer.warnings, key=lambda line: "eager" in line)
    assert "no parent" in unknown and "'child'" in unknown and "step 17" in beyond
    assert (daemon.run("orphan")["parent"], daemon.scalars("orphan", "loss")) == (None, [(4, 1)])
    assert daemon.scalars("eager", "loss") == [*LOSSES["child"], (100, 1)]


@pytest.mark.parametrize("by", ["adoption", "sync", "a live fork"])
def test_a_parent_in_a_dead_journal_gets_there_first(lab, by):
    env = {"CABOOSE_ADDRESS": lab.address}
    lab.train(f'{CURVE}\n    curve(caboose.init("parent"), 1, 50_000, 1); die()', env, KILLED)
    fork = f'{CURVE}\n    run = curve(caboose.init("fork", fork=("parent", 49_999)), 50_000, 50_000, 2)\n    '
    if by == "a live fork":
        trainer = lab.start(f"{fork}tell(); assert run.close(60)", env)
        trainer.hear()
    else:
        lab.train(f"{fork}die()", env, KILLED)
    if by == "sync":
        lab.cli("sync", "--address", lab.address, "--logdir", lab.logdir)
    daemon = lab.serve("--address", lab.address)
    eventually(lambda: not lab.journals())
    assert daemon.scalars("fork", "loss") == points((1, 49_999, 1), (50_000, 50_000, 2))


def test_a_live_parents_backlog_gets_there_first(lab):
    env = {"CABOOSE_ADDRESS": lab.address}
    parent = lab.start(f'{CURVE}\n    curve(caboose.init("parent"), 1, 100_000, 1); tell(); wait()', env)
    parent.hear()
    fork = 'run = caboose.init("fork", fork=("parent", 100_000)); tell(); assert run.close(60)'
    (trainer := lab.start(fork, env)).hear()
    parent.send_signal(signal.SIGSTOP)  # so that the fork is heard first
    daemon = lab.serve("--address", lab.address)
    time.sleep(1)
    parent.send_signal(signal.SIGCONT)
    trainer.finish()
    assert daemon.scalars("fork", "loss") == points((1, 100_000, 1))


def test_a_daemon_that_is_killed_while_it_copies_leaves_nothing_half_done(lab):
    env = {"CABOOSE_ADDRESS": lab.address}
    daemon = lab.serve("--address", lab.address)
    lab.train(
        'run = caboose.init("parent")\nfor step in range(20_000): run.log_text("t", "x", step)\n'
        'run.log({"loss": 1}, step=1); assert run.close(60)',
        env,
    )
    trainer = lab.start(
        'run = caboose.init("fork", fork=("parent", 19_999)); run.log({"loss": 2}, step=20_000)\n'
        "assert run.close(60)",
        env,
    )
    (staged,) = eventually(lambda: list(lab.logdir.glob("fork/.unfinished*")))
    daemon.process.sigkill()
    assert staged.exists() and EventAccumulator(str(staged.parent)).Reload().Tags()["scalars"] == []

    daemon = lab.serve("--address", lab.address)
    trainer.finish()
    assert not staged.exists() and len(daemon.texts("fork", "t", history="all")) == 20_000
    assert daemon.scalars("fork", "loss", history="all") == [(1, 1), (20_000, 2)]
