import os
import uuid
from functools import partial

import pytest

from caboose._heartbeat.gpus import GpuWatcher
from caboose._shared.protocol import GpuView
from caboose_sidecar.hardware import monitor as monitor_module
from caboose_sidecar.hardware.source import Trainer, Watch
from caboose_sidecar.hardware.sources.amd import Amd
from caboose_sidecar.hardware.sources.gpus import GpuSource
from support.kernel_trees import amd_gpu, write
from support.lab import eventually

RUN = Watch("run")


@pytest.fixture
def root(tmp_path):
    """ROCm numbers these GPUs 1, 2, 0. Another maker's display adapter comes before them."""
    for number, node in enumerate((10, 2, 3)):
        amd_gpu(tmp_path, number, node)
    write(tmp_path / "sys/class/drm/card0/device", {"vendor": "0x1a03"})
    return tmp_path


def sample(root, view=None, same_gpus=True):
    return GpuSource(Amd(root)).sample({RUN: Trainer(1, view or GpuView(), same_gpus=same_gpus)})


def trainers_gpus(root, view, same_gpus=True):
    """By their places on the bus."""
    values = sample(root, view, same_gpus).runs[RUN]
    busy = (values.get(f"hardware/gpu{index}/utilization_percent") for index in range(4))
    return {index: each / 10 - 1 for index, each in enumerate(busy) if each}


def as_torch_says(unique_id):
    return str(uuid.UUID(bytes=unique_id.encode()))


def test_every_reading_arrives_in_its_unit(root):
    found = sample(root)
    assert {tag.split("/")[2]: value for tag, value in found.host.items() if "/gpu1/" in tag} == {
        "utilization_percent": 20,
        "dram_busy_percent": 7,
        "memory_used_gib": 48,
        "memory_total_gib": 192,
        "memory_percent": 25,
        "power_watts": 420,
        "power_limit_watts": 750,
        "temperature_celsius": 61.5,
        "sm_clock_mhz": 2100,
        "ecc_corrected_count": 12,
        "ecc_uncorrected_count": 0,
    }
    assert (found.detail, found.unavailable) == ("Reading 3 AMD GPUs.", {})


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, [1, 2, 0]),
        ({"HIP": ""}, []),
        ({"HIP": "2, 0"}, [0, 1]),
        ({"HIP": "0,-1,1"}, [1]),
        ({"CUDA": "1"}, [2]),
        ({"HIP": "2", "CUDA": "1"}, [0]),
        ({"ROCR": "1,2"}, [2, 0]),
        ({"ROCR": "1,2", "HIP": "1"}, [0]),
        ({"ROCR": "GPU-00AB00CD00EF0002,0"}, [2, 1]),
    ],
)
def test_the_trainers_variables_choose_in_rocms_order(root, monkeypatch, variables, expected):
    for name in ("HIP", "ROCR", "CUDA"):
        monkeypatch.delenv(f"{name}_VISIBLE_DEVICES", raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(f"{name}_VISIBLE_DEVICES", value)
    assert trainers_gpus(root, GpuWatcher().view()) == dict(enumerate(expected))


def test_a_gpu_that_the_container_was_not_given_has_no_number(root):
    (root / "dev/dri/renderD136").unlink()
    assert trainers_gpus(root, GpuView()) == {0: 2, 1: 0}


def test_another_containers_gpus_are_matched_only_by_torchs_uuids(root):
    assert "once torch" in sample(root, GpuView(hip="0"), same_gpus=False).unavailable["run: hardware/gpu"]
    uuids = tuple(map(as_torch_says, ("ffffffffffffffff", "00ab00cd00ef0002")))
    assert trainers_gpus(root, GpuView(uuids, hip="0"), same_gpus=False) == {1: 2}


def test_models_with_no_id_are_matched_by_index(tmp_path):
    for number in range(2):
        amd_gpu(tmp_path, number, number + 1, unique_id=False)
    assert trainers_gpus(tmp_path, GpuView((str(uuid.UUID(int=0)),), hip="1")) == {0: 1}


def test_a_file_that_fails_or_holds_words_is_absent_and_the_rest_go_on(tmp_path):
    device = write(amd_gpu(tmp_path, 0, 1), {"mem_info_vram_total": "N/A"})
    (device / "gpu_busy_percent").unlink()
    (device / "gpu_busy_percent").mkdir()
    found = sample(tmp_path)
    missing = {
        f"hardware/gpu0/{name}" for name in ("utilization_percent", "memory_total_gib", "memory_percent")
    }
    assert found.unavailable.keys() == missing and not missing & found.host.keys()
    assert found.host["hardware/gpu0/power_watts"] == 420


def test_a_file_that_blocks_delays_no_other_source(root, start_monitor, monkeypatch):
    monkeypatch.setitem(monitor_module.GPU_MAKES, "amdgpu", partial(Amd, root))
    monitor = start_monitor()
    eventually(lambda: monitor.report().gpu_source == "amdgpu")
    (busy := root / "sys/class/drm/card1/device/gpu_busy_percent").unlink()
    os.mkfifo(busy)
    eventually(lambda: monitor.report().sources["amdgpu"].state == "slow")
    readings = monitor.report().readings
    assert "hardware/ram/used_gib" in readings and not any("gpu" in tag for tag in readings)
    with open(busy, "w"):
        busy.unlink()
    eventually(lambda: "hardware/gpu0/power_watts" in monitor.report().readings)


@pytest.mark.system
def test_beside_nvidias_gpus_a_processors_own_is_not_read(root, install_gpus, start_monitor, monkeypatch):
    monkeypatch.setitem(monitor_module.GPU_MAKES, "amdgpu", partial(Amd, root))
    install_gpus(gpus=1)
    monitor = start_monitor()
    eventually(lambda: monitor.report().gpu_source == "nvml" and monitor.samples > 5)
    assert not any("/gpu1/" in tag for tag in monitor.take_host_window())
