"""Faults in real processes, all at once. The loops sleep, so that a busy machine changes little."""

import json
import signal

import pytest

from support.lab import CABOOSE, PRELUDE, eventually

pytestmark = pytest.mark.extended

SECONDS = 24
LOOP = """
    import gc, itertools
    def get_batch(seconds): time.sleep(seconds)
    def save_checkpoint(seconds): time.sleep(seconds)
    def evaluate(seconds): time.sleep(seconds)
    run, began, kept = caboose.init({name!r}), time.monotonic(), []
    for step in itertools.count():
        time.sleep(0.03)
        seconds = time.monotonic() - began
        run.log({{"loss": 1 + 1 / (step + 1)}}, step)
        {habit}  # the line
        if seconds > {seconds}: break
"""
HABITS = {
    "healthy": "step in (100, 300) and (evaluate(3), save_checkpoint(1))",
    "input_bound": "get_batch(0.1)",
    "checkpoint_bound": "step % 10 or save_checkpoint(0.6)",
    "eval_bound": "step % 10 or (time.sleep(1.5), run.log({'val/loss': 1}, step))",
    "slowdown": "time.sleep(0.4 * (seconds > 12))",
    "stuck": "step > 30 and (tell(), time.sleep(1000))",
    "unnamed": "get_batch(0.01), time.sleep(0.2)",
    "named": "get_batch(0.9), save_checkpoint(0.1)",
    "live": "run.progress(step, 100_000)",
}
LINE = PRELUDE.count("\n") + LOOP.splitlines().index("        {habit}  # the line") + 1


@pytest.fixture(scope="module")
def jobs(shared_lab):
    daemon = shared_lab.serve()
    seconds = {"live": 1000, "slowdown": SECONDS + 6}
    trainers = {
        name: shared_lab.start(LOOP.format(name=name, habit=habit, seconds=seconds.get(name, SECONDS)))
        for name, habit in HABITS.items()
    }
    for name in HABITS.keys() - {"stuck", "live"}:
        trainers[name].finish()
    return daemon, trainers


def findings(daemon, run):
    """The tests beside this one can really take its cores."""
    return [
        each
        for each in daemon.get("/api/v1/diagnosis", run=run)["findings"]
        if each["kind"] != "cpu_contention"
    ]


@pytest.mark.parametrize("kind", ["input_bound", "checkpoint_bound", "eval_bound", "slowdown"])
def test_the_cause_of_slowness_is_named_alone(jobs, kind):
    (found,) = findings(jobs[0], kind)
    assert (found["kind"], found["rank"]) == (kind, 0)
    assert found["step"] > 100 if kind == "slowdown" else found["step"] < 50
    assert found["evidence"]["share"] > 0.5 and found["advice"]


def test_a_slowdown_raises_one_alert_and_its_finding_has_the_line_that_grew(jobs):
    (alert,) = jobs[0].get("/api/v1/alerts", kind="slowdown")["alerts"]
    assert alert["run"] == "slowdown"
    assert findings(jobs[0], "slowdown")[0]["evidence"]["line"].endswith(f".py:{LINE}")


def test_a_healthy_run_has_no_finding_and_no_alert(jobs):
    assert findings(jobs[0], "healthy") == jobs[0].get("/api/v1/alerts", run="healthy")["alerts"] == []


def test_a_sleep_of_any_name_has_its_line_and_nothing_is_ruled_out_that_it_could_be(jobs):
    answer = jobs[0].get("/api/v1/diagnosis", run="unnamed")
    assert findings(jobs[0], "unnamed") == answer["ruled_out"] == []
    assert next(iter(answer["lines"])).endswith(f".py:{LINE}")
    assert any(line.startswith("Your costliest lines") for line in answer["text"])


def test_a_cause_that_was_seen_to_be_small_is_ruled_out(jobs):
    assert "checkpoint_bound" in jobs[0].get("/api/v1/diagnosis", run="named")["ruled_out"]


def test_a_run_that_has_ended_has_its_mean_pace(jobs):
    answer = jobs[0].get("/api/v1/diagnosis", run="slowdown")
    assert answer["step_seconds"] == pytest.approx((SECONDS + 6) / answer["step"], rel=0.2)


def test_the_mean_pace_counts_the_first_steps_and_needs_no_stacks(lab):
    daemon = lab.serve()
    trainer = lab.train(
        """
        run, began = caboose.init("r"), time.monotonic()
        for step in range(1006):
            time.sleep(step > 1000)
            run.log({"loss": 1}, step)
        print((time.monotonic() - began) / step)
    """,
        {"CABOOSE_PROFILE": "0"},
    )
    daemon.await_state("r", "finished")
    pace = daemon.get("/api/v1/diagnosis", run="r")["step_seconds"]
    assert pace == pytest.approx(float(trainer.output), rel=0.5)


def test_a_stuck_run_is_found_with_its_line_also_after_it_was_killed(jobs):
    daemon, trainers = jobs
    (found,) = eventually(lambda: findings(daemon, "stuck"))
    assert (found["kind"], found["step"]) == ("stuck", 31) and found["evidence"]["line"].endswith(
        f".py:{LINE}"
    )
    trainers["stuck"].send_signal(signal.SIGKILL)
    daemon.await_state("stuck", "killed")
    assert [each["kind"] for each in findings(daemon, "stuck")] == ["stuck", "killed"]


def test_the_pace_and_the_time_left_show_wherever_a_run_does(jobs, shared_lab):
    daemon = jobs[0]
    (run,) = (each for each in daemon.get("/status")["runs"] if each["name"] == "live")
    assert 0.03 <= run["step_seconds"] < 1 and run["eta_seconds"] >= run["step_seconds"] * (
        100_000 - run["step"]
    )
    assert min(value for _, value in daemon.scalars("live", "pace/step_seconds")) >= 0.03
    assert 'caboose_rank_eta_seconds{rank="0",run="live"}' in daemon.request("/metrics")[1]
    assert " ms a step, with about " in shared_lab.cli("why", "live").output
    watcher = shared_lab.spawn([*CABOOSE, "watch", "live"])
    assert "?" not in next(line for line in watcher.stdout if line.startswith("Training: "))
    assert daemon.run("healthy")["eta_seconds"] is None


def test_the_command_gives_the_routes_answer_from_the_files_alone(jobs, shared_lab):
    answer = shared_lab.cli("why", "input_bound", "--json", "--cache-dir", shared_lab.root / "other").output
    assert json.loads(answer) == jobs[0].get("/api/v1/diagnosis", run="input_bound")
    printed = shared_lab.cli("why", "input_bound").output
    assert "the trainer waits for data" in printed
    assert printed.split() == " ".join(json.loads(answer)["text"]).split()
