"""The account of a run's time. Most runs here are written with chosen times, so load cannot move them."""

import contextlib
import json
import time

import numpy as np
import pytest
from pytest import approx

from caboose._shared.profile import Profile, TimeSpent
from caboose._shared.records import Goodbye, Hello, Level, Progress
from caboose_sidecar.events import other_events
from caboose_sidecar.events.event_metadata import Origin
from caboose_sidecar.events.notes import Alive, Killed
from caboose_sidecar.events.scalar_events import Rows, Template
from caboose_sidecar.index.database import Index
from caboose_sidecar.logdir import layout
from caboose_sidecar.logdir.writer import EventWriter
from caboose_sidecar.query.catalog import RunView
from caboose_sidecar.query.states import Liveness
from support import ledger
from support.lab import eventually


class Job:
    def __init__(self, root, rank=0, began=1e9):
        self.index, self.now, self.stream = Index(str(root / "runs"), str(root / "cache")), began, 0
        self.path, self.rank = str(root / "runs" / layout.rank_directory("job", rank)), rank
        self.events = []

    def note(self, record):
        self.events.append(other_events.encode(record, self.origin, 0))

    def launch(self, down=0, imports=0, loading=0, world_size=1, **said):
        self.now, self.stream = self.now + down + imports, self.stream + 1
        self.origin = Origin(self.stream << 8 | self.rank, int(self.now * 1e9), 0)
        self.note(Hello("host", self.stream, world_size, process_age=imports, time=self.now, **said))
        self.now += loading

    def train(self, first, last, seconds=1.0, every=1, tag="loss"):
        steps = np.arange(first + every - 1, last + 1, every)
        rows = Rows(self.now + (steps - first + 1) * seconds, steps, np.ones((len(steps), 1)))
        levels = np.full(len(steps), Level.BATCH, "u1")
        self.events.append(Template([tag]).encode(rows, np.zeros_like(steps), levels, self.origin).tobytes())
        self.now += (last - first + 1) * seconds

    def wait(self, seconds, step=0, activity=None):
        self.now += seconds
        if activity:
            places = [TimeSpent(activity, "train.py:1", "f", seconds)]
            self.note(Profile(seconds, places=places, occasions={activity: 1}, time=self.now, step=step))
        self.note(Alive(time=self.now))

    def kill(self):
        self.note(Killed(time=self.now + 5))

    def finish(self):
        self.note(Goodbye("finished", time=self.now))

    def store(self):
        with contextlib.closing(EventWriter(self.path)) as writer:
            writer.append(b"".join(self.events))
        self.events = []

    def account(self, name="job"):
        self.store()
        with RunView(self.index, name) as view:
            return view.account(Liveness())


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


def parts(**seconds):
    return approx({"starting": 0, "redone": 0, "stalled": 0, "down": 0} | seconds, abs=0.1)


@pytest.mark.parametrize("every", [1, 10])
def test_each_second_of_a_run_with_restarts_is_in_one_part(job, every):
    job.launch(imports=20, loading=30)
    job.train(1, 400, every=every)
    job.wait(100)
    job.train(401, 1300, every=every)
    job.wait(600)  # it hangs until a watchdog ends it
    job.kill()
    job.launch(down=50, imports=20, loading=5, resume_step=1000)
    job.wait(0)
    job.kill()
    job.launch(down=70, imports=20, loading=40, resume_step=1000)
    job.train(1001, 2000, every=every)
    job.wait(200)
    job.finish()
    account = job.account()
    expected = {
        "starting": 135,
        "training": 2000 + every,
        "redone": 300 + every,
        "stalled": 700 - every,
        "down": 120,
    }
    assert account.seconds == parts(**expected, finishing=200 - every)
    assert (account.restarts, account.steps_redone, account.checkpoints) == (2, 300, None)
    assert account.goodput == approx(2000 / 3455, abs=0.005)
    assert [each.seconds["down"] for each in account.attempts] == approx([0, 50, 70])
    assert account.attempts[-1].ended - account.attempts[0].started == approx(sum(account.seconds.values()))
    assert "2 restarts cost 8 min, and 300 steps were redone" in str(account) or every > 1
    assert job.account("job@1").seconds["redone"] == 0


def test_a_rollback_discards_whole_attempts_and_a_start_over_begins_anew(job):
    for resumed in None, 100, 200, 50:
        job.launch(down=10 * bool(resumed), resume_step=resumed)
        job.train((resumed or 0) + 1, (resumed or 0) + 100)
        job.kill()
    account = job.account()
    assert (account.seconds, account.steps_redone) == (parts(training=150, redone=250, down=30), 250)
    job.launch(down=1000, loading=3, resume=False)
    job.train(1, 10)
    job.finish()
    assert (job.account().seconds, job.account().restarts) == (parts(starting=3, training=10), 0)


def test_evaluations_checkpoints_and_what_comes_back_evenly_are_training(job):
    job.launch()
    job.train(1, 70)
    job.wait(60, 70, "checkpoint")
    job.train(71, 110)
    job.wait(300)
    job.train(110, 110, 0, tag="val/loss")
    job.account()  # so the pause ends in another block
    job.train(111, 230)
    job.wait(500)
    job.note(Progress("eval", moves_step=False, time=job.now, step=5))
    for first in 231, 331, 431:
        job.train(first, first + 99)
        job.wait(20)
    job.train(531, 555)
    job.wait(90, 555, "data")
    job.train(556, 600)
    job.finish()
    assert job.account().seconds == approx(
        {"starting": 0, "training": 1520, "redone": 0, "stalled": 90, "down": 0}, abs=2
    )


def test_a_first_step_that_compiles_is_starting(job):
    job.launch(loading=5)
    job.note(Progress("train", time=job.now, step=0))
    job.now += 60
    for step in range(1, 101):
        job.now += 1
        job.note(Progress("train", time=job.now, step=step))
    job.finish()
    assert job.account().seconds == parts(starting=65, training=100)


@pytest.mark.parametrize("lost, is_advised", [(900, True), (30, False)])
def test_an_interval_is_named_only_if_saves_were_measured_and_it_would_cost_less(job, lost, is_advised):
    for resumed in 0, 1000, 2000:
        job.launch(resume_step=resumed)
        job.train(resumed + 1, resumed + 1000)
        job.wait(8, resumed + 1000, "checkpoint")
        job.train(resumed + 1001, resumed + 1000 + lost)
        job.kill()
    account = job.account()
    assert account.seconds["redone"] == approx(2 * lost, abs=0.1)  # a save that is loaded is not lost
    assert ("takes up to 8 s, so one every 4 min (210 steps) would cost less" in str(account)) == is_advised
    assert (account.checkpoints is not None) == is_advised


def test_ranks_share_one_account_whichever_logs(tmp_path):
    silent, logging = Job(tmp_path), Job(tmp_path, rank=1)
    for resumed in None, 60:
        silent.launch(down=10, imports=2, world_size=2, resume_step=resumed)
        logging.launch(down=10, imports=6, world_size=2, resume_step=resumed)
        logging.train((resumed or 0) + 1, (resumed or 0) + 100)
        silent.wait(104)
        silent.kill(), logging.kill()
    silent.store()
    assert logging.account().seconds == parts(starting=12, training=160, redone=40, down=10)


def test_a_live_run_counts_up_to_now(tmp_path):
    job = Job(tmp_path, began=(began := time.time() - 120))
    job.launch()
    job.train(1, 100)
    asked, seconds = time.time(), job.account().seconds
    assert asked - began - 0.01 <= sum(seconds.values()) <= time.time() - began + 0.01
    assert seconds["training"] == approx(101, abs=0.1)


def test_a_run_with_no_steps_has_no_account(job):
    job.launch()
    job.train(0, 0)
    job.wait(100)
    job.finish()
    assert job.account() is None


def test_a_fork_accounts_for_its_own_launches_alone(lab):
    daemon = lab.serve()
    trainer = lab.train("""
        for name, fork, steps in ("parent", None, range(1, 21)), ("fork", ("parent", 10), range(11, 31)):
            began = time.time()
            with caboose.init(name, fork=fork) as run:
                for step in steps:
                    time.sleep(0.02)
                    run.log({"loss": 1 / step}, step=step)
        print(time.time() - began)
    """)
    daemon.await_state("fork", "finished")
    account = daemon.get("/api/v1/diagnosis", run="fork")["account"]
    assert (account["restarts"], account["steps_redone"]) == (0, 0)
    assert 0.4 <= sum(account["seconds"].values()) <= float(trainer.output) + 0.01


def test_a_hang_counts_up_to_its_kill(lab):
    daemon = lab.serve()
    trainer = lab.start(
        """
        for step in range(1, 20):
            caboose.log({"loss": 1.0}, step=step)
        tell(); time.sleep(4); tell(); wait()
    """,
        {"CABOOSE_RUN": "job"},
    )
    trainer.hear(), trainer.hear()
    trainer.sigkill()
    daemon.await_state("job", "killed")
    assert daemon.get("/api/v1/diagnosis", run="job")["account"]["seconds"]["stalled"] > 1


def test_the_account_of_real_kills_agrees_with_a_ledger_kept_outside(lab):
    """Under load a step can pause for real, and a fork or an exec can wait, so those parts go in pairs."""
    daemon = lab.serve()
    seconds, steps_redone = ledger.play("job", 1, lab.environment(), steps=30)
    daemon.await_state("job", "finished")
    account = daemon.get("/api/v1/diagnosis", run="job")["account"]
    assert (account["restarts"], account["steps_redone"]) == (3, approx(steps_redone, abs=3))
    assert account["seconds"]["stalled"] > 2.5 and account["seconds"]["starting"] > 0.8 * seconds["starting"]
    for names in ("starting", "down"), ("training", "redone", "stalled", "finishing"):
        measured = sum(account["seconds"].get(each, 0) for each in names)
        assert measured == approx(sum(seconds[each] for each in names), abs=0.05 * seconds.total())

    assert json.loads(lab.cli("why", "job", "--json").output)["account"] == account
    for command in "why", "show":
        assert "3 restarts cost" in " ".join(lab.cli(command, "job").output.split())
    expected = f'caboose_run_seconds{{part="redone",run="job"}} {account["seconds"]["redone"]}'
    eventually(lambda: expected in daemon.request("/metrics")[1])
