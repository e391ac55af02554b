import math
from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from caboose_sidecar.index.points import POINT
from caboose_sidecar.query import reduce

values = st.integers(-50, 50).map(float) | st.sampled_from([math.nan, math.inf])


@given(st.lists(values, min_size=1, max_size=40), st.sampled_from([1, 1.5, 10, 1e6]), st.integers(1, 5))
def test_a_mean_weighs_all_earlier_finite_points_whatever_the_blocks(numbers, span, blocks):
    expected, total, weight = [], 0.0, 0.0
    for value in numbers:
        if math.isfinite(value):
            total, weight = total * (1 - 1 / span) + value, weight * (1 - 1 / span) + 1
        expected.append(total / weight if math.isfinite(value) else value)
    points = np.array([(0, 0, each) for each in numbers], POINT)

    with mock.patch.object(reduce, "_BLOCK_POINTS", 1):
        found = np.concatenate(list(reduce.smoothed(np.array_split(points, blocks), span)))

    np.testing.assert_allclose(found["value"], expected, atol=1e-6)


def test_the_route_gives_the_same_means_at_any_zoom_and_thinning(lab):
    daemon = lab.serve()
    lab.train("""
        with caboose.init("r") as run:
            for step in range(5000): run.log({"loss": 100 if step % 100 == 0 else 1}, step=step)
    """)
    whole = dict(daemon.scalars("r", "loss", smooth=1000))
    assert 1.9 < whole[4999] < 2  # the mean of a thinned line's points is near 50
    for view in ({"max_points": 50}, {"start": 4000, "end": 4500}, {"start": 4000, "max_points": 9}):
        part = daemon.scalars("r", "loss", smooth=1000, **view)
        np.testing.assert_allclose([value for _, value in part], [whole[step] for step, _ in part])
        assert part[0][0] == view.get("start", 0)
