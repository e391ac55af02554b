"""The figures that a trainer reads of itself, and what the daemon makes of them."""

import os
import sys
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Raw, json

from caboose._heartbeat.gpus import allocator
from caboose._heartbeat.process_stats import StatsReader
from caboose._shared.protocol import GpuView
from caboose_sidecar.hardware import monitor as monitor_module
from caboose_sidecar.hardware.heartbeat import heartbeat_values
from caboose_sidecar.hardware.monitor import HardwareMonitor, Trainer
from support.cgroups import GIB
from support.lab import eventually

ELSEWHERE = Trainer(None, GpuView(), same_host=False)
HALF_FULL = Raw(b'{"cgroup": {"memory": {"used": 1, "limit": 2}}, "of_a_later_client": 1}')


def own_gpu_figures():
    reader = StatsReader()
    reader.stats(0, ending=False)
    allocator.read_if_requested()  # as a logging call does
    stats = reader.stats(1, ending=False)
    allocator.memory, allocator._is_requested = (), False
    values = heartbeat_values(Raw(json.encode(stats)), with_process=False)
    return {tag.removeprefix("hardware/"): value for tag, value in values.items() if "/gpu" in tag}


@pytest.mark.parametrize(
    ("started", "backend"), [(True, "native"), (False, "native"), (True, "cudaMallocAsync")]
)
def test_torchs_allocator_is_read_only_where_that_touches_no_gpu(monkeypatch, started, backend):
    asked = []

    def books(index):
        asked.append(index)
        held = {"allocated_bytes": index * GIB, "reserved_bytes": index * 2 * GIB}
        return {name: {"all": {"current": amount}} for name, amount in held.items()}

    cuda = SimpleNamespace(
        is_initialized=lambda: started,
        get_allocator_backend=lambda: backend,
        device_count=lambda: 2,
        memory_stats_as_nested_dict=books,
    )
    monkeypatch.setitem(sys.modules, "torch.cuda", cuda)
    figures = own_gpu_figures()
    if started and backend == "native":
        held = {"torch_allocated_gib": 1, "torch_reserved_gib": 2}
        assert figures == {f"{gpu}/{name}": held[name] for gpu in ("gpu1", "gpu") for name in held}
    else:
        assert (figures, asked) == ({}, [])


@pytest.mark.gpu
def test_the_allocators_figures_are_torchs_own():
    import torch

    if not torch.cuda.is_available():
        pytest.skip("no NVIDIA GPU")
    held = torch.empty(GIB // 4, dtype=torch.uint8, device="cuda:0")
    figures = own_gpu_figures()
    assert figures["gpu0/torch_allocated_gib"] * GIB == torch.cuda.memory_allocated(0) >= held.numel()
    assert figures["gpu0/torch_reserved_gib"] * GIB == torch.cuda.memory_reserved(0)


def test_a_reading_is_taken_once_a_second_with_few_system_calls(monkeypatch):
    reader = StatsReader()
    first = reader.stats(100, ending=False)
    calls = []
    for name in ("open", "read", "pread", "stat"):
        real = getattr(os, name)
        monkeypatch.setattr(
            os, name, lambda *args, _name=name, _real=real: calls.append(_name) or _real(*args)
        )
    assert reader.stats(100.9, ending=False) is first and calls == []
    assert reader.stats(101, ending=False).process.cpu_percent >= 0
    assert set(calls) == {"pread"} and len(calls) <= 10


def test_the_sender_imports_nothing_and_importing_caboose_loads_none_of_this(lab):
    source = """
        import threading
        late = {"caboose._heartbeat.process_stats", "caboose._shared.cgroup", "caboose._config.ray"}
        tell(sorted(late & sys.modules.keys()))
        def note(event, arguments):
            if event == "import" and threading.get_ident() != threading.main_thread().ident:
                tell(arguments[0])
        sys.addaudithook(note)
        run = caboose.init("r")
        process_stats = sys.modules["caboose._heartbeat.process_stats"]
        tell(run.flush(60) and process_stats.stats_reader(os.getpid())._stats is not None)
    """
    assert lab.train(source).output.split() == ["[]", "True"]


def test_a_silent_trainers_figures_are_absent_not_repeated(monkeypatch):
    monkeypatch.setattr(monitor_module, "FRESH_SECONDS", 0.2)
    monitor = HardwareMonitor(600)
    monitor.watch("r", ELSEWHERE)
    monitor.hear("r", HALF_FULL)
    assert monitor.take_window("r")["hardware/cgroup/memory_percent"] == 50
    eventually(lambda: monitor.hear("r", Raw(b"null")) or monitor.take_window("r") == {})
    assert "silent" in monitor.report().sources["heartbeat"].unavailable["r: heartbeat"]


@pytest.mark.parametrize(
    "figures",
    [
        b'"text"',
        b'{"cgroup": {"memory": {"used": 1, "limit": 0}}}',
        b'{"cgroup": {"oom_kills": -1}}',
        b'{"cgroup": {"cpu_percent": 1e999}}',
        b'{"process": {"rss": 1' + b"0" * 400 + b"}}",
        b'{"allocator": [' + b"[1, 1]," * 1000 + b"[1, 1]]}",
    ],
    ids=lambda figures: figures[:40].decode(),
)
def test_malformed_figures_are_left_out_with_the_reason(figures):
    monitor = HardwareMonitor(600)
    monitor.watch("r", ELSEWHERE)
    monitor.hear("r", Raw(figures))
    assert monitor.take_window("r") == {}
    assert "malformed" in monitor.report().sources["heartbeat"].unavailable["r: heartbeat"]
    monitor.hear("r", HALF_FULL)
    assert "r: heartbeat" not in monitor.report().sources["heartbeat"].unavailable


@given(st.lists(st.integers(-1, 1 << 64) | st.floats(allow_nan=False), min_size=5, max_size=5))
def test_whatever_numbers_are_sent_those_taken_are_finite_and_not_negative(numbers):
    used, limit, cores, percent, rss = numbers
    for figures in (
        {"cgroup": {"memory": {"used": used, "limit": limit}}},
        {"cgroup": {"cpu_limit": cores, "cpu_percent": percent}},
        {"process": {"rss": rss}, "allocator": [[used, limit]]},
    ):
        monitor = HardwareMonitor(600)
        monitor.watch("r", ELSEWHERE)
        monitor.hear("r", Raw(json.encode(figures)))
        assert all(0 <= value < 1e30 for value in monitor.take_window("r").values())
