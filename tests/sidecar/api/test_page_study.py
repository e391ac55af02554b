"""Comparing runs on the page. What is drawn is read off the axes, and held against what was logged."""

import csv
import math
import re
import statistics
from urllib.parse import urlencode
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from support.browser import DRAWN, as_read, chart_of, firefox, number_of, pixels_of
from support.lab import eventually

pytestmark = pytest.mark.system

NOISY = [f"noisy/{number}" for number in range(5)]
LEVELS = [2.6 * (1 + number / 100) for number in range(5)]
ENDS = {"adam": [0.30, 0.32, 0.34], "sgd": [0.50, 0.56, 0.62]}
FORMULA = '=a,"b"'


@pytest.fixture(scope="module")
def daemon(shared_lab):
    daemon = shared_lab.serve()
    shared_lab.train(f"""
        import numpy
        for name, level in zip({NOISY}, {LEVELS}):
            with caboose.init(name) as run:
                for step in range(3000):
                    run.log({{"loss": level + (0.5, -0.5)[step % 2]}}, step=step)
        for name, usual, rare in (("tail/better", 1, 21), ("tail/worse", 1.3, 1.3)):
            with caboose.init(name) as run:
                for step in range(60_000):
                    run.log({{"loss": rare if step % 100 == 50 else usual}}, step=step)
        for name, batch in (("axis/small", 100), ("axis/large", 400), ("axis/none", None)):
            with caboose.init(name) as run:
                for step in range(100):
                    loss = float("nan") if batch == 400 and step in (3, 90) else step
                    other = {{"tokens": batch * step}} if batch else {{"own": 4}}
                    run.log({{"loss": loss, **other}}, step=step)
        with caboose.init("odd", config={{f"setting{{n}}": n for n in range(24)}}) as run:
            for step, value in enumerate(numpy.geomspace(0.88, 0.012, 50), 1):
                run.log({{"falling": value, "narrow": 2.6036 + 0.0117 * (step - 1) / 49}}, step=step)
                run.log({{"constant": 3e-4}}, step=step)
                run.log({{"layer10": 10, "layer2": 2, "layer1": 1, {FORMULA!r}: step}}, step=step)
            for value in (1, 5, 3):
                run.log({{"repeated": value}}, step=7)
            run.log({{"repeated": 0}}, step=8)
            run.log({{f"many/{{n}}": n for n in range(400)}}, step=1)
        for optimizer, ends in {ENDS}.items():
            for seed, end in enumerate(ends):
                config = {{"optimizer": {{"name": optimizer}}, "seed": seed, "amp": seed == 1}}
                config["decay"] = 0.000005000000000000000000005 + 1e-21 + seed
                name = f"study/a-long-name-for-a-phone/{{optimizer}}-{{seed}}"
                with caboose.init(name, config=config) as run:
                    for step in range(11):
                        run.log({{"eval/loss": end + (10 - step) / 10, "accuracy": 1 - end}}, step=step)
        for number in range(52):
            caboose.init(f"many/{{number}}").log({{"score": number}}, step=0)
    """)
    return daemon


def read(chart, lines):
    expect(chart.locator(".line")).to_have_count(lines)
    return as_read(chart.evaluate(DRAWN))


def settled(page):
    """The parts above the charts have their heights."""
    expect(page.locator("#runs-title")).to_have_text(re.compile(r"\d\)$"))
    expect(page.locator("#remarks")).to_be_attached()
    return page


def drag(chart, start, end):
    plot = chart.locator(".plot")
    plot.hover(position=dict(zip("xy", start, strict=True)))
    chart.page.mouse.down()
    plot.hover(position=dict(zip("xy", end, strict=True)))
    chart.page.mouse.up()


def cells(page, column):
    return page.locator(f"#runs tbody td:nth-child({column})")


def test_smoothed_runs_fill_the_axis_and_the_pointer_lists_them_all(daemon, visit):
    page = settled(visit(daemon, run=NOISY, smooth=2, zoom="1000,"))
    chart = chart_of(page, "loss")
    assert [line[-1][1] for line in read(chart, 5)] == pytest.approx(LEVELS, abs=0.003)
    ends = [pixels_of(path)[-1][1] for path in chart.evaluate(DRAWN)["paths"]]
    assert max(ends) - min(ends) > 140

    chart.locator(".plot").hover()
    expect(chart.locator(".values th")).to_have_text(NOISY[::-1])
    listed = chart.locator(".values td:nth-child(2)").all_text_contents()
    assert list(map(float, listed)) == pytest.approx(LEVELS[::-1], abs=0.003)

    page.get_by_label("Enlarge loss").click()
    eventually(lambda: chart.bounding_box()["height"] > 1400)
    expect(chart).to_be_in_viewport(ratio=1)
    drag(chart, (300, 5), (302, 500))
    expect(page).to_have_url(re.compile(r"zoom=1000%2C&.*y="))
    eventually(lambda: min(number_of(label) for label, _ in chart.evaluate(DRAWN)["y"]) > LEVELS[2])


def test_smoothing_keeps_the_order_of_a_run_with_a_heavy_tail(daemon, visit):
    chart = chart_of(visit(daemon, run=["tail/better", "tail/worse"], smooth=1), "loss")
    better, worse = ([value for _, value in line] for line in read(chart, 2))
    assert statistics.mean(better) == pytest.approx(1.2, abs=0.002) and max(better) < min(worse)


def test_a_smoothed_constant_stays_flat(daemon, visit):
    chart = chart_of(visit(daemon, run="odd", search="constant", smooth=2), "constant")
    expect(chart.locator("text.y")).to_have_text(["3e-4"])
    assert len({y for _, y in pixels_of(chart.locator(".line").get_attribute("d"))}) == 1


def test_a_drag_on_a_tags_axis_shows_that_range_of_each_run_and_names_what_is_not_there(daemon, visit):
    page = settled(visit(daemon, run=["axis/small", "axis/large", "axis/none"], x="tag:tokens"))
    chart = chart_of(page, "loss")
    read(chart, 2)
    places = dict(chart.evaluate(DRAWN)["x"])
    origin, unit = places["0"], (places["10K"] - places["0"]) / 10_000
    drag(chart, (origin + 4200 * unit, 80), (origin + 8200 * unit, 84))

    expect(page.locator("#unzoom")).to_contain_text("tokens 4")
    eventually(lambda: [len(line) for line in read(chart, 2)][1:] == [10])
    for line, batch in zip(read(chart, 2), (100, 400), strict=True):
        assert [x for x, _ in line] == pytest.approx([batch * value for _, value in line], rel=0.005)
        assert line[0][0] < 4500 and line[-1][0] > 7900
    expect(chart.locator(".note")).to_contain_text("First NaN at step 3 in axis/large")
    expect(chart.locator(".note")).to_contain_text("Left out for lack of tokens: axis/none")
    page.locator("#x").select_option("step")
    page.goto(f"{page.url}&rank=1")
    expect(chart.locator(".note")).to_contain_text("at rank 1: axis/small, axis/large, axis/none")


def test_labels_are_true_and_reach_across_linear_and_logarithmic_axes(daemon, visit):
    page = visit(daemon, run="odd", scalar=["narrow", "falling"])
    (line,) = read(chart_of(page, "narrow"), 1)
    assert [line[0][1], line[-1][1]] == pytest.approx([2.6036, 2.6153], abs=2e-5)
    page.get_by_label("Log y").check()
    page.get_by_label("Log x").check()
    chart = chart_of(page, "falling")
    expect(chart.locator("text.y")).to_have_text(["0.02", "0.05", "0.1", "0.2", "0.5"])
    expect(chart.locator("text.x").first).to_have_text("1")
    drawn = chart.evaluate(DRAWN)
    (_, top), *_, (_, bottom) = points = pixels_of(drawn["paths"][0])
    for label, y in drawn["y"]:
        assert math.log(0.88 / float(label), 0.88 / 0.012) == pytest.approx(
            (y - top) / (bottom - top), abs=0.002
        )
    assert points[9][0] == dict(drawn["x"])["10"]


def test_the_pointer_and_the_keys_reach_each_point_of_one_step(daemon, visit):
    page = settled(visit(daemon, run="odd", scalar="repeated"))
    chart = chart_of(page, "repeated")
    read(chart, 1)
    x, y = pixels_of(chart.evaluate(DRAWN)["paths"][0])[2]
    chart.locator(".plot").hover(position={"x": x + 2, "y": y})
    expect(chart.locator(".readout")).to_have_text("3 at 7")
    chart.locator(".plot").press("ArrowLeft")
    expect(chart.locator(".readout")).to_have_text("5 at 7")


def test_tags_are_in_natural_order_go_on_one_chart_and_all_can_be_the_axis(daemon, visit):
    page = visit(daemon, run="odd", search="layer")
    expect(page.locator("#scalar h3")).to_have_text(["layer1", "layer2", "layer10"])
    page.get_by_role("button", name="Draw these 3 on one chart").click()
    chart = chart_of(page, "layer1, layer2, layer10")
    assert [line[0][1] for line in read(chart, 3)] == pytest.approx([1, 2, 10], abs=0.02)
    expect(chart.locator(".legend li")).to_have_text(["layer1", "layer2", "layer10"])
    page.locator("#x").focus()
    page.locator("#x").select_option("tag:many/399")
    expect(chart.locator(".readout")).to_contain_text("many/399 399")


def saved(page, label):
    with page.expect_download() as download:
        page.get_by_label(label).click()
    return download.value.path().read_text()


def test_a_chart_is_saved_as_a_picture_and_with_all_its_points_as_a_table(daemon, visit):
    page = visit(daemon, run=NOISY[:2], smooth=1)
    read(chart_of(page, "loss"), 2)
    rows = list(csv.DictReader(saved(page, "CSV of loss").splitlines()))
    for name, level in zip(NOISY[:2], LEVELS, strict=False):
        own = [row for row in rows if row["run"] == name]
        smoothed = daemon.scalars(name, "loss", smooth=10)
        assert [float(row["value"]) for row in own] == [level + 0.5, level - 0.5] * 1500
        assert [(int(row["step"]), float(row["smoothed"])) for row in own] == smoothed
    picture = ElementTree.fromstring(saved(page, "SVG of loss"))
    lines = [each for each in picture.iter() if each.get("class") == "line"]
    assert [each.get("d") for each in lines] == chart_of(page, "loss").evaluate(DRAWN)["paths"]
    assert len({each.get("stroke") for each in lines}) == 2 and {"loss", *NOISY[:2]} <= {*picture.itertext()}

    read(chart_of(visit(daemon, run="odd", scalar=FORMULA), FORMULA), 1)
    assert list(csv.reader(saved(page, f"CSV of {FORMULA}").splitlines()))[1] == [
        "odd",
        f"'{FORMULA}",
        "1",
        "1",
    ]


def test_groups_have_their_mean_and_spread_in_the_table_and_on_the_charts(daemon, visit):
    page = visit(daemon, filter="study", column="eval/loss:min")
    page.get_by_label("Group by").select_option("optimizer.name")
    expect(cells(page, 2)).to_have_text(["optimizer.name=adam", "optimizer.name=sgd"])
    expect(cells(page, 3)).to_have_text(["0.320 ± 0.020", "0.560 ± 0.060"])
    expect(page.locator("#remarks")).to_contain_text("adam has the best eval/loss, by more than the spread")
    chart = chart_of(page, "eval/loss")
    expect(chart.locator(".range")).to_have_count(2)
    assert [line[-1] for line in read(chart, 2)] == [
        pytest.approx((10, end), abs=0.01) for end in (0.32, 0.56)
    ]
    bands = as_read(chart.evaluate(DRAWN) | {"paths": [chart.locator(".range").last.get_attribute("d")]})
    assert [value for _, value in bands[0][10:12]] == pytest.approx([0.62, 0.50], abs=0.003)

    page.get_by_label("Draw optimizer.name=adam").uncheck()
    expect(chart.locator(".readout")).to_have_text("0.56 ± 0.06 (3 runs) at 10 · optimizer.name=sgd")
    page.get_by_role("link", name="optimizer.name=sgd").click()
    assert [line[-1][1] for line in read(chart, 3)] == pytest.approx(ENDS["sgd"], abs=0.003)
    page.goto(f"{daemon.url}/?group=seed&filter=study")
    expect(page.locator("#remarks")).to_contain_text("is within the spread between runs")


def test_a_group_says_where_one_of_its_runs_ends(daemon, visit):
    chart = chart_of(visit(daemon, filter="axis", group="state", x="tag:tokens", search="loss"), "loss")
    expect(chart.locator(".note")).to_contain_text(re.compile(r"fewer runs beyond about (9[789]|100)\d\d\b"))
    expect(chart.locator(".note")).to_contain_text("Left out for lack of loss or tokens: axis/none")


def test_a_group_has_a_chart_for_a_tag_that_only_its_middle_run_has_logged(daemon, visit):
    chart = chart_of(visit(daemon, filter="axis", group="state"), "own")
    expect(chart.locator(".readout")).to_contain_text("4 (1 run)")


def test_the_table_has_the_settings_that_differ_and_each_value_under_its_heading(daemon, visit):
    page = visit(daemon, run="odd", column=["eval/loss:min", "eval/loss:max"], filter="study amp=True")
    expect(cells(page, 2)).to_have_text([re.compile("sgd-1"), re.compile("adam-1")])
    headings = ["Run", "eval/loss", "eval/loss", "State", "Step", "optimizer.name", "Last seen"]
    expect(page.locator("#runs .sort")).to_have_text(headings)
    expect(cells(page, 3)).to_have_text(["0.56", "0.32"])
    expect(cells(page, 4)).to_have_text(["1.56", "1.32"])
    for _ in range(5):
        page.get_by_label("Which value of eval/loss").last.press("ArrowDown")
    expect(page.locator("#runs .sort")).to_have_text(headings)
    page.get_by_label("Filter the runs").fill("")
    expect(page.locator("#runs .sort")).to_contain_text(["optimizer.name", "seed", "amp", "decay"])
    page.get_by_label("Filter the runs").fill("study adam")
    expect(page.locator('#runs td[title^="0.00000500000000000"]')).to_have_text("5e-6")


def test_the_first_click_puts_the_best_in_sight_and_what_is_ticked_is_named(daemon, visit):
    page = settled(visit(daemon, run="odd", column=["accuracy", "score"]))
    expect(cells(page, 4).first).to_have_text("51")
    page.locator(".scroller").evaluate("list => list.scrollTop = 900")
    page.locator("#runs .sort", has_text="accuracy").click()
    expect(cells(page, 2).first).to_contain_text("adam-0")
    expect(cells(page, 2).first).to_be_in_viewport()

    page.get_by_label(re.compile("Draw .*adam-0")).check()
    expect(page.locator("#legend bdi")).to_have_text(["odd", re.compile("adam-0")])
    page.get_by_label("Untick odd").click()
    expect(page.locator("#legend bdi")).to_have_text([re.compile("adam-0")])

    visit(daemon, run=[f"many/{number}" for number in range(50)], filter="many/51", search="none")
    page.get_by_label("Draw many/51").click()
    expect(page.locator("#legend .note")).to_have_text("At most 50 are drawn, which leaves out 1.")
    expect(page.locator("#legend bdi").first).to_have_text("many/0")
    page.get_by_role("button", name="Untick all").click()
    expect(page.locator("#legend bdi")).to_have_count(0)


def test_a_phone_shows_a_name_beside_its_result_and_beside_any_setting(daemon, visit):
    page = visit(daemon, run="odd", filter="study", column="accuracy")
    page.set_viewport_size({"width": 390, "height": 800})
    expect(cells(page, 3).first).to_have_text("0.38")
    for column in (3, 8):
        cells(page, column).first.evaluate("cell => cell.scrollIntoView({block: 'nearest', inline: 'end'})")
        name, value = (cells(page, each).first.bounding_box() for each in (2, column))
        assert name["x"] > 0 and name["x"] + name["width"] <= value["x"] + 1 < 391 - value["width"]


def test_firefox_draws_the_same_numbers_and_follows_the_pointer(daemon, shared_lab):
    def ends(count, **query):
        tab.goto(f"{daemon.url}/?{urlencode(query, doseq=True)}")
        eventually(
            lambda: len(tab.each("#scalar .line")) == count and tab.each("#runs-title")[0][-2].isdigit()
        )
        return [line[-1][1] for line in as_read(tab.each("scalar-chart", DRAWN)[0])]

    with firefox(shared_lab) as tab:
        assert ends(5, run=NOISY, smooth=2, zoom="1000,") == pytest.approx(LEVELS, abs=0.003)
        tab.drag(".plot")
        assert tab.each(".values th") == NOISY[::-1]
        tab.drag(".plot", 100)
        eventually(lambda: re.fullmatch(r"Steps 1,9\d\d to 2,1\d\d: show all", tab.each("#unzoom")[0]))

        groups = {"group": "optimizer.name", "filter": "study", "search": "eval"}
        assert ends(2, **groups) == pytest.approx([0.32, 0.56], abs=0.003)
        eventually(lambda: tab.each("#runs td:nth-child(3)") == ["0.320 ± 0.020", "0.560 ± 0.060"])
        tab.drag("#runs tbody a")
        eventually(lambda: len(tab.each("#scalar .line")) == 3)

        assert ends(1, run="odd", search="narrow", flip="config") == pytest.approx([2.6153], abs=2e-5)
        eventually(lambda: "odd finished at step 50" in tab.each("#diagnosis")[0])
        assert '"setting23": 23' in tab.each("#config")[0]
