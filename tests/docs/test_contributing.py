"""Follows the recipes of CONTRIBUTING.md in a copy of the source, and runs that copy."""

import shutil
import textwrap

import pytest

from support.lab import eventually
from support.manual import ROOT, examples

PAGE = "CONTRIBUTING.md"


def insert_before(path, mark, code):
    """Before the line that begins with `mark`, and indented as that line is."""
    before, after = path.read_text().split(f"\n{mark}", 1)
    indent = mark.removesuffix(mark.lstrip())
    path.write_text(f"{before}\n{textwrap.indent(code, indent)}\n{mark}{after}")


def add_record_kind(client, sidecar):
    record, recorder_method, kind = examples(PAGE, "python", "Add a kind of record")
    insert_before(client / "_shared/records.py", "class Hello(", record)
    insert_before(client / "_shared/records.py", "    Hello,", "Remark,")
    insert_before(client / "_recording/recorder.py", "    def table(", recorder_method)
    (sidecar / "events/kinds/remark.py").write_text(kind)
    insert_before(sidecar / "events/kinds/table.py", "KINDS", "from . import remark")
    insert_before(sidecar / "events/kinds/table.py", "    lifecycle.HELLO,", "remark.REMARK,")


def add_media_kind(client, sidecar):
    record, kind = examples(PAGE, "python", "Add a kind of media")
    (client / "_shared/media/cloud.py").write_text(record)
    (sidecar / "events/media/clouds.py").write_text(kind)
    insert_before(sidecar / "events/media/table.py", "_KINDS", "from . import clouds")
    insert_before(sidecar / "events/media/table.py", "    audio.AUDIO,", "clouds.CLOUDS,")


def add_reading(sidecar):
    (member,) = examples(PAGE, "python", "Add a hardware reading")
    (value,) = examples(PAGE, "text", "Add a hardware reading")
    insert_before(sidecar / "readings.py", "    RAM_USED =", member)
    insert_before(sidecar / "hardware/sources/host.py", "        Reading.RAM_USED:", value)


def add_make(sidecar):
    (make,) = examples(PAGE, "python", "Add a make of GPU")
    (line,) = examples(PAGE, "text", "Add a make of GPU")
    (sidecar / "hardware/sources/acme.py").write_text(make)
    insert_before(sidecar / "hardware/monitor.py", "GPU_MAKES", "from .sources import acme")
    insert_before(sidecar / "hardware/monitor.py", '    "nvml":', line)


def add_rule(sidecar):
    (rule,) = examples(PAGE, "python", "Add an alert or a finding")
    (line,) = examples(PAGE, "text", "Add an alert or a finding")
    (sidecar / "alerts/rules/negative_loss.py").write_text(rule)
    insert_before(sidecar / "alerts/table.py", "RULES", "from .rules import negative_loss")
    insert_before(sidecar / "alerts/table.py", "    Rule(on_host=disks.", line)


def add_adapter(client):
    (adapter,) = examples(PAGE, "python", "Add an adapter")
    (client / "integrations/some_framework.py").write_text(adapter)
    (client.parent / "some_framework.py").write_text("class Callback: pass")


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """The environment in which a process imports the extended copy."""
    tree = tmp_path_factory.mktemp("extended")
    client = shutil.copytree(ROOT / "client/caboose", tree / "caboose")
    sidecar = shutil.copytree(ROOT / "sidecar/caboose_sidecar", tree / "caboose_sidecar")
    add_record_kind(client, sidecar)
    add_media_kind(client, sidecar)
    add_reading(sidecar)
    add_make(sidecar)
    add_rule(sidecar)
    add_adapter(client)
    return {"PYTHONPATH": tree}


@pytest.fixture(scope="module")
def daemon(shared_lab, extended):
    return shared_lab.serve("--destination", "jsonl:forwarded.jsonl", env=extended)


def test_the_new_kind_of_record_is_served_and_forwarded(shared_lab, extended, daemon):
    trainer = """
        with caboose.init("remarks") as run:
            run._recorder.remark("looks good", 3)
            assert run.flush(60)
    """
    shared_lab.train(trainer, extended)
    assert daemon.texts("remarks", "remarks") == [(3, "looks good")]
    forwarded = shared_lab.root / "forwarded.jsonl"
    eventually(lambda: forwarded.exists() and '"text":"looks good"' in forwarded.read_text())


def test_the_new_kind_of_media_is_listed_served_and_kept_in_memory(shared_lab, extended, daemon):
    trainer = """
        from caboose._shared.media.cloud import Cloud
        from caboose.testing import MemoryRun

        for run in (caboose.init("clouds"), MemoryRun()):
            run._recorder.media(Cloud, "scan", [[0, 0, 2]], 3, caboose.Level.BATCH, "a point")
        assert [(each["kind"], len(each["value"]["points"])) for each in run.records] == [("cloud", 12)]
    """
    assert not shared_lab.train(trainer, extended).warnings
    assert daemon.tags("clouds")["clouds"] == ["scan"]
    [cloud] = daemon.get("/api/v1/clouds", run="clouds", tag="scan")["values"]
    assert (cloud["caption"], daemon.request(cloud["url"])) == ("a point", (200, "\0" * 11 + "@"))


def test_the_new_rule_raises_one_alert_which_is_a_finding_too(shared_lab, daemon):
    shared_lab.train(
        'run = caboose.init("rule")\nfor step in range(3): run.log({"loss": -1}, step); run.flush(60)'
    )
    assert [each["kind"] for each in daemon.get("/api/v1/alerts", run="rule")["alerts"]] == ["negative_loss"]
    assert (
        "negative_loss at step 0: The loss of rule" in daemon.get("/api/v1/diagnosis", run="rule")["text"][-1]
    )


def test_the_new_reading_is_in_the_api_and_the_metrics(daemon):
    eventually(lambda: "hardware/swap/used_gib" in daemon.request("/api/v1/hardware")[1])
    eventually(lambda: "\ncaboose_host_swap_used_bytes " in daemon.request("/metrics")[1])


def test_the_new_make_of_gpu_is_in_the_metrics(daemon):
    eventually(lambda: 'gpu_power_watts{gpu="0",uuid="acme-1"} 250' in daemon.request("/metrics")[1])


def test_the_new_adapter_logs_metrics_config_and_outcome(shared_lab, extended, daemon):
    trainer = """
        from types import SimpleNamespace
        from caboose.integrations.some_framework import CabooseCallback

        trainer = SimpleNamespace(rank=0, world_size=1, settings={"lr": 0.1}, step=0, total_steps=2)
        callback = CabooseCallback("adapted")
        callback.on_start(trainer)
        for trainer.step in (1, 2):
            callback.on_step(trainer, {"loss": 1 / trainer.step})
        callback.on_end(trainer)
    """
    assert not shared_lab.train(trainer, extended).warnings
    assert daemon.await_state("adapted", "finished")["config"] == {"lr": 0.1}
    assert daemon.scalars("adapted", "loss") == [(1, 1), (2, 0.5)]
