"""A preempted node's records are delivered after the job has resumed elsewhere.

Node A is the preempted one. It reaches the log directory through node B's daemon, or by itself.
"""

import contextlib
import itertools
import json
import signal

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from faults.tailing import each_tailing_reader
from support.lab import Lab, eventually
from support.tensorboard_readers import READERS, each_reader

WAYS = ("adoption", "sync", "sync_to_daemon", "live_sender")
CASES = [f"{way}-{resume}" for way, resume in itertools.product(WAYS, (100, None))]
HARDWARE = "hardware/ram/used_gib"

# It is itself a resume, so its journal has a START.
PREEMPTED = """
    runs = [caboose.init(name, resume_step=0, config={"lr": 1}, current=False) for name in NAMES]
    for run in runs:
        for step in range(1, 151):
            run.log({"loss": 1}, step=step)
        run.log({"only_first": 1}, step=50)
        run.log_text("sample", "first", step=90)
    if LIVES:
        tell(); wait()
        assert all(run.flush(60) for run in runs)
        tell(); wait()
        assert all(run.close(60) for run in runs)
    die()
"""
RESUMED = """
    steps = {name: 100 if name.endswith("100") else None for name in NAMES}
    runs = [caboose.init(name, resume_step=steps[name], config={"lr": 2}, current=False) for name in NAMES]
    for start in (101, 201):
        for run in runs:
            for step in range(start, start + 100):
                run.log({"loss": 2}, step=step)
            run.log_text("sample", "second", step=start)
        tell(all(run.flush(60) for run in runs)); wait()
    assert all(run.close(60) for run in runs)
"""
RESUMED_CURVE = [(step, 2) for step in range(101, 301)]


@pytest.fixture(scope="module")
def node_a(shared_lab, tmp_path_factory):
    """With a spool, a cache and a daemon of its own, as if it mounted the same log directory."""
    lab = Lab(tmp_path_factory.mktemp("node-a"))
    lab.settings |= {"CABOOSE_LOGDIR": shared_lab.logdir, "CABOOSE_RUNTIME_DIR": lab.root / "run"}
    yield lab
    lab.close()


def preempted(lab, way, address):
    names = [name for name in CASES if name.startswith(f"{way}-")]
    source = f"    NAMES, LIVES = {names}, {way == 'live_sender'}{PREEMPTED}"
    return lab.start(source, {"CABOOSE_ADDRESS": address, "CABOOSE_SPOOL": lab.root / way})


@pytest.fixture(scope="module")
def story(shared_lab, node_a):
    """Node B's daemon, and the readers that have been tailing since before the late records came."""
    with contextlib.ExitStack() as stack:
        for way in WAYS[:3]:
            address = shared_lab.address if way == "sync_to_daemon" else node_a.address
            preempted(node_a, way, address).finish(-signal.SIGKILL)
        cut_off = preempted(node_a, "live_sender", node_a.address)
        cut_off.hear()

        often = "--record-interval", "0.2", "--sample-interval", "0.1"
        daemon = shared_lab.serve("--address", shared_lab.address, *often)
        resumed = shared_lab.start(f"    NAMES = {CASES}{RESUMED}")
        resumed.hear("True")
        eventually(lambda: all(daemon.scalars(name, HARDWARE)[-1][0] == 200 for name in CASES))
        tailing = stack.enter_context(each_tailing_reader(shared_lab.logdir))
        for reader, name in itertools.product(tailing.values(), CASES):
            eventually(lambda reader=reader, name=name: reader.scalars(name, "loss") == RESUMED_CURVE[:100])

        logdir = "--logdir", shared_lab.logdir
        node_a.cli("sync", "--spool", node_a.root / "sync", "--address", node_a.address, *logdir)
        node_a.cli("sync", "--spool", node_a.root / "sync_to_daemon", env={"CABOOSE_LOGDIR": None})
        returned = node_a.serve("--address", node_a.address, "--spool", node_a.root / "adoption", *often)
        cut_off.tell()
        cut_off.hear()
        for name in CASES[-2:]:  # the cut-off trainer's own hardware, at its own step
            eventually(lambda name=name: 150 in dict(daemon.scalars(name, HARDWARE, history="all")))
        cut_off.finish(-signal.SIGKILL)
        eventually(lambda: not list(node_a.root.glob("*/*/stream.json")))
        returned.stop()

        for name in CASES:  # this reader is now in node A's file, and will not look back at node B's
            tailing["accumulator"].scalars(name, "loss")
        resumed.tell()
        resumed.hear("True")
        resumed.finish()
        yield daemon, tailing


@pytest.fixture(scope="module")
def readers(shared_lab, story):
    with each_reader(shared_lab.logdir) as fresh:
        yield {"fresh": fresh, "tailing": story[1]}


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize("started", ["fresh", "tailing"])
def test_the_resumed_curve_stays_in_tensorboard(readers, started, name):
    reader = readers[started][name]
    for run in CASES:
        eventually(lambda run=run: reader.scalars(run, "loss")[-1][0] == 300)
        assert reader.scalars(run, "loss") == RESUMED_CURVE, run
        assert reader.texts(run, "sample") == [(101, "second"), (201, "second")], run
        steps = [step for step, _ in reader.scalars(run, HARDWARE)]
        assert steps == sorted(steps) and 200 in steps and not {1, 150} & set(steps), run
        # What is in nobody's way shows as usual.
        assert eventually(lambda run=run: reader.scalars(run, "only_first")) == [(50, 1)], run


@pytest.mark.parametrize("run", CASES)
def test_the_api_reads_the_late_records_by_the_usual_rules(story, run):
    daemon, _ = story
    late = [(step, 1) for step in range(1, 151)]
    assert daemon.scalars(run, "loss") == late[:100] + RESUMED_CURVE
    assert daemon.scalars(run, "loss", history="all") == sorted(late + RESUMED_CURVE)
    assert daemon.texts(run, "sample")[0] == (90, "first")
    assert (daemon.run(run)["state"], daemon.run(run)["dropped"]) == ("finished", {})
    assert daemon.get("/status")["daemon"]["problems"] == []


def test_export_has_the_late_records(shared_lab, story):
    output = shared_lab.cli("export", "--run", "sync-100", "--tag", "loss", "--format", "jsonl").output
    points = [(row["step"], row["value"]) for row in map(json.loads, output.splitlines())]
    assert points == [(step, 1) for step in range(1, 101)] + RESUMED_CURVE


@pytest.mark.parametrize("tag", ["eval", "loss"])
def test_an_evaluation_that_gets_there_first_hides_nothing_that_the_owner_logs_next(lab, tag):
    """With its own tag it hides nothing at all."""
    lab.serve()
    owner = lab.start(
        """
        run = caboose.init("r")
        for start in (0, 100):
            for step in range(start, start + 100):
                run.log({"loss": 1}, step=step)
            tell(); wait()
        assert run.close(60)
        """,
        {"CABOOSE_ADDRESS": lab.address, "CABOOSE_SPOOL": lab.root / "far"},
    )
    owner.hear()
    lab.train(f'run = caboose.init("r"); run.log({{{tag!r}: 5}}, step=90); assert run.close(60)')
    lab.cli("stop")
    lab.serve("--address", lab.address)
    owner.tell()
    owner.hear()
    owner.finish()

    points = EventAccumulator(str(lab.logdir / "r")).Reload().Scalars("loss")
    assert [each.step for each in points if each.value == 1] == list(range(0 if tag == "eval" else 100, 200))
