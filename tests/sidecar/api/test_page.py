import contextlib
import re
import signal
import time
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from support.browser import chart_of, pixels_of
from support.lab import eventually

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>\"'&amp;#?%20"
HOSTILE_RUN = "<img src=x onerror=alert(1)> \"'&run=b#%20"
TEXT = f"</pre>{MARKUP}\n\n  **bold** ![](/picture)"
LONG_NAME = "layer_" * 13 + "x"

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def daemon(shared_lab):
    daemon = shared_lab.serve()
    shared_lab.train(f"""
        import numpy
        with caboose.init("long") as run:
            odd = {{12_345: 1000.0, 15_001: float("nan")}}
            for step in range(20_000):
                run.log({{"loss": odd.get(step, 1 + step % 7 / 10)}}, step=step)
            run.log({{"lr": 0.1, "huge": 1.7e308, "never": float("inf"), "close": 1.0}}, step=1)
            run.log({{"huge": -1.7e308, "close": 1 + 2e-16}}, step=2)
        run = caboose.init({HOSTILE_RUN!r}, config={{{MARKUP!r}: {MARKUP!r}}})
        run.log({{{MARKUP!r}: float("nan"), "__proto__": 1}}, step=1)
        run.update_labels({{{MARKUP!r}: {MARKUP!r}, "note": {MARKUP!r}}})
        run.progress(1, total=2, phase={MARKUP!r})
        run.log_text("text " + {MARKUP!r}, "an older one", step=0)
        run.log_text("text " + {MARKUP!r}, {TEXT!r}, step=1, markdown=True)
        run.log_table("table", [{MARKUP!r}, "n"], [[{TEXT!r}, 0]])
        run.log_image("picture", numpy.zeros((4, 6), "u1"), step=1, caption={MARKUP!r})
        run.logger.info({MARKUP!r})
        assert run.close(60, state="failed", reason={TEXT!r})

        for name, lr, best in (("a", 0.1, 0.5), ("b", 0.01, 0.123456789), ("c", 1.0, float("nan"))):
            config = {{"lr": lr, "same": 1, "seed": 9007199254740993 + (lr == 1)}}
            with caboose.init("sweep/" + name, config=config) as run:
                for step in range(3):
                    run.log({{"eval/loss": best + (step != 1), "tokens": 100 * step}}, step=step)
                    run.log({{"time": 7 * step}}, step=step)
                    run.log_text("sample", f"text {{step}}", step=step)
                    run.log_histogram("weights", [1, 2, 2 + step], step=step)
                run.log({{{LONG_NAME!r} + "1": 1, {LONG_NAME!r} + "2": 2}}, step=2)
        for rank in (0, 1):
            with caboose.init("ranks", rank=rank, world_size=2) as run:
                for step in range(5):
                    run.log({{"x": step + 10 * rank}}, step=step)
        for resume_step in (None, 5):
            with caboose.init("resumed", resume_step=resume_step) as run:
                for step in range((resume_step or -1) + 1, 10):
                    run.log({{"x": step}}, step=step)
    """)
    return daemon


def test_the_page_forbids_inline_script_and_other_origins_and_serves_only_its_files(daemon, visit):
    policy = visit(daemon).reload().headers["content-security-policy"]
    assert "default-src 'none'" in policy and "trusted-types 'none'" in policy
    assert not re.search(r"unsafe|\*|:", policy)
    assert daemon.request("/static/..%2Fpage.py")[0] == daemon.request("/static/absent.js")[0] == 404


def points_of(line):
    return pixels_of(line.get_attribute("d"))


def names_in_table(page):
    return page.locator("#runs tbody a")


def test_markup_in_names_tags_text_config_and_alerts_stays_text(daemon, visit):
    page = visit(daemon, run="long", alerts="all", flip=["config", "console"])
    page.get_by_role("link", name=HOSTILE_RUN).click()

    expect(page.locator("#run h2")).to_have_text(HOSTILE_RUN)
    expect(page.locator("#run [data-state]")).to_have_text("failed")
    for tag in (MARKUP, "__proto__"):
        expect(chart_of(page, tag).locator(".readout")).to_contain_text("at 1")
    for holder in ("#text pre", "#text td >> nth=0"):
        expect(page.locator(holder)).not_to_be_empty()
        assert page.locator(holder).text_content() == TEXT
    expect(page.locator("#text th")).to_have_text([MARKUP, "n"])
    expect(page.locator("#text td").last).to_have_text("0")
    for holder in (
        "#config",
        "#console",
        "#error",
        "#alerts",
        "#diagnosis",
        ".phase",
        ".label",
        ".words",
        "figcaption",
    ):
        expect(page.locator(holder)).to_contain_text("<script>alert(2)</script>")
    assert eventually(lambda: page.locator("main img").evaluate("image => image.naturalWidth")) == 6
    assert page.locator("main :is(img, script)").count() == 1
    page.reload()
    expect(page.locator("#run h2")).to_have_text(HOSTILE_RUN)


def test_a_long_series_keeps_its_spike_which_the_pointer_finds_and_marks_its_nan_and_alerts(daemon, visit):
    chart = chart_of(visit(daemon, run="long"), "loss")

    expect(chart.locator(".note")).to_have_text("First NaN at step 15,001")
    expect(chart.locator(".non-finite")).to_have_count(1)
    expect(chart.locator(".mark.alert").filter(has_text="at step 12345")).to_have_count(1)
    points = points_of(chart.locator(".line"))
    assert 100 < len(points) <= 600
    x, y = min(points, key=lambda point: point[1])
    chart.locator(".plot").hover(position={"x": x + 15, "y": y + 15})
    expect(chart.locator(".readout")).to_have_text("1000 at 12,345")


def test_a_drag_zooms_in_on_finer_points_and_the_address_keeps_it(daemon, visit):
    page = visit(daemon, run="long")
    chart = chart_of(page, "loss")
    expect(chart.locator(".line")).to_be_attached()
    for part in ("#diagnosis", "#alerts", "#runs tbody tr >> nth=5"):  # then the chart stays in its place
        expect(page.locator(part)).to_be_visible()
    box = chart.locator(".plot").bounding_box()
    page.mouse.move(box["x"] + 100, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + 108, box["y"] + 50)
    page.mouse.up()

    expect(page).to_have_url(re.compile("zoom="))
    first, last = map(int, re.search(r"zoom=(\d+)%2C(\d+)", page.url).groups())
    assert 100 < last - first < 600
    page.reload()
    expect(chart.locator(".readout")).to_contain_text(f"at {last:,}")
    assert len(points_of(chart.locator(".line"))) == last - first + 1
    page.get_by_role("button", name="show all").click()
    expect(chart.locator(".readout")).to_contain_text("at 19,999")


@pytest.mark.parametrize("view", [{}, {"log": 1}, {"smooth": 1, "x": "time"}])
def test_extreme_lone_and_wholly_infinite_series_are_drawn_with_finite_coordinates(daemon, visit, view):
    page = visit(daemon, run="long", scalar=["huge", "close", "lr", "never"], **view)
    expect(page.locator("#scalar .folder").first.locator(".readout b")).to_have_text(
        ["-1.7e308", "1", "0.1", "Infinity"]
        if "smooth" not in view
        else [re.compile(r"\d")] * 3 + ["Infinity"]
    )
    for path in page.locator("#scalar svg path[d]").all():
        assert not re.search("NaN|Infinity", path.get_attribute("d"))


def test_a_sweep_is_filtered_sorted_by_its_best_values_and_drawn_together(daemon, visit):
    page = visit(daemon, run="sweep/a")
    page.get_by_label("Filter the runs").fill("sweep")
    page.locator("#runs .sort", has_text="eval/loss").click()

    expect(names_in_table(page)).to_have_text(["sweep/b", "sweep/a", "sweep/c"])
    expect(page.locator("#runs .sort")).to_have_text(
        ["Run", "eval/loss", "State", "Step", "lr", "seed", "Last seen"]
    )
    expect(page.locator("#runs tbody tr").first).to_contain_text("9007199254740993")
    expect(page.locator('#runs td[title="0.123456789"]')).to_have_text("0.12346")
    page.locator("#runs .sort", has_text="eval/loss").click()
    expect(names_in_table(page)).to_have_text(["sweep/a", "sweep/b", "sweep/c"])

    lines = chart_of(page, "eval/loss").locator("g:has(> .line)")
    colour = lines.get_attribute("data-colour")
    page.get_by_label("Draw sweep/b").check()
    expect(lines).to_have_count(2)
    assert lines.first.get_attribute("data-colour") == colour != lines.last.get_attribute("data-colour")
    for key in ("ArrowDown", "ArrowLeft"):
        chart_of(page, "eval/loss").locator(".plot").press(key)
    expect(chart_of(page, "eval/loss").locator(".readout")).to_have_text("0.123456789 at 1 · sweep/b")

    page.get_by_label("Filter the runs").fill("lr=1e-2")
    page.reload()
    expect(names_in_table(page)).to_have_text(["sweep/b"])
    expect(lines).to_have_count(2)
    page.get_by_label("Filter the runs").fill("finished lr >= 0.1")
    expect(names_in_table(page)).to_have_text(["sweep/a", "sweep/c"])
    page.get_by_label("Filter the runs").fill("sead=1")
    expect(page.locator("#refusal")).to_contain_text("near matches: 'seed'")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_one_run_has_its_own_alerts_charts_and_exact_config_whatever_was_chosen_before(daemon, visit):
    page = visit(daemon, run="long", scalar="huge", flip="config")
    expect(page.locator("#alerts")).to_contain_text("non_finite")
    page.get_by_role("link", name="sweep/a").click()

    expect(chart_of(page, "eval/loss").locator(".readout")).to_have_text("1.5 at 2")
    expect(page.locator("#alerts")).to_be_hidden()
    expect(page.locator("#config")).to_contain_text('"seed": 9007199254740993')
    title = page.get_by_role("heading", name=f"{LONG_NAME}2")
    assert title.evaluate("title => title.scrollWidth <= title.clientWidth")


def test_a_slider_goes_through_the_steps_of_a_text(daemon, visit):
    page = visit(daemon, run="sweep/a")
    expect(page.locator("#text pre")).to_have_text("text 2")
    expect(page.locator("#text figcaption")).to_have_text("From 1 to 4")
    page.get_by_label("Step of sample").press("ArrowLeft")
    page.reload()
    expect(page.locator("#text pre")).to_have_text("text 1")


def test_ranks_are_drawn_alone_together_or_as_their_mean_and_range(daemon, visit):
    page = visit(daemon, run="ranks")
    chart = chart_of(page, "x")
    for choice, last, lines, ranges in (
        ("1", "14 at 4", 1, 0),
        ("all", "4 at 4 · rank 0", 2, 0),
        ("mean", "9 at 4", 1, 1),
    ):
        page.locator("#rank").select_option(choice)
        expect(chart.locator(".readout")).to_have_text(last)
        assert (chart.locator(".line").count(), chart.locator(".range").count()) == (lines, ranges)


def test_a_resume_is_marked_and_smoothing_leaves_the_raw_line_in_sight(daemon, visit):
    chart = chart_of(visit(daemon, run="resumed", smooth=1), "x")
    expect(chart.locator(".mark.resume")).to_have_text("Resumed at step 5")
    raw, smooth = (points_of(chart.locator(each)) for each in (".raw", ".line"))
    assert raw[0] == smooth[0] and raw[-1][1] < smooth[-1][1]


def test_a_tag_named_time_can_be_the_axis(daemon, visit):
    page = visit(daemon, run="sweep/a")
    page.locator("#x").select_option("tag:time")
    expect(chart_of(page, "eval/loss").locator(".readout")).to_have_text("1.5 at 2, time 14")


def test_the_first_choice_puts_the_run_that_the_page_chose_into_the_url(daemon, visit):
    page = visit(daemon)
    expect(page.locator("#run h2")).not_to_be_empty()
    shown = page.locator("#run h2").text_content()
    page.get_by_label("Search the tags").fill("x")
    expect(page).to_have_url(re.compile("search=x"))
    assert parse_qs(urlsplit(page.url).query)["run"] == [shown]


def test_choices_made_by_keyboard_are_kept_in_the_url(daemon, visit):
    page = visit(daemon, run="sweep/a")
    expect(page.get_by_label("Search the tags")).to_be_visible()  # typing does not wait for that
    page.get_by_label("Search the tags").press_sequentially("EVAL loss")
    page.locator("#x").select_option("tag:tokens")
    page.get_by_label("Pin eval/loss").press("Enter")
    page.reload()
    expect(page.locator("#scalar h3")).to_have_text(["eval/loss"])
    expect(page.locator("#scalar summary")).to_contain_text("Pinned")
    expect(page.locator("#scalar .readout")).to_have_text("1.5 at 2, tokens 200")

    page.get_by_role("link", name=HOSTILE_RUN).press("Enter")
    expect(page.locator("#run h2")).to_have_text(HOSTILE_RUN)
    page.go_back()
    expect(page.locator("#run h2")).to_have_text("sweep/a")


def test_a_run_with_no_news_costs_no_requests_for_series(daemon, visit):
    page = visit(daemon, run="resumed")
    expect(page.locator("#hardware .line").first).to_be_attached()
    counts = []
    for _ in range(5):
        counts.append(len(page.requested))
        with page.expect_response("**/status"):
            pass
    assert {re.sub(r"\?.*", "", url) for url in page.requested[counts[3] :]} <= {
        f"{daemon.url}/status",
        f"{daemon.url}/api/v1/runs",
    }


def test_a_phone_in_the_dark_gets_a_dark_page_that_fits(daemon, visit):
    page = visit(daemon, run=HOSTILE_RUN)
    expect(page.locator("#text td").first).to_be_visible()

    def brightness():
        colour = page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor")
        return max(map(int, re.findall(r"\d+", colour)))

    light = brightness()
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 340, "height": 700})
    assert brightness() < 64 < 192 < light
    assert eventually(lambda: page.locator("html").evaluate("root => root.scrollWidth <= root.clientWidth"))


def test_an_unknown_run_is_said_to_be_so(daemon, visit):
    expect(visit(daemon, run="absent").locator("#no-run")).to_have_text("There is no run “absent”.")


def test_a_live_run_appears_and_carries_on_after_a_freeze_and_an_outage_that_are_shown(lab, visit):
    daemon = lab.serve("--address", lab.address)
    page = visit(daemon)
    expect(page.locator("#no-run")).to_contain_text("No runs yet")
    trainer = lab.start(f"""
        run = caboose.init("live", address={lab.address!r})
        for step in (1, 2):
            run.log({{"loss": 1 / step}}, step=step)
            wait()
    """)
    readout = chart_of(page, "loss").locator(".readout")
    expect(readout).to_have_text("1 at 1")
    expect(page.locator("#runs .badge")).to_have_text("running")

    daemon.process.send_signal(signal.SIGSTOP)
    expect(page.get_by_role("alert")).to_contain_text("The daemon does not answer. What is shown is old")
    daemon.process.sigkill()
    expect(page.get_by_role("alert")).to_contain_text("The daemon is unreachable")
    trainer.tell()
    daemon = lab.serve("--address", lab.address, "--http", daemon.url)
    expect(readout).to_have_text("0.5 at 2")
    expect(page.get_by_role("alert")).to_be_hidden()

    trainer.finish()
    page.reload()
    assert page.locator("#run .badge").text_content() == "finished"


def test_a_visible_page_keeps_a_self_started_daemon_until_it_is_closed(lab, visit):
    trainer = lab.start("caboose.init('r').log({'x': 1}); wait()", {"CABOOSE_IDLE_EXIT": 1})
    page = visit(lab.api())
    expect(page.locator("#run .badge")).to_have_text("running")
    trainer.finish()
    ended = time.monotonic()
    while time.monotonic() < ended + 8:
        with page.expect_response("**/status"):
            pass
    page.close()
    eventually(lambda: lab.daemon_info() is None)


def test_only_the_runs_and_charts_in_view_are_drawn(lab, visit):
    daemon = lab.serve("--tensorboard")
    lab.train("""
        for number in range(100):
            values = {f"layer{n % 40}/w{n}": n for n in range(1 if number else 2000)}
            caboose.init(f"r{number}").log(values, step=0)
    """)
    page = visit(daemon, run="r0", sort="name")
    expect(page.locator("#runs-title")).to_have_text("Runs (100)")
    expect(page.locator("scalar-chart circle").first).to_be_attached()
    assert names_in_table(page).count() < 40
    assert len([url for url in page.requested if "/line?" in url]) < 40
    page.locator(".scroller").evaluate("list => list.scrollTop = 1e6")
    expect(names_in_table(page).last).to_have_text("r99")
    expect(page.get_by_role("link", name="TensorBoard")).to_have_attribute(
        "href", re.compile(r"http://127.0.0.1:\d+")
    )


def test_a_chart_has_the_axis_that_its_run_asks_for(lab, visit):
    daemon = lab.serve()
    lab.train("""
        from caboose.integrations import wandb
        wandb.init(project="p", id="r").define_metric("loss", step_metric="tokens")
        for step in range(3): wandb.log({"loss": 1, "tokens": 100 * step})
    """)
    chart = chart_of(visit(daemon, run="p/r"), "loss")
    expect(chart).to_contain_text("1 at 2, tokens 200")
    expect(chart).to_contain_text("Drawn against tokens")


def test_a_token_in_the_address_opens_the_charts_and_the_pictures(lab, browser):
    daemon = lab.serve(env={"CABOOSE_HTTP_TOKEN": "a-long-enough-token"})
    lab.train("""
        import numpy
        with caboose.init("r") as run:
            run.log({"loss": 2}, step=1)
            run.log_image("picture", numpy.zeros((4, 6), "u1"), step=1)
    """)
    with contextlib.closing(browser.new_page(viewport={"width": 1280, "height": 1600})) as page:
        page.goto(daemon.url.replace("//", "//me:a-long-enough-token@"))
        expect(chart_of(page, "loss").locator(".readout")).to_have_text("2 at 1")
        assert eventually(lambda: page.locator("main img").evaluate("image => image.naturalWidth")) == 6
        page.get_by_label("Log y").check()
        expect(page).to_have_url(re.compile("log=1"))
        expect(page.get_by_role("alert")).to_be_hidden()


def test_a_proxys_error_for_one_route_gets_a_banner_and_the_list_is_not_called_whole(daemon, visit):
    page = visit(daemon, run="resumed")
    page.route("**/api/v1/runs?*", lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"))
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("A proxy answers: 502")
    expect(page.locator("#runs-title")).to_have_text("Runs (7 so far)")
    page.unroute("**/api/v1/runs?*")
    expect(page.locator("#runs-title")).to_have_text("Runs (7)")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_live_chart_keeps_an_open_end_and_is_marked_old_only_while_an_answer_is_held_up(lab, visit):
    daemon = lab.serve()
    trainer = lab.start("""
        run = caboose.init("live")
        for step in range(100): run.log({"loss": step}, step=step)
        for step in (100, 101, 102):
            wait()
            run.log({"loss": step}, step=step)
    """)
    page, held = visit(daemon, run="live"), []
    chart = chart_of(page, "loss")
    expect(chart.locator(".readout")).to_have_text("99 at 99")
    expect(page.locator("#diagnosis")).to_contain_text("too early")
    box = chart.locator(".plot").bounding_box()
    chart.locator(".plot").hover()
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] - 2, box["y"] + box["height"] / 2)
    page.mouse.up()
    page.mouse.move(0, 0)
    expect(page.locator("#unzoom")).to_have_text(re.compile(r"Steps from \d\d on"))
    trainer.tell()
    expect(chart.locator(".readout")).to_have_text("100 at 100")

    page.route("**/line?*tag=loss*", lambda route: route.continue_() if held else held.append(route))
    trainer.tell()
    expect(page.get_by_role("alert")).to_contain_text("Some of what is shown is old")
    held[0].continue_()
    expect(chart.locator(".readout")).to_have_text("101 at 101")
    trainer.tell()
    # Were the long wait taken for the question's cost, the next answer would be late enough for a banner.
    while chart.locator(".readout").text_content() != "102 at 102":
        assert page.get_by_role("alert").is_hidden()
        page.wait_for_timeout(200)
