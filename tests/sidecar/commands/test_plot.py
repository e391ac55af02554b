"""`caboose plot`, and what `show` and `diff` make of many tags, a NaN and a fork."""

import json
import math
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from caboose_sidecar.commands import chart

ODD = "_$x^$ \x1b[31m"
RUNS = f"""
    for variant, level in (("low", 1), ({ODD!r}, 5)):
        for seed in range(2):
            with caboose.init(f"study/{{level}}-{{seed}}", config={{"variant": variant}}) as run:
                for step in range(100 if seed else 50):
                    run.log({{"return": level + seed, "tokens": 1000 * step}}, step=step)
    with caboose.init("spiky") as run:
        for step in range(20_001):
            run.log({{"loss": {{7001: 500, 15_001: float("nan")}}.get(step, step % 2)}}, step=step)
    for value in 3, float("inf"):
        with caboose.init("again", resume=False) as run:
            for step in range(5): run.log({{"loss": value}}, step=step)
    caboose.init("forked", fork=("spiky", 10)).close(60)
    with caboose.init("wide") as run:
        run.log({{f"loss/layer{{n}}": n for n in range(500)}} | {{"validation/accuracy": 0.5}}, step=1)
"""


@pytest.fixture(scope="module")
def cli(shared_lab):
    shared_lab.serve()
    shared_lab.train(RUNS)
    return lambda *arguments, code=0, **env: shared_lab.cli(
        *arguments, env={"COLUMNS": 80, "LINES": 24, **env}, code=code
    )


def test_a_spike_and_a_nan_among_many_points_are_drawn_in_their_places(cli):
    rows = cli("plot", "spiky").output.splitlines()
    assert len(rows) < 24 and max(map(len, rows)) == 80
    start = len("NaN/inf │")
    assert rows[1].startswith("    500 ┤") and len(rows[1][start:].strip()) == 1
    assert (len(rows[1]) - start) / (80 - start) == pytest.approx(0.35, abs=0.02)
    (marks,) = (row for row in rows if row.startswith("NaN/inf"))
    assert (marks.index("x") - start) / (80 - start) == pytest.approx(0.75, abs=0.02)
    assert rows[-1].endswith("spiky (at 15001).")


def test_smoothing_and_a_logarithmic_scale_say_what_they_do(cli):
    assert "500 ┤" not in (smoothed := cli("plot", "spiky", "--smooth").output) and "smoothed" in smoothed
    assert "0 or less, in: spiky." in cli("plot", "spiky", "--log", COLUMNS=100).output


def test_groups_are_told_apart_in_a_pipe_and_the_runs_left_out_are_named(cli):
    text = cli("plot", "--tag=return", "--group=variant", "--x=tokens", COLUMNS=200).output
    rows = text.splitlines()
    assert "A" in rows[1] and "\x1b" not in text and "80,000" in text
    assert re.search(r"A  variant=_\$x\^\$ \\x1b\[31m \(n=2\) +5.5 ± 0.71 near 49,000", text)
    assert "Left out, with no return against tokens: again, forked, spiky, wide." in rows
    assert "low (n=2) at 50 of 100 points" in text


def test_filters_and_earlier_attempts_choose_the_curves(cli):
    legend = re.compile(r"^[A-Z]  (\S+) +(\S+) at", re.MULTILINE)
    assert legend.findall(cli("plot", "again@1", "again").output) == [("again@1", "3"), ("again", "inf")]
    chosen = cli("plot", "--tag=return", "--where=variant=low", PYTHONIOENCODING="ascii").output
    assert legend.findall(chosen) == [("study/1-0", "1"), ("study/1-1", "2")] and chosen.isascii()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--tag=retrun"], "near matches: 'return'"),
        (["--tag=loss/*"], "500 tags fit"),
        (["--tag=loss", "--x=tokens"], "nothing to draw"),
        (["--where=variant=none"], "no run meets"),
    ],
)
def test_what_cannot_be_drawn_is_refused_with_its_cause(cli, arguments, cause):
    assert cause in cli("plot", *arguments, code=1).said


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.floats(), min_size=1, max_size=8), st.integers(30, 200), st.booleans())
def test_any_values_fit_the_width(values, width, is_log):
    values = [each if each > 0 or not is_log else math.nan for each in values]
    rows = chart.rows([chart.Line.through("a", list(range(len(values))), values)], width, 9, is_log)
    assert max(map(len, rows)) <= width
    assert any("\u2800" < char <= "\u28ff" for char in "".join(rows)) == any(map(math.isfinite, values))


@pytest.mark.framework
def test_a_figure_has_bands_and_keeps_text_as_text(cli, tmp_path):
    for name, start in (("a.svg", b"<?xml"), ("a.PDF", b"%PDF"), ("a.png", b"\x89PNG")):
        said = cli("plot", "--tag=return", "--tag=loss", "--group=variant", "-o", tmp_path / name).said
        assert (tmp_path / name).read_bytes().startswith(start) and "Left out" in said
    assert b"/Type3" not in (tmp_path / "a.PDF").read_bytes()
    drawn = (tmp_path / "a.svg").read_text()
    assert r"variant=_$x^$ \x1b[31m (n=2)" in drawn and "NaN or infinite" in drawn
    assert "fill: #0072b2; fill-opacity: 0.2" in drawn


def test_show_has_a_curve_and_marks_a_run_that_is_not_finite(cli):
    assert re.search(r"loss by step\n +500 ┤", cli("show", "spiky").output)
    assert "non-finite" in cli("show", "again").output.splitlines()[1]
    assert "non-finite" not in cli("show", "again@1").output


def test_show_and_diff_stay_short_and_say_how_to_get_the_rest(cli):
    for command in (["show", "wide"], ["diff", "wide", "again"]):
        text = cli(*command).output
        assert len(text.splitlines()) < 80 and "validation/accuracy" in text and "loss/layer499" not in text
        assert re.search(r"46\d of 50\d metrics are left out. `--tag GLOB`", text)
        assert "loss/layer499" in cli(*command, "--tag", "loss/*").output
    assert "loss/layer499" in json.loads(cli("show", "wide", "--json").output)["summary"]


def test_diff_names_a_fork(cli):
    assert re.search(r"fork of +- +spiky at step 10", cli("diff", "spiky", "forked").output)
