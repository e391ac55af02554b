import pytest

from support.framework_jobs import Jobs, complaints

pytestmark = pytest.mark.framework

EIGHT = list(range(1, 9))
TWELVE = list(range(1, 13))


@pytest.fixture(scope="module")
def jobs(shared_lab):
    jobs = Jobs(shared_lab, "keras")
    scenarios = (
        "plain variants evaluating_sibling further_fits scripts_own_run faults trials folds declared by_class"
    )
    jobs.first = jobs.play_until_crash(*scenarios.split(), "backed_up_crash")
    jobs.crashed = jobs.fact("backed-up"), jobs.outcome(jobs.fact("backed-up"))
    jobs.play("backed_up", "initial_epoch", "later_evaluation", "compiled")
    return jobs


def test_the_batch_loss_is_the_batchs_own_and_the_running_mean_is_named_as_one(jobs):
    losses = jobs.fact("plain")["losses"]
    assert jobs.values("plain", "trainer/loss") == pytest.approx(losses, rel=1e-5)
    means = jobs.values("plain", "running_mean/loss")
    assert means[1] == pytest.approx((losses[0] + losses[1]) / 2)
    assert means[1] != pytest.approx(losses[1])
    assert complaints(jobs.first) == []


def test_steps_run_on_across_epochs_though_the_hooks_are_on_pool_threads(jobs):
    assert "MainThread" not in jobs.fact("threads")
    assert jobs.steps("plain", "running_mean/mae") == jobs.steps("plain", "trainer/loss") == EIGHT
    assert jobs.values("plain", "trainer/global_step") == EIGHT
    assert jobs.values("plain", "trainer/epoch") == [0] * 4 + [1] * 4
    assert jobs.values("plain", "trainer/batch_index") == [0, 1, 2, 3] * 2


def test_epoch_metrics_equal_the_history_and_validation_is_logged_once(jobs):
    history = jobs.fact("plain")["history"]
    assert set(history) == {"loss", "mae", "val_loss", "val_mae"}
    for tag, values in history.items():
        assert jobs.api.scalars("plain", tag) == list(zip([4, 8], values, strict=True))
    assert jobs.api.scalars("plain", "eval/loss") == [(8, jobs.fact("evaluation")["loss"])]
    levels = [jobs.level("plain", tag) for tag in ("trainer/loss", "val_loss", "eval/loss")]
    assert levels == ["BATCH", "EPOCH", "FIT"]


def test_config_text_and_progress_arrive(jobs):
    config = jobs.api.run("plain")["config"]
    assert (config["model"], config["epochs"], config["optimizer"]["name"].lower()) == ("tiny", 2, "sgd")
    assert jobs.api.texts("plain", "sample") == [(8, "<b>text</b>")]
    assert (jobs.progress("plain"), jobs.progress("plain", "eval")) == ([(8, 8)], [(4, 4)])
    assert jobs.outcome("plain") == ("finished", None)


def test_several_steps_per_execution_end_on_the_epochs_last_batch(jobs):
    for tag in ("trainer/loss", "running_mean/loss"):
        assert jobs.steps("executions", tag) == [3, 4, 7, 8]


def test_a_generator_and_a_schedule_with_no_config_are_logged(jobs):
    assert jobs.steps("generator", "trainer/loss") == [1, 2, 3, 4, 5, 6]
    assert jobs.api.run("generator")["config"]["steps_per_epoch"] == 3


def test_a_custom_train_step_gets_no_made_up_batch_loss(jobs):
    assert jobs.steps("own-step", "running_mean/score") == EIGHT
    assert "trainer/loss" not in jobs.api.tags("own-step")["scalars"]


def test_another_callbacks_evaluation_never_passes_for_a_batchs_loss(jobs):
    losses = jobs.fact("sibling")
    logged = dict(jobs.api.scalars("sibling", "trainer/loss"))
    assert logged == pytest.approx({1: losses[0], 3: losses[2]}, rel=1e-4)


def test_a_compiled_step_has_its_batch_loss(jobs):
    assert jobs.steps("compiled", "trainer/loss") == EIGHT


def test_a_further_fit_carries_the_curve_on_and_unnamed_callbacks_get_a_run_each(jobs):
    assert jobs.steps("further", "trainer/loss") == EIGHT
    first, second = jobs.fact("sweep")
    assert first != second
    assert jobs.steps(second, "trainer/loss") == [1, 2, 3, 4]


def test_the_current_run_is_used(jobs):
    assert jobs.steps("current", "trainer/loss") == EIGHT
    assert jobs.outcome("current") == ("finished", None)


def test_a_caught_error_is_a_failure_and_later_evaluations_leave_it_so(jobs):
    assert jobs.outcome("caught") == ("failed", "training began and did not reach its end")
    assert len(jobs.steps("caught", "eval/loss")) == 2


def test_a_pruned_trial_is_no_failure_and_does_not_excuse_the_trial_before_it(jobs):
    assert jobs.fact("trials") == ["PRUNED", "FAIL", "PRUNED"]
    assert jobs.steps("pruned", "loss") == [4]
    assert [jobs.outcome(run)[0] for run in ("pruned", "crashed-trial")] == ["finished", "failed"]
    assert jobs.outcome("asked") == jobs.outcome("pruned-in-with") == ("finished", "pruned")
    assert not jobs.fact("optuna-is-patched")


def test_a_new_model_for_each_fold_is_an_attempt_each(jobs):
    assert jobs.attempts("folds", "trainer/loss") == [TWELVE, EIGHT, [1, 2, 3, 4]]
    assert [jobs.config(f"folds@{fold}")["epochs"] for fold in (1, 2, 3)] == [3, 2, 1]


def test_after_resume_or_fork_a_fresh_optimizer_counts_on_from_the_runs_step(jobs):
    assert jobs.steps("resumed", "trainer/loss") == TWELVE
    assert jobs.steps("child", "trainer/loss") == EIGHT
    assert jobs.api.run("child")["parent"] == {"run": "parent", "step": 4}


def test_a_metric_with_a_value_for_each_class_gets_a_tag_for_each(jobs):
    assert [jobs.values("by-class", f"f1_score/{index}")[0] for index in range(3)] == jobs.fact("by-class")
    assert jobs.api.run("by-class")["dropped"] == {}


def test_a_backup_names_the_run_and_resumes_it_as_one_curve(jobs):
    run, (state, reason) = jobs.crashed
    assert state == "failed"
    assert "the loss exploded" in reason
    assert jobs.fact("backed-up") == run
    assert jobs.steps(run, "trainer/loss") == jobs.steps(run, "running_mean/loss") == TWELVE
    assert len(jobs.steps(run, "trainer/loss", history="all")) == 15
    assert jobs.outcome(run) == ("finished", None)


def test_initial_epoch_resumes_with_a_fresh_optimizer(jobs):
    assert jobs.steps("initial-epoch", "trainer/loss") == TWELVE
    assert jobs.steps("initial-epoch", "val_loss") == [4, 8, 12]
    assert jobs.progress("initial-epoch") == [(12, 12)]


def test_trained_weights_are_the_same_without_the_adapter(jobs):
    assert jobs.fact("plain")["weights"] == jobs.fact("unlogged-weights")


def test_a_bug_in_caboose_is_reported_and_training_goes_on(jobs):
    assert jobs.fact("broken-epochs") == 2
    assert any("a bug in Caboose" in report for report in jobs.fact("guard-reports"))
