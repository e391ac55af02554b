"""GPU tensors, played by a stand-in whose copies land only when the test lets the device run."""

import gc
import threading
import weakref

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from caboose._recording import gpu_copies
from caboose._shared.media import histogram
from caboose.testing import MemoryRun
from support.lab import PATIENCE, eventually
from support.stand_in_gpu import Device

pytestmark = pytest.mark.framework


@pytest.fixture
def gpu(monkeypatch, init):
    device = Device(monkeypatch.setattr)
    yield device
    device.run()


def test_a_call_returns_before_the_device_has_run_and_the_value_follows_unasked(gpu, run, daemon):
    run.log({"loss": gpu.tensor(0.5), "lr": 0.1}, step=1)
    assert gpu.queued == 1 and not run.flush(0.2)
    eventually(lambda: daemon.scalars(run.name, "lr") == [(1, 0.1)])
    assert "loss" not in daemon.tags(run.name)["scalars"]

    gpu.run()
    eventually(lambda: daemon.scalars(run.name, "loss") == [(1, 0.5)])
    assert gpu.threads == {threading.get_ident()}  # any other thread's CUDA call would break a graph capture


def test_progress_does_not_wait_for_a_count_of_tokens(gpu, run, daemon):
    run.progress(3, 10, tokens=gpu.tensor(2**40, torch.int64))
    assert (gpu.queued, run.step) == (1, 3)
    gpu.run()
    assert run.flush(PATIENCE) and daemon.run(run.name)["ranks"][0]["progress"]["train"]["total"] == 10


def test_the_value_is_exact_and_of_the_call_and_its_graph_is_freed(gpu, run, stored):
    weight = gpu.tensor(2.0).requires_grad_()
    loss = weight * 3
    values = {
        "loss": loss,
        "half": gpu.tensor([[1.5]], torch.bfloat16),
        "tokens": gpu.tensor(2**40 + 1, torch.int64),
    }
    run.log(values | {f"many/{n}": gpu.tensor(float(n)) for n in range(40)}, step=1)
    loss /= 4
    alive = weakref.ref(loss), weakref.ref(weight)
    del loss, weight, values
    gc.collect()
    assert [each() for each in alive] == [None, None]

    gpu.run()
    expected = {"loss": 6, "half": 1.5, "tokens": 2**40 + 1} | {f"many/{n}": n for n in range(40)}
    assert stored(run) == {tag: [(1, value)] for tag, value in expected.items()}


def test_a_plain_number_does_not_overtake_its_tags_tensor_in_the_file(gpu, run, shared_lab):
    for step in range(12):
        run.log({"x": gpu.tensor(float(step)) if step in (3, 7) else step}, step=step)
    gpu.run()
    assert run.flush(PATIENCE)
    points = EventAccumulator(str(shared_lab.logdir / run.name)).Reload().Scalars("x")
    assert [(point.step, point.value) for point in points] == [(step, step) for step in range(12)]


def test_losses_and_weights_on_the_device_fall_into_the_right_windows(gpu, run, stored):
    run.add_losses({"ce": gpu.tensor(1.0)}, weight=gpu.tensor(3, torch.int64))
    run.add_losses({"ce": 5.0, "kl": 2.0})
    run.log_losses(1)
    run.add_losses({"ce": gpu.tensor(float("nan"))}, weight=gpu.tensor(0.0))
    run.add_losses({"ce": 7.0})
    run.progress(2)
    assert not run.close(0)

    gpu.run()
    assert stored(run) == {
        "loss/ce": [(1, 2), (2, 7)],
        "loss/kl": [(1, 0.5)],
        "loss/total": [(1, 2.5), (2, 7)],
    }


def test_flush_and_state_dict_wait_for_the_device(gpu, run, stored):
    run.add_losses({"ce": gpu.tensor(4.0)})
    threading.Timer(0.2, gpu.run).start()
    assert run.state_dict()["losses"] == {"": {"weight": 1, "sums": {"ce": 4, "total": 4}}}

    run.log({"x": gpu.tensor(1.0)}, step=1)
    threading.Timer(0.2, gpu.run).start()
    assert stored(run) == {"x": [(1, 1)]}


def test_a_device_that_stalls_costs_bounded_memory_and_counted_drops(gpu, run, stored, report, warnings):
    value = gpu.tensor(1.0)
    for step in range(gpu_copies.BLOCKS + 10):
        run.log({"x": value}, step=step)
    gpu.run()
    assert report(run)["dropped"] == {"left_on_accelerator": 10}
    assert len(warnings()) == 1

    run.log({"x": value}, step=10_000)
    gpu.run()
    assert len(stored(run)["x"]) == gpu_copies.BLOCKS + 1


def test_during_a_graph_capture_nothing_is_queued(gpu, run, report, warnings):
    gpu.capturing = True
    run.log({"x": gpu.tensor(1.0), "many": gpu.tensor([1.0, 2.0])}, step=1)
    assert gpu.queued == 0
    assert report(run)["dropped"] == {"left_on_accelerator": 1, "unsupported_value": 1}
    assert any("CUDA graph" in warning for warning in warnings())


def test_a_thinned_step_touches_no_device(gpu, init):
    init(log_every=10).log({"x": gpu.tensor(1.0)}, step=1)
    assert gpu.queued == 0


def test_a_device_that_never_delivers_does_not_hide_the_failure(train, daemon, name):
    source = """
        from support.stand_in_gpu import Device
        gpu, run = Device(), caboose.init()
        run.log({"x": gpu.tensor(1.0)}, step=1); gpu.run()
        run.log({"x": gpu.tensor(2.0)}, step=2)
        run.log({"x": 3}, step=3)
        raise RuntimeError("an illegal memory access was encountered")
    """
    train(source, {"PYTHONPATH": Device.IMPORT_ROOT}, code=1)
    report = daemon.await_state(name, "failed")
    assert report["dropped"] == {"left_on_accelerator": 1}
    assert daemon.scalars(name, "x") == [(1, 1), (3, 3)]


def test_a_plain_number_does_not_wait_for_another_tags_tensor(gpu, run, daemon, stored):
    run.log({"a": gpu.tensor(1.0)}, step=1)
    gpu.run()
    assert stored(run) == {"a": [(1, 1)]}
    run.log({"z": gpu.tensor(1.0)}, step=2)
    run.log({"a": 5.0}, step=2)
    eventually(lambda: daemon.scalars(run.name, "a") == [(1, 1), (2, 5)])
    assert gpu.queued == 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64], ids=str)
@pytest.mark.parametrize("call", ["log_image", "log_histogram", "log_audio"])
def test_media_wait_for_no_device_keep_their_order_and_are_as_from_the_host(gpu, call, dtype, monkeypatch):
    monkeypatch.setattr(histogram, "_GPU_CHUNK", 7)
    numbers = (torch.arange(24).reshape(1, 2, 12) ** 2 // 3).tolist()
    on_gpu = gpu.tensor(numbers, dtype)
    with MemoryRun() as run:
        getattr(run, call)("t", on_gpu, 1)
        on_gpu.zero_()
        getattr(run, call)("t", torch.tensor(numbers, dtype=dtype), 2)
        assert gpu.queued and not run.flush(0)
        gpu.run()
        first, second = run.records
        assert (first["step"], second["step"], run.dropped) == (1, 2, {})
        assert first["value"] == second["value"]


@pytest.mark.parametrize("finite", [[], [2.0], [2.0, 4.0]])
def test_a_histogram_from_the_device_tells_of_its_nans(gpu, run, daemon, finite):
    run.log_histogram("w", gpu.tensor([*finite, torch.nan, torch.inf]), 1)
    gpu.run()
    assert run.flush(PATIENCE)
    [alert] = daemon.get("/api/v1/alerts", run=run.name)["alerts"]
    assert alert["message"].startswith("w became NaN at step 1") and gpu.threads == {threading.get_ident()}
    if finite:
        [bins] = daemon.get("/api/v1/histograms", run=run.name, tag="w")["values"]
        assert (sum(bins["counts"]), bins["edges"][-1], bins["non_finite"]) == (len(finite), finite[-1], 2)


def test_pinned_memory_has_a_limit_and_is_freed_by_a_later_call(gpu, monkeypatch):
    monkeypatch.setattr(gpu_copies, "_MOST_PINNED_BYTES", 100)
    monkeypatch.setattr(gpu_copies, "_whole_copies", set())
    image = gpu.tensor([[0.5] * 4] * 4)
    with MemoryRun() as run:
        for step in range(3):
            run.log_image("fits", image, step)
            run.log_image("surplus", image, step)
            gpu.run()
            assert run.flush(PATIENCE)
    assert [each["tag"] for each in run.records if "tag" in each] == ["fits"] * 3
    assert run.dropped == {"left_on_accelerator": 3}
