"""CUDA tensors on a real GPU, where any synchronising call is an error."""

import time

import pytest
import torch

from caboose._recording import gpu_copies
from caboose.testing import MemoryRun

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]


@pytest.fixture(autouse=True)
def fresh_buffer(monkeypatch):
    """The stand-in's tests leave memory that is not pinned."""
    monkeypatch.setattr(gpu_copies, "_buffer", {})


def test_logging_does_not_synchronise_and_values_are_those_of_the_call(init, run, stored):
    loss, tokens = torch.zeros((), device="cuda"), torch.full((1,), 3, device="cuda")

    def train(run):
        loss.zero_()
        for step in range(1, 21):
            loss.add_(1)
            run.log({"loss": loss, "half": loss.bfloat16()}, step=step)
            run.add_losses({"ce": loss}, weight=tokens)
            run.log_losses(step)

    train(init("warm-up"))  # loading a kernel for the first time can wait
    torch.cuda.synchronize()
    torch.cuda.set_sync_debug_mode("error")
    try:
        torch.cuda._sleep(2_000_000_000)
        train(run)
        assert not torch.cuda.current_stream().query()
        with pytest.raises(RuntimeError, match="synchroniz"):
            loss.item()
    finally:
        torch.cuda.set_sync_debug_mode("default")

    points = stored(run)
    assert points["loss"] == points["half"] == points["loss/ce"] == [(step, step) for step in range(1, 21)]


def test_values_that_land_during_a_graph_capture_do_not_break_it(run, stored, report):
    count, graph, side = torch.zeros((), device="cuda"), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    run.log({"before": count + 5}, step=0)
    torch.cuda._sleep(200_000_000)
    run.log({"before": count + 6}, step=1)
    with torch.cuda.stream(side):
        graph.capture_begin()
        count += 1
        run.log({"captured": count}, step=1)
        time.sleep(1.5)  # for the sender to write the record and send a heartbeat
        graph.capture_end()
    for step in (1, 2):
        graph.replay()
        run.log({"replayed": count}, step=step)

    assert stored(run) == {"before": [(0, 5), (1, 6)], "replayed": [(1, 1), (2, 2)]}
    assert report(run)["dropped"] == {"left_on_accelerator": 1}


@pytest.mark.parametrize("call", ["log_image", "log_histogram", "log_audio"])
def test_media_do_not_synchronise_and_are_those_of_the_call(call):
    on_host = (torch.arange(2048.0) / 2048).reshape(1, 2, 1024)
    on_gpu = on_host.cuda()
    with MemoryRun() as run:
        getattr(run, call)("t", on_host, 0)
        getattr(run, call)("t", on_gpu, 1)  # loading a kernel for the first time can wait
        assert run.flush(60)
        torch.cuda.set_sync_debug_mode("error")
        try:
            torch.cuda._sleep(2_000_000_000)
            getattr(run, call)("t", on_gpu, 2)
            on_gpu.copy_(on_gpu.flip(2))
            assert not torch.cuda.current_stream().query()
        finally:
            torch.cuda.set_sync_debug_mode("default")
        first, *others = (each["value"] for each in run.records)
        assert others == [first] * 2
