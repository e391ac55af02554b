import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from support.framework_jobs import REDACTED_SETTINGS, Jobs, complaints, free_port

pytestmark = pytest.mark.framework

EIGHT = list(range(8))


@pytest.fixture(scope="module")
def jobs(shared_lab):
    jobs = Jobs(shared_lab, "lightning")
    scenarios = "plain accumulating manual sweep scripts_own_runs faults resume_at_epoch_end later_test"
    scenarios += " experiment without_tensorboard tuned trials closing folds branches fails_early"
    jobs.first = jobs.play_until_crash(*scenarios.split(), "other_package", "fabric", "unnamed_crash")
    return jobs


def loopback():
    return {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}


def test_metrics_keep_lightnings_steps_and_get_their_level(jobs):
    assert jobs.api.scalars("plain", "loss_step") == list(enumerate(jobs.fact("plain")["losses"]))
    assert jobs.steps("plain", "loss_epoch") == jobs.steps("plain", "val_loss") == [3, 7]
    levels = [jobs.level("plain", tag) for tag in ("loss_step", "loss_epoch", "val_loss", "test_loss")]
    assert levels == ["BATCH", "EPOCH", "EPOCH", "FIT"]
    assert complaints(jobs.first) == []


def test_position_and_loss_are_logged_unasked(jobs):
    assert jobs.values("plain", "trainer/loss") == jobs.fact("plain")["losses"]
    assert jobs.values("plain", "trainer/epoch") == [0] * 4 + [1] * 4
    assert jobs.values("plain", "trainer/batch_index") == [0, 1, 2, 3] * 2
    assert jobs.values("plain", "trainer/global_step") == list(range(1, 9))


def test_accumulated_loss_is_the_windows_mean_in_a_short_window_too(jobs):
    losses = jobs.fact("accumulating")
    means = [sum(losses[:3]) / 3, losses[3], sum(losses[4:7]) / 3, losses[7]]
    assert jobs.values("accumulating", "trainer/loss") == pytest.approx(means, rel=1e-6)
    assert jobs.steps("accumulating", "trainer/loss") == jobs.steps("accumulating", "loss_step")
    assert jobs.progress("accumulating") == [(4, 4)]


def test_a_manual_steps_unreduced_loss_is_not_counted_as_dropped(jobs):
    assert jobs.steps("manual", "trainer/global_step") == EIGHT
    assert jobs.api.run("manual")["dropped"] == {}


def test_log_every_n_steps_thins_the_unasked_tags_but_not_progress(jobs):
    assert jobs.steps("thinned", "trainer/loss") == jobs.steps("thinned", "loss_step") == [2, 5]
    assert jobs.progress("thinned") == [(8, 8)]


def test_config_text_and_each_phases_progress_arrive(jobs):
    assert jobs.api.run("plain")["config"] == {"early": 1, "width": 3}
    assert jobs.api.texts("plain", "sample") == [(7, "<b>text</b>")]
    phases = [jobs.progress("plain", phase) for phase in ("train", "validation", "test")]
    assert phases == [[(8, 8)], [(2, 2)], [(3, 3)]]
    assert jobs.outcome("plain") == ("finished", None)


def test_checkpoints_stay_under_the_trainers_root(jobs):
    assert jobs.fact("checkpoint") == "root/lightning_logs/plain/checkpoints/epoch=1-step=8.ckpt"


def test_the_logger_exposes_its_run_and_pickles_with_it(jobs):
    assert jobs.fact("run-is-current")
    assert jobs.fact("unpickled-name") == "plain"


def test_experiment_has_a_summary_writers_calls_beside_a_runs(jobs):
    assert jobs.fact("missing-calls") == jobs.fact("added-to-run") == []
    assert jobs.fact("unpickled-writer")
    assert jobs.api.scalars("drawing", "by-writer") == [(4, 2.0), (8, 2.0)]
    assert jobs.api.scalars("drawing", "by-run") == [(4, 3.0), (8, 3.0)]
    assert jobs.api.scalars("drawing/pair_a", "pair") == [(4, 1.0), (8, 1.0)]
    tags = EventAccumulator(str(jobs.lab.logdir / "drawing")).Reload().Tags()
    assert (tags["histograms"], tags["images"]) == (["weights"], ["picture"])


def test_without_tensorboard_only_the_writers_calls_are_off_with_one_warning(jobs):
    [warning] = jobs.fact("warnings")
    assert "TensorBoard writer is turned off" in warning
    assert jobs.steps("no-tensorboard", "by-run") == [4, 8]
    assert jobs.outcome("no-tensorboard") == ("finished", None)


def test_hyperparameters_keep_their_metrics_and_logging_them_early_spoils_no_resume(jobs):
    assert jobs.api.run("drawing")["config"] == {"width": 3, **REDACTED_SETTINGS}
    assert set(jobs.values("drawing", "hp/best")) == {0}
    assert jobs.steps("drawing", "loss_step") == EIGHT
    assert jobs.api.run("hparams-alone")["config"] == {"layers": [1, 2]}
    assert jobs.values("hparams-alone", "hp_metric") == [0.5]


def test_the_config_has_what_the_tuner_chose_and_the_curve_none_of_its_steps(jobs):
    tuned = jobs.fact("tuned")
    assert tuned["hparams"]["lr"] != 0.01 and tuned["hparams"]["batch_size"] != 1
    assert jobs.api.run("tuned")["config"] == tuned["hparams"]
    assert jobs.steps("tuned", "loss_step", history="all") == list(range(tuned["steps"]))
    assert jobs.api.run("finder")["config"]["lr"] == jobs.fact("finder") != 0.01


def test_a_pruned_trial_is_no_failure(jobs):
    assert (jobs.fact("trials"), jobs.outcome("pruned")[0]) == (["PRUNED"], "finished")


def test_three_folds_are_three_attempts_each_with_its_own_settings(jobs):
    assert jobs.attempts("folds", "loss_step") == [list(range(steps)) for steps in (12, 8, 4)]
    configs = [jobs.config(f"folds@{fold}") for fold in (1, 2, 3)]
    assert configs[:2] == [{"fold": 1, "width": 1}, {"fold": 2, "width": 2}]
    assert configs[2] == {"fold": 3, "width": 3, "afterwards": True}
    assert jobs.attempts("further", "loss_step") == [EIGHT]


def test_another_runs_checkpoint_forks_it_under_a_new_name(jobs):
    assert jobs.api.run("child")["parent"] == {"run": "parent", "step": 3}
    assert jobs.steps("child", "loss_step") == EIGHT
    assert jobs.values("child", "loss_step")[:4] == jobs.values("parent", "loss_step")[:4]


def test_neither_a_fork_nor_fine_tuning_from_step_0_changes_the_parent(jobs):
    assert jobs.attempts("parent", "loss_step") == [list(range(12))]
    assert jobs.steps(jobs.fact("fine-tuned"), "loss_step") == [0, 1, 2, 3]


def test_resume_false_starts_over_even_from_a_checkpoint(jobs):
    assert (jobs.steps("afresh", "loss_step"), jobs.api.run("afresh")["parent"]) == ([4, 5, 6, 7], None)


def test_a_rerun_that_fails_in_its_first_step_hides_nothing(jobs):
    assert (jobs.outcome("fails-early")[0], jobs.steps("fails-early", "loss_step")) == ("failed", EIGHT)


def test_nobody_is_told_to_say_what_the_framework_has_said(jobs):
    assert "resume=" not in jobs.first.said


def test_unnamed_fits_are_a_run_each(jobs):
    first, second = jobs.fact("sweep")
    assert first != second
    assert jobs.steps(first, "loss_step") == jobs.steps(second, "loss_step") == [0, 1, 2, 3]


@pytest.mark.parametrize("run", ["given", "current", "other-package"])
def test_the_scripts_own_run_and_the_other_packages_trainer_get_everything(jobs, run):
    assert jobs.steps(run, "trainer/loss") == jobs.steps(run, "loss_step") == EIGHT
    assert jobs.outcome(run) == ("finished", None)


def test_fabric_can_use_the_logger(jobs):
    assert jobs.api.scalars("fabric", "loss") == [(3, 0.5)]
    assert jobs.api.run("fabric")["config"] == {"lr": 0.1}


def test_a_caught_error_is_a_failure_even_after_a_good_test(jobs):
    state, reason = jobs.outcome("caught")
    assert state == "failed"
    assert "the loss exploded" in reason
    assert len(jobs.steps("caught", "test_loss")) == 1


@pytest.mark.parametrize("run", ["ctrl-c", "sigterm"])
def test_a_signal_that_lightning_turns_into_an_exit_is_an_interruption(jobs, run):
    assert jobs.outcome(run)[0] == "interrupted"


def test_resuming_from_the_last_epoch_gives_one_curve(jobs):
    assert jobs.steps("last", "loss_step") == jobs.steps("last", "trainer/loss") == EIGHT
    assert len(jobs.steps("last", "loss_step", history="all")) == 11
    assert jobs.steps("last", "val_loss") == [3, 7]
    assert jobs.outcome("last") == ("finished", None)


def test_an_unnamed_run_is_found_again_from_a_mid_epoch_checkpoint_without_the_lightning_package(jobs):
    run = jobs.fact("unnamed")
    state, reason = jobs.outcome(run)
    assert state == "failed"
    assert "the loss exploded" in reason
    jobs.play("unnamed_resume", env={"WITHOUT_LIGHTNING": 1})
    assert jobs.steps(run, "loss_step") == list(range(12))
    assert jobs.values(run, "trainer/global_step") == list(range(1, 13))
    assert jobs.progress(run) == [(12, 12)]
    assert jobs.outcome(run) == ("finished", None)


def test_testing_a_checkpoint_joins_its_run_and_changes_neither_curves_nor_state(jobs):
    assert jobs.steps("evaluated", "test_loss") == [3]
    assert set(jobs.steps("evaluated", "epoch")) == set(range(7))
    assert jobs.outcome("evaluated")[0] == "failed"


def test_under_ddp_ranks_agree_on_a_name_log_metrics_once_and_all_report_progress(jobs):
    jobs.play("ddp", env=loopback())
    ranks = [jobs.fact(f"ddp-{rank}") for rank in (0, 1)]
    run = ranks[0]["name"]
    assert ranks[1]["name"] == run
    assert ranks[0]["losses"] != ranks[1]["losses"]
    assert [jobs.values(run, "trainer/loss", rank=rank) for rank in (0, 1)] == [r["losses"] for r in ranks]
    assert jobs.ranks_with(run, "val_loss") == jobs.ranks_with(run, "trainer/epoch") == [0]
    assert (jobs.ranks_with(run, "by-writer"), jobs.ranks_with(run, "by-run")) == ([0], [0, 1])
    assert jobs.progress(run) == [(4, 4), (4, 4)]
    assert jobs.outcome(run) == ("finished", None)


def test_under_ddp_an_unnamed_run_that_was_opened_before_the_trainer_gets_all_ranks(jobs):
    jobs.play("ddp_after_init", env=loopback())
    run = jobs.fact("after-init-0")
    assert jobs.fact("after-init-1") == run and jobs.ranks_with(run, "trainer/loss") == [0, 1]
    assert (jobs.outcome(run), jobs.api.run(run)["attempts"]) == (("finished", None), 1)


def test_closing_the_experiment_during_a_fit_is_no_failure(jobs):
    assert jobs.outcome("closing") == ("finished", None)
    assert jobs.api.get("/api/v1/alerts", run="closing")["alerts"] == []


def test_forked_and_spawned_workers_each_report_as_their_own_rank(jobs):
    assert jobs.play("spawned", "forked", env=loopback()).warnings == []
    for run in ("forked", jobs.fact("spawned")):
        assert jobs.steps(run, "loss_step") == [0, 1, 2, 3]
        assert jobs.ranks_with(run, "trainer/loss") == [0, 1]
        assert (jobs.progress(run), jobs.api.run(run)["attempts"]) == ([(4, 4), (4, 4)], 1)
    assert jobs.outcome(jobs.fact("spawned")) == ("finished", None)
    # The script opened this one, and has the last word on it.
    assert (jobs.api.run("forked")["config"], jobs.values("forked", "afterwards")) == (
        {"lr": 0.1, "width": 3},
        [1],
    )
    assert jobs.outcome("forked")[0] == "interrupted"


def test_trained_weights_are_the_same_without_the_adapter(jobs):
    assert jobs.fact("plain")["weights"] == jobs.fact("unlogged-weights")


def test_a_bug_in_caboose_is_reported_and_training_goes_on(jobs):
    assert jobs.fact("broken-steps") == 8
    assert any("a bug in Caboose" in report for report in jobs.fact("guard-reports"))
