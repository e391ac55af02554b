"""Against a stand-in for the Model Zoo's Trainer: see `support/jobs/modelzoo_stand_in.py`."""

import pytest

from support.framework_jobs import Jobs

EIGHT = list(range(1, 9))


@pytest.fixture(scope="module")
def jobs(shared_lab):
    jobs = Jobs(shared_lab, "cerebras")
    jobs.play_until_crash("plain", "scripts_own_run", "faults", "folds", "wrong_arguments", "unnamed_crash")
    jobs.crashed = jobs.outcome(jobs.fact("unnamed"))
    jobs.play("later_evaluation", "unnamed_resume")
    return jobs


def test_metrics_keep_their_scopes_and_steps_and_get_their_level(jobs):
    assert jobs.api.scalars("plain", "loss") == [(step, 1 / step) for step in EIGHT]
    assert jobs.steps("plain", "validate_0/loss") == [4, 8]
    levels = [jobs.level("plain", tag) for tag in ("loss", "validate_0/val_loss", "validate_0/loss", "norm")]
    assert levels == ["BATCH", "BATCH", "EPOCH", "FIT"]


def test_the_position_is_logged_once_a_step_and_follows_log_steps(jobs):
    assert jobs.values("plain", "trainer/global_step") == EIGHT
    assert jobs.values("plain", "trainer/epoch") == [0] * 4 + [1] * 4
    assert jobs.values("plain", "trainer/batch_index") == [1, 3, 5, 7] * 2
    assert jobs.steps("thinned", "trainer/epoch") == jobs.steps("thinned", "loss") == [4, 8]


def test_text_and_tables_arrive_and_a_non_scalar_tensor_is_skipped_alone(jobs):
    assert jobs.api.texts("plain", "sample") == [(8, "<b>text</b>")]
    assert jobs.api.texts("plain", "scores") == [(8, {"columns": ["task", "score"], "rows": [["sums", 0.5]]})]
    assert jobs.values("plain", "norm") == [2.0]
    assert sum(jobs.api.run("plain")["dropped"].values()) == 1


def test_params_and_progress_arrive(jobs):
    loop = {"max_steps": 8, "steps_per_epoch": 4, "grad_accum_steps": 2}
    assert jobs.api.run("plain")["config"] == {"model": {"width": 3}, "hub_token": "<redacted>", **loop}
    assert (jobs.progress("plain"), jobs.progress("plain", "validation")) == ([(8, 8)], [(2, 2)])
    assert jobs.outcome("plain") == ("finished", None)


def test_the_current_run_is_used_and_left_to_the_script(jobs):
    assert jobs.api.scalars("current", "after") == [(8, 1.0)]
    assert jobs.outcome("current") == ("finished", None)


def test_a_caught_error_is_a_failure_and_a_later_validation_hides_nothing(jobs):
    state, reason = jobs.outcome("caught")
    assert state == "failed"
    assert "the loss exploded" in reason
    assert jobs.steps("caught", "validate_0/loss") == [2, 4]


def test_a_caught_ctrl_c_is_an_interruption(jobs):
    assert jobs.outcome("ctrl-c")[0] == "interrupted"


def test_the_model_directory_names_the_run_and_a_resumed_job_finds_it(jobs):
    run = jobs.fact("unnamed")
    assert run.startswith("out-")
    assert jobs.crashed[0] == "failed"
    assert jobs.steps(run, "loss") == list(range(1, 13))
    assert len(jobs.steps(run, "loss", history="all")) == 14
    assert jobs.progress(run) == [(12, 12)]
    assert jobs.outcome(run) == ("finished", None)


def test_three_folds_are_three_attempts_each_with_its_own_settings(jobs):
    assert jobs.attempts("folds", "loss") == [list(range(1, steps + 1)) for steps in (12, 8, 4)]
    assert [jobs.config(f"folds@{fold}")["max_steps"] for fold in (1, 2, 3)] == [12, 8, 4]


def test_a_fork_has_a_name_of_its_own_even_in_its_parents_model_directory(jobs):
    parent, fork = jobs.fact("same-directory")
    assert fork == f"{parent}-from-4"
    assert jobs.steps(fork, "loss") == jobs.steps("child", "loss") == EIGHT
    assert jobs.attempts(parent, "loss") == [EIGHT]


def test_a_bug_in_caboose_is_reported_and_training_goes_on(jobs):
    assert jobs.fact("broken-steps") == 8
    assert any("a bug in Caboose" in report for report in jobs.fact("guard-reports"))
