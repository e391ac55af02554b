import contextlib
import subprocess
import time

import psutil
import pytest

from caboose._shared.protocol import GpuView
from caboose_sidecar.hardware.monitor import Trainer
from caboose_sidecar.hardware.sources import nvidia
from support import fake_nvml
from support.lab import eventually

pytestmark = pytest.mark.system

POWER = "hardware/gpu1/power_watts"


def nvml(monitor):
    return monitor.report().sources["nvml"]


def has_ended(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(nvidia, "FIRST_BACKOFF_SECONDS", 0.05)


@pytest.mark.parametrize(
    ("fault", "state", "reason"),
    [
        (fake_nvml.refuse("power", gpu=1), "ok", "Not Supported"),
        (fake_nvml.refuse("power", gpu=1, code=999), "ok", "Unknown Error"),
        (fake_nvml.slow("power", seconds=5, gpu=1), "slow", "NVML"),
        (fake_nvml.hang("power", gpu=1), "slow", "has not answered"),
    ],
    ids=["refused", "unknown error", "slow", "hung"],
)
def test_one_bad_reading_is_absent_with_its_reason_and_the_rest_go_on(
    fault, state, reason, install_gpus, start_monitor, tmp_path
):
    install_gpus(fault)
    monitor = start_monitor()
    monitor.watch("run", Trainer(None, GpuView(visible="1")))
    health = eventually(lambda: POWER in (health := nvml(monitor)).unavailable and health)
    assert health.state == state and reason in health.unavailable[POWER]
    assert fake_nvml.struck(tmp_path)[0][0] == "power"

    eventually(lambda: monitor.take_window("run").get("hardware/run/energy_joules"))
    host, run = monitor.take_host_window(), monitor.take_window("run")
    assert POWER not in host and "hardware/gpu0/power_watts" not in run
    assert host["hardware/gpu2/power_watts"] == 300
    assert run["hardware/gpu0/temperature_celsius"] == 51


@pytest.mark.parametrize("quirk", ["FAKE_NVML_SIZING_SUCCEEDS", "FAKE_NVML_SAMPLES_GROW"])
def test_process_samples_that_cannot_be_sized_are_absent_and_no_fault(
    quirk, install_gpus, start_monitor, monkeypatch
):
    install_gpus()
    monkeypatch.setenv(quirk, "1")
    monitor = start_monitor()
    eventually(lambda: POWER in monitor.report().readings)
    assert nvml(monitor).state == "ok"
    assert not [tag for tag in monitor.report().readings if "busy_processes" in tag]


def test_a_hung_gpu_is_not_asked_again_and_its_old_readings_are_not_repeated(
    install_gpus, start_monitor, tmp_path
):
    install_gpus()
    monitor = start_monitor()
    eventually(lambda: POWER in monitor.report().readings)
    fake_nvml.set_faults(tmp_path, fake_nvml.hang("*", gpu=1))
    eventually(lambda: any("Not tried" in reason for reason in nvml(monitor).unavailable.values()))
    for _ in range(3):
        monitor.take_host_window()
        time.sleep(0.1)
    window = eventually(
        lambda: "hardware/gpu2/power_watts" in (window := monitor.take_host_window()) and window
    )
    assert not any(tag.startswith("hardware/gpu1/") for tag in window)
    assert len(fake_nvml.struck(tmp_path)) == 3


def test_a_lost_gpu_is_named_and_the_others_go_on(install_gpus, start_monitor):
    install_gpus(fake_nvml.lost(gpu=1))
    monitor = start_monitor()
    eventually(lambda: "hardware/gpu0/power_watts" in monitor.report().readings)
    health = nvml(monitor)
    assert (health.state, health.detail) == ("degraded", "gpu1: GPU is lost.")
    assert health.unavailable[POWER] == "GPU is lost"
    assert POWER not in monitor.take_host_window()


@pytest.mark.parametrize(
    ("fault", "state", "detail"),
    [
        (fake_nvml.crash("power"), "failed", "status -9"),
        (fake_nvml.lost(), "failed", "GPU is lost"),
        (fake_nvml.refuse("init", code=fake_nvml.VERSION_MISMATCH), "failed", "version mismatch"),
        (fake_nvml.refuse("init", code=fake_nvml.DRIVER_NOT_LOADED), "absent", "driver is not loaded"),
    ],
    ids=["crash", "all lost", "mismatch", "no driver"],
)
def test_nvml_is_started_again_after_a_failure(
    fault, state, detail, install_gpus, start_monitor, tmp_path, quick_retries
):
    install_gpus(fault)
    monitor = start_monitor()
    assert eventually(lambda: detail in (health := nvml(monitor)).detail and health).state == state
    fake_nvml.set_faults(tmp_path)
    eventually(lambda: POWER in monitor.report().readings)
    assert not any(psutil.pid_exists(pid) for _, pid in fake_nvml.struck(tmp_path))


def test_a_hung_start_holds_up_no_trainer_and_stop_leaves_no_child(install_gpus, start_monitor, tmp_path):
    install_gpus(fake_nvml.hang("init"))
    monitor = start_monitor()
    monitor.watch("run", Trainer(None, GpuView()))
    [(_, child)] = eventually(lambda: fake_nvml.struck(tmp_path))
    eventually(lambda: monitor.sampled("run"))
    assert "hardware/cpu/percent" in monitor.take_window("run")
    monitor.stop()
    assert not psutil.pid_exists(child)
    monitor.stop()


def test_the_wait_before_a_restart_doubles(install_gpus, tmp_path, monkeypatch):
    install_gpus(fake_nvml.crash("init"))
    now = 1.0
    monkeypatch.setattr(nvidia, "time", type("Clock", (), {"monotonic": staticmethod(lambda: now)}))
    started_at = []
    with contextlib.closing(nvidia.Nvidia()) as child:
        while now < 20:
            assert child.read().state == "failed"
            started_at += [now] * (len(fake_nvml.struck(tmp_path)) - len(started_at))
            now += 1
    assert started_at == [1, 2, 4, 8, 16]


def test_children_that_cannot_be_killed_do_not_pile_up(
    install_gpus, start_monitor, monkeypatch, quick_retries
):
    install_gpus(fake_nvml.hang("init"))
    monkeypatch.setattr(nvidia, "FIRST_ANSWER_SECONDS", 0.3)
    monkeypatch.setattr(nvidia, "EXIT_SECONDS", 0.01)
    # As in uninterruptible sleep, the signal has no effect. Stopping the child keeps it from leaving.
    spared = []
    monkeypatch.setattr(
        subprocess.Popen, "kill", lambda self: (psutil.Process(self.pid).suspend(), spared.append(self))
    )
    monitor = start_monitor()
    try:
        eventually(lambda: "stuck in the driver" in nvml(monitor).detail)
        assert nvml(monitor).state == "hung"
        assert len(spared) == nvidia.MAX_UNKILLABLE
    finally:
        monitor.stop()
        for process in spared:
            psutil.Process(process.pid).kill()
            process.wait()


def test_a_hung_child_dies_with_a_killed_daemon(install_gpus, script, tmp_path):
    install_gpus(fake_nvml.hang("init"))
    daemon = script("""
        from caboose_sidecar.hardware.monitor import HardwareMonitor
        HardwareMonitor(1).start()
        pause()
    """)
    [(_, child)] = eventually(lambda: fake_nvml.struck(tmp_path))
    daemon.kill()
    eventually(lambda: has_ended(child))


def test_the_users_modules_do_not_shadow_the_childs(install_gpus, start_monitor, tmp_path, monkeypatch):
    install_gpus()
    for module in ("pynvml", "json"):
        (tmp_path / f"{module}.py").write_text("raise SystemExit(1)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", ".")
    monitor = start_monitor()
    assert eventually(lambda: monitor.report().readings.get(POWER)).value == 200
