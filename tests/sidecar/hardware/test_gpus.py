import time

import pytest

from caboose._shared.protocol import GpuView
from caboose_sidecar.hardware.monitor import Trainer
from support import fake_nvml
from support.lab import eventually

pytestmark = pytest.mark.system

ENERGY_TAG = "hardware/run/energy_joules"

LINK_RATES = {"pcie_sent": 100, "pcie_received": 200, "nvlink_sent": 300, "nvlink_received": 400}


@pytest.fixture
def window_with():
    """Takes a run's windows until one has the tag."""

    def take(monitor, key, tag):
        return eventually(lambda: tag in (window := monitor.take_window(key)) and window)

    return take


def under(values, subject):
    prefix = f"hardware/{subject}/"
    return {tag.removeprefix(prefix): value for tag, value in values.items() if tag.startswith(prefix)}


def latest(monitor):
    return {tag: reading.value for tag, reading in monitor.report().readings.items()}


def test_every_reading_of_every_gpu_arrives_in_its_unit(install_gpus, start_monitor):
    install_gpus()
    monitor = start_monitor(interval=0.3)
    eventually(lambda: "hardware/gpu3/sm_active_percent" in latest(monitor))
    window = monitor.take_host_window()
    for gpu in range(4):
        values = under(window, f"gpu{gpu}")
        assert values.pop("energy_joules") > 1e6
        for link in LINK_RATES:
            assert values.pop(f"{link}_mib_per_second") > 0
        assert values == fake_nvml.readings(gpu)
    assert window["hardware/gpu/utilization_percent"] == 25
    for link, rate in LINK_RATES.items():
        tag, expected = f"hardware/gpu0/{link}_mib_per_second", pytest.approx(rate, rel=0.1)
        eventually(lambda tag=tag, expected=expected: latest(monitor).get(tag) == expected)

    report = monitor.report()
    assert [(gpu.index, gpu.uuid) for gpu in report.gpus] == [(n, fake_nvml.uuid(n)) for n in range(4)]
    assert report.sources["nvml"].unavailable == {}


def test_an_old_driver_is_read_through_the_older_calls(install_gpus, start_monitor):
    install_gpus(gpus=2, old_driver=True)
    monitor = start_monitor()
    values = eventually(lambda: under(latest(monitor), "gpu1"))
    for name in ("memory_used_gib", "temperature_celsius", "throttled_power_percent"):
        assert values[name] == fake_nvml.readings(1)[name]
    assert values["pcie_received_mib_per_second"] == 200
    eventually(lambda: monitor.report().sources["nvml"].state == "ok")
    unavailable = under(monitor.report().sources["nvml"].unavailable, "gpu1")
    assert unavailable["memory_reserved_gib"] == unavailable["sm_active_percent"] == "Function Not Found"


def test_each_run_shows_its_trainers_gpus_not_the_daemons(install_gpus, start_monitor, monkeypatch):
    install_gpus()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    cases = {
        GpuView(visible="2"): [2],
        GpuView(visible="3,1"): [3, 1],
        GpuView(visible=""): [],
        GpuView(): [0, 1, 2, 3],
        GpuView(visible=fake_nvml.uuid(1)): [1],
        GpuView(uuids=(fake_nvml.uuid(3).removeprefix("GPU-"),), visible="0"): [3],
    }
    monitor = start_monitor()
    for view in cases:
        monitor.watch(repr(view), Trainer(None, view))
    eventually(lambda: "hardware/gpu0/sm_active_percent" in latest(monitor))
    for view, gpus in cases.items():
        window = monitor.take_window(repr(view))
        watts = [fake_nvml.readings(gpu)["power_watts"] for gpu in gpus]
        expected = {f"hardware/gpu{index}/power_watts": value for index, value in enumerate(watts)}
        if gpus:
            expected["hardware/gpu/power_watts"] = sum(watts) / len(watts)
        assert {tag: value for tag, value in window.items() if tag.endswith("/power_watts")} == expected
        assert (ENERGY_TAG in window) == bool(gpus)


def test_a_changed_view_does_not_blend_two_gpus_under_one_tag(install_gpus, start_monitor):
    install_gpus()
    monitor = start_monitor()
    monitor.watch("run", Trainer(None, GpuView()))
    eventually(lambda: "hardware/gpu0/sm_active_percent" in latest(monitor))
    monitor.watch("run", Trainer(None, GpuView(visible="2")))
    monitor.watch("witness", Trainer(None, GpuView()))
    eventually(lambda: ENERGY_TAG in monitor.take_window("witness"))
    window = monitor.take_window("run")
    assert window["hardware/gpu0/power_watts"] == 300
    assert under(window, "gpu1") == {}


def test_energy_counts_the_runs_gpus_from_its_start(install_gpus, start_monitor, window_with):
    install_gpus()
    monitor = start_monitor()
    eventually(lambda: monitor.report().gpus)
    began = time.monotonic()
    monitor.watch("run", Trainer(None, GpuView(visible="3,1")))
    window_with(monitor, "run", ENERGY_TAG)
    eventually(lambda: monitor.take_window("run").get(ENERGY_TAG, 0) > 200)
    window = window_with(monitor, "run", ENERGY_TAG)
    assert window[ENERGY_TAG] <= (400 + 200) * (time.monotonic() - began)
    assert window[ENERGY_TAG] == window["hardware/gpu0/energy_joules"] + window["hardware/gpu1/energy_joules"]


def test_a_runs_energy_is_absent_while_a_gpu_withholds_its_share(install_gpus, start_monitor, window_with):
    install_gpus(fake_nvml.refuse("energy", gpu=1), gpus=2)
    monitor = start_monitor()
    monitor.watch("run", Trainer(None, GpuView()))
    assert ENERGY_TAG not in window_with(monitor, "run", "hardware/gpu0/energy_joules")


def test_an_unknown_order_leaves_the_runs_gpus_out_with_the_reason(install_gpus, start_monitor):
    install_gpus(mixed=True)
    monitor = start_monitor()
    monitor.watch("run", Trainer(None, GpuView(visible="1")))
    reason = eventually(lambda: monitor.report().sources["nvml"].unavailable.get("run: hardware/gpu"))
    assert "CUDA_DEVICE_ORDER=PCI_BUS_ID" in reason
    eventually(lambda: "hardware/gpu1/power_watts" in latest(monitor))
    assert not any("gpu" in tag for tag in monitor.take_window("run"))


def test_a_mig_instance_has_its_own_memory_and_its_gpus_power(install_gpus, start_monitor, window_with):
    install_gpus(mig=True)
    monitor = start_monitor()
    monitor.watch("run", Trainer(None, GpuView(visible=fake_nvml.uuid(0, instance=2))))
    values = under(window_with(monitor, "run", "hardware/gpu0/power_watts"), "gpu0")
    assert (values["memory_used_gib"], values["memory_total_gib"], values["power_watts"]) == (0.5, 10, 100)


def test_a_forbidden_gpu_is_skipped_as_cuda_skips_it(install_gpus, start_monitor, window_with):
    install_gpus(fake_nvml.refuse("handle", gpu=0, code=fake_nvml.NO_PERMISSION))
    monitor = start_monitor()
    monitor.watch("run", Trainer(None, GpuView(visible="0")))
    assert window_with(monitor, "run", ENERGY_TAG)["hardware/gpu0/power_watts"] == 200
    assert [gpu.index for gpu in monitor.report().gpus] == [1, 2, 3]
