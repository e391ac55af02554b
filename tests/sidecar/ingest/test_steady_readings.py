"""Steady hardware takes few points, and loses no change, mean or peak."""

import numpy as np
import pytest

from caboose._shared.records import Hello
from caboose_sidecar.events import other_events
from caboose_sidecar.events.event_metadata import Origin
from caboose_sidecar.ingest.recorders.run_hardware import readings_event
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
    (tag,) = change
    own = {point.step: (at, point.values[tag]) for at, point in points if tag in point.values}
    assert own[200] == (200, change[tag])
    assert {199, 201} <= own.keys() or tag not in windows[0]


def test_a_restless_reading_adds_no_points_to_the_others():
    windows = [each | {CPU: 50 * (number % 2)} for number, each in enumerate(steady_hour())]
    points = [point for _, point in recorded(windows)]
    assert [each.values[CPU] for each in points if CPU in each.values] == [each[CPU] for each in windows]
    assert sum(MEMORY in each.values for each in points) < 45


@pytest.mark.parametrize("count", [100, 107, 151, 200])
def test_a_rank_shows_the_last_of_each_reading_that_is_still_there(lab, count):
    windows = [
        each | {CPU: number % 2 * 50, KILLS: number // 105} for number, each in enumerate(steady_hour())
    ]
    windows = [each if number < 150 else {CPU: each[CPU], KILLS: 1} for number, each in enumerate(windows)]
    points = [point for at, point in recorded(windows) if at < count]
    assert any(each.is_partial for each in points)
    origin = Origin(1, 1, 0)
    hello = other_events.encode(Hello("node", 1, 1, time=1.0), origin, 0)
    (lab.logdir / "r").mkdir(parents=True)
    (lab.logdir / "r/events.out.tfevents.1.node.1.caboose").write_bytes(
        hello + b"".join(readings_event(each, 0, 0, origin) for each in points)
    )
    shown = lab.serve().run("r")["ranks"][0]["hardware"]
    assert shown == pytest.approx(windows[count - 1], abs=0.5)
