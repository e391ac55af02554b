import os
import re
import shutil

import pytest

from caboose import __version__
from support.lab import eventually, strict_json

SWEEP = [f"sweep/{number:02}" for number in range(12)]
NAMES = ["live", "odd", "odd/nested 损", *SWEEP]


@pytest.fixture(scope="module")
def daemon(shared_lab):
    daemon = shared_lab.serve("--sample-interval", "0.1", "--record-interval", "0.5")
    shared_lab.start("""
        run = caboose.init("live")
        run.progress(7, total=10, epoch=1)
        tell(run.flush(60)); wait()
    """).hear("True")
    shared_lab.train(f"""
        for number, name in enumerate({SWEEP}):
            with caboose.init(name, config={{"lr": number}}) as run:
                run.log({{"loss": number}}, step=5)
                run.log({{"loss": -1}}, step=4)
                assert run.close(60)
        with caboose.init("odd", config={{"clip": float("inf"), "seed": 2**70, "a": {{"b": None}}}}) as run:
            run.log({{"loss": float("nan"), "skipped": None, "note": "text"}}, step=1)
            run.progress(1, epoch=float("nan"))
            assert run.close(60)
        for resume_step, step in [(None, 9), (0, 1)]:
            with caboose.init("odd/nested 损", resume_step=resume_step) as run:
                run.log({{"loss": step}}, step=step)
                assert run.close(60)
    """)
    return daemon


def test_runs_are_listed_by_name_without_the_hosts_directory(shared_lab, daemon):
    eventually(lambda: (shared_lab.logdir / "_hardware").exists())
    answer = daemon.get("/api/v1/runs")
    assert ([run["name"] for run in answer["runs"]], answer["next"]) == (NAMES, None)


def test_a_run_has_its_state_step_config_and_drops_in_strict_json(daemon):
    run = daemon.run("odd")
    assert (run["state"], run["step"], run["dropped"]) == ("finished", 1, {"unsupported_value": 1})
    assert run["config"] == {"clip": "Infinity", "seed": 2**70, "a": {"b": None}}
    assert run["last_seen"] == run["ranks"][0]["last_seen"] > 0
    assert daemon.run("live")["ranks"][0]["progress"] == {"train": {"step": 7, "total": 10, "epoch": 1}}


@pytest.mark.parametrize(("limit", "sizes"), [(4, [4, 4, 4, 3]), (5, [5, 5, 5]), (15, [15])])
def test_following_next_gives_each_run_once(daemon, limit, sizes):
    pages = [daemon.get("/api/v1/runs", limit=limit)]
    while pages[-1]["next"]:
        pages.append(daemon.get("/api/v1/runs", limit=limit, after=pages[-1]["next"]))
    assert [len(page["runs"]) for page in pages] == sizes
    assert [run["name"] for page in pages for run in page["runs"]] == NAMES


def test_latest_is_the_visible_value_at_the_highest_step(daemon):
    runs = daemon.get("/api/v1/runs", latest="loss")["runs"]
    assert [run["latest"] for run in runs] == [None, "NaN", 1, *range(12)]


@pytest.mark.parametrize(
    ("path", "query"),
    [("runs", {"limit": 0}), ("runs", {"lastest": "loss"}), ("tags", {"rank": 1, "run": "odd"})],
)
def test_a_wrong_or_misspelt_parameter_is_a_422(daemon, path, query):
    status, body = daemon.request(f"/api/v1/{path}", **query)
    assert status == 422 and strict_json(body)["detail"].startswith(next(iter(query)))


def test_tags_are_listed_by_kind(daemon):
    tags = daemon.tags("odd")
    assert [tag for tag in tags["scalars"] if not tag.startswith(("hardware/", "pace/"))] == ["loss"]
    assert tags["text"] == ["note"]


def test_the_hosts_hardware_can_be_queried_as_a_run(shared_lab, daemon):
    (host,) = eventually(lambda: list(shared_lab.logdir.glob("_hardware/[!_.]*")))
    assert eventually(lambda: daemon.scalars(f"_hardware/{host.name}", "hardware/ram/used_gib"))[0][1] > 0


def test_the_probes_answer(daemon):
    assert (daemon.get("/healthz"), daemon.get("/readyz")) == ({"status": "ok"}, {"status": "ready"})


def test_hardware_has_readings_with_ages_and_each_sources_health(daemon):
    eventually(lambda: "hardware/ram/used_gib" in daemon.get("/api/v1/hardware")["readings"])
    report = daemon.get("/api/v1/hardware")
    reading = report["readings"]["hardware/ram/used_gib"]
    assert reading["value"] > 0 and reading["age_seconds"] >= 0
    assert "ok" in {source["state"] for source in report["sources"].values()}


def test_status_has_live_runs_then_the_ten_most_recent(shared_lab, daemon):
    status = daemon.get("/status")
    assert list(status) == ["logdir", "runs", "hardware", "alerts", "daemon"]
    assert [run["name"] for run in status["runs"]] == ["live", "odd/nested 损", "odd", *SWEEP[:3:-1]]
    assert status["logdir"] == str(shared_lab.logdir)
    about = status["daemon"]
    assert (about["pid"], about["url"], about["version"]) == (daemon.process.pid, daemon.url, __version__)
    assert about["problems"] == [] and about["records"] > 0
    assert daemon.request("/status")[1].startswith('{\n  "logdir"')  # readable from curl


def test_the_openapi_document_types_every_route(daemon):
    document = daemon.get("/openapi.json")
    routes = {path: methods["get"] for path, methods in document["paths"].items()}
    assert "application/json" not in routes.pop("/metrics")["responses"]["200"]["content"]
    assert list(routes.pop("/api/v1/image")["responses"]["200"]["content"]) == ["image/*"]
    assert list(routes.pop("/api/v1/sound")["responses"]["200"]["content"]) == ["audio/*"]
    for path in ("/api/v1/images", "/api/v1/histograms", "/api/v1/audio", "/api/v1/profile"):  # it has none
        assert "$ref" in routes.pop(path)["responses"]["200"]["content"]["application/json"]["schema"]
    assert set(routes) == {
        *("/healthz", "/readyz", "/status"),
        *(
            f"/api/v1/{name}"
            for name in ("runs", "curves", "tags", "scalars", "text", "hardware", "alerts", "diagnosis")
        ),
        *(f"/api/v1/{name}" for name in ("line", "ranks", "attempts", "console")),
    }
    for path, route in routes.items():
        shape = route["responses"]["200"]["content"]["application/json"]["schema"]
        schema = shape.get("anyOf", [shape])[0]["$ref"].rpartition("/")[2]
        query = {"run": "odd", "tag": "note" if path.endswith("text") else "loss"}
        required = {
            each["name"]: query[each["name"]] for each in route.get("parameters", []) if each["required"]
        }
        required |= {"x": "loss", "history": "all"} if path.endswith("scalars") else {}
        assert set(daemon.get(path, **required)) == set(
            document["components"]["schemas"][schema]["properties"]
        )
    assert {each["name"] for each in routes["/api/v1/scalars"]["parameters"]} == {
        *("run", "tag", "rank", "start", "end", "since", "level", "history", "format", "max_points"),
        *("attempt", "x", "smooth"),
    }


def test_the_docs_page_shows_that_document_and_loads_nothing(daemon):
    status, page = daemon.request("/docs")
    assert status == 200 and "<code>max_points</code>" in page
    assert all(f">{path}<" in page for path in daemon.get("/openapi.json")["paths"])
    assert not re.search(r"<script|<link|src=|//", page)


def test_a_copied_log_directory_gives_another_daemon_the_same_answers(shared_lab, daemon, lab):
    shutil.copytree(shared_lab.logdir, lab.logdir)
    copy = lab.serve()

    query = {"after": "live", "latest": "loss"}
    assert copy.get("/api/v1/runs", **query) == daemon.get("/api/v1/runs", **query)
    for name in NAMES[1:]:
        assert copy.tags(name) == daemon.tags(name)
        for history in ("current", "all"):
            query = {"run": name, "tag": "loss", "history": history}
            assert copy.get("/api/v1/scalars", **query) == daemon.get("/api/v1/scalars", **query)
    assert copy.texts("odd", "note") == [(1, "text")]
    assert all("tfevents" in name for _, _, names in os.walk(lab.logdir) for name in names)
