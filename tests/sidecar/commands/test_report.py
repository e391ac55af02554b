"""`caboose report`, opened from disk in a real browser."""

import base64
import contextlib
import gzip
import json
import os
import re
import socket
import statistics

import pytest
from playwright.sync_api import expect

from caboose_sidecar import Reader
from caboose_sidecar.report.anonymous import Anonymous
from support.browser import DRAWN, as_read, chromium, firefox
from support.lab import PATIENCE, eventually

MARKUP = "</script><!--<img src=x onerror=alert(1)>\"'&amp;[1]"
SEED = 2**63 - 25
RUNS = f"""
    import numpy, socket
    for variant, level in (("low", 1), ({MARKUP!r}, 5)):
        for seed in range(2):
            config = {{"variant": variant, "seed": {SEED} + seed, "data": f"/secret/{{level}}/train"}}
            with caboose.init(f"study/{{level}}-{{seed}}", config=config) as run:
                for step in range(100):
                    run.log({{"loss": level + seed + step % 2, {MARKUP!r}: step}}, step=step)
    run = caboose.init("long", config={{"node": socket.gethostname()}})
    for step in range(20_000):
        run.log({{"loss": 1000 if step == 12_345 else step % 2}}, step=step)
    for step in range(40):
        run.log_text("sample", f"{{step}}" + {MARKUP!r}, step=step)
    run.log_image("picture", numpy.zeros((4, 6), "u1"), step=1)
    run.log_histogram("weights", [1, 2, 7], step=1)
    run.logger.info("a private remark")
    assert run.close(60, state="failed", reason='File "/secret/my code/train.py", line 3\\nKeyError: 7')
"""

expect.set_options(timeout=PATIENCE * 1000)
pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def report(shared_lab):
    daemon = shared_lab.serve()
    shared_lab.train(RUNS)
    daemon.stop()

    def write(*arguments):
        shared_lab.cli("report", *arguments, "-o", path := shared_lab.root / "report.html")
        return path

    return write


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@contextlib.contextmanager
def opened(browser, path):
    with browser.new_context(offline=True, viewport={"width": 1280, "height": 2400}) as context:
        page, requests, faults = context.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.goto(path.as_uri())
        yield page
        expect(page.locator("#outage")).to_be_hidden()
        assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()] and not faults


def drawn(page, tag, until="true"):
    """The steps and values of each line of that chart."""
    read = f"""tag => {{
        const chart = [...document.querySelectorAll("scalar-chart")].find(({{ heading }}) => heading === tag);
        const lines = chart?.lines.map((line) => line.points.map(({{ x, value }}) => [x, value]));
        return lines?.length && {until} && lines;
    }}"""
    return page.wait_for_function(read, arg=tag).json_value()


def contents(path):
    (packed,) = re.findall(r'id="contents">([^<]*)<', path.read_text())
    return json.loads(gzip.decompress(base64.b64decode(packed)))


def test_groups_and_their_runs_have_the_logged_numbers(browser, report):
    with opened(browser, report("study", "--group=variant")) as page:
        rows = page.locator("#runs tbody tr")
        expect(rows).to_contain_text([f"variant={MARKUP}", "variant=low"])
        expect(rows.first).to_contain_text(f"5.50 ± {statistics.stdev([5, 6]):.2f}")
        assert drawn(page, "loss")[1] == [[step, 1.5 + step % 2] for step in range(100)]
        page.get_by_label("Which value of loss").select_option("mean")
        expect(rows.last).to_contain_text("2.00 ± 0.71")
        expect(page.locator("#filter")).to_be_hidden()

        page.get_by_role("button", name="Show single runs").click()
        assert drawn(page, MARKUP, "lines.length == 4")[3] == [[step, step] for step in range(100)]
        expect(rows.filter(has_text="study/5-1")).to_contain_text(str(SEED + 1))
        page.get_by_role("link", name="study/5-1").click()
        page.locator("#config summary").click()
        expect(page.locator("#config pre")).to_contain_text(json.dumps(MARKUP))


def test_a_long_run_keeps_its_spike_zooms_and_says_what_it_lacks(browser, report):
    with opened(browser, report("long")) as page:
        (points,) = drawn(page, "loss")
        assert [12_345, 1000] in points and 1000 < len(points) <= 5000
        expect(page.locator("#about")).to_contain_text(
            re.compile("thinned to 5,000 .* Of 42 steps .* for 34")
        )
        expect(page.locator("#diagnosis")).to_contain_text("long failed at step 19,999")
        expect(page.locator("#text pre")).to_have_text(f"39{MARKUP}")
        page.get_by_label("Step of sample").press("ArrowLeft")
        expect(page.locator("#text pre")).to_have_text(f"38{MARKUP}")
        expect(page.locator("#text img")).to_have_js_property("naturalWidth", 6)
        expect(page.locator(".histogram")).to_contain_text("From 1 to 7")

        page.locator("#scalar scalar-chart").evaluate("chart => chart.zoom([2000, 3000])")
        (zoomed,) = drawn(page, "loss", "lines[0].length < 1000")
        assert zoomed == [point for point in points if 2000 <= point[0] <= 3000]
        page.locator("#smooth").fill("2")
        (means,) = drawn(page, "loss", "chart.lines[0].faint")
        assert [value for _, value in means] == pytest.approx([0.5] * len(means), abs=0.01)


def test_what_is_private_is_in_it_only_if_asked_for(browser, report, shared_lab):
    private = "a private remark", "/secret", "my code", str(shared_lab.root), f'"{socket.gethostname()}"'
    text = "".join(contents(report())["answers"].values())
    assert not [each for each in private if each in text] and "/train.py" in text
    text = "".join(contents(path := report("long", "--with", "Console, origin"))["answers"].values())
    assert all(each in text for each in private)
    with opened(browser, path) as page:
        page.locator("#console summary").click()
        expect(page.locator("#console pre")).to_contain_text("a private remark")


def test_hosts_and_directories_stay_apart_and_other_text_stays_whole():
    same = ["a / b, 3/4 and tokens/s", "https://example.org/a/b", "/val/loss", "gpu10", "models/bert/base"]
    assert Anonymous(["gpu1"], ["/val/loss"]).of(
        [*same, "/a/x", "see /b c/x and /a/y on gpu1.", "/b c/x"]
    ) == [
        *same,
        "<dir 1>/x",
        "see /b c/x and <dir 1>/y on <host 1>.",
        "<dir 2>/x",
    ]


def test_a_notebook_shows_a_runs_chart(browser, report, shared_lab, monkeypatch):
    monkeypatch.setattr(os, "environ", shared_lab.environment())
    shown = Reader(shared_lab.logdir).report("study/1-1", "loss")
    (path := shared_lab.root / "notebook.html").write_text(shown._repr_html_())
    with opened(browser, path) as page:
        assert drawn(page.frames[1], "loss") == [[[step, 2 + step % 2] for step in range(100)]]


def test_firefox_has_the_same_numbers_from_disk_and_in_a_notebook(report, shared_lab, monkeypatch):
    def ends(count):
        eventually(lambda: len(tab.each("#scalar .line")) == count)
        return sorted(line[-1][1] for line in as_read(tab.each("scalar-chart", DRAWN)[0]))

    monkeypatch.setattr(os, "environ", shared_lab.environment())
    shown = Reader(shared_lab.logdir).report("study/1-1", "loss")
    (notebook := shared_lab.root / "notebook.html").write_text(shown._repr_html_())
    with firefox(shared_lab) as tab:
        tab.goto(report("study", "--group=variant", "--tag=loss").as_uri())
        assert ends(2) == pytest.approx([2.5, 6.5], abs=0.05)
        eventually(lambda: tab.each("#runs tbody a") == [f"variant={MARKUP}", "variant=low"])
        tab.drag("#runs-title + button")
        assert ends(4) == pytest.approx([2, 3, 6, 7], abs=0.05)
        eventually(lambda: str(SEED + 1) in tab.each("#runs td"))
        tab.drag(".plot", 100)
        eventually(lambda: re.fullmatch(r"Steps [45]\d to [56]\d: show all", tab.each("#unzoom")[0]))

        tab.goto(notebook.as_uri())
        (outer,) = tab.call("browsingContext.getTree", root=tab.tab["context"])["contexts"]
        tab.tab = {"context": outer["children"][0]["context"]}
        assert ends(1) == pytest.approx([3], abs=0.05)


def test_fifty_runs_with_more_than_fits_stay_under_five_megabytes(lab):
    daemon = lab.serve()
    lab.train("""
        import numpy
        random = numpy.random.default_rng(0)
        with caboose.init("0") as run:
            for step in range(3000):
                run.log({f"m{n}": random.normal() for n in range(12)}, step=step * 333 + step % 7)
            for step in range(3):
                run.log_image("noise", random.random((64, 64, 3)), step=step)
    """)
    daemon.stop()
    for number in range(1, 50):
        (lab.logdir / str(number)).mkdir()
        for file in lab.event_files("0"):
            os.link(file, lab.logdir / str(number) / os.path.basename(file))
    said = lab.cli("report", "-o", path := lab.root / "all.html").output
    assert 3e6 < path.stat().st_size < 5e6
    assert re.search(r"no room for \d+ scalar tags", said) and "Of 150 steps" in said


@pytest.mark.parametrize(
    ("flag", "cause"),
    [("--tag=los", "'loss'"), ("--group=varient", "'variant'"), ("--where=step<0", "0 runs fit")],
)
def test_a_question_with_no_answer_writes_no_file(report, shared_lab, refusal, flag, cause):
    assert cause in refusal(shared_lab, "report", flag, "-o", path := shared_lab.root / "none.html")
    assert not path.exists()
