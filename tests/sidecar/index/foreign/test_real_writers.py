"""What torch, tensorboardX and TensorFlow wrote, against what TensorBoard's own readers make of it."""

import sys
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.tag_types import TENSORS
from tensorboard.util.tensor_util import make_ndarray

from support.lab import strict_json
from support.tensorboard_readers import each_reader

pytestmark = pytest.mark.framework

WRITERS = Path(__file__).with_name("writers.py")
TENSORFLOW = Path(sys.prefix, "tensorflow/bin/python")
OFFLINE = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1", "KERAS_BACKEND": "tensorflow"}


@pytest.fixture(scope="module")
def daemon(shared_lab):
    assert TENSORFLOW.exists(), "`make test-all` installs TensorFlow"
    env = {**OFFLINE, "KERAS_HOME": shared_lab.root / "keras"}
    writers = [
        shared_lab.spawn([sys.executable, WRITERS, shared_lab.logdir, "pytorch", "tensorboard_x"], env),
        shared_lab.spawn([TENSORFLOW, WRITERS, shared_lab.logdir, "tensorflow"], env),
    ]
    for writer in writers:
        writer.finish()
    (shared_lab.logdir / "torch/new style").rename(shared_lab.root / "elsewhere")
    (shared_lab.logdir / "torch/new style").symlink_to(shared_lab.root / "elsewhere")
    return shared_lab.serve()


@pytest.fixture(scope="module")
def runs(daemon):
    return {run["name"]: run for run in daemon.get("/api/v1/runs")["runs"]}


@pytest.fixture(scope="module")
def readers(shared_lab, daemon):
    with each_reader(shared_lab.logdir) as readers:
        yield readers


def everything_in(directory):
    """By TensorBoard's Python reader, with nothing sampled or purged."""
    events = EventAccumulator(str(directory), size_guidance={TENSORS: 0}, purge_orphaned_data=False).Reload()
    for tag, metadata in events.summary_metadata.items():
        if (plugin := metadata.plugin_data.plugin_name) in ("scalars", "text"):
            points = sorted(events.Tensors(tag), key=lambda each: (each.step, each.wall_time))
            yield plugin, tag, points


def test_the_runs_and_tags_are_those_of_tensorboards_server(daemon, runs, readers):
    server = readers["python"]
    assert set(runs) == {name for name in server.get("/data/runs") if not name.startswith("_hardware/")}
    assert {"tf/keras/train", "tf/keras/validation", "torch/plain/pair_a", "torch/new style"} < set(runs)
    for name in runs:
        for kind in ("scalars", "text", "images", "histograms", "audio"):
            assert daemon.tags(name)[kind] == sorted(server.get(f"/data/plugin/{kind}/tags").get(name, [])), (
                name
            )


def test_every_point_and_text_is_there_exactly(shared_lab, daemon, runs):
    compared = 0
    for name in runs:
        for plugin, tag, points in everything_in(shared_lab.logdir / name):
            found = daemon.get(f"/api/v1/{plugin}", run=name, tag=tag, history="all")
            assert found["steps"] == [each.step for each in points], (name, tag)
            assert found["times"] == [each.wall_time for each in points], (name, tag)
            compared += len(points)
            if tag.endswith("bfloat16"):  # which TensorBoard cannot read without TensorFlow
                assert found["values"] == [3.0]
                continue
            tensors = [make_ndarray(each.tensor_proto) for each in points]
            if plugin == "scalars":
                assert [repr(float(each)) for each in found["values"]] == [
                    repr(float(each)) for each in tensors
                ]
            elif tensors[0].size == 1:
                assert found["values"] == [each.item().decode() for each in tensors]
    assert compared > 18_000
    assert daemon.get("/status")["daemon"]["problems"] == []


def test_each_sound_of_a_batch_is_served(daemon):
    sounds = daemon.get("/api/v1/audio", run="tf/eager", tag="sound")["values"]
    assert [(each["rate"], each["channels"], each["seconds"]) for each in sounds] == [(80, 2, 0.5)] * 3


def test_double_precision_stays_double(daemon):
    assert daemon.scalars("torch/new style", "double", start=1, end=1) == [(1, 1 / 3)]
    assert daemon.scalars("torch/new style", "single", start=1, end=1) == [(1, float(np.float32(1 / 3)))]


def test_a_tensor_of_several_strings_is_a_table(daemon):
    assert daemon.texts("tf/eager", "list") == [(1, {"columns": [""], "rows": [["a"], ["b"]]})]
    assert daemon.texts("tf/eager", "grid") == [(1, {"columns": ["", ""], "rows": [["a", "b"], ["c", "d"]]})]


def test_values_after_a_tags_first_need_no_metadata(shared_lab, daemon):
    (file,) = shared_lab.event_files("tf/first only")
    assert file.read_bytes().count(b"scalars") == 3
    assert daemon.scalars("tf/first only", "loss") == [(step, step / 4) for step in range(100)]
    assert daemon.texts("tf/first only", "note") == [(step, f"at {step}") for step in range(100)]


@pytest.mark.parametrize("logger", ["torch", "x"])
def test_purge_step_hides_what_the_accumulator_drops_and_nothing_else_hides(daemon, runs, readers, logger):
    for name, count in ((f"{logger}/purged", 120), (f"{logger}/repeated", 170)):
        for tag in ("loss", "earlier"):
            assert daemon.scalars(name, tag) == sorted(readers["accumulator"].scalars(name, tag))
        assert len(daemon.scalars(name, "loss")) == count
    assert daemon.texts(f"{logger}/purged", "note/text_summary") == []
    assert (runs[f"{logger}/purged"]["step"], runs[f"{logger}/repeated"]["step"]) == (119, 149)


@pytest.mark.parametrize("logger", ["torch", "x"])
def test_purge_step_hides_nothing_of_a_writer_that_logs_on_beside_it(daemon, runs, readers, logger):
    name = f"{logger}/two writers"
    assert daemon.scalars(name, "train") == [(step, 1) for step in range(100, 200)]
    assert daemon.scalars(name, "train") == readers["rust"].scalars(name, "train")
    assert runs[name]["step"] == 199


@pytest.mark.parametrize("logger", ["torch", "x"])
def test_hyperparameters_are_their_directorys_config(runs, logger):
    (run,) = (run for name, run in runs.items() if name.startswith(f"{logger}/") and run["config"])
    assert run["config"] == {"lr": 0.25, "name": "x", "fast": True, "clip": "Infinity"}


def test_a_run_is_unknown_with_its_step_and_time(shared_lab, daemon, runs):
    run = runs["tf/first only"]
    last = daemon.get("/api/v1/scalars", run=run["name"], tag="a")["times"][-1]
    assert (run["state"], run["step"], run["last_seen"], run["ranks"]) == ("unknown", 99, last, [])
    assert "tf/keras/train" in shared_lab.cli("status").output
    assert "do not say whether it has ended" in shared_lab.cli("watch", run["name"], code=1).output


def test_export_gives_what_the_api_does_with_an_index_of_its_own(shared_lab, daemon, runs):
    exported = {}
    command = shared_lab.cli(
        "export", "--format", "jsonl", env={"CABOOSE_CACHE_DIR": shared_lab.root / "other"}
    )
    for row in map(strict_json, command.output.splitlines()):
        exported.setdefault((row["run"], row["kind"], row["tag"]), []).append((row["step"], row["value"]))
    served = {
        (name, "scalar", tag): daemon.scalars(name, tag)
        for name in runs
        for tag in daemon.tags(name)["scalars"]
    }
    served |= {
        (name, "text", tag): daemon.texts(name, tag) for name in runs for tag in daemon.tags(name)["text"]
    }
    assert exported == {key: points for key, points in served.items() if points}
    assert command.said == ""
