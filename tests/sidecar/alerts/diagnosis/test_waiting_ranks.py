"""Ranks that wait for each other as NCCL's do, and are ended as torchrun ends them. All jobs run at once."""

import sys
import time

import pytest

from support.lab import eventually

pytestmark = pytest.mark.extended

JOB = """
    def evaluate():
        while True:
            time.sleep(0.2)
            time.sleep(0.2)
    def barrier(): time.sleep(1000)
    def backward(): time.sleep(1000)
    run = caboose.init({name!r})
    for step in range(20):
        run.log({{"loss": 1}}, step)
        time.sleep(0.05)
    tell(run.flush(60))
    if run.rank == 0:
        {first}
    {others}
"""
NCCL_ERROR = "type('DistBackendError', (RuntimeError,), dict())('NCCL error\\nCuda failure: out of memory')"
# How many ranks a job has, what its first does, and what the others do.
JOBS = {
    "evaluation": (2, "evaluate()", "barrier()"),
    "uneven": (3, "barrier()", "backward()"),
    "reset": (2, "barrier()", "raise ConnectionResetError(104, 'Connection reset by peer')"),
    "NCCL": (2, "barrier()", f"raise {NCCL_ERROR}"),
    "timeout": (2, "barrier()", "raise RuntimeError('/gloo/buffer.cc: Timed out waiting 45000ms for recv')"),
    "frozen": (1, "os.kill(os.getpid(), signal.SIGSTOP)", "pass"),
    "together": (3, "pass", "barrier()"),
    "first": (3, "pass", "barrier()"),
}


@pytest.fixture(scope="module")
def daemon(shared_lab):
    return shared_lab.serve("--lost-after", "600")


@pytest.fixture(scope="module")
def jobs(shared_lab, daemon):
    jobs = {}
    for name, (count, first, others) in JOBS.items():
        command = [sys.executable, shared_lab.script(JOB.format(name=name, first=first, others=others))]
        jobs[name] = [shared_lab.spawn(command, {"RANK": rank, "WORLD_SIZE": count}) for rank in range(count)]
    for name, ranks in jobs.items():
        for rank in ranks:
            rank.hear("True")
        if name in ("reset", "NCCL", "timeout"):
            ranks[1].wait()
            ranks[0].terminate()
        elif name in ("together", "first"):
            for rank in ranks[1:2] if name == "first" else ranks:
                rank.kill()
    return jobs


def answer_after(daemon, run, deaths):
    eventually(
        lambda: sum(each["state"] in ("killed", "failed") for each in daemon.run(run)["ranks"]) == deaths
    )
    return daemon.get("/api/v1/diagnosis", run=run)


def kinds_and_ranks(answer):
    return [(each["kind"], each["rank"]) for each in answer["findings"] if each["kind"] != "disk_filling"]


@pytest.mark.parametrize(("run", "kind"), [("reset", "crashed"), ("NCCL", "out_of_memory")])
def test_a_ranks_own_error_is_blamed_and_not_the_kill_that_follows_it(daemon, jobs, run, kind):
    assert kinds_and_ranks(answer_after(daemon, run, 2)) == [(kind, 1)]


def test_a_collectives_timeout_is_told_and_the_kill_that_follows_it_is_not(daemon, jobs):
    answer = answer_after(daemon, "timeout", 2)
    assert kinds_and_ranks(answer) == [("crashed", None)]
    assert "Timed out" in answer["findings"][0]["message"]


def test_of_ranks_that_are_killed_together_none_is_blamed(daemon, jobs):
    assert kinds_and_ranks(answer_after(daemon, "together", 3)) == [("killed", None)]


def test_ranks_that_stand_at_different_places_are_grouped_and_none_is_blamed(daemon, jobs):
    answer = eventually(lambda: (found := daemon.get("/api/v1/diagnosis", run="uneven"))["places"] and found)
    assert [(each["ranks"], each["call"]) for each in answer["places"]] == [
        ([0], "barrier"),
        ([1, 2], "backward"),
    ]
    assert kinds_and_ranks(answer) == [("stuck", None)]


def test_a_rank_that_was_seen_dead_while_the_others_lived_is_blamed_and_they_are_not_stuck(daemon, jobs):
    answer_after(daemon, "first", 1)
    noticed = time.time()
    eventually(lambda: all(each["last_seen"] > noticed for each in daemon.run("first")["ranks"][::2]))
    for rank in jobs["first"][::2]:
        rank.terminate()
    assert kinds_and_ranks(answer_after(daemon, "first", 3)) == [("killed", 1)]


def test_a_long_evaluation_is_the_cause_only_once_a_watchdog_has_ended_the_wait_for_it(daemon, jobs):
    live = eventually(
        lambda: (found := daemon.get("/api/v1/diagnosis", run="evaluation"))["places"] and found
    )
    assert kinds_and_ranks(live) == []
    for rank in reversed(jobs["evaluation"]):
        rank.kill()
    answer = answer_after(daemon, "evaluation", 2)
    assert kinds_and_ranks(answer) == [("stuck", 0), ("killed", None)]
    assert answer["findings"][0]["message"].startswith("rank 1 waited for rank 0, in evaluate")
    assert "OOM" not in " ".join(answer["text"])


def test_a_frozen_trainer_is_not_said_to_be_running_at_its_old_pace(daemon, jobs):
    eventually(lambda: "has reported no step for" in daemon.get("/api/v1/diagnosis", run="frozen")["text"][0])


def test_a_stack_that_keeps_moving_is_no_stall_until_it_stops(lab):
    daemon = lab.serve("--stall-after", "9")
    trainer = lab.start("""
        run = caboose.init("r")
        run.log({"loss": 1}, 1)
        for batch in range(40):
            time.sleep(0.2)
            time.sleep(0.2)
        tell(); wait()
    """)
    trainer.hear()
    assert daemon.get("/api/v1/alerts", run="r")["alerts"] == []
    daemon.await_state("r", "stalled")


def test_a_run_in_its_first_seconds_is_too_early_to_judge(shared_lab, daemon):
    shared_lab.start("run = caboose.init('young'); run.log({'x': 1}); tell(run.flush(60)); wait()").hear(
        "True"
    )
    assert "too early" in daemon.get("/api/v1/diagnosis", run="young")["text"][-1]
