"""Loss windows, and the state that a checkpoint carries."""

import json
import math
import threading

import pytest


def test_micro_batches_make_one_point_a_step_and_a_short_last_group_is_its_own_mean(run, stored):
    for step, group in enumerate([(1, 2, 3, 4), (5, 6)]):
        for loss in group:
            run.add_losses({"ce": loss})
        run.log_losses(step)
    run.log_losses(2)
    assert stored(run) == {tag: [(0, 2.5), (1, 5.5)] for tag in ("loss/ce", "loss/total")}


def test_with_unequal_weights_and_a_term_seen_once_the_terms_add_up_to_the_total(run, stored):
    run.add_losses({"ce": 1}, weight=3)
    run.add_losses({"ce": 5, "aux": {"kl": 2}}, weight=1)
    run.log_losses(0)
    assert stored(run) == {"loss/ce": [(0, 2)], "loss/aux/kl": [(0, 0.5)], "loss/total": [(0, 2.5)]}


def test_a_given_total_replaces_the_sum(run, stored):
    run.add_losses({"ce": 1}, weight=3, total=10)
    run.add_losses({"ce": 1}, total=2)
    run.log_losses(0)
    run.add_losses({"ce": 2})
    run.log_losses(1, total=7)
    run.log_losses(2, total=6)
    assert stored(run) == {"loss/ce": [(0, 1), (1, 2)], "loss/total": [(0, 8), (1, 7), (2, 6)]}


def test_a_nan_shows_in_its_own_window_unless_its_weight_is_zero(run, stored):
    for step, weight in enumerate([1, 0]):
        run.add_losses({"ce": math.nan}, weight)
        run.add_losses({"ce": 2})
        run.log_losses(step)
    assert stored(run)["loss/total"] == [(0, "NaN"), (1, 2)]


def test_wrong_weights_and_components_are_counted_and_leave_the_window_whole(run, stored, report):
    run.add_losses({"ce": 2, "kl": None})
    for weight in (-1, math.nan, math.inf, None):
        run.add_losses({"ce": 100}, weight)
    run.add_losses(100)
    run.log_losses(0, total="all")
    assert stored(run) == {"loss/ce": [(0, 2)], "loss/total": [(0, 2)]}
    assert report(run)["dropped"] == {"unsupported_value": 7}


def test_each_scope_has_its_own_window_and_close_emits_the_open_ones(init, stored):
    run = init(log_every=10)
    run.progress(7)
    run.add_losses({"ce": 1})
    with run.name_scope("eval"):
        run.add_losses({"ce": 3})
    run.close(60)
    means = {"loss/ce": 1, "loss/total": 1, "eval/loss/ce": 3, "eval/loss/total": 3}
    assert stored(run) == {tag: [(7, mean)] for tag, mean in means.items()}


def test_a_window_runs_on_between_log_steps(init, stored):
    run = init(log_every=2)
    for step in range(1, 5):
        run.add_losses({"ce": step})
        run.log_losses(step)
    assert stored(run)["loss/ce"] == [(2, 1.5), (4, 3.5)]


def test_threads_that_add_to_one_window_lose_nothing(run):
    def work():
        for _ in range(5000):
            run.add_losses({"ce": 2})

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert run.state_dict()["losses"] == {"": {"weight": 20_000, "sums": {"ce": 40_000, "total": 40_000}}}


def test_a_loaded_state_continues_the_name_the_step_and_the_open_window(init, name, stored, report):
    first = init()
    for step in range(6):
        first.log({"x": 0}, step=step)
        if step == 3:
            first.add_losses({"ce": 1}, weight=3)
            saved = json.dumps(first.state_dict())
    first.close(60)

    second = init(None, config={"lr": 1})
    second.load_state_dict(json.loads(saved))
    assert (second.name, second.step) == (name, 3)
    second.add_losses({"ce": 5})
    second.log_losses(4)
    assert stored(second) == {
        "x": [(step, 0) for step in range(4)],
        "loss/ce": [(4, 2)],
        "loss/total": [(4, 2)],
    }
    assert (report(second)["state"], report(second)["config"]) == ("running", {"lr": 1})


@pytest.mark.parametrize("attach", [False, True])
def test_a_loaded_state_continues_the_counter(init, stored, attach):
    first = init()
    first.log({"x": 0})
    first.log({"x": 1})
    first.close(60)
    second = init(attach=attach)
    second.load_state_dict(first.state_dict())
    second.log({"x": 2})
    assert stored(second) == {"x": [(0, 0), (1, 1), (2, 2)]}


@pytest.mark.parametrize(
    "damage",
    [
        {"name": "../x"},
        {"name": None},
        {"step": math.inf},
        {"losses": []},
        {"losses": {"": {"weight": 0, "sums": {}}}},
        {"losses": {"": {"weight": 1, "sums": None}}},
    ],
)
def test_a_damaged_state_raises_and_leaves_the_run_as_it_was(run, report, damage):
    run.add_losses({"ce": 1})
    before = run.state_dict()
    with pytest.raises(ValueError):
        run.load_state_dict(before | {"name": "elsewhere"} | damage)
    assert (run.state_dict(), report(run)["state"]) == (before, "running")
