import pytest

from support.framework_jobs import REDACTED_SETTINGS, Jobs, complaints

pytestmark = pytest.mark.framework

LOSS = "loss/train/total"
ACCURACY = "metrics/eval/MulticlassAccuracy"


@pytest.fixture(scope="module")
def jobs(shared_lab):
    jobs = Jobs(shared_lab, "composer")
    jobs.first = jobs.play_until_crash("plain", "scripts_own_run", "faults", "folds", "unnamed_crash")
    jobs.crashed = jobs.outcome(jobs.fact("unnamed"))
    jobs.start("later_evaluation", "unnamed_resume", "branch", "ctrl_c_with_no_close").finish(code=130)
    return jobs


def test_metrics_keep_composers_steps_and_get_their_level(jobs):
    assert jobs.api.scalars("plain", LOSS) == list(enumerate(jobs.fact("plain")["losses"]))
    assert jobs.steps("plain", ACCURACY) == [4, 8]
    assert jobs.values("plain", "time/batch_in_epoch", end=7) == [0, 1, 2, 3] * 2
    assert [jobs.level("plain", tag) for tag in (LOSS, ACCURACY, "time/epoch")] == ["BATCH", "EPOCH", "EPOCH"]
    assert jobs.steps("plain", "metrics/train/MulticlassAccuracy", level="EPOCH") == [4, 8]


def test_hyperparameters_of_several_calls_merge_with_the_algorithm_list(jobs):
    config = jobs.api.run("plain")["config"]
    assert (config["lr"], config["rank_zero_seed"], config["algorithms"]) == (0.1, 0, ["GradientClipping"])
    assert REDACTED_SETTINGS.items() <= config.items()


def test_tables_text_and_tensors_arrive_and_empty_metrics_are_no_fault(jobs):
    table = {"columns": ["source", "prediction"], "rows": [["a", "b"]]}
    assert jobs.api.texts("plain", "samples") == [(4, table), (8, table)]
    assert jobs.api.texts("plain", "sample")[0] == (4, "<b>text</b>")
    assert "pictures" in jobs.api.tags("plain")["images"]
    assert jobs.values("plain", "tensor") == [0.25, 0.25]
    assert complaints(jobs.first) == []


def test_a_run_that_is_closed_twice_has_finished_with_full_progress(jobs):
    assert (jobs.progress("plain"), jobs.progress("plain", "eval")) == ([(8, 8)], [(2, 2)])
    assert jobs.outcome("plain") == ("finished", None)


def test_the_current_run_takes_two_fits_and_is_left_to_the_script(jobs):
    assert jobs.steps("current", LOSS) == [0, 1, 2, 3, 4]
    assert jobs.api.scalars("current", "after") == [(5, 1.0)]
    assert jobs.outcome("current") == ("finished", None)


def test_a_caught_error_is_a_failure_and_a_later_evaluation_hides_nothing(jobs):
    assert jobs.outcome("caught") == ("failed", "training began and did not reach its end")
    assert jobs.steps("caught", ACCURACY) == [4, 4]
    assert jobs.steps("caught", ACCURACY, level="FIT") == [4]
    assert jobs.steps("caught", LOSS) == list(range(7))


def test_ctrl_c_is_an_interruption_with_or_without_close(jobs):
    assert jobs.outcome("ctrl-c")[0] == jobs.outcome("no-close")[0] == "interrupted"


def test_three_folds_are_three_attempts_each_with_its_own_settings(jobs):
    assert jobs.attempts("folds", LOSS) == [list(range(steps)) for steps in (12, 8, 4)]
    assert [jobs.config(f"folds@{fold}")["rank_zero_seed"] for fold in (1, 2, 3)] == [1, 2, 3]


def test_a_new_run_name_forks_the_checkpoints_run(jobs):
    assert jobs.api.run("child")["parent"] == {"run": "caught", "step": 4}
    assert (jobs.steps("child", LOSS), jobs.api.run("caught")["attempts"]) == (list(range(8)), 1)


def test_an_unnamed_run_is_found_again_from_its_checkpoint(jobs):
    run, (state, reason) = jobs.fact("unnamed"), jobs.crashed
    assert state == "failed"
    assert "the loss exploded" in reason
    assert jobs.steps(run, LOSS) == list(range(12))
    assert len(jobs.steps(run, LOSS, history="all")) == 14
    assert jobs.steps(run, ACCURACY) == [4, 8, 12]
    assert jobs.outcome(run) == ("finished", None)


def test_under_ddp_metrics_and_tables_are_logged_once_and_every_rank_reports_progress(jobs):
    jobs.play_on_two_ranks("ddp")
    assert jobs.steps("ddp", LOSS) == [0, 1, 2, 3]
    assert jobs.ranks_with("ddp", LOSS) == [0]
    assert jobs.api.request("/api/v1/text", run="ddp", tag="samples", rank=1)[0] == 404
    assert jobs.progress("ddp") == [(4, 4), (4, 4)]
    assert jobs.outcome("ddp") == ("finished", None)


def test_trained_weights_are_the_same_without_the_adapter(jobs):
    assert jobs.fact("plain")["weights"] == jobs.fact("unlogged-weights")


def test_a_bug_in_caboose_is_reported_and_training_goes_on(jobs):
    assert jobs.fact("broken-steps") == 8
    assert any("a bug in Caboose" in report for report in jobs.fact("guard-reports"))
