"""Groups, equal steps and mean curves, against pandas and SciPy."""

import itertools
from functools import partial
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from caboose._shared.records import Config, Goodbye, Hello
from caboose_sidecar.events.event_metadata import Origin
from caboose_sidecar.index import chunks
from caboose_sidecar.query import curves, groups, listed_runs, study
from caboose_sidecar.query.groups import Group, Spread
from caboose_sidecar.query.states import Liveness

pytestmark = pytest.mark.framework

LENGTHS = [30_000, 29_000, 9_000]


@pytest.fixture(scope="module")
def logged(new_store):
    """The store, and the points that must show. Steps are irregular, and some have two points."""
    store, random, streams, frames = new_store(), np.random.default_rng(0), itertools.count(1), []

    def launch(variant, steps, values, resume_step=None):
        origin = Origin(number := next(streams), number * 10**15, 0)
        began = number * 1e6
        records = Hello("host", 1, 1, resume_step, time=began), Config({"variant": variant}, time=began)
        store.append(b"".join(store.record(each, origin) for each in records))
        if len(steps):
            store.append(
                store.events(list(zip(steps, began + np.arange(len(steps)), values, strict=True)), origin)
            )
        store.append(store.record(Goodbye("finished", time=began + 1e5), origin))

    for variant, seed in itertools.product("abc", range(4)):
        store.directory = store.directory.with_name(name := f"{variant}{seed}")
        steps = np.sort(random.integers(0, LENGTHS[seed], 40 if variant == "c" else 3000)) if seed < 3 else []
        values = np.log1p(steps) + random.normal(ord(variant), 1, len(steps))
        if name == "a1":
            values[[1500, -2]] = np.nan, np.inf
        if name == "b0":  # what it logged past its checkpoint is hidden
            cut = int(np.searchsorted(steps, 20_000, "right"))
            launch(variant, steps, np.where(steps > 20_000, 1e6, values))
            launch(variant, steps[cut:], values[cut:], 20_000)
        else:
            launch(variant, steps, values)
        frames.append(pd.DataFrame({"variant": variant, "run": name, "step": steps, "value": values}))
    with mock.patch.multiple(chunks, SMALL_CHUNK=50, _LARGE_CHUNK=200, OUTLINE_POINTS=700):
        for directory in store.index.listing().files:
            store.index.snapshot([directory]).close()
    return store, pd.concat([each for each in frames if len(each)], ignore_index=True)


def list_runs(store):
    return partial(listed_runs.list_runs, store.index, Liveness(), False)


def judged(points, statistic, at, window):
    if at in ("x:min", "x:max"):
        finite = points[np.isfinite(points.value)].reset_index()
        at = finite.step[finite.value.idxmin() if at == "x:min" else finite.value.idxmax()]
    if at is not None and (points.step.max() < int(at) or (points := points[points.step <= int(at)]).empty):
        return np.nan
    span = points.step.max() - points.step.min() + 1
    steps = -(-span * int(window[:-1]) // 100) if window.endswith("%") else int(window)
    finite = points.value[np.isfinite(points.value)]
    mean = points.value[points.step > points.step.max() - steps].mean(skipna=False)
    return {"last": points.value.iloc[-1], "min": finite.min(), "max": finite.max(), "mean": mean}[statistic]


@pytest.mark.parametrize("at", [None, "common", "20500", "300", "x:min", "x:max"])
@pytest.mark.parametrize("window", [None, "1", "5000", "100%"])
def test_a_groups_numbers_are_those_of_pandas(logged, at, window):
    store, points = logged
    statistics = ["mean", "last", "min", "max"]
    question = study.Question([f"x:{each}" for each in statistics], at=at, window=window, group=["variant"])

    found = study.study(store.index, list_runs(store), listed_runs.chosen_runs(store.index, []), question)

    step = points.groupby("run").step.max().min() if at == "common" else at
    assert [len(each.runs) for each in found.groups] == [4, 4, 4]
    for column, group in itertools.product(found.columns, found.groups):
        own = points[points.variant == group.key["variant"]].groupby("run")
        values = pd.Series([judged(each, column.statistic, step, window or "10%") for _, each in own])
        expected = values[np.isfinite(values)].agg(["count", "mean", "std", "min", "max"])
        np.testing.assert_allclose(np.array([*vars(group.summary[column.name]).values()], float), expected)
    assert [each.statistic for each in found.columns] == statistics
    assert bool(found.columns[0].uneven) == (at is None)


def mean_curves(store, bins):
    chosen = listed_runs.chosen_runs(store.index, [])
    runs = list_runs(store)(chosen, listed_runs.Wanted())
    with mock.patch.object(chunks, "sums_of", wraps=chunks.sums_of) as stored:
        return curves.curves(store.index, runs, chosen, ["x"], ["variant"], bins), stored.call_count


@pytest.mark.parametrize(("bins", "width"), [(1, 30_000), (7, 4300), (100, 300), (700, 43)])
def test_mean_curves_are_those_of_pandas(logged, bins, width):
    store, points = logged
    points = points.assign(bin=points.step // width)
    common = points.groupby("bin").step.mean()

    found, stored_sums = mean_curves(store, bins)

    assert bool(stored_sums) == (width % 10 == 0)
    for curve in found:
        of_runs, steps, group = {}, common.copy(), points[points.variant == curve.key["variant"]].copy()
        for end, alike in group.groupby(group.groupby("run").bin.transform("max")):
            if (is_last := alike.bin == end).sum() < (alike.bin == end - 1).sum() / 2:
                group.loc[alike.index[is_last], "bin"] -= 1
        steps[group.bin.max()] = group.step[group.bin == group.bin.max()].mean()
        for run, own in group.groupby("run"):
            means = own.groupby("bin").value.agg(lambda values: values.mean(skipna=False))
            line = pd.Series(np.interp(steps, steps[means.index], means, np.nan, np.nan), steps.index)
            line[means.index] = means
            of_runs[run] = line.where(np.isfinite(line))
        expected = (
            pd.DataFrame(of_runs).agg(["mean", "std", "count"], axis=1).assign(step=steps).query("count > 0")
        )
        ours = np.array([curve.mean, curve.std, curve.n, curve.steps], object).astype(float)
        np.testing.assert_allclose(ours.T, expected)
        assert curve.left_out == [f"{curve.key['variant']}3"] and len(curve.steps) <= bins
    assert len(found) == 3


def test_a_curve_ends_within_its_runs_and_not_on_a_few_noisy_points(new_store):
    store = new_store()
    for number, (variant, end) in enumerate([("a", 502), ("a", 504), ("b", 1001), ("c", 560)], 1):
        store.directory, origin = store.directory.with_name(str(number)), Origin(number, number * 10**15, 0)
        for record in Hello("host", 1, 1, time=0), Config({"variant": variant}, time=0):
            store.append(store.record(record, origin))
        store.append(store.events([(step, step, 100.0 * (step == end)) for step in range(end + 1)], origin))

    (a, b, c), _ = mean_curves(store, 11)  # each 92 steps wide

    assert (b.steps[-1], b.mean[-1]) == pytest.approx((960.5, 100 / 82))
    assert (c.steps[-1], c.mean[-1]) == pytest.approx((510, 100 / 101))
    assert (a.steps[-1], a.mean[-1], a.n[-1]) == pytest.approx((435.5, 100 / 136, 2), abs=0.01)
    assert a.steps[:-1] == b.steps[:4] == c.steps[:4]


def test_the_chance_of_a_gap_is_the_larger_of_scipys_two():
    random = np.random.default_rng(1)
    for _ in range(300):
        one, other = (random.normal(*random.uniform(0.01, 5, 2), random.choice([2, 3, 5, 40])) for _ in "12")
        expected = max(stats.ttest_ind(one, other, equal_var=each).pvalue for each in (True, False))
        assert groups.p_value(Spread.of(one), Spread.of(other)) == pytest.approx(expected, abs=1e-4)


def winners(sizes, draw, trials=1500):
    count = 0
    for _ in range(trials):
        samples = [draw(number, size) for number, size in enumerate(sizes)]
        spreads = [Spread(len(each), each.mean(), each.std(ddof=1), None, None) for each in samples]
        lead = groups.lead_of(
            [Group({"n": n}, [], {"x": each}) for n, each in enumerate(spreads)], "x", False
        )
        count += not lead.within_spread_of
    return count


@pytest.mark.parametrize("sizes", [[2, 2], [3, 3], [2, 12], [3] * 3, [2, 3, 5, 10], [2] * 8, [3] * 20])
@pytest.mark.parametrize("shape", ["normal", "exponential"])
def test_identical_variants_give_a_winner_no_more_often_than_stated(sizes, shape):
    draw = getattr(np.random.default_rng(2), shape)
    count = winners(sizes, lambda _, size: draw(size=size))
    assert stats.binomtest(count, 1500, groups.FALSE_WINNER_RATE, "greater").pvalue > 0.01, count


def test_a_variant_that_is_far_ahead_is_mostly_called_the_winner():
    random = np.random.default_rng(3)
    assert winners([3] * 3, lambda number, size: random.normal(5 * (number == 0), size=size), 200) > 170


def test_equal_values_have_no_winner_and_one_run_is_too_few():
    def lead(*samples):
        return groups.lead_of(
            [Group({"n": n}, [], {"x": Spread.of(each)}) for n, each in enumerate(samples)], "x", True
        )

    assert lead([0.1] * 3, [0.1] * 7).within_spread_of == [{"n": 1}]
    assert lead([1.0, 1.1], [9.0], ["NaN"]).too_few_runs == [{"n": 1}]
    assert lead([1.0, 1.1], ["NaN"]) is None
