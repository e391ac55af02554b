import sys

import pytest

from support.framework_jobs import REDACTED_SETTINGS, Jobs, free_port

pytestmark = pytest.mark.framework

EIGHT = list(range(1, 9))
TWELVE = list(range(1, 13))


@pytest.fixture(scope="module")
def jobs(shared_lab):
    jobs = Jobs(shared_lab, "accelerate")
    scenarios = "plain by_name two_optimizers scripts_own_run faults trials adam_resume unnamed_crash"
    jobs.play_until_crash("two_stages", "folds", "no_end", *scenarios.split())
    return jobs


def test_a_raw_tensor_with_no_step_lands_on_the_optimizers_step(jobs):
    assert jobs.api.scalars("plain", "loss") == list(enumerate(jobs.fact("plain")["losses"], 1))
    assert jobs.api.scalars("plain", "trainer/global_step") == list(zip(EIGHT, EIGHT, strict=True))


def test_the_level_follows_the_loader_unless_it_is_given(jobs):
    assert jobs.steps("plain", "val/accuracy") == [4, 8]
    assert [jobs.level("plain", tag) for tag in ("loss", "val/accuracy", "best")] == ["BATCH", "EPOCH", "FIT"]


def test_config_text_and_progress_arrive_and_a_list_is_skipped_alone(jobs):
    report = jobs.api.run("plain")
    assert (report["config"], sum(report["dropped"].values())) == ({"lr": 0.1}, 1)
    assert jobs.api.texts("plain", "sample") == [(3, "<b>text</b>")]
    assert jobs.progress("plain") == [(8, None)]
    assert jobs.outcome("plain") == ("finished", None)
    assert jobs.fact("tracker-is-run")


def test_a_registered_class_names_its_run_after_the_project(jobs):
    assert jobs.steps("project", "loss") == EIGHT


def test_two_optimizers_that_step_together_count_once(jobs):
    assert jobs.progress("two-optimizers") == [(3, None)]


def test_each_init_trackers_with_a_new_optimizer_is_an_attempt(jobs):
    assert jobs.attempts("folds", "loss") == [TWELVE, EIGHT, [1, 2, 3, 4]]


def test_with_resume_a_further_training_counts_on(jobs):
    assert jobs.steps("two-stages", "loss") == EIGHT


def test_the_current_run_is_used_and_left_to_the_script(jobs):
    assert jobs.steps("current", "loss") == EIGHT
    assert jobs.api.scalars("current", "after") == [(8, 1.0)]
    assert jobs.outcome("current") == ("finished", None)


def test_with_no_end_training_a_script_finishes_and_a_failed_trial_fails(jobs):
    assert jobs.outcome("no-end") == ("finished", None)
    assert jobs.outcome("crashed-trial")[0] == "failed"


def test_end_training_in_a_finally_records_the_error(jobs):
    state, reason = jobs.outcome("finally")
    assert state == "failed"
    assert "the loss exploded" in reason


def test_a_retry_inside_an_except_block_is_not_blamed_for_that_error(jobs):
    assert jobs.outcome("retried") == ("finished", None)


def test_a_pruned_trial_that_skips_end_training_is_no_failure(jobs):
    assert (jobs.fact("trials"), jobs.outcome("pruned")[0]) == (["PRUNED"], "finished")


def test_only_the_secret_in_a_config_is_redacted(jobs):
    assert jobs.api.run("pruned")["config"] == {"lr": 0.1, **REDACTED_SETTINGS}


def test_a_named_run_resumes_at_adams_own_count(jobs):
    assert jobs.steps("adam", "loss") == jobs.values("adam", "trainer/global_step") == TWELVE
    assert len(jobs.steps("adam", "loss", history="all")) == 16


def test_a_checkpointed_tracker_finds_its_unnamed_run_again(jobs):
    run = jobs.fact("unnamed")
    state, reason = jobs.outcome(run)
    assert state == "failed"
    assert "the loss exploded" in reason
    jobs.play("unpickled", "unnamed_resume", "branch")
    assert jobs.steps("unpickled", "loss") == [1, 2, 3, 4]
    assert jobs.steps(run, "loss") == TWELVE
    assert len(jobs.steps(run, "loss", history="all")) == 15
    assert jobs.outcome(run) == jobs.outcome("child") == ("finished", None)
    assert (jobs.api.run("child")["parent"], jobs.steps("child", "loss")) == ({"run": run, "step": 4}, EIGHT)


def test_under_ddp_metrics_are_logged_once_and_every_rank_reports_progress(jobs):
    jobs.play_on_two_ranks("ddp")
    run = jobs.fact("ddp-0")["name"]
    assert jobs.fact("ddp-1") == {"name": run, "model": "DistributedDataParallel"}
    assert jobs.steps(run, "loss") == [1, 2, 3, 4]
    assert jobs.ranks_with(run, "loss") == [0]
    assert jobs.progress(run) == [(4, None), (4, None)]
    assert jobs.outcome(run) == ("finished", None)


def test_trained_weights_are_the_same_without_the_adapter(jobs):
    assert jobs.fact("plain")["weights"] == jobs.fact("unlogged-weights")


def test_a_bug_in_caboose_is_reported_and_training_goes_on(jobs):
    assert jobs.fact("broken-steps") == 8
    assert any("a bug in Caboose" in report for report in jobs.fact("guard-reports"))


def test_under_deepspeeds_zero_the_step_is_the_optimizers(jobs):
    one_rank = {
        "RANK": 0,
        "LOCAL_RANK": 0,
        "WORLD_SIZE": 1,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": free_port(),
    }
    jobs.play("zero", env={**one_rank, "PYTHONPATH": f"{sys.prefix}/deepspeed", "DS_ACCELERATOR": "cpu"})
    for run in ("zero-2", "zero-3"):
        assert jobs.fact(run) == {"calls": 8, "steps": 4}
        assert jobs.steps(run, "loss") == [1, 2, 3, 4]
