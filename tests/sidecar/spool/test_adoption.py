"""What a dead process left in the spool reaches the event files, once, through a daemon or `caboose sync`."""

import json
import signal

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from support.lab import eventually

KILLED = -signal.SIGKILL
# Enough for several segments.
LOG_AND_DIE = """
    run = caboose.init("r")
    for step in range(40_000):
        run.log({"n": step}, step=step)
        if step == 10_000 and os.environ.get("FLUSH"):
            tell(run.flush(60)); wait()
    die()
"""
EVERY_POINT = [(step, step) for step in range(40_000)]


def exported(lab):
    rows = map(
        json.loads,
        lab.cli("export", "--tag", "n", "--format", "jsonl", "--history", "all").output.splitlines(),
    )
    return [(row["step"], row["value"]) for row in rows]


@pytest.mark.parametrize(
    "by", ["daemon", "sync", "a command", pytest.param("Reader", marks=pytest.mark.framework)]
)
def test_when_trainer_and_daemon_are_both_killed_the_rest_is_delivered_once(lab, by):
    daemon = lab.serve("--address", lab.address)
    trainer = lab.start(LOG_AND_DIE, {"CABOOSE_ADDRESS": lab.address, "FLUSH": 1})
    trainer.hear("True")
    daemon.process.sigkill()
    trainer.finish(KILLED)
    assert len(lab.journals()) == 1

    if by == "Reader":
        lab.train(
            'from caboose_sidecar import Reader; assert list(Reader("runs").runs()["state"]) == ["killed"]'
        )
    if by == "a command":
        assert json.loads(lab.cli("show", "r", "--json").output)["state"] == "killed"
        assert lab.journals() == [] and lab.daemon_info() is None
    if by == "sync":
        assert lab.cli("sync", env={"CABOOSE_LOGDIR": None}).output == f"delivered r to {lab.logdir}\n"
        assert lab.journals() == [] and lab.daemon_info() is None
    daemon = lab.serve()
    assert daemon.await_state("r", "killed")["dropped"] == {}
    assert exported(lab) == EVERY_POINT
    eventually(lambda: not lab.journals())


def test_a_command_leaves_a_journal_to_the_daemon_at_its_address(lab, tmp_path_factory):
    """That daemon is in a container of its own, where the command does not see its other locks."""
    daemon = lab.serve("--address", lab.address, env={"CABOOSE_RUNTIME_DIR": tmp_path_factory.mktemp("r")})
    trainer = lab.start(LOG_AND_DIE, {"CABOOSE_ADDRESS": lab.address, "FLUSH": 1})
    trainer.hear("True")
    daemon.process.send_signal(signal.SIGSTOP)
    trainer.finish(KILLED)
    assert "caboose sync" in lab.cli("runs").said and len(lab.journals()) == 1
    daemon.process.send_signal(signal.SIGCONT)
    daemon.await_state("r", "killed")
    assert exported(lab) == EVERY_POINT


def test_messages_that_waited_in_a_frozen_daemon_do_not_revive_a_dead_run(lab):
    daemon = lab.serve("--address", lab.address)
    trainer = lab.start(
        LOG_AND_DIE.replace("die()", "time.sleep(1.5); die()"), {"CABOOSE_ADDRESS": lab.address, "FLUSH": 1}
    )
    trainer.hear("True")
    daemon.process.send_signal(signal.SIGSTOP)
    trainer.finish(KILLED)
    daemon.process.send_signal(signal.SIGCONT)

    eventually(lambda: not lab.journals() and not daemon.get("/status")["daemon"]["streams"])
    assert daemon.run("r")["state"] == "killed"
    assert exported(lab) == EVERY_POINT


def test_dead_attempts_are_adopted_oldest_first(lab):
    for resume_step in (None, 3, 6):
        source = f"""
            run = caboose.init("r", resume_step={resume_step})
            for step in range({(resume_step or 0) + 1}, 10):
                run.log({{"x": {resume_step or 0}}}, step=step)
            die()
        """
        lab.train(source, {"CABOOSE_ADDRESS": lab.address}, KILLED)
    assert len(lab.journals()) == 3
    lab.serve("--address", lab.address)
    eventually(lambda: not lab.journals())

    points = EventAccumulator(str(lab.logdir / "r")).Reload().Scalars("x")
    assert [(point.step, point.value) for point in points] == [
        (step, (step - 1) // 3 * 3) for step in range(1, 10)
    ]


def test_a_daemon_leaves_other_daemons_journals_alone(lab):
    lab.train(LOG_AND_DIE, {"CABOOSE_ADDRESS": lab.address}, KILLED)
    other = lab.serve("--logdir", lab.root)
    lab.train('caboose.init("mine"); die()', {"CABOOSE_LOGDIR": lab.root}, KILLED)
    other.await_state("mine", "killed")
    eventually(lambda: len(lab.journals()) == 1)
    assert [run["name"] for run in other.get("/api/v1/runs")["runs"]] == ["mine"]


def test_sync_ships_to_the_address_and_says_what_to_do_when_nothing_answers(lab):
    env = {"CABOOSE_LOGDIR": None, "CABOOSE_SPOOL": lab.root / "far spool"}
    lab.train(LOG_AND_DIE, {**env, "CABOOSE_ADDRESS": lab.address}, KILLED)
    assert f"no daemon answers at {lab.address}" in lab.cli("sync", env=env, code=1).said

    daemon = lab.serve("--address", lab.address)
    lab.cli("sync", env=env)
    assert daemon.run("r")["state"] == "killed"
    assert exported(lab) == EVERY_POINT
    assert "nothing to deliver" in lab.cli("sync", env=env).output


def test_sync_leaves_a_live_trainers_journal(lab):
    trainer = lab.start('caboose.init("r"); tell(); wait()', {"CABOOSE_ADDRESS": lab.address})
    trainer.hear()
    assert "still running" in lab.cli("sync").said
    assert len(lab.journals()) == 1 and not lab.logdir.exists()


def test_a_journal_of_a_newer_format_is_refused_visibly_and_left_alone(lab):
    lab.train(LOG_AND_DIE, {"CABOOSE_ADDRESS": lab.address}, KILLED)
    (journal,) = lab.journals()
    (journal / "stream.json").write_text('{"version": 99}')

    daemon = lab.serve("--address", lab.address)
    (problem,) = eventually(lambda: daemon.get("/status")["daemon"]["problems"])
    assert str(journal) in problem and "format 99" in problem
    assert "format 99" in lab.cli("sync", code=1).said
    assert lab.journals() == [journal]


def test_a_damaged_frame_is_counted_and_its_neighbours_are_kept(lab):
    lab.train(LOG_AND_DIE, {"CABOOSE_ADDRESS": lab.address}, KILLED)
    segment = lab.journals()[0] / "0.segment"
    data = bytearray(segment.read_bytes())
    data[50_000] ^= 0xFF
    segment.write_bytes(data)

    run = lab.serve("--address", lab.address).await_state("r", "killed")
    points = exported(lab)
    assert list(run["dropped"]) == ["damaged_bytes"]
    assert len(points) == len(EVERY_POINT) - 1 and set(points) < set(EVERY_POINT)


def test_a_live_journal_whose_lock_file_was_cleaned_away_is_adopted_only_after_its_death(lab):
    daemon = lab.serve()
    trainer = lab.start(LOG_AND_DIE, {"FLUSH": 1})
    trainer.hear("True")
    (lab.journals()[0] / "lock").unlink()
    started = daemon.get("/status")["daemon"]["uptime_seconds"]
    eventually(lambda: daemon.get("/status")["daemon"]["uptime_seconds"] > started + 2.5)
    assert len(lab.journals()) == 1
    trainer.finish(KILLED)
    daemon.await_state("r", "killed")
    assert exported(lab) == EVERY_POINT


@pytest.mark.parametrize("closing", [True, False])
def test_many_runs_with_no_daemon_leave_the_trainer_its_descriptors_and_lose_nothing(lab, closing):
    trainer = lab.start(
        f"""
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
        for number in range(120):
            run = caboose.init(f"r{{number}}", current={closing})
            run.log({{"n": number}}, step=number); time.sleep(0.005)
        files = [open(os.devnull) for _ in range(60)]
        tell(); wait()
        assert run.flush(60)
        """,
        {"CABOOSE_ADDRESS": lab.address},
    )
    trainer.hear()
    lab.serve("--address", lab.address)
    trainer.finish()
    assert ("too many closed runs" if closing else "over 20 runs are open") in trainer.said
    eventually(lambda: not lab.journals())
    assert sorted(exported(lab)) == EVERY_POINT[:120]
