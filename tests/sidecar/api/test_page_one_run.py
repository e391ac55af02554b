"""What the page shows of one run: its attempts, ranks, console, media, diagnosis and profile."""

import re
import sys

import pytest
from playwright.sync_api import expect

from support.browser import DRAWN, as_read, chart_of, firefox
from support.lab import eventually

pytestmark = pytest.mark.system

ARABIC = "Python هي لغة برمجة"


@pytest.fixture(scope="module")
def daemon(shared_lab):
    daemon = shared_lab.serve()
    shared_lab.train(f"""
        import numpy
        over, on = {{"resume": False}}, {{"resume_step": 9}}
        launches = [({{}}, 0.1, 0, 10), (over, 0.01, 0, 20), (on, 0.01, 10, 30)]
        for number, (how, lr, first, end) in enumerate(launches, 1):
            with caboose.init("thrice", config={{"lr": lr}}, **how) as run:
                for step in range(first, end):
                    time.sleep(0.03)
                    loss = float("nan") if (number, step) == (2, 15) else number
                    run.log({{"loss": loss, **({{"late": 1}} if step == 29 else {{}})}}, step=step)
        with caboose.init("fork", fork=("thrice", 5)) as run:
            run.log({{"loss": 7}}, step=6)
        for lr, first in ((1, 0), (2, 10)):
            with caboose.init("changed", config={{"lr": lr}}) as run:
                for step in range(first, first + 10):
                    run.log({{"loss": 1, **({{"bleu": 0.25}} if lr == 1 else {{}})}}, step=step)
        for rank in range(12):
            with caboose.init("ranks", rank=rank, world_size=12) as run:
                for step in range(10):
                    run.log({{"seconds": 5 if rank == 7 and step >= 5 else 1}}, step=step)
                run.log_text("sample", f"text of {{rank}}", step=1)
                run.logger.info("\\n".join(f"rank {{rank}} line {{n}}" for n in range(700)))
        with caboose.init("media") as run:
            for step in range(1, 21):
                run.log_histogram("weights", numpy.linspace(-step, step, 2000), step=step)
            for number in range(70):
                run.log_image("batch", numpy.full((2, 2), number, "u1"), step=1, caption=str(number))
            run.log_image("plot", numpy.zeros((1200, 1600), "u1"), step=1, caption="large")
            rows = [[n, "word " * 80, "entailment"] for n in range(130)]
            run.log_table("table", ["n", "text", "label"], rows)
            run.log_text("arabic", {ARABIC!r}, step=1)
            run.log_audio("tone", numpy.zeros(4000), rate=8000, step=1)
        with caboose.init("alarming") as run:
            for step in range(60 * 200):
                run.log({{"norm": float("nan") if step % 200 == 100 else 1}}, step=step)
                if step % 200 == 199 or step % 200 == 100: run.flush(60)
        def load(): time.sleep(0.03)
        with caboose.init("profiled") as run:
            for step in range(150):
                load()
                time.sleep(0.01)
                run.log({{"loss": 1}}, step=step)
    """)
    return daemon


def test_attempts_say_what_happened_and_each_is_a_click_away(daemon, visit):
    page = visit(daemon, run="thrice", scalar="loss")
    launches, chart = page.locator(".launches li"), chart_of(page, "loss")
    expect(launches).to_contain_text(
        ["Began, reached step 9.", "Changed lr from 0.1 to 0.01.", "Resumed at step 9, reached step 29."]
    )
    expect(launches.nth(1)).to_contain_text("Started over")
    seconds = daemon.get("/api/v1/diagnosis", run="thrice")["account"]["attempts"][0]["seconds"]
    redone, kept = (launches.nth(1).locator(f"[data-part={part}]") for part in ("redone", "training"))
    share = redone.bounding_box()["width"] / kept.bounding_box()["width"]
    assert share == pytest.approx(seconds["redone"] / seconds["training"], rel=0.1)
    expect(page.locator("#alerts li")).to_contain_text(["attempt 2, discarded"])
    expect(chart.locator(".mark")).to_have_text(["Resumed at step 9"])

    page.get_by_role("link", name="Attempt 2", exact=True).click()
    expect(page.locator("#run h2")).to_have_text("thrice@2")
    expect(chart.locator(".mark.alert")).to_contain_text("attempt 2")
    expect(chart.locator(".note")).to_have_text("First NaN at step 15")
    page.get_by_label("Compare attempt 1 with the present").click()
    expect(chart.locator(".line")).to_have_count(2)
    ends = [line[-1] for line in as_read(chart.evaluate(DRAWN))]
    assert ends == [pytest.approx(each, abs=0.02) for each in ((29, 3), (9, 1))]
    expect(page.locator("#runs tbody tr", has_text="thrice@1")).to_contain_text("0.1")


def test_each_of_many_alerts_is_marked_and_can_be_listed(daemon, visit):
    page = visit(daemon, run="alarming")
    expect(chart_of(page, "norm").locator(".mark.alert")).to_have_count(60)
    page.get_by_role("button", name="Show 57 more").click()
    expect(page.locator("#alerts li").last).to_contain_text("step 11900")


def test_a_fork_and_its_parent_link_to_each_other(daemon, visit):
    page = visit(daemon, run="thrice")
    page.locator("#attempts").get_by_role("link", name="fork").click()
    expect(page.locator(".launches")).to_contain_text("Forked from thrice at step 5")
    expect(chart_of(page, "loss").locator(".readout")).to_have_text("7 at 6")


def test_a_result_of_other_settings_stands_under_its_attempt(daemon, visit):
    page = visit(daemon, run="changed", column="bleu", filter="changed")
    expect(page.locator(".launches li").first).to_contain_text("Results of its settings only: bleu 0.25.")
    expect(chart_of(page, "bleu").locator(".note")).to_have_text("Of attempt 1, with other settings")
    expect(page.locator("#runs tbody td:nth-child(3)")).to_have_text([""])


def test_time_counts_from_the_runs_start_and_the_line_breaks_where_it_was_down(daemon, visit):
    page = visit(daemon, run="thrice", x="time")
    last = re.compile(r"at 29, after (.*)")
    for tag in ("loss", "late"):
        expect(chart_of(page, tag).locator(".readout")).to_have_text(last)
    assert len({last.search(each)[1] for each in page.locator("#scalar .readout").all_text_contents()}) == 1
    pieces = chart_of(page, "loss").locator(".line").get_attribute("d").split("M")[1:]
    assert pieces[0].count("L") <= 9 < len(pieces) + sum(each.count("L") for each in pieces) == 30


def test_many_ranks_are_a_heat_map_that_shows_the_slow_one(daemon, visit):
    chart = chart_of(visit(daemon, run="ranks", rank="all"), "seconds")
    expect(chart.locator(".note")).to_contain_text("from 1 (yellow) to 5 (violet)")
    usual, slow = chart.locator(".cells").all()
    assert [each.get_attribute("d").count("M") for each in (usual, slow)] == [115, 5]
    slow.hover()
    expect(chart.locator(".readout")).to_have_text(re.compile(r"5 at [5-9] · rank 7"))


def test_a_rank_has_its_own_text_and_all_of_its_console_can_be_reached(daemon, visit):
    page = visit(daemon, run="ranks", rank=1, flip="console")
    expect(page.locator("#text pre")).to_have_text("text of 1")
    expect(page.locator("#console pre")).to_have_text(
        re.compile(r"^rank 1 line 200\s.*rank 1 line 699$", re.S)
    )
    page.get_by_role("button", name="of the earlier lines (200 left)").click()
    expect(page.locator("#console pre")).to_contain_text("rank 1 line 0")
    expect(page.locator("#console .more")).to_have_count(0)


def test_all_images_and_rows_of_a_step_can_be_reached_and_are_legible(daemon, visit):
    page = visit(daemon, run="media")
    batch, table = (page.get_by_role("group", name=tag) for tag in ("batch", "table"))
    batch.get_by_role("button", name="(6 left)").click()
    expect(batch.locator("figcaption")).to_have_text([str(number) for number in range(70)])
    table.get_by_role("button", name="rows (30 left)").click()
    expect(table.locator("tbody tr")).to_have_count(130)
    lines = (
        "td => { const all = new Range(); all.selectNodeContents(td); return all.getClientRects().length }"
    )
    assert [table.locator("tbody tr").last.locator("td").nth(n).evaluate(lines) for n in (0, 2)] == [1, 1]
    expect(page.get_by_text(ARABIC)).to_have_css("direction", "rtl")

    expect(page.get_by_alt_text("large")).to_have_css("image-rendering", "auto")
    page.get_by_label("Enlarge large").click()
    assert page.locator("dialog img").bounding_box()["width"] == 1600
    assert eventually(lambda: page.locator("audio").evaluate("sound => sound.duration || 0")) == 0.5


def test_a_histogram_shows_its_spread_over_the_steps_and_one_step_on_the_same_scale(daemon, visit):
    page = visit(daemon, run="media", search="weights", at="1:weights")
    chart = chart_of(page, "weights")
    expect(chart.locator(".range")).to_have_count(3)
    paths = [each.get_attribute("d") for each in chart.locator(".range").all()]
    for band, share in zip(as_read(chart.evaluate(DRAWN) | {"paths": paths}), (1, 0.9, 0.5), strict=True):
        assert [value for _, value in band[:20]] == pytest.approx([share * n for n in range(1, 21)], abs=0.1)
    expect(page.locator(".histogram figcaption")).to_have_text("From -1 to 1")
    expect(page.locator(".histogram text").last).to_have_text("20")


def test_the_diagnosis_is_that_of_caboose_why_and_the_profile_has_its_shares(daemon, shared_lab, visit):
    page = visit(daemon, run="profiled", flip="profile")
    said = shared_lab.cli("why", "profiled").output
    expect(page.locator("#diagnosis p")).to_have_text([line for line in said.splitlines() if line.strip()])
    tree = daemon.get("/api/v1/profile", run="profiled")["tree"]
    line = tree["children"][0]["children"][0]
    frame, whole = page.get_by_title(f"{line['name']}: ").first, page.get_by_title("all: 100%")
    share = frame.bounding_box()["width"] / whole.bounding_box()["width"]
    assert share == pytest.approx(line["seconds"] / tree["seconds"], abs=0.01) and share < 0.95
    frame.click()
    eventually(lambda: frame.bounding_box()["width"] == whole.bounding_box()["width"])


def test_a_wrapped_scripts_unfinished_line_shows_and_then_its_error_is_on_top(daemon, shared_lab, visit):
    script = "print('50% done', end='', flush=True); input(); raise KeyError('no such layer')"
    command = ["run", "--name", "wrapped", "--", sys.executable, "-c", script]
    wrapper = shared_lab.spawn([sys.executable, "-m", "caboose_sidecar", *command])
    page = visit(daemon, run="wrapped", flip="console")
    expect(page.locator("#console pre")).to_have_text("50% done")
    wrapper.tell()
    wrapper.finish(1)
    expect(page.locator("#error")).to_contain_text("KeyError: 'no such layer'")
    assert page.locator("#error").bounding_box()["y"] < page.locator("#diagnosis").bounding_box()["y"]


def test_firefox_shows_attempts_ranks_media_and_the_profile(daemon, shared_lab):
    def width(selector):
        return eventually(lambda: tab.each(selector, "each => each.getBoundingClientRect().width"))[0]

    with firefox(shared_lab) as tab:
        tab.goto(f"{daemon.url}/?run=thrice&search=loss")
        eventually(lambda: len(tab.each(".launches li")) == 3 and tab.each("#alerts li"))
        assert width(".lane [data-part=training]") > 5
        tab.drag(".launches a[aria-label^=Compare]")
        eventually(lambda: len(tab.each("#scalar .line")) == 2)
        ends = [line[-1] for line in as_read(tab.each("scalar-chart", DRAWN)[0])]
        assert ends == [pytest.approx(each, abs=0.02) for each in ((29, 3), (9, 1))]

        tab.goto(f"{daemon.url}/?run=ranks&rank=all")
        eventually(lambda: len(tab.each("#scalar .cells")) == 2 and tab.each("#diagnosis p"))
        tab.drag("#scalar .cells + .cells")
        assert re.fullmatch(r"5 at [5-9] · rank 7", tab.each("#scalar .readout")[0])

        tab.goto(f"{daemon.url}/?run=media&search=t")
        eventually(lambda: tab.each("audio", "sound => sound.duration") == [0.5])
        eventually(lambda: tab.each("[alt=large]", "image => image.naturalWidth") == [1600])
        tab.goto(f"{daemon.url}/?run=media&search=weights")
        eventually(
            lambda: tab.each(".histogram figcaption") == ["From -20 to 20"] and tab.each("#text .range")
        )

        tab.goto(f"{daemon.url}/?run=profiled&flip=profile")
        tree = daemon.get("/api/v1/profile", run="profiled")["tree"]
        share = width(".frame .frame .frame") / width(".frame")
        assert share == pytest.approx(
            tree["children"][0]["children"][0]["seconds"] / tree["seconds"], abs=0.01
        )
