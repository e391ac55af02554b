"""The routes that give the page what it draws."""

import numpy as np
import pytest

STEPS = 50_000


def heavy_tail():
    """Mostly 1, and 1.2 on average."""
    return np.where(np.arange(STEPS) % 100 == 50, 21.0, 1.0)


@pytest.fixture(scope="module")
def daemon(shared_lab):
    daemon = shared_lab.serve()
    shared_lab.train(f"""
        with caboose.init("long") as run:
            for step in range({STEPS}):
                odd = float("nan") if step in (30_001, 40_001) else step
                run.log({{"loss": 21 if step % 100 == 50 else 1, "odd": odd}}, step=step)
                if step % 10 == 0 and step:
                    run.log({{"tokens": 8 * step}}, step=step)
        for resume_step, lr in ((None, 1), (4, 2)):
            with caboose.init("resumed", resume_step=resume_step, config={{"lr": lr, "same": 0}}) as run:
                for step in range((resume_step or -1) + 1, 10):
                    time.sleep(0.02)
                    run.log({{"loss": step, **({{"late": 1}} if step == 9 else {{}})}}, step=step)
                run.logger.info(f"first of {{lr}}\\nsecond of {{lr}}")
            time.sleep(0.2)
        for rank in range(3):
            with caboose.init("ranks", rank=rank, world_size=3) as run:
                for step in range(600 if rank else 300):
                    run.log({{"x": step + 1000 * rank}}, step=step)
                run.logger.info(f"from rank {{rank}}")
    """)
    return daemon


def test_a_smoothed_line_is_the_mean_of_all_points_and_not_of_their_extremes(daemon):
    for zoom in ({}, {"start": 20_000, "end": 49_999}):
        line = daemon.get("/api/v1/line", run="long", tag="loss", smooth=10, **zoom)
        assert line["count"] == STEPS - zoom.get("start", 0) and max(line["points"]["values"]) == 21
        assert len(line["smooth"]["values"]) <= 300 and line["smooth"]["steps"][-1] == STEPS - 1
        assert np.mean(line["smooth"]["values"]) == pytest.approx(heavy_tail().mean(), rel=0.005)


def test_a_short_smoothed_line_is_that_of_the_scalars_route(daemon):
    query = {"run": "long", "tag": "loss", "smooth": 100, "start": 1000, "end": 1200}
    expected = daemon.get("/api/v1/scalars", **query)["values"]
    assert daemon.get("/api/v1/line", **query)["smooth"]["values"] == expected


@pytest.mark.parametrize(
    "low, high, steps",
    [(800, 1000, range(100, 130)), (399_900, 1e9, range(49_990, STEPS)), (-5, 90, range(10, 20)), (1, 2, [])],
)
def test_a_range_of_a_tag_holds_just_the_points_at_those_values(daemon, low, high, steps):
    line = daemon.get("/api/v1/line", run="long", tag="odd", x="tag:tokens", low=low, high=high, smooth=2)
    assert line["points"]["steps"] == line["smooth"]["steps"] == list(steps)
    assert line["points"]["x"] == [step // 10 * 80 for step in steps]
    assert line["first_non_finite"] == {"steps": [30_001], "x": [30_001], "values": ["NaN"]}


def test_time_counts_from_the_runs_start_and_downtime_is_a_gap(daemon):
    loss, late = (daemon.get("/api/v1/line", run="resumed", tag=tag, x="time") for tag in ("loss", "late"))
    times = loss["points"]["x"]
    assert times[0] >= 0.02 and late["points"]["x"] == times[-1:]
    assert any(times[4] < gap < times[5] for gap in loss["gaps"])
    part = daemon.get("/api/v1/line", run="resumed", tag="loss", x="time", low=times[2], high=times[6])
    assert part["points"]["steps"] == [2, 3, 4, 5, 6]


def test_a_logarithmic_axis_gets_points_in_each_power_of_ten(daemon):
    steps = daemon.get("/api/v1/line", run="long", tag="odd", log_x=True)["points"]["steps"]
    assert steps[:100] == list(range(100)) and steps == sorted(set(steps)) and len(steps) <= 600


def test_ranks_come_as_their_mean_in_a_band_or_as_a_table_of_means(daemon):
    line = daemon.get("/api/v1/line", run="ranks", tag="x", rank="mean", end=1)
    assert [each["values"] for each in (line["points"], *line["band"])] == [
        [1000, 1001],
        [0, 1],
        [2000, 2001],
    ]
    table = daemon.get("/api/v1/ranks", run="ranks", tag="x", start=5)
    assert table["ranks"] == [0, 1, 2] and table["edges"] == [5, *range(10, 601, 10)]
    assert [(row[0], row[-1]) for row in table["means"]] == [(7, None), (1007, 1594.5), (2007, 2594.5)]


def test_attempts_say_when_they_ran_and_what_they_changed(daemon):
    first, second = daemon.get("/api/v1/attempts", run="resumed")["launches"]
    assert first["started"] < first["ended"] < second["started"] < second["ended"]
    assert (first["changed"], second["changed"], second["resumed_at"]) == ({}, {"lr": [1, 2]}, 4)


def test_the_console_gives_the_last_lines_of_a_rank_and_counts_the_rest(daemon):
    console = daemon.get("/api/v1/console", run="resumed", last=3)
    assert console["count"] == 4 and [line["attempt"] for line in console["lines"]] == [1, 2, 2]
    (line,) = daemon.get("/api/v1/console", run="ranks", rank=1)["lines"]
    assert line["text"].endswith("from rank 1")
    assert daemon.get("/api/v1/console", run="ranks", rank="all")["count"] == 3
