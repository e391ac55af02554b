"""A launch that trains a run again from its beginning hides the earlier ones, and no other launch does."""

import json
import re
import signal
from urllib.parse import urlencode

import pytest

import caboose
from support.tensorboard_readers import each_reader

FUNCTIONS = """
def curve(run, steps, value, tag="loss"):
    for step in steps:
        run.log({tag: value}, step=step)
def first(name, **more):
    with caboose.init(name, config={"lr": 0.1}, **more) as run:
        run.log({"parameters": 7}, step=0)
        curve(run, range(1, 101), 1)
        run.log({"test/acc": 0.9}, step=100)
        run.log_text("sample", "old", step=100)
"""


@pytest.fixture(scope="module")
def daemon(shared_lab):
    return shared_lab.serve()


@pytest.fixture
def play(shared_lab, daemon, request):
    """Runs a script whose `NAME` is the test's own."""
    name = request.node.name.replace("[", "/").strip("]")

    def play(source, code=0):
        lines = "\n".join(line.removeprefix(" " * 8) for line in source.splitlines())
        return shared_lab.train(f"{FUNCTIONS}NAME = {name!r}\n{lines}", code=code)

    play.name = name
    return play


def shown(daemon, name):
    return {tag for tag in daemon.tags(name)["scalars"] if not tag.startswith(("hardware/", "pace/"))}


def test_a_rerun_shows_alone_and_says_so_and_the_first_can_still_be_read(play, daemon, shared_lab):
    play("first(NAME); caboose.init(NAME, resume_step=100).log({'nan': float('nan')}, step=101)")
    (line,) = play("curve(caboose.init(NAME, config={'lr': 0.01}), range(1, 31), 2)").warnings
    name, again = play.name, [(step, 2) for step in range(1, 31)]
    assert f"{name}@2" in line and "resume=" in line
    run = daemon.run(name)
    assert (run["attempts"], run["step"], run["config"]) == (3, 30, {"lr": 0.01})
    assert (shown(daemon, name), daemon.tags(name)["text"]) == ({"loss"}, [])
    assert daemon.scalars(name, "loss") == daemon.scalars(name, "loss", attempt=3) == again
    assert daemon.scalars(name, "test/acc") == [] != daemon.scalars(name, "test/acc", attempt=1)
    assert daemon.texts(name, "sample", attempt=1) == [(100, "old")]
    assert len(daemon.scalars(name, "loss", history="all")) == 130
    assert daemon.request("/api/v1/scalars", run=name, tag="loss", attempt=4)[0] == 404
    assert [each["attempt"] for each in daemon.get("/api/v1/alerts", run=name)["alerts"]] == [2]
    with each_reader(shared_lab.logdir / name) as readers:
        for kind, reader in readers.items():
            assert reader.scalars(".", "loss") == again
            assert kind == "rust" or reader.scalars(".", "test/acc") == []


SECOND_LAUNCHES = {
    "the same config": (True, "curve(run, range(1, 5), 2)"),
    "one point": (True, "curve(run, [1], 2)"),
    "from step 0": (True, "curve(run, range(5), 2)"),
    "logging less often": (True, "curve(run, range(50, 151, 50), 2)"),
    "uneven steps": (True, "curve(run, [41, 81, 123], 2)"),
    "a resume": (False, "curve(run, range(101, 105), 2)"),
    "a resume that repeats a one-off": (
        False,
        "curve(run, [0], 7, 'parameters'); curve(run, range(101, 105), 2)",
    ),
    "a second phase": (False, "curve(run, range(5), 2, 'finetune/loss')"),
    "an added result": (False, "curve(run, [0], 2, 'test/f1')"),
    "a lone value with no step": (False, "curve(run, [None], 2)"),
    "the counter": (True, "curve(run, [None] * 5, 2)"),
    "the counter and another config": (True, "run.update_config({'lr': 1}); curve(run, [None] * 5, 2)"),
}


@pytest.mark.parametrize("case", SECOND_LAUNCHES)
def test_only_a_launch_from_the_beginning_starts_over(play, daemon, case):
    starts_over, source = SECOND_LAUNCHES[case]
    play(f"first(NAME)\nrun = caboose.init(NAME, config={{'lr': 0.1}})\n{source}")
    assert ("test/acc" not in shown(daemon, play.name)) == starts_over


@pytest.mark.parametrize(("first_epoch", "starts_over"), [(0, True), (2, False)])
def test_steps_that_restart_each_epoch_do_not_count(play, daemon, first_epoch, starts_over):
    play(f"""
        for epochs in range(2), range({first_epoch}, 4):
            with caboose.init(NAME) as run:
                for epoch in epochs:
                    curve(run, range(5), 1, "batch/loss")
                    curve(run, [epoch], 1, "epoch/loss")
                curve(run, [0], 1, f"after/{{epoch}}")
    """)
    assert ("after/1" not in shown(daemon, play.name)) == starts_over


@pytest.mark.parametrize(
    ("warms_up", "first_step", "lr", "starts_over"),
    [(True, 0, 1, True), (True, 20, 1, False), (False, 0, 1, False), (False, 0, 2, True)],
)
def test_the_loss_decides_where_another_curve_came_before_it(
    play, daemon, warms_up, first_step, lr, starts_over
):
    play(f"""
        with caboose.init(NAME, config={{"lr": 1}}) as run:
            curve(run, range(5), 1, "warmup/rate")
            curve(run, range(20), 1)
            curve(run, [20], 1, "test/acc")
        with caboose.init(NAME, config={{"lr": {lr}}}) as run:
            curve(run, range(5 * {warms_up}), 2, "warmup/rate")
            run.flush()
            curve(run, range({first_step}, 30), 2)
    """)
    assert ("test/acc" not in shown(daemon, play.name)) == starts_over


@pytest.mark.parametrize("tag", ["val/acc", "test/acc"])
def test_evaluating_checkpoints_leaves_the_training_its_failure_and_its_step(play, daemon, tag):
    play("run = caboose.init(NAME)\nfor s in range(9): run.log({'loss': 1, 'val/acc': 1}, s)\n1 / 0", code=1)
    play(f"curve(caboose.init(NAME), [0, 4], 2, {tag!r})")
    run = daemon.run(play.name)
    assert (run["state"], run["step"], len(daemon.scalars(play.name, "loss"))) == ("failed", 8, 9)
    assert daemon.scalars(play.name, tag) == [(0, 2), (4, 2)]


@pytest.mark.parametrize(("first_fold", "left"), [(0, {0}), (1, {0, 1, 2})])
def test_folds_start_over_only_from_the_first(play, daemon, first_fold, left):
    play(f"""
        for fold in 0, 1, 2, {first_fold}:
            with caboose.init(NAME) as run:
                curve(run, range(5), 1, f"fold{{fold}}/loss")
    """)
    assert shown(daemon, play.name) == {f"fold{fold}/loss" for fold in left}


def test_a_launch_that_fails_before_it_trains_leaves_the_results_their_config(play, daemon):
    play(
        "first(NAME); caboose.init(NAME, config={'lr': 9, 'new': 1}).log({'parameters': 8}, step=0); 1 / 0",
        code=1,
    )
    run = daemon.run(play.name)
    assert (run["state"], run["config"], run["attempts"]) == ("failed", {"lr": 0.1}, 2)
    assert daemon.scalars(play.name, "test/acc") == [(100, 0.9)]


def test_one_verdict_holds_for_ranks_that_come_late_or_never(play, daemon):
    play("for rank in range(3): first(NAME, rank=rank, world_size=3)")
    play("curve(caboose.init(NAME, rank=0, world_size=2), range(1, 5), 2)")
    assert shown(daemon, play.name) == {"loss"} and daemon.scalars(play.name, "loss", rank=1) == []
    play("curve(caboose.init(NAME, rank=1, world_size=2), range(1, 5), 2, 'other')")
    assert shown(daemon, play.name) == {"loss", "other"} and daemon.run(play.name)["attempts"] == 2


@pytest.mark.parametrize(
    "adding",
    [
        "caboose.init(NAME).log({'test/f1': 1}, step=3)",
        pytest.param("SummaryWriter(f'runs/{NAME}').add_scalar('loss', 1, 0)", marks=pytest.mark.framework),
    ],
    ids=["init", "SummaryWriter"],
)
def test_adding_a_result_leaves_the_failure_and_the_step(play, daemon, adding):
    play("curve(caboose.init(NAME), range(8), 1); 1 / 0", code=1)
    play("from caboose.integrations.tensorboard import SummaryWriter\n" * ("Writer" in adding) + adding)
    run = daemon.run(play.name)
    assert (run["state"], run["step"], run["attempts"]) == ("failed", 7, 1)
    assert sum(len(daemon.scalars(play.name, tag)) for tag in shown(daemon, play.name)) == 9


@pytest.mark.framework
def test_a_writer_that_is_opened_for_each_point_hides_none_and_one_that_trains_again_starts_over(
    play, daemon
):
    play("""
        from caboose.integrations.tensorboard import SummaryWriter
        for step in 1000, 1500, 2000, 500:
            with SummaryWriter(f"runs/{NAME}/points") as writer:
                writer.add_scalar("x", 1, step)
        for last in "old", "new":
            with SummaryWriter(f"runs/{NAME}/again") as writer:
                for step in range(3):
                    writer.add_scalar("x", 1, step)
                writer.add_scalar(last, 1, 2)
    """)
    assert [step for step, _ in daemon.scalars(f"{play.name}/points", "x")] == [500, 1000, 1500, 2000]
    assert shown(daemon, f"{play.name}/again") == {"x", "new"}


def test_attaching_to_a_misspelt_name_warns_with_the_near_match_and_keeps_the_records(play, daemon):
    source = "first(NAME); caboose.init(NAME + {!r}, attach=True).log({{'x': 1}}, step=1)"
    (line,) = play(source.format("z")).warnings
    assert "no run" in line and repr(play.name) in line
    assert daemon.scalars(f"{play.name}z", "x") == [(1, 1)]
    assert play("caboose.init(NAME, attach=True).log({'x': 1}, step=1)").warnings == []


def test_the_count_of_another_phase_gives_way_to_a_logged_step(play, daemon):
    play("run = caboose.init(NAME); run.progress(50_000, phase='tokenize'); curve(run, [1, None], 1)")
    assert daemon.run(play.name)["step"] == 1 and daemon.scalars(play.name, "loss") == [(1, 1), (1, 1)]


def summary(daemon, name, *tags):
    query = urlencode({"match": name, "summary": tags}, doseq=True)
    (run,) = daemon.get(f"/api/v1/runs?{query}")["runs"]
    return run["config"], {tag: each["last"] for tag, each in run["summary"].items()}


def test_a_rerun_that_renames_its_loss_leaves_the_old_results_to_their_attempt(play, daemon, shared_lab):
    play("first(NAME); curve(caboose.init(NAME, config={'lr': 0.01}), range(1, 31), 2, 'train/loss')")
    name, tags = play.name, ("loss", "train/loss", "test/acc")
    assert summary(daemon, name, *tags) == ({"lr": 0.01}, {"train/loss": 2})
    assert summary(daemon, f"{name}@1", *tags) == ({"lr": 0.1}, {"loss": 1, "test/acc": 0.9})
    assert daemon.texts(f"{name}@1", "sample") == [(100, "old")]
    assert shown(daemon, f"{name}@1") == {"loss", "parameters", "test/acc"}
    found = json.loads(shared_lab.cli("diff", f"{name}@1", name, "--json").output)
    assert found["config"] == {"lr": [0.1, 0.01]} and found["results"]["test/acc"][1] is None
    assert "which has 2" in shared_lab.cli("show", f"{name}@3", code=1).said
    assert daemon.request("/api/v1/tags", run=f"{name}@0")[0] == 404


def test_a_run_that_really_has_such_a_name_wins(play, daemon):
    play("first(NAME); curve(caboose.init(NAME + '@1'), [5], 7)")
    assert daemon.scalars(f"{play.name}@1", "loss") == [(5, 7)]
    assert summary(daemon, f"{play.name}@1", "loss") == ({}, {"loss": 7})


@pytest.mark.parametrize("says", ["", "resume=True", "resume_step=100"])
def test_a_tag_outlasts_a_change_of_settings_only_in_a_declared_resume(play, daemon, shared_lab, says):
    play(f"first(NAME); curve(caboose.init(NAME, config={{'lr': 0.01}}, {says}), range(101, 105), 2)")
    results = {"loss": 2} | ({"test/acc": 0.9} if says else {})
    assert summary(daemon, play.name, "loss", "test/acc") == ({"lr": 0.01}, results)
    assert len(daemon.scalars(play.name, "loss")) == 104
    assert daemon.tags(play.name)["earlier"].get("test/acc") == (None if says else 1)
    text = shared_lab.cli("show", play.name).output
    assert ("test/acc" in text.partition("SETTINGS OF ATTEMPT 1")[2]) == (not says)


@pytest.mark.parametrize("more", [{}, {"ema": True}])
def test_a_rerun_that_gives_no_steps_is_one_curve(play, daemon, more):
    play(f"""
        for value, more in (1, {{}}), (2, {more}):
            curve(caboose.init(NAME, config={{"lr": 1}} | more), [None] * (6 - value), value)
    """)
    assert daemon.scalars(play.name, "loss") == [(step, 2) for step in range(4)]
    assert daemon.scalars(f"{play.name}@1", "loss") == [(step, 1) for step in range(5)]


def test_with_resume_true_the_counter_goes_on_past_a_kill_and_a_launch_that_failed(play, daemon):
    launch = "run = caboose.init(NAME, config={{'resume_from': {!r}}}, resume=True)\n"
    play(launch.format(None) + "curve(run, [None] * 3, 1); die()", code=-signal.SIGKILL)
    play(launch.format("a") + "1 / 0", code=1)
    assert play((launch.format("b") + "curve(run, [None] * 2, 2)\n") * 2).warnings == []
    assert daemon.scalars(play.name, "loss") == list(enumerate([1, 1, 1, 2, 2, 2, 2]))


def test_the_ranks_of_a_resume_count_alike_though_one_comes_late(play, daemon):
    play("""
        for value in 1, 2:
            runs = []
            for rank in 0, 1:
                runs.append(caboose.init(NAME, rank=rank, world_size=2, resume=True, current=False))
                curve(runs[-1], [None] * 3, value)
                assert runs[-1].flush(60)
            assert all(run.close(60) for run in runs)
    """)
    for rank in 0, 1:
        assert daemon.scalars(play.name, "loss", rank=rank) == list(enumerate([1, 1, 1, 2, 2, 2]))


def test_what_a_launch_says_outranks_its_steps(play, daemon):
    play("first(NAME); curve(caboose.init(NAME, resume=True), range(1, 5), 2)")
    assert "test/acc" in shown(daemon, play.name)
    play("caboose.init(NAME, resume=False, config={'lr': 3})")
    assert shown(daemon, play.name) == set() and daemon.run(play.name)["config"] == {"lr": 3}


@pytest.mark.parametrize(
    "arguments",
    [
        {"resume": False, "resume_step": 1},
        {"resume": "allow"},
        {"resume": True, "attach": True},
        {"fork": "t5"},
        {"fork": ("t5", -1)},
        {"fork": ("own", 3)},
    ],
    ids=str,
)
def test_what_cannot_be_meant_is_refused(arguments):
    with pytest.raises(ValueError, match=r"resume|fork"):
        caboose.init("own", **arguments)


def test_a_launch_beside_a_live_one_is_an_attempt_with_its_own_points_config_and_state(
    play, daemon, shared_lab
):
    name = play.name
    old = shared_lab.start(f"""
        run = caboose.init({name!r}, config={{"lr": 1}})
        for step in range(10):
            run.log({{"loss": 1}}, step=step)
            if step == 4:
                tell(run.flush(60)); wait()
    """)
    old.hear("True")
    play("curve(caboose.init(NAME, config={'lr': 2}), range(3), 2); 1 / 0", code=1)
    old.finish()
    for each, state, lr, steps in (f"{name}@1", "finished", 1, 10), (name, "failed", 2, 3):
        (run,) = daemon.get("/api/v1/runs", match=each)["runs"]
        assert (run["state"], run["config"]) == (state, {"lr": lr})
        assert daemon.scalars(each, "loss") == [(step, lr) for step in range(steps)]


def test_each_config_is_shown_with_its_attempt_and_a_false_start_keeps_its_values(play, daemon, shared_lab):
    play("first(NAME); caboose.init(NAME, config={'lr': 9}).log({'parameters': 8}, step=0); 1 / 0", code=1)
    assert summary(daemon, play.name, "parameters") == ({"lr": 0.1}, {"parameters": 7})
    assert daemon.run(play.name)["config_attempt"] == 1
    assert daemon.scalars(play.name, "parameters", attempt=2) == [(0, 8)]
    text = shared_lab.cli("show", play.name).output
    assert re.search(r"Config of attempt 1.*\n  lr  0.1\n\nConfig of attempt 2.*\n  lr  9\n", text)


def test_alerts_about_discarded_steps_are_marked(play, daemon):
    play("""
        with caboose.init(NAME) as run:
            curve(run, [400], float("nan"), "kept"); curve(run, [650], float("nan"), "discarded")
        curve(caboose.init(NAME, resume_step=500), [501], 1)
    """)
    for name, hidden in (play.name, {"discarded"}), (f"{play.name}@1", set()):
        alerts = daemon.get("/api/v1/alerts", run=name)["alerts"]
        assert len(alerts) == 2 and {each["subject"] for each in alerts if each["hidden"]} == hidden


def test_all_of_the_history_has_each_points_attempt(play, daemon, shared_lab):
    play("for value in 1, 2: run = caboose.init(NAME); curve(run, [0, 1], value); run.log({'t': 'x'}, 1)")
    rows = shared_lab.cli("export", play.name, "--tag", "loss", "--tag", "t", "--history", "all").output
    assert [row.split(",")[-1] for row in rows.split()] == ["attempt", "1", "2", "1", "2", "1", "2"]
    assert daemon.get("/api/v1/scalars", run=play.name, tag="loss", history="all")["attempts"] == [1, 2, 1, 2]
    assert "attempt" not in shared_lab.cli("export", f"{play.name}@1").output.split()[0]


@pytest.mark.parametrize(
    ("first", "again", "interval"), [(0, 100, 1), (0, 101, 1), (1, 101, 1), (0, 100, 10), (10, 110, 10)]
)
def test_a_resume_that_names_no_step_is_at_its_checkpoints(play, daemon, first, again, interval):
    play(f"""
        for start in {first}, {again}:
            curve(caboose.init(NAME, resume=True), range(start, 161, {interval}), 1)
    """)
    assert daemon.tags(play.name)["resumes"] == [100]


def test_a_start_over_is_no_guess_if_the_framework_began_at_step_0(play, shared_lab):
    play("""
        for is_framework in False, False, True:
            run = caboose.init(NAME)
            run._steps.training_begins = is_framework
            run.progress(0)
            curve(run, [1, 2], 1)
    """)
    text = shared_lab.cli("show", play.name, env={"COLUMNS": None}).output
    assert (text.count("started over"), text.count("started over (inferred)")) == (2, 1)


def test_show_sums_up_a_crash_loop(play, shared_lab):
    play("for n in range(1, 31): curve(caboose.init(NAME, resume_step=n), [n + 1], 1)")
    text = shared_lab.cli("show", play.name, env={"COLUMNS": None}).output
    assert "the last 8 of 30 attempts: 30 finished" in text and text.count("resumed at") == 8
