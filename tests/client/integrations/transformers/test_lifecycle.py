import json

import pytest

from support.lab import eventually
from support.tensorboard_readers import Accumulator

pytestmark = pytest.mark.framework

BOTH = ("ce_loss", "fee_loss")


@pytest.fixture(scope="module")
def runs(play):
    return play("lifecycle")


@pytest.fixture(scope="module")
def api(runs):
    return runs["stock"].api


def steps(api, run, tag="train/loss", **query):
    return [step for step, _ in api.scalars(run, tag, **query)]


def test_every_tag_and_value_of_the_stock_callback_is_logged(api, shared_lab):
    stock, ours = Accumulator(shared_lab.root / "stock-logs"), Accumulator(shared_lab.logdir / "stock")
    tags = stock.tags("stock")
    assert {"train/loss", "eval/score", "train/train_runtime", "test/extra"} <= set(tags["scalars"])
    for tag in tags["scalars"]:
        assert ours.scalars(".", tag) == stock.scalars("stock", tag), tag
    assert len(tags["text"]) == 3
    for tag in tags["text"]:
        assert api.texts("stock", tag.removesuffix("/text_summary")) == stock.markup("stock", tag), tag


def test_a_finished_training_has_its_config_step_levels_and_hardware(api):
    run = api.await_state("stock", "finished")
    assert run["step"] == 8
    assert (run["config"]["learning_rate"], run["config"]["model_config"]["n_embd"]) == (0.02, 32)
    assert steps(api, "stock", level="BATCH") == [2, 4, 6, 8]
    assert steps(api, "stock", "eval/loss", level="EPOCH") == [3, 6, 8]
    assert steps(api, "stock", "train/train_loss", level="FIT") == [8]
    assert eventually(lambda: steps(api, "stock", "hardware/ram/used_gib"))[-1] <= 8


def test_secrets_reach_no_event_file(api, shared_lab):
    assert api.run("secrets")["config"]["model_config"]["remote"]["region"] == "north"
    assert json.loads(api.texts("secrets", "args")[0][1])["hub_token"] == "<HUB_TOKEN>"
    assert not [path for path in shared_lab.event_files("secrets") if b"hf_private" in path.read_bytes()]


@pytest.mark.parametrize("tag", ["train/loss", "train/loss/ce_loss", "eval/loss/ce_loss"])
def test_a_resumed_job_finds_its_run_and_has_the_curve_of_an_uninterrupted_one(runs, api, tag):
    name = runs["resumed"].result
    assert api.scalars(name, tag) == api.scalars("uninterrupted", tag)
    assert steps(api, name, tag, history="all").count(6) == 2
    api.await_state(name, "finished")


def test_a_later_evaluation_by_a_new_trainer_leaves_the_runs_curves_and_config_alone(api):
    assert steps(api, "evaluated_later", "eval/loss") == [0, 3, 6, 8]
    assert api.await_state("evaluated_later", "finished")["config"]["learning_rate"] == 0.02


def test_a_training_whose_error_the_script_catches_has_failed(api):
    assert api.await_state("crashed", "failed")["step"] == 6


@pytest.mark.parametrize(("name", "scope"), [("evaluate_alone", "eval"), ("predict_alone", "test")])
def test_an_evaluation_with_no_training_has_metrics_and_components(runs, api, name, scope):
    run = runs[name]
    assert run.scalars(f"{scope}/loss") == {0: run.result[f"{scope}_loss"]}
    run.assert_adds_up(scope, *BOTH)
    api.await_state(name, "finished")


def test_an_evaluation_reports_its_own_progress_and_leaves_the_step_alone(api):
    run = api.await_state("evaluation_cut_short", "failed")
    progress = run["ranks"][0]["progress"]["eval"]
    assert (run["step"], progress["step"], progress["total"]) == (3, 2, 3)


def test_evaluations_before_and_after_training_join_its_run_and_ignore_stray_forwards(runs):
    run = runs["around_training"]
    assert (list(run.scalars("eval/loss")), list(run.scalars("test/loss"))) == ([0, 8], [8])
    for scope in ("train", "eval", "test"):
        run.assert_adds_up(scope, *BOTH)
    assert run.warnings == []


def test_a_callback_added_late_leaves_out_only_the_components_that_it_half_saw(runs):
    run = runs["added_late"]
    assert list(run.scalars("eval/loss")) == [0, 3, 6, 8]
    assert list(run.components("eval")["ce_loss"]) == [3, 6, 8]
    [warning] = run.warnings
    assert "before the callback met the model" in warning


def test_a_second_training_is_a_new_attempt_with_one_curve(runs, api):
    runs["trained_twice"].assert_adds_up("train", *BOTH)
    assert steps(api, "trained_twice") == [2, 4]
    assert len(steps(api, "trained_twice", history="all")) == 6


def test_two_trainers_of_one_model_keep_to_their_own_runs(runs, api):
    assert (steps(api, "first_of_two"), steps(api, "second")) == ([2, 4, 6, 8], [2, 4])
    runs["first_of_two"].assert_adds_up("test", *BOTH)
    assert "test/loss" not in api.tags("second")["scalars"]
    assert runs["first_of_two"].warnings == []
    for name in ("first_of_two", "second"):
        api.await_state(name, "finished")


def test_each_trial_of_a_search_has_its_own_run_and_its_new_model_is_watched(api):
    for name in ("trials/small", "trials/large"):
        assert steps(api, name, "train/loss/ce_loss", history="all") == [2, 4, 6, 8]


def test_a_second_trainer_on_a_given_run_is_another_attempt(api):
    assert (steps(api, "one_run_for_two@1"), steps(api, "one_run_for_two")) == ([2, 4, 6, 8], [2, 4])


def test_another_runs_checkpoint_forks_it_and_leaves_it_as_it_was(api):
    assert api.await_state("branch", "finished")["parent"] == {"run": "trunk", "step": 4}
    assert (steps(api, "branch"), steps(api, "trunk")) == ([2, 4, 6], [2, 4, 6, 8])
    assert api.run("trunk")["config"]["learning_rate"] == 0.02


def test_the_current_run_is_used_and_keeps_its_config(api):
    assert steps(api, "current_run") == [2, 4, 6, 8]
    assert {"dataset", "learning_rate"} <= set(api.run("current_run")["config"])


def test_with_no_log_directory_the_run_is_under_the_output_directory(runs, shared_lab):
    assert runs["default_place"].result is True
    assert len(Accumulator(shared_lab.root / "job" / "runs").scalars("job", "train/loss")) == 4


def test_a_branch_into_another_output_directory_has_its_parents_points(runs, shared_lab):
    first, second = (Accumulator(shared_lab.root / each / "out" / "runs") for each in ("first", "second"))
    assert [step for step, _ in second.scalars("out", "train/loss")] == [2, 4, 6, 8]
    assert second.scalars("out", "train/loss")[:2] == first.scalars("out", "train/loss")[:2]


def test_the_model_copies_pickles_saves_compiles_and_exports_without_the_hook(runs):
    result = runs["copies"].result
    assert len(result["losses"]) == 6 and len(set(result["losses"])) == 1
    assert result["hooks"] == [0, 0, 0] and not result["pickle_needs_caboose"]


def test_the_hook_goes_when_the_callback_does(runs):
    result = runs["copies"].result
    assert not result["callback_is_alive"] and result["hooks_left"] == 0


def test_a_pickled_callback_works_in_another_trainer(api):
    assert steps(api, "copied callback", "train/loss/ce_loss") == [2, 4, 6, 8]


def test_an_error_turns_its_own_feature_off_with_one_warning_and_the_others_go_on(runs, api):
    run = runs["internal_error"]
    [warning] = run.warnings
    assert run.result == 1 and "loss components is turned off after TypeError('a bug')" in warning
    assert steps(api, "internal_error") == list(run.tables("train/predictions")) == [2, 4, 6, 8]
    assert list(run.tables("eval/samples")) == [3, 6, 8]


def test_a_model_that_takes_no_hook_has_its_metrics_and_config(runs, api):
    [warning] = runs["no_hooks"].warnings
    assert "not supported" in warning
    assert steps(api, "no_hooks") == [2, 4, 6, 8]
    assert api.await_state("no_hooks", "finished")["config"]["learning_rate"] == 0.02


@pytest.mark.parametrize("name", ["pruned", "search/pruned"])
def test_a_pruned_trial_is_no_failure(runs, api, name):
    assert runs["pruned"].result == "PRUNED"
    assert api.await_state(name, "finished")["step"] == 3


def test_a_retry_with_smaller_batches_is_no_failure_and_the_config_has_the_size_used(runs, api):
    run = api.await_state("smaller_batches", "finished")
    assert run["config"]["per_device_train_batch_size"] == runs["smaller_batches"].result < 3
    assert api.scalars("smaller_batches", "train/loss")[0][0] == 2
    assert not [tag for tag in api.tags("smaller_batches")["text"] if tag.startswith("alerts/")]
    assert runs["smaller_batches"].warnings == []


def test_after_a_resume_too_the_config_has_the_batch_size_used(runs, api):
    run = api.await_state("smaller_after_resume", "finished")
    assert run["config"]["per_device_train_batch_size"] == runs["smaller_after_resume"].result < 4
    assert run["attempts"] == 2


def test_a_fresh_trainer_under_the_same_name_shows_none_of_the_earlier_results(api):
    assert api.await_state("run_again", "finished")["config"]["learning_rate"] == 0.5
    assert steps(api, "run_again") == [3, 6]
    assert "test/loss" not in api.tags("run_again")["scalars"] or not steps(api, "run_again", "test/loss")


def test_wrong_arguments_are_refused_by_name(runs):
    words = ["losses", "'ce'", "samples", "samples_every", "max_new_tokens", "../x"]
    for word, refusal in zip(words, runs["wrong_arguments"].result, strict=True):
        assert word in refusal
