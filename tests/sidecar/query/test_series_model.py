"""Series, rank aggregates and thinning, each against a model made of plain lists."""

import itertools
import math
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from caboose._shared.records import COUNTED, Hello, Role
from caboose_sidecar.events.event_metadata import Origin
from caboose_sidecar.index import chunks
from caboose_sidecar.index.points import POINT, merged
from caboose_sidecar.query import reduce
from caboose_sidecar.query.visibility import Selection

steps = st.integers(-3, 15)
values = st.integers(-50, 50).map(float) | st.sampled_from([math.nan, math.inf, -math.inf])


def flat(blocks):
    return [point for block in blocks for point in block.tolist()]


def in_blocks(points, size):
    return (np.array(points[start : start + size], POINT) for start in range(0, len(points), size))


@given(st.lists(st.lists(st.tuples(steps, st.integers(0, 3).map(float)), min_size=1, max_size=8), max_size=6))
def test_overlapping_pieces_merge_to_a_stable_sort(places):
    numbers = itertools.count()
    pieces = [[(*place, next(numbers)) for place in piece] for piece in sorted(map(sorted, places))]

    assert flat(merged(np.array(piece, POINT) for piece in pieces)) == sorted(itertools.chain(*pieces))


batches = st.tuples(st.sampled_from([1, 2, 3, 3 | COUNTED]), st.lists(steps, min_size=1, max_size=5))
attempts = st.tuples(st.sampled_from(["worker", None]) | st.integers(0, 15), st.lists(batches, max_size=4))
selections = st.fixed_dictionaries(
    {},
    optional={
        "start": steps,
        "end": steps,
        "since": st.integers(0, 30),
        "level": st.integers(1, 3),
        "hidden_too": st.booleans(),
    },
)


@given(st.lists(attempts, min_size=1, max_size=4), selections, st.sampled_from([1, 4, 512]), st.data())
def test_attempts_in_any_order_of_arrival_give_the_models_series(new_store, attempts, chosen, chunk, data):
    store, clock, selection = new_store(), itertools.count(1), Selection(**chosen)
    visible, writes = [], []
    for number, (resume, batches) in enumerate(attempts, 1):
        origin = Origin(number, next(clock) * 10**9, Role.WORKER if resume == "worker" else 0)
        resume_step = resume if isinstance(resume, int) else None
        events = [
            store.record(Hello("host", 1, 1, resume_step, resume=True, time=origin.opened / 1e9), origin)
        ]
        own = []
        for flags, batch in batches:
            points = [(step, time := next(clock), time / 3) for step in batch]
            events.append(store.events(points, origin, flags))
            own += [(point, flags) for point in points]
        writes.append(events)
        if resume != "worker" and not selection.hidden_too:
            given_steps = [point[0] for point, flags in own if not flags & COUNTED]
            hidden_from = min([*given_steps[:1], math.inf if resume is None else resume + 1])
            visible = [each for each in visible if each[0][0] < hidden_from]
        visible += own

    with mock.patch.multiple(chunks, SMALL_CHUNK=chunk, _LARGE_CHUNK=3, OUTLINE_POINTS=5):
        for events in itertools.chain(*data.draw(st.permutations(writes))):
            store.append(events)
            if data.draw(st.booleans()):
                store.index.snapshot(["r"]).close()
        store.index.snapshot(["r"]).close()

    expected = sorted(
        (step, time, value)
        for (step, time, value), flags in visible
        if selection.start <= step <= selection.end
        and time >= selection.since
        and flags & 3 <= selection.level
    )
    assert store.points(**chosen) == expected
    with store.view() as view:
        last = view.series("scalars", "x", 0, selection).last_value()
    assert last == (expected[-1][2] if expected else None)


@pytest.mark.parametrize("how", ["mean", "min", "max"])
@given(st.lists(st.lists(st.tuples(steps, values), max_size=12), min_size=1, max_size=4), st.integers(1, 5))
def test_an_aggregate_counts_each_ranks_last_point_of_a_step(how, logged, block_size):
    clock = itertools.count()
    ranks = [sorted((step, next(clock), value) for step, value in rank) for rank in logged]
    lasts = [{step: (time, value) for step, time, value in rank} for rank in ranks]
    expected = []
    for step in sorted(set().union(*lasts)):
        times, numbers = zip(*(last[step] for last in lasts if step in last), strict=True)
        reduced = {"mean": sum(numbers) / len(numbers), "min": min(numbers), "max": max(numbers)}[how]
        expected.append((step, max(times), math.nan if any(map(math.isnan, numbers)) else reduced))

    found = flat(reduce.across_ranks([in_blocks(rank, block_size) for rank in ranks], how))

    np.testing.assert_array_equal(found, expected)
    with mock.patch.object(reduce, "_RANKS_AT_ONCE", 2):
        found = flat(reduce.across_ranks([in_blocks(rank, block_size) for rank in [[], [], *ranks]], how))
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_a_mean_of_many_ranks_holds_a_block_of_only_some():
    reading, counts = set(), []

    def blocks(rank):
        reading.add(rank)
        counts.append(len(reading))
        yield from in_blocks([(step, 0, rank) for step in range(3)], 2)
        reading.remove(rank)

    assert flat(reduce.across_ranks(map(blocks, range(1001)), "mean")) == [(n, 0, 500) for n in range(3)]
    assert max(counts) < 200


def test_a_mean_of_huge_values_stays_finite():
    ranks = [in_blocks([(0, 0, 1.5e308)], 1) for _ in range(2)]
    assert flat(reduce.across_ranks(ranks, "mean")) == [(0, 0, 1.5e308)]


@given(st.lists(values | st.floats(-1, 1), max_size=80), st.integers(3, 30), st.integers(1, 20))
def test_thinning_keeps_the_extremes_and_a_non_finite_point_whatever_the_blocks(numbers, most, block_size):
    points = [(step, step, value) for step, value in enumerate(numbers)]

    with mock.patch.object(reduce, "_BLOCK_POINTS", 1):
        kept = flat(reduce.thinned(lambda: in_blocks(points, block_size), most))

    kept_steps = [step for step, _, _ in kept]
    assert len(kept) <= most and kept_steps == sorted(set(kept_steps))
    np.testing.assert_array_equal(kept, [points[step] for step in kept_steps])
    np.testing.assert_array_equal(kept, flat(reduce.thinned(lambda: in_blocks(points, 1000), most)))
    if len(points) <= most:
        assert len(kept) == len(points)
    elif most >= 5:
        assert (kept_steps[0], kept_steps[-1]) == (0, len(points) - 1)
    kept_numbers = [value for _, _, value in kept]
    if finite := list(filter(math.isfinite, numbers)):
        assert min(finite) in kept_numbers and max(finite) in kept_numbers
    assert all(map(math.isfinite, kept_numbers)) == all(map(math.isfinite, numbers))


LONG = 400_000
ODD_VALUES = {20: 9e9, 70_001: -50.0, 123_456: math.nan, 200_000: 70.0, 333_333: -math.inf, LONG - 9: 60.0}


@pytest.fixture(scope="module")
def long_store(new_store):
    store = new_store()
    noise = np.random.default_rng(0).random(LONG).tolist()
    store.append(store.events([(step, step, ODD_VALUES.get(step, noise[step])) for step in range(LONG)]))
    return store


def chart(store, most, **selection):
    """Its points, and how many chunks were read for it."""
    with store.view() as view, mock.patch.object(chunks, "points_of", wraps=chunks.points_of) as reads:
        return flat(view.series("scalars", "x", 0, Selection(**selection)).thinned(most)), reads.call_count


@pytest.mark.parametrize("most", [50, 500])  # from the coarse outlines, and from the fine
@pytest.mark.parametrize("selection", [{}, {"start": 21, "end": 333_333}, {"since": 70_001}])
def test_a_chart_from_outlines_has_true_points_both_ends_and_every_spike(long_store, most, selection):
    whole = np.array(long_store.points(**selection))
    first, last = int(whole[0, 0]), int(whole[-1, 0])

    kept, chunks_read = chart(long_store, most, **selection)

    kept_steps = [step for step, _, _ in kept]
    assert most / 2 < len(kept) <= most and kept_steps == sorted(set(kept_steps))
    np.testing.assert_array_equal(kept, whole[np.array(kept_steps) - first])
    assert {first, last, *(step for step in ODD_VALUES if first <= step <= last)} <= set(kept_steps)
    assert max(np.diff(kept_steps)) < 8 * len(whole) / most
    assert chunks_read < chart(long_store, LONG, **selection)[1] / 6


def test_a_chart_from_outlines_shows_nothing_that_a_resume_hid(new_store):
    store, resumed = new_store(), Origin(2, 10**18, 0)
    store.append(store.events([(step, step, 1.0 if step < 150_000 else 5.0) for step in range(200_000)]))
    store.append(store.events([(step, LONG + step, 2.0) for step in range(150_000, 250_000)], resumed))

    kept, _ = chart(store, 100)

    assert {(step < 150_000, value) for step, _, value in kept} == {(True, 1.0), (False, 2.0)}
    assert 5.0 in {value for _, _, value in chart(store, 100, hidden_too=True)[0]}


def test_spikes_of_a_sparse_stream_among_a_dense_ones_points_all_show(new_store):
    store, spikes = new_store(), range(500, 200_000, 20_000)
    store.append(store.events([(step, step, 1.0) for step in range(200_000)]))
    store.append(store.events([(step, LONG, 9.0) for step in spikes], Origin(2, 2, Role.WORKER)))
    assert [step for step, _, value in chart(store, 100)[0] if value == 9] == list(spikes)
