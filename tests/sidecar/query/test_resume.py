"""Attempts hide what they redo. Workers hide nothing."""

import signal

import pytest

from support.tensorboard_readers import each_reader

FIRST = """
    run = caboose.init(NAME, config={"lr": 1})
    for step in range(1, 151):
        run.log({"loss": 1, "only_first": 1}, step=step)
    run.log_text("sample", "first", step=140)
    die()
"""
SECOND = """
    run = caboose.init(NAME, resume_step=RESUME)
    run.log({"parameters": 7})
    run.log({"layers": 2}, step=0)
    time.sleep(0.5)
    for step in range(101, 201):
        run.log({"loss": 2}, step=step)
    run.log({"eval": 3}, step=90)
    assert run.close(60)
"""
ONE_CURVE = [(step, 1 if step <= 100 else 2) for step in range(1, 201)]


@pytest.fixture(scope="module")
def daemon(shared_lab):
    daemon = shared_lab.serve("--record-interval", "0.1", "--sample-interval", "0.05")
    for name, resume in (("declared", 100), ("undeclared", None)):
        names = f"    NAME, RESUME = {name!r}, {resume}"
        shared_lab.train(
            names + FIRST.replace("die()", "run.flush(60); time.sleep(1); die()"), code=-signal.SIGKILL
        )
        shared_lab.train(names + SECOND)
    return daemon


@pytest.mark.parametrize("name", ["declared", "undeclared"])
def test_a_resumed_run_is_one_curve_and_keeps_a_late_result(daemon, name):
    assert daemon.scalars(name, "loss") == ONE_CURVE
    assert daemon.scalars(name, "eval") == [(90, 3)]
    assert len(daemon.scalars(name, "loss", history="all")) == 250
    run = daemon.run(name)
    assert (run["state"], run["step"], run["config"]) == ("finished", 200, {"lr": 1})


def test_only_resume_step_hides_tags_that_the_new_attempt_does_not_log(daemon):
    assert daemon.scalars("declared", "only_first")[-1] == (100, 1)
    assert daemon.texts("declared", "sample") == []
    assert daemon.scalars("undeclared", "only_first")[-1] == (150, 1)
    assert daemon.texts("undeclared", "sample") == [(140, "first")]


@pytest.mark.parametrize("name", ["declared", "undeclared"])
def test_a_resumed_attempts_hardware_waits_for_its_step(daemon, name):
    steps = [step for step, _ in daemon.scalars(name, "hardware/ram/used_gib")]
    everything = [step for step, _ in daemon.scalars(name, "hardware/ram/used_gib", history="all")]
    assert steps[0] == 1 and steps[-1] == 200 and 0 not in everything


def test_all_three_readers_show_one_curve_after_resume_step(shared_lab, daemon):
    with each_reader(shared_lab.logdir) as readers:
        for reader in readers.values():
            assert reader.scalars("declared", "loss") == ONE_CURVE
            assert reader.scalars("declared", "eval") == [(90, 3)]
            assert reader.scalars("declared", "hardware/ram/used_gib")[0][0] == 1


@pytest.mark.parametrize("attach", [False, True])
def test_an_evaluation_beside_a_live_run_changes_neither_its_state_nor_its_curves(shared_lab, daemon, attach):
    name = f"live-{attach}"
    trainer = shared_lab.start(
        f"""
        run = caboose.init({name!r})
        for step in range(100):
            run.log({{"loss": 1}}, step=step)
        tell(run.flush(60)); wait()
        """
    )
    trainer.hear("True")
    shared_lab.train(f'caboose.init({name!r}, attach={attach}).log({{"loss": 5, "eval": 3}}, step=10)')

    assert (daemon.run(name)["state"], daemon.run(name)["step"]) == ("running", 99)
    assert daemon.scalars(name, "loss") == sorted([(10, 5), *((step, 1) for step in range(100))])
    assert 10 not in dict(daemon.scalars(name, "hardware/ram/used_gib"))
    assert len(shared_lab.event_files(name)) == 1
    trainer.finish()
    assert daemon.run(name)["state"] == "finished"


def test_attaching_to_a_dead_run_leaves_its_state(shared_lab, daemon):
    shared_lab.train('NAME = "dead"' + FIRST.replace("\n    ", "\n"), code=-signal.SIGKILL)
    shared_lab.train('caboose.init("dead", attach=True).log({"loss": 5}, step=10)')
    daemon.await_state("dead", "killed")
    assert len(daemon.scalars("dead", "loss")) == 151


def test_attempts_are_ordered_by_their_stamps_and_not_by_arrival(shared_lab, daemon):
    names = '    NAME, RESUME = "late", 100'
    far = shared_lab.root / "far spool"
    shared_lab.train(
        names + FIRST, {"CABOOSE_SPOOL": far, "CABOOSE_ADDRESS": shared_lab.address}, -signal.SIGKILL
    )
    shared_lab.train(names + SECOND)
    assert daemon.scalars("late", "loss") == ONE_CURVE[100:]

    shared_lab.cli("sync", "--spool", far)
    assert daemon.scalars("late", "loss") == ONE_CURVE
    assert daemon.run("late")["state"] == "finished"
