"""Steady hardware takes few points, and loses no change, mean or peak."""

import numpy as np
import pytest

from caboose_sidecar.ingest.recorders.steady_readings import Readings, SteadyReadings
from caboose_sidecar.readings import Reading

CPU, MEMORY, KILLS = Reading.CPU_BUSY.tag, Reading.PROCESS_MEMORY.tag, Reading.CGROUP_OOM_KILLS.tag


def steady_hour():
    noise = np.random.default_rng(0).random((360, 2))
    return [{CPU: 50 + 3 * cpu, MEMORY: 20 + memory / 2, KILLS: 0} for cpu, memory in noise]


def recorded(windows):
    """Each point, with the number of the window after which it was written."""
    steady, points = SteadyReadings(), []
    for number, values in enumerate(windows):
        points += [(number, each) for each in steady.take(Readings(values, 10.0 * (number + 1), number))]
    return points + [(len(windows), each) for each in steady.flush()]


def test_a_steady_hour_keeps_its_mean_and_its_peak_in_few_points():
    windows = steady_hour()
    points = [point for _, point in recorded(windows)]
    gaps = np.diff([0, *(each.time for each in points)])
    assert len(points) < 40 and list(gaps[:6]) == [10] * 6 and gaps.max() == 120
    mean = np.average([each.values[CPU] for each in points], weights=gaps)
    assert mean == pytest.approx(np.mean([each[CPU] for each in windows]))
    assert max(each.values[MEMORY] for each in points) == max(each[MEMORY] for each in windows)


@pytest.mark.parametrize("change", [{CPU: 5}, {MEMORY: 23}, {KILLS: 1}, {Reading.RAM_AVAILABLE.tag: 1}])
def test_a_change_is_recorded_at_once_between_its_neighbours(change):
    windows = steady_hour()
    windows[200] |= change
    points = recorded(windows)
    assert (200, Readings(windows[200], 2010.0, 200)) in points
    assert {199, 201} <= {point.step for _, point in points}
