"""Three variants with three seeds, through `caboose runs`, the API and `Reader`."""

import csv
import io
import json
import os
from unittest import mock

import pytest
from markdown_it import MarkdownIt

from caboose_sidecar import Reader
from caboose_sidecar.index.database import Index
from caboose_sidecar.query import listed_runs, remembered
from support.forwarding import leave, scalars
from support.lab import CABOOSE
from support.system import program

ODD = "=1|*a*_b_ <i>&amp; [c](d) `e` \\ 5% $#{x}^~"
STUDY = f"""
    for variant, level in (("base", 1), ("good", 5), ("same", 1.1)):
        for seed in range(3):
            config = {{"algo": {{"variant": variant}}, "seed": seed}}
            with caboose.init(f"ppo/{{variant}}-{{seed}}", config=config) as run:
                for step in range(1 + seed, 101, 1 + seed):
                    run.log({{"return": level + seed, "tokens": 10 * step}}, step=step)
                    run.log({{"val/loss": abs(step - 30)}}, step=step)
                run.log({{"val/acc": 0.9}}, step=30)
                run.log({{"val/acc": 0.5}}, step=99)
    for name, steps, lead in (("long", 1000, 0), ("short", 100, 0.001)):
        config = {{"note": {ODD!r} * (steps == 100), "n": -steps}}
        with caboose.init(f"lengths/{{name}}", config=config) as run:
            for step in range(1, steps + 1): run.log({{"loss": 1 / step - lead, "odd:min": step}}, step=step)
    with caboose.init("diverged") as run:
        run.log({{"loss": 1, "val/loss": 0.1}}, step=1)
        run.log({{"loss": float("nan")}}, step=2)
"""


@pytest.fixture(scope="module")
def daemon(shared_lab):
    daemon = shared_lab.serve()
    shared_lab.train(STUDY)
    return daemon


@pytest.fixture
def runs(shared_lab, daemon):
    return lambda *arguments, code=0: shared_lab.cli("runs", *arguments, env={"COLUMNS": None}, code=code)


def test_groups_have_a_mean_a_spread_and_a_verdict(runs):
    lines = runs("ppo", "--group", "variant", "--sort", "return:mean").output.splitlines()
    assert [line.split() for line in lines[:3]] == [
        ["variant", "RUNS", "return:mean"],
        ["good", "3", "6.0", "±", "1.0"],
        ["same", "3", "2.1", "±", "1.0"],
    ]
    assert lines[4] == "variant=good leads on return:mean, by more than the spread between runs."
    close = runs("ppo", "--group=variant", "--tag=return", "--where=variant!=good", "--at=100").output
    assert "variant=same leads on return:last, but its lead over variant=base is within the spread" in close
    assert "(n=2)" in close and "With no value as of that step: ppo/base-2, ppo/same-2." in close


def test_the_route_answers_as_json_does(runs, daemon):
    asked = {"at": "common", "window": "50%", "group": "variant"}
    flags = [f"--{flag}={value}" for flag, value in asked.items()]
    answer = json.loads(runs("ppo", "--tag", "return:mean", "--json", *flags).output)
    assert answer == daemon.get("/api/v1/runs", match="ppo", summary="return:mean", limit=1, **asked)
    assert answer["groups"][0] == {
        "key": {"variant": "base"},
        "runs": ["ppo/base-0", "ppo/base-1", "ppo/base-2"],
        "summary": {"return": {"n": 3, "mean": 2, "std": 1, "min": 1, "max": 3}},
    }


def test_the_common_step_is_that_of_all_pages(daemon):
    page = daemon.get("/api/v1/runs", match="lengths", summary="loss", at="common", limit=1)
    assert [run["summary"]["loss"]["last_step"] for run in page["runs"]] == [100]
    assert page["next"] == "lengths/long" and page["columns"][0]["best"] == "min"


def test_unequal_lengths_are_said_and_equal_steps_turn_the_order(runs):
    plain, common = (
        runs("lengths", "--sort", "loss", "--fields=name", *more) for more in ([], ["--at=common"])
    )
    assert [json.loads(each.output)["runs"][0] for each in (plain, common)] == [
        {"name": "lengths/long"},
        {"name": "lengths/short"},
    ]
    assert "ends between steps 100 and 1000. `--at common`" in runs("lengths", "--sort", "loss").said


def test_a_tag_is_read_where_another_was_best(runs):
    head, row = runs("ppo/good-0", "--tag", "val/*", "--at", "val/loss:min").output.splitlines()
    assert head.split()[-3:] == ["AT", "val/acc:last", "val/loss:last"] and row.split()[-3:] == [
        "30",
        "0.9",
        "0",
    ]


def test_a_setting_sorts_and_what_lacks_it_stays_last(runs):
    answer = runs("ppo/base*", "diverged", "--sort=seed", "--reverse", "--fields", "name, seed").output
    assert [run["seed"] for run in json.loads(answer)["runs"]] == [2, 1, 0, None]


def test_a_run_whose_loss_went_nan_is_marked_whatever_it_is_ranked_by(runs):
    done = runs("diverged", "--sort", "val/loss")
    assert "finished,non-finite" in done.output and "NaN or infinite in diverged (loss)" in done.said


def test_users_text_stays_text_in_a_papers_table(runs):
    md, latex, plain = (
        runs("lengths", "--tag=odd:min", f"--format={each}").output for each in ("md", "latex", "csv")
    )
    cells = [
        token.children for token in MarkdownIt("gfm-like", {"linkify": False}).parse(md) if token.children
    ]
    assert [[(part.type, part.content) for part in cell] for cell in cells].count([("text", ODD)]) == 1
    assert (
        r"=1\textbar{}{*}a{*}\_b\_ \textless{}i\textgreater{}\&amp; {[}c](d) `e` "
        r"\textbackslash{} 5\% \$\#\{x\}\textasciicircum{}\textasciitilde{} & -100 & 100 \\"
    ) in latex
    short = list(csv.DictReader(io.StringIO(plain)))[1]
    assert (short["note"], short["n"], short["odd:min:last"]) == (f"'{ODD}", "-100", "100.0")
    grouped = runs("ppo", "--group=variant", "--tag=return", "--format=csv").output.splitlines()
    assert grouped[:2] == ["variant,RUNS,return:last mean,return:last std,return:last n", "base,3,2.0,1.0,3"]


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--sort=retrun", "near matches: 'return'"),
        ("--sort=val/*", "fits 2 tags"),
        ("--group=varaint", "near matches: 'algo.variant'"),
        ("--at=best", "is not a step"),
        ("--at=val/los:min", "near matches: 'val/loss'"),
        ("--window=0", "is not a number of steps"),
        ("--fields=nmae", "near matches: 'name'"),
        ("--fields=return.min", "only if --tag"),
    ],
)
def test_what_cannot_be_understood_is_an_error_also_in_json(runs, flag, cause):
    done = runs("ppo", flag, "--json", code=1)
    assert cause in json.loads(done.output)["detail"] and cause in done.said


def test_a_declared_direction_stands_over_the_name_and_the_curves(shared_lab, runs):
    shared_lab.train("""
        from caboose.integrations import wandb
        for level in (2, 1):
            with wandb.init(project="declared", id=f"r{level}") as run:
                run.define_metric("val/*", summary="min")
                for step in range(3): run.log({"val/reward": level + step})
    """)
    done = runs("declared", "--sort", "val/reward")
    assert done.output.splitlines()[1].startswith("declared/r1") and "as the runs declare" in done.said


def test_a_declared_axis_is_drawn_and_is_named_where_runs_are_judged_by_the_step(shared_lab, runs):
    shared_lab.train("""
        from caboose.integrations import wandb
        for batches in (1, 9):
            with wandb.init(project="epochs", id=f"r{batches}") as run:
                run.define_metric("val/*", step_metric="epoch")
                for epoch in range(1, 6):
                    for _ in range(batches): run.log({"loss": 1})
                    run.log({"epoch": epoch, "val/acc": 10 * epoch})
    """)
    drawn = shared_lab.cli("plot", "epochs", "--tag=val/acc", "--tag=loss").output
    assert "val/acc by epoch" in drawn and "loss by step" in drawn and drawn.count("50 at 5\n") == 2
    assert "50 at 49\n" in shared_lab.cli("plot", "epochs", "--tag=val/acc", "--x=step").output
    assert "against epoch, but --at goes by the step" in runs("epochs", "--tag=val/acc", "--at=common").said


@pytest.mark.system
def test_runs_that_cannot_be_read_are_named(lab):
    for name in "abc":
        leave(lab, name, scalars(range(5)))
    lab.cli("runs")
    (lab.logdir / "a").chmod(0)
    os.chmod(*lab.event_files("b"), 0)
    without_roots_rights = program("setpriv"), "--bounding-set=-dac_override,-dac_read_search", *CABOOSE
    for command in (["runs"], ["plot"], ["report", "-o", "r.html"], ["export", "*", "-o", "all.csv"]):
        env = {"CABOOSE_CACHE_DIR": lab.root / command[0]}
        said = lab.spawn([*without_roots_rights, *command], env).finish().said
        assert said.count("Permission denied") == 2 and "runs in a:" in said and " b " in said


def test_curves_can_have_another_axis(daemon):
    query = {"match": "ppo", "where": "seed<2", "tag": "tokens", "group": "variant", "bins": 5}
    by_step, by_axis = (
        daemon.get("/api/v1/curves", **query, **more)["curves"][0] for more in ({}, {"x": "tokens"})
    )
    assert by_axis["n"] == [2] * 5 and by_axis["mean"] == pytest.approx(by_axis["steps"], abs=6)
    assert by_step["mean"] == pytest.approx([10 * each for each in by_step["steps"]], abs=6)


@pytest.mark.framework
def test_reader_gives_the_same_curves_for_a_directory_and_a_url(shared_lab, daemon, monkeypatch):
    from pandas.testing import assert_frame_equal

    monkeypatch.setenv("CABOOSE_CACHE_DIR", str(shared_lab.root / "own cache"))
    readers = Reader(shared_lab.logdir), Reader(daemon.url)
    for more in ({"x": "tokens"}, {"group": None}, {"group": "variant", "bins": 10}):
        assert_frame_equal(*(frame := [each.curves("ppo/*", "return", **more) for each in readers]))
    assert list(frame[0]) == ["variant", "tag", "step", "mean", "std", "n"]
    assert frame[0].iloc[0].drop("step").tolist() == ["base", "return", 2, 1, 3]
    for reader in readers:
        with pytest.raises(ValueError, match="near matches: 'return'"):
            reader.curves("ppo/*", "retrun")


def test_an_ended_run_is_remembered_until_its_files_change_and_a_live_one_is_not(lab):
    lab.serve()
    lab.train("caboose.init('ended').log({'x': 1}, step=1)")
    lab.start("run = caboose.init('live'); run.log({'x': 1}); run.flush(60); tell(); wait()").hear()
    index = Index(str(lab.logdir), str(lab.root / "own cache"))

    def listed():
        chosen, read = listed_runs.chosen_runs(index, []), mock.Mock()
        found = remembered.list_runs(index, "1", read, chosen, listed_runs.Wanted(("x",)))
        return found[0], read.call_args[0][0]

    first, read = listed()
    assert read == ["ended", "live"] and listed() == (first, ["live"])
    lab.train("caboose.init('ended', resume_step=1).log({'x': 2}, step=2)")
    assert listed()[0].summary["x"].last == 2
