import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from caboose_sidecar.alerts.episodes import EpisodeBook
from caboose_sidecar.alerts.rule import StreamUpdate
from caboose_sidecar.alerts.rules.loss_curve import LossChanges
from caboose_sidecar.events.scalar_events import Rows, ScalarTable

STEPS = np.arange(3000)
FALLING = 0.5 + 4 / (1 + STEPS / 60)


def noisy(curve, size=0.05, seed=0):
    return curve * np.exp(size * np.random.default_rng(seed).standard_normal(len(curve)))


def raised(columns, batch=100, steps=STEPS):
    rule, book = LossChanges(), EpisodeBook()
    table = np.column_stack(list(columns.values()))
    for start in range(0, len(table), batch):
        part = slice(start, min(start + batch, len(table)))
        rows = Rows(STEPS[part] * 1.0, steps[part], table[part])
        rule.check(StreamUpdate("r", None, [ScalarTable([list(columns)], rows)]), book)
    return book.take_alerts()


def alerts(values, batch=100, others=(), steps=STEPS):
    found = raised(dict.fromkeys(["loss", *others], values), batch, steps)
    return [(each.kind, each.step) for each in found]


def changed(values, where, factor):
    values = values.copy()
    values[where] *= factor
    return values


@settings(max_examples=30)
@given(
    st.integers(1, 3000),
    st.integers(300, 1200),
    st.sampled_from([1e-9, 1, 1e9]),
    st.sampled_from([0, -0.7, -80, 1000]),
)
def test_spikes_are_found_at_their_steps_whatever_the_batches_the_unit_and_the_sign(batch, step, unit, shift):
    values = changed(noisy(FALLING), np.r_[step : step + 5, step + 1500 : step + 1503], 4)
    assert alerts((values + shift) * unit, batch) == [("loss_spike", step), ("loss_spike", step + 1500)]


def test_hard_batches_are_no_spikes_unless_they_are_far_above_where_the_loss_began():
    gpt = noisy(3.3 + 8 / (1 + STEPS / 40), 0.02)
    assert alerts(changed(gpt, np.r_[400:3000:170, 1761], 1.45)) == []
    assert alerts(changed(gpt, 1000, 10)) == [("loss_spike", 1000)]


def test_a_first_loss_of_1e20_hides_no_later_leap():
    values = noisy(FALLING) + 1e20 * 0.05**STEPS
    assert alerts(changed(values, slice(500, 510), 1e9)) == [("loss_spike", 500)]
    assert alerts(changed(values, slice(500, None), 1e3)) == [("loss_spike", 500), ("diverged", 500)]


def test_losses_of_any_name_are_judged_and_those_that_leap_together_make_one_alert():
    calm, wild = noisy(FALLING), changed(noisy(FALLING), slice(700, 710), 1e9)
    for batch in (7, 3000):
        (alert,) = raised({"loss_scale": wild, "aux_loss": calm, "data_loss": wild, "mean_loss": wild}, batch)
        assert alert.subject == "data_loss"
        assert any(
            f"leapt from {each:.4g} to {wild[700]:.4g} at step 700" in alert.message for each in wild[698:700]
        )
    assert raised({"kl_loss": wild, "loss": calm, "val_loss": wild}) == []


def test_a_loss_is_judged_in_order_when_some_steps_log_more_tags():
    values, rule, book = changed(noisy(FALLING), slice(699, 702), 5), LossChanges(), EpisodeBook()
    tables = [
        ScalarTable([tags], Rows(STEPS[own] * 1.0, STEPS[own], np.column_stack([values[own]] * len(tags))))
        for tags, own in ((["loss"], STEPS % 10 != 0), (["loss", "lr"], STEPS % 10 == 0))
    ]
    rule.check(StreamUpdate("r", None, tables), book)
    assert [(each.kind, each.step) for each in book.take_alerts()] == [("loss_spike", 699)]


def test_a_leap_that_stays_is_a_divergence_also_in_a_resumed_run_that_no_longer_falls():
    for curve in (FALLING, np.full(3000, 2.0)):
        assert alerts(changed(noisy(curve), slice(900, None), 5)) == [("loss_spike", 900), ("diverged", 900)]


def test_a_slow_climb_and_an_explosion_from_the_start_are_divergences():
    ((kind, step),) = alerts(noisy(FALLING + np.maximum(STEPS - 1000, 0) / 300))
    assert kind == "diverged" and 1000 <= step < 1250
    assert alerts(noisy(2 * 1.2 ** STEPS[:100]))[-1][0] == "diverged"


@pytest.mark.parametrize("seed", range(10))
def test_healthy_losses_raise_nothing(seed):
    random = np.random.default_rng(seed)
    healthy = {
        "plain": noisy(FALLING, 0.1, seed),
        "small batches near zero": noisy(2 * np.exp(-STEPS / 400), 1.0, seed),
        "a drop at each epoch": noisy(3 * 0.7 ** (STEPS // 500) * (1 + STEPS % 500 / 2500), 0.05, seed),
        "two tasks in turn": noisy(FALLING * np.where(STEPS % 10, 1, 3), 0.05, seed),
        "cyclic rate": noisy(FALLING * (1.2 + 0.2 * np.cos(STEPS % 400 * np.pi / 400)), 0.08, seed),
        "around zero": 0.1 * random.standard_t(10, 3000),
        "each epoch's running mean": (
            noisy(FALLING, 0.25, seed).reshape(6, -1).cumsum(1) / (1 + STEPS[:500])
        ).ravel(),
        "a policy's, which starts at zero": 0.3 * (np.exp(-STEPS / 30) - np.exp(-STEPS / 600))
        + 0.02 * random.standard_normal(3000),
        "constant": np.zeros(3000),
        "rounded": np.round(np.exp(-STEPS / 100) + 1e-4 * random.uniform(1, 2, 3000), 4),
        "below zero": 5 * FALLING - 20 + 0.1 * random.standard_normal(3000),
    }
    assert {name: found for name, values in healthy.items() if (found := alerts(values))} == {}


def test_a_new_fold_is_no_leap_and_in_reinforcement_learning_only_an_explosion_is():
    folds = noisy(np.tile(FALLING[:1000], 3))
    assert alerts(folds, others=["lr_factor"])
    assert alerts(folds, batch=70, steps=STEPS % 1000) == alerts(folds, others=["episode_reward"]) == []
    assert alerts(changed(folds, slice(500, 505), 1e6), others=["episode_reward"]) == [("loss_spike", 500)]
