import json
import math
from collections import defaultdict

import psutil
import pytest

from support.forwarding import await_caught_up, await_state, count, serve, statuses
from support.lab import eventually
from support.offline_wandb import offline, records_of

pytestmark = pytest.mark.framework


def _items(items):
    return {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}


def offline_runs(lab):
    """By name, the sessions in which the SDK had each run open."""
    runs = defaultdict(list)
    for path in sorted((lab.root / "wb").rglob("offline-run-*/*.wandb")):
        records = defaultdict(list)
        for record in records_of(path):
            records[kind := record.WhichOneof("record_type")].append(getattr(record, kind))
        if not records["run"]:  # its service was killed before it wrote
            continue
        run = records["run"][0]
        runs[run.display_name].append(
            {
                "run": run,
                "history": [_items(row.item) for row in records["history"]],
                "config": _items(item for update in records["config"] for item in update.update),
                "exit_codes": [end.exit_code for end in records["exit"]],
                "axes": {metric.glob_name: metric.step_metric for metric in records["metric"]},
            }
        )
    return runs


def points(session, tag):
    return [(row["caboose/step"], row[tag]) for row in session["history"] if tag in row]


def test_runs_at_once_keep_their_scalars_text_and_config_with_steps_in_any_order(lab):
    daemon = serve(lab, "wandb:team/proj", "webhook:http://127.0.0.1:9/SECRET", env=offline(lab.root / "wb"))
    lab.train(
        """
        a = caboose.init("a", config={"lr": 0.1}, current=False)
        b = caboose.init("b", rank=1, world_size=2, current=False)
        for step in (5, 6, 2):
            a.log({"x": step}, step=step)
            b.log({"x": -step}, step=step)
        a.log({"nan": float("nan")}, step=7)
        a.log_text("sample", "<b>hi</b>", step=1)
        a.update_config({"lr": 0.2, "warmup": 3})
        a.close(timeout=60)
        b.close(state="failed", timeout=60)
        """
    )
    eventually(lambda: statuses(daemon)[0]["sent"] >= 14)
    assert await_caught_up(daemon)["last_error"] is None
    daemon.stop()

    runs = offline_runs(lab)
    (a,), (b,) = runs["a"], runs["b/rank-1"]
    assert (a["run"].entity, a["run"].project, b["run"].run_group) == ("team", "proj", "b")
    assert points(a, "x") == [(5, 5), (6, 6), (2, 2)] and points(b, "x") == [(5, -5), (6, -6), (2, -2)]
    assert math.isnan(points(a, "nan")[0][1]) and points(a, "sample") == [(1, "<b>hi</b>")]
    assert a["config"] == {"lr": 0.2, "warmup": 3} and a["axes"]["*"] == "caboose/step"
    assert (a["exit_codes"], b["exit_codes"]) == ([0], [1])
    assert not [
        path for path in (lab.root / "wb").rglob("*") if path.is_file() and b"SECRET" in path.read_bytes()
    ]


def test_a_run_that_goes_on_under_the_next_daemon_and_another_name_keeps_its_id_and_repeats_nothing(lab):
    for name, steps in (("r", range(3)), ("s", range(3, 6))):
        daemon = serve(lab, "wandb:proj", env=offline(lab.root / "wb"))
        count(lab, steps, name)
        eventually(lambda daemon=daemon: statuses(daemon)[0]["sent"] >= 5)
        daemon.stop()
        if name == "r":
            lab.cli("mv", "r", "s")

    (first,), (second,) = map(offline_runs(lab).get, "rs")
    assert first["run"].run_id == second["run"].run_id
    assert points(first, "x") + points(second, "x") == [(step, step) for step in range(6)]


def services(daemon):
    children = psutil.Process(daemon.get("/status")["daemon"]["pid"]).children()
    return [
        each for each in children if each.name() == "wandb-core" and each.status() != psutil.STATUS_ZOMBIE
    ]


def test_a_daemon_started_by_a_trainer_that_uses_wandb_shares_neither_its_service_nor_its_run(lab):
    (lab.root / "sweep.yaml").write_text("wandb_version: 1\nof_the_sweep:\n  value: 1\n")
    trainers = {"RUN_ID": "own", "NAME": "own", "TAGS": "own", "NOTES": "own", "JOB_TYPE": "own"}
    trainers |= {"SWEEP_ID": "own", "SWEEP_PARAM_PATH": "sweep.yaml"}
    env = offline(lab.root / "wb") | {f"WANDB_{name}": value for name, value in trainers.items()}
    env |= {"CABOOSE_DESTINATION": "wandb:proj", "CABOOSE_IDLE_EXIT": "600"}
    lab.train(
        """
        import wandb
        own = wandb.init(settings=wandb.Settings(x_disable_stats=True, x_disable_meta=True))
        with caboose.init("r") as run:
            run.log({"x": 0}, step=0)
            assert run.flush(timeout=60)
        own.finish()
        """,
        env,
    )
    count(lab, range(1, 3), run="later")
    daemon = lab.api()
    eventually(lambda: statuses(daemon)[0]["sent"] >= 7)
    assert await_caught_up(daemon)["last_error"] is None and len(services(daemon)) == 1
    lab.cli("stop")

    runs = offline_runs(lab)
    (first,), (later,) = runs["r"], runs["later"]
    assert points(first, "x") + points(later, "x") == [(0, 0), (1, 1), (2, 2)]
    assert list(runs["own"][0]["run"].tags) == ["own"]
    assert "own" not in str(first["run"]).replace(str(lab.root), "") and "of_the_sweep" not in str(
        first["run"]
    )
    assert (lab.root / "wb/wandb/latest-run").resolve().name.endswith("-own")


def test_a_service_that_dies_is_replaced_for_every_destination(lab):
    daemon = serve(lab, "wandb:one", "wandb:two", env=offline(lab.root / "wb"))
    count(lab, range(2))
    eventually(lambda: all(status["sent"] >= 4 for status in statuses(daemon)))
    (service,) = services(daemon)
    service.kill()
    eventually(lambda: not services(daemon))

    count(lab, range(2, 5))
    eventually(lambda: all(status["sent"] >= 9 for status in statuses(daemon)))
    assert [await_caught_up(daemon, number)["skipped"] for number in (0, 1)] == [0, 0]
    assert len(services(daemon)) == 1
    daemon.stop()

    sessions = offline_runs(lab)["r"]
    for project in ("one", "two"):
        sent = [each for one in sessions if one["run"].project == project for each in points(one, "x")]
        assert sent[-3:] == [(2, 2), (3, 3), (4, 4)]


def test_a_disabled_sdk_takes_no_record_for_sent(lab):
    daemon = serve(lab, "wandb:proj", env=offline(lab.root / "wb") | {"WANDB_MODE": "disabled"})
    count(lab, range(2))
    status = await_state(daemon, "wrong")
    assert "WANDB_MODE" in status["last_error"] and status["sent"] == 0
