"""Alerts about a run, from real trainers."""

import signal
import time

import pytest

from support import fake_nvml
from support.lab import eventually
from support.tensorboard_readers import each_reader

KILLED = -signal.SIGKILL


def alerts(daemon, run, kind=None):
    return daemon.get("/api/v1/alerts", run=run, **({"kind": kind} if kind else {}))["alerts"]


@pytest.fixture(scope="module")
def daemon(shared_lab):
    return shared_lab.serve("--sample-interval", "0.1")


def test_a_nan_is_traced_to_its_component_and_first_step_once(shared_lab, daemon):
    shared_lab.train(
        """
        run = caboose.init("nan")
        for step in range(300):
            run.add_losses({"ce": 1, "<b>kl</b>": float("nan") if step >= 40 and step % 2 == 0 else 1})
            run.log_losses(step)
            if step % 50 == 0:
                run.flush(60)
        """
    )
    found = alerts(daemon, "nan")
    assert [(each["kind"], each["rank"], each["step"]) for each in found] == [("non_finite", 0, 40)]
    assert found[0]["message"].startswith("loss/<b>kl</b> became NaN at step 40")
    assert "So did loss/total." in found[0]["message"]
    assert found[0]["message"] in [each["message"] for each in daemon.get("/status")["alerts"]]
    with each_reader(shared_lab.logdir) as readers:
        for reader in readers.values():
            assert reader.texts("nan", "alerts/non_finite/loss/<b>kl</b>") == [(40, found[0]["message"])]


def test_a_failure_has_its_step_traceback_and_last_minute_of_hardware(shared_lab, daemon):
    source = """
        run = caboose.init("fails", rank=1)
        run.log({"x": 1}, step=7); run.flush(60); time.sleep(1.5)
        def load_batch(): raise KeyError("image")
        load_batch()
    """
    shared_lab.train(source, code=1)
    (alert,) = alerts(daemon, "fails")
    assert (alert["kind"], alert["rank"], alert["step"]) == ("failed", 1, 7)
    assert alert["message"].splitlines()[0] == "fails (rank 1) failed after step 7: KeyError: 'image'"
    assert "in load_batch" in alert["message"] and "the trainer used up to" in alert["message"]
    hardware = alert["hardware"]
    assert len(hardware["hardware/process/rss_gib"]) == len(hardware["time"]) > 4
    assert len(daemon.scalars("fails", "hardware/process/rss_gib")) == 2  # the usual record is far coarser


def test_a_kill_has_a_post_mortem_but_an_end_or_ctrl_c_has_none(shared_lab, daemon):
    log = 'run = caboose.init(); run.log({"x": 1}, step=7); run.flush(60); time.sleep(0.5); '
    shared_lab.train(log + "die()", {"CABOOSE_RUN": "killed"}, KILLED)
    shared_lab.train(log + "run.close(60); die()", {"CABOOSE_RUN": "closed"}, KILLED)
    shared_lab.train(log + "raise KeyboardInterrupt", {"CABOOSE_RUN": "stopped"}, -signal.SIGINT)

    (alert,) = eventually(lambda: alerts(daemon, "killed"))
    assert alert["message"].startswith("killed was killed after step 7: it left no goodbye")
    assert alert["hardware"]["hardware/ram/available_gib"]
    assert alerts(daemon, "closed") == alerts(daemon, "stopped") == []


def test_each_reason_for_drops_is_one_alert_and_pages_follow_on(shared_lab, daemon):
    source = """
        run = caboose.init("drops")
        for step in range(3):
            run.log({"a": None, "t" * 2000: 1}, step=step); run.flush(60)
    """
    shared_lab.train(source)
    first = daemon.get("/api/v1/alerts", run="drops", limit=1)
    second = daemon.get("/api/v1/alerts", run="drops", limit=1, after=first["next"])
    one, two = first["alerts"] + second["alerts"]
    assert second["next"] is None and one["kind"] == two["kind"] == "dropped"
    assert "unsupported_value" in one["message"] and "tag_too_long" in two["message"]


def test_alerts_survive_a_restart_and_are_not_raised_again(lab):
    daemon = lab.serve("--address", lab.address)
    trainer = lab.start(
        """
        run = caboose.init("r")
        for step in (1, 2):
            run.log({"loss": float("inf"), "odd": None}, step=step); tell(run.flush(60)); wait()
        """,
        {"CABOOSE_ADDRESS": lab.address},
    )
    trainer.hear("True")
    before = alerts(daemon, "r")
    daemon.process.sigkill()
    daemon = lab.serve("--address", lab.address, "--cache-dir", lab.root / "new cache")
    trainer.tell()
    trainer.hear("True")
    assert alerts(daemon, "r") == before and len(before) == 2

    daemon.process.sigkill()
    trainer.sigkill()
    lab.cli("sync")
    (killed,) = alerts(lab.serve(), "r", "killed")
    assert killed["step"] == 2 and "was not sampled" in killed["message"]


def test_a_healthy_run_with_evaluations_and_checkpoints_raises_none(lab):
    daemon = lab.serve("--stall-after", "2.5", "--sample-interval", "0.1")
    source = """
        run = caboose.init("r")
        for step in range(1, 7):
            run.log({"loss": 1 / step}, step=step)
            if step == 2:  # an evaluation, longer than the limit, for which rank 1 only waits
                for batch in range(40):
                    time.sleep(0.1)
                    if run.rank == 0:
                        run.progress(batch, total=40, phase="eval")
            if step == 4:  # a checkpoint
                time.sleep(0.5)
    """
    for trainer in [lab.start(source, {"RANK": rank, "WORLD_SIZE": 2}) for rank in (0, 1)]:
        trainer.finish()
    assert daemon.run("r")["state"] == "finished"
    assert alerts(daemon, "r") == []


STALLS = """
    run = caboose.init("r")
    def wait_for_all_reduce(): wait()
    def wait_for_data(): wait()
    for step in range(5 + run.rank):
        run.log({"loss": 1}, step=step)
    tell(run.flush(60))
    [wait_for_data, wait_for_all_reduce][run.rank]()
    while run.rank == 0:
        step += 1; run.log({"loss": 1}, step=step); time.sleep(0.05)
    wait()
"""


@pytest.mark.system
def test_a_stall_gives_each_ranks_step_and_stack_once_and_ends_when_steps_return(lab):
    env = {"CABOOSE_ADDRESS": lab.address, "WORLD_SIZE": 2}
    serve = ("--address", lab.address, "--stall-after", "3")
    ranks = [lab.start(STALLS, {**env, "RANK": rank}) for rank in (0, 1)]
    daemon = lab.serve(*serve, env=fake_nvml.install(lab.root, gpus=10))
    for trainer in ranks:
        trainer.hear("True")

    daemon.await_state("r", "stalled")
    assert daemon.get("/api/v1/hardware")["readings"]["hardware/gpu9/utilization_percent"]["value"] == 100
    (alert,) = alerts(daemon, "r")
    _, zero, one = alert["message"].split("\nRank ")
    assert (alert["kind"], alert["step"]) == ("stalled", 4)
    assert "last step 4" in zero and "in wait_for_data" in zero
    assert "last step 5" in one and "in wait_for_all_reduce" in one

    daemon.process.sigkill()
    daemon = lab.serve(*serve)
    time.sleep(5)
    assert daemon.run("r")["state"] == "stalled" and alerts(daemon, "r") == [alert]
    ranks[0].tell()
    daemon.await_state("r", "running")


def test_a_stall_in_a_call_that_holds_the_gil_says_that_the_interpreter_does_not_answer(lab):
    daemon = lab.serve("--stall-after", "0.5")
    lab.start(
        """
        import ctypes
        run = caboose.init("r")
        run.log({"loss": 1}, step=3); time.sleep(0.3)
        ctypes.PyDLL(None).sleep(100)
        """
    )
    daemon.await_state("r", "stalled")
    (alert,) = alerts(daemon, "r")
    assert "last step 3" in alert["message"] and "does not answer" in alert["message"]


def test_a_frozen_daemon_does_not_blame_the_trainer(lab):
    daemon = lab.serve("--stall-after", "2")
    trainer = lab.start('while True: caboose.log({"x": 1}); time.sleep(0.05)', {"CABOOSE_RUN": "r"})
    before = len(eventually(lambda: daemon.scalars("r", "x")))
    daemon.process.send_signal(signal.SIGSTOP)
    time.sleep(3)
    daemon.process.send_signal(signal.SIGCONT)
    eventually(lambda: len(daemon.scalars("r", "x")) > before + 110)
    assert alerts(daemon, "r") == [] and trainer.poll() is None


def test_workers_that_come_and_go_are_progress_and_share_their_trainers_episodes(lab):
    daemon = lab.serve("--stall-after", "2.5")
    lab.train("""
        run = caboose.init("r")
        run.log({"loss": 1.0}, step=0)
        for epoch in range(3):
            if not (worker := os.fork()):
                for batch in range(6):
                    run.log({"noise": float("nan"), "odd": object()}, step=1 + 6 * epoch + batch)
                    time.sleep(0.3)
                run.flush(60)
                os._exit(0)
            os.waitpid(worker, 0)
    """)
    daemon.await_state("r", "finished")
    assert sorted(alert["kind"] for alert in alerts(daemon, "r")) == ["dropped", "non_finite"]


@pytest.mark.parametrize("state", ["failed", "finished"])
def test_a_run_that_is_reopened_as_it_fails_has_one_post_mortem_with_its_step(shared_lab, daemon, state):
    source = f"""
        run = caboose.init("reopened-{state}")
        run.log({{"loss": 1.0}}, step=5)
        run.close(60, state="{state}")
        run.logger.error("giving up")
        raise OSError("no space")
    """
    shared_lab.train(source, code=1)
    eventually(lambda: "no space" in (daemon.run(f"reopened-{state}")["reason"] or ""))
    (alert,) = eventually(lambda: alerts(daemon, f"reopened-{state}"))
    assert alert["step"] == 5 and "failed after step 5" in alert["message"]


def test_a_process_that_lives_on_after_an_adapters_training_is_not_stalled_until_it_steps_again(lab):
    daemon = lab.serve("--stall-after", "1")
    trainer = lab.start(
        """
        from caboose.integrations._reporter import Reporter
        adapter = Reporter(name="r")
        run = adapter.begin_training()
        run.progress(9); adapter.end_training()
        run.progress(1, phase="test")
        run.flush(60); time.sleep(4); tell(); wait()
        run.progress(10); wait()
        """
    )
    trainer.hear()
    assert (daemon.run("r")["state"], alerts(daemon, "r")) == ("running", [])
    trainer.tell()
    daemon.await_state("r", "stalled")


def test_a_trainer_that_is_heard_after_an_attached_process_does_not_repeat_its_alerts(lab):
    daemon = lab.serve()
    source = """
        run = caboose.init("r", attach=True)
        for step in (1, 2):
            run.log({"x": float("nan"), "odd": None}, step=step); tell(run.flush(60)); wait()
    """
    attached = lab.start(source)
    attached.hear("True")
    lab.start('tell(caboose.init("r").flush(60)); wait()').hear("True")
    attached.tell()
    attached.hear("True")
    assert sorted(alert["kind"] for alert in alerts(daemon, "r")) == ["dropped", "non_finite"]
