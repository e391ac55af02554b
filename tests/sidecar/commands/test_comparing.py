"""`runs`, `show` and `diff`, the routes behind them, and `Reader`, on one sweep."""

import csv
import json

import pytest

from caboose_sidecar import Reader

SWEEP = """
    nan = float("nan")
    curves = {"a": [3, 1, 2], "b": [2, 0.5, nan], "nan": [nan] * 3, "none": [], "c[1]": [5, 4, 0.75]}
    for number, (name, losses) in enumerate(curves.items()):
        note = "\\x1b[2J" + "界" * 40 * number
        config = {"lr": 10.0**-number, "same": 1, "model": {"note": note}, "out": f"out/{name}"}
        with caboose.init(f"sweep/{name}", config=config) as run:
            run.log({"tokens": 100}, step=2)
            for step, loss in enumerate(losses, 1):
                run.log({"eval/loss": loss, "eval/acc": number * step, "sample": f"text {step}"}, step=step)
    for rank in (0, 1):
        with caboose.init("other", rank=rank, world_size=2) as run:
            run.log({"eval/loss": 9 + rank}, step=1)
    with caboose.init("resumed") as run:
        for step, loss in enumerate([3, 2, 0], 1): run.log({"eval/loss": loss}, step=step)
    with caboose.init("resumed", resume_step=2) as run:
        run.log({"eval/loss": 2}, step=3)
        raise ValueError("bad batch")
"""


@pytest.fixture(scope="module")
def daemon(shared_lab):
    daemon = shared_lab.serve()
    shared_lab.train(SWEEP, code=1)
    return daemon


@pytest.fixture
def cli(shared_lab, daemon):
    return shared_lab.cli


def order(process):
    return [line.split()[0].removeprefix("sweep/") for line in process.output.splitlines()[1:6]]


def test_a_summary_is_of_the_finite_points_that_show(daemon):
    runs = daemon.get("/api/v1/runs?summary=eval/loss&summary=nothing")["runs"]
    found = {run["name"]: tuple(run["summary"].get("eval/loss", {}).values()) for run in runs}
    assert found["sweep/b"] == ("NaN", 3, 0.5, 2, 2, 1, "NaN")
    assert found["sweep/nan"] == ("NaN", 3, None, None, None, None, "NaN")
    assert (found["sweep/none"], found["resumed"]) == ((), (2, 3, 2, 2, 3, 1, 2))


def test_globs_and_conditions_choose_runs_page_by_page(daemon):
    def names(query):
        page = daemon.get(f"/api/v1/runs?{query}")
        return [run["name"] for run in page["runs"]], page["next"]

    assert names("match=sweep/n*&match=other") == (["other", "sweep/nan", "sweep/none"], None)
    assert names("match=sweep/c[1]") == (["sweep/c[1]"], None)
    assert names("where=lr=1e-3&limit=1") == (["sweep/none"], None)
    assert names("where=same=1&limit=2") == (["sweep/a", "sweep/b"], "sweep/b")
    assert daemon.request("/api/v1/runs?where=lr")[0] == 422


def test_x_is_another_tags_latest_value(daemon):
    query = {"run": "sweep/a", "tag": "eval/loss", "x": "tokens"}
    assert daemon.get("/api/v1/scalars", **query)["x"] == [None, 100, 100]
    assert daemon.get("/api/v1/scalars", **query, start=3)["x"] == [100]
    rows = csv.DictReader(daemon.request("/api/v1/scalars", **query, format="csv")[1].splitlines())
    assert [row["x"] for row in rows] == ["", "100.0", "100.0"]
    assert daemon.request("/api/v1/scalars", **query | {"x": "token"})[0] == 404


@pytest.mark.parametrize(
    ("sort", "expected", "said"),
    [
        ("eval/loss", ["b", "c[1]", "a", "nan", "none"], "lowest first"),
        ("eval/loss:max", ["c[1]", "a", "b", "nan", "none"], ""),
        ("eval/loss:last", ["c[1]", "a", "b", "nan", "none"], "lowest first"),
        ("eval/acc", ["c[1]", "nan", "b", "a", "none"], "highest first"),
    ],
)
def test_the_best_run_is_first_and_one_with_no_value_last(cli, sort, expected, said):
    process = cli("runs", "sweep/*", "--sort", sort)
    assert order(process) == expected and said in process.said and bool(said) == ("Sorted" in process.said)


def test_the_table_fits_and_has_only_the_settings_that_differ(cli):
    wide = cli("runs", "runs/sweep/", "--tag", "eval/acc", env={"COLUMNS": None}).output
    assert wide.split("\n")[0].split() == [
        "RUN",
        "STATE",
        "STEP",
        "TIME",
        "lr",
        "model.note",
        "eval/acc:last",
    ]
    assert "\x1b" not in wide
    narrow = cli("runs", "sweep", "--tag", "eval/acc", env={"COLUMNS": 60}).output.splitlines()
    assert max(map(len, narrow)) <= 60 and narrow[-1].endswith("model.note")


def test_json_is_the_routes_answer_in_the_tables_order(cli, daemon):
    runs = json.loads(cli("runs", "sweep/[ab]", "--sort", "eval/loss", "--json").output)["runs"]
    served = daemon.get("/api/v1/runs", match="sweep/[ab]", summary="eval/loss")["runs"]
    assert [run["name"] for run in runs] == ["sweep/b", "sweep/a"] and list(runs[0]) == list(served[0])
    assert [run["summary"] for run in runs] == [run["summary"] for run in reversed(served)]


def test_a_misspelt_run_or_tag_is_named_with_near_matches(cli):
    assert "'eval/loss'" in cli("runs", "--sort", "eval_loss", code=1).said
    assert "'eval/loss'" in cli("runs", "--tag", "eval_loss").said
    assert "'resumed'" in cli("show", "resume", code=1).said
    assert "fits 5 runs" in cli("show", "sweep/*", code=1).said


def test_show_says_why_and_lists_the_attempts(cli):
    shown = cli("show", "resumed", env={"COLUMNS": None}).output
    assert shown.startswith("resumed: failed at step 3") and "ValueError: bad batch" in shown
    assert "resumed at 2" in shown and "trainer_" in shown
    details = json.loads(cli("show", "resumed", "--json").output)
    assert [each["state"] for each in details["launches"]] == ["finished", "failed"]


def test_diff_has_only_what_differs(cli):
    rows = [
        line.split() for line in cli("diff", "sweep/a", "sweep/b", env={"COLUMNS": None}).output.splitlines()
    ]
    assert (
        ["lr", "1.0", "0.1"] in rows
        and ["eval/loss", "2", "NaN"] in rows
        and ["eval/loss:min", "1", "0.5"] in rows
    )
    assert not {"same", "tokens", "command"} & {row[0] for row in rows}
    assert json.loads(cli("diff", "sweep/a", "other", "--json").output)["config"]["lr"] == [1, None]


def test_export_takes_the_same_globs(cli):
    rows = list(csv.DictReader(cli("export", "sweep/[ab]", "--tag", "eval/*").output.splitlines()))
    assert {(row["run"], row["tag"]) for row in rows} == {
        (f"sweep/{run}", f"eval/{tag}") for run in "ab" for tag in ("acc", "loss")
    }


@pytest.mark.framework
def test_reader_gives_the_same_frames_for_a_directory_and_a_url(shared_lab, daemon, monkeypatch):
    from pandas.testing import assert_frame_equal

    monkeypatch.setenv("CABOOSE_CACHE_DIR", str(shared_lab.root / "own cache"))
    local, remote = Reader(shared_lab.logdir), Reader(f"{daemon.url}/status")
    questions = [
        lambda reader: reader.runs(summary=["eval/loss"]),
        lambda reader: reader.scalars(tags="eval/*"),
        lambda reader: reader.text(runs="sweep/a", tags="sample"),
        lambda reader: reader.scalars(runs="nothing*"),
        lambda reader: reader.runs([]),
    ]
    for question in questions:
        assert_frame_equal(question(local), question(remote))
    runs, points, texts, *empty = (question(local) for question in questions)
    assert runs["eval/loss.min"].idxmin() == "sweep/b" and runs.loc["sweep/b", "config.lr"] == 0.1
    assert list(points) == list(texts) == ["run", "rank", "tag", "step", "time", "value"]
    assert points[points.run == "other"][["rank", "value"]].values.tolist() == [[0, 9], [1, 10]]
    assert texts.value.tolist() == ["text 1", "text 2", "text 3"] and [len(each) for each in empty] == [0, 0]


def test_long_settings_show_where_they_differ(lab):
    lab.serve()
    lab.train("""
        for name in "12": caboose.init(name, config={"path": "a" * 100 + name + "b" * 100}).close(60)
    """)
    rows = [line.split() for line in lab.cli("diff", "1", "2", env={"COLUMNS": 80}).output.splitlines()]
    assert ["path", "~aaaaaaaa1bbbbbbbb~", "~aaaaaaaa2bbbbbbbb~"] in rows


def test_an_output_directory_that_an_adapter_has_named_the_run_after_is_no_setting(lab):
    lab.serve()
    lab.train("""
        for r in 2, 4: caboose.init(f"r{r}-53f514", config={"output_dir": f"out/r{r}", "r": r}).close(60)
    """)
    assert lab.cli("runs").output.splitlines()[0].split() == ["RUN", "STATE", "STEP", "TIME", "r"]


@pytest.mark.framework
def test_reader_keeps_a_whole_number_that_only_some_runs_have(lab, monkeypatch):
    lab.serve()
    lab.train("for name in 'ab': caboose.init(name, config={name: 2**53 + 1}).close(60)")
    monkeypatch.setenv("CABOOSE_CACHE_DIR", str(lab.root / "own cache"))
    assert Reader(lab.logdir).runs()["config.a"].dropna().tolist() == [2**53 + 1]
