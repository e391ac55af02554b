import os
import time
from collections import namedtuple
from types import SimpleNamespace

import psutil
import pytest

from caboose_sidecar.hardware.sources import host
from caboose_sidecar.hardware.sources.host import HostSource
from caboose_sidecar.readings import GIB, MIB
from support.kernel_trees import write


def test_the_first_sample_has_ram_and_no_made_up_rate():
    values = HostSource().sample({}).host
    assert {tag.split("/")[1] for tag in values} == {"ram"}
    total = values["hardware/ram/used_gib"] + values["hardware/ram/available_gib"]
    assert total == pytest.approx(psutil.virtual_memory().total / GIB)


def test_cpu_is_the_busy_share_between_samples_and_absent_when_no_tick_passed(monkeypatch):
    times = namedtuple("times", "user idle iowait guest")
    readings = iter([times(100, 100, 10, 5), times(103, 106, 11, 7), times(103, 106, 11, 7)])
    monkeypatch.setattr(psutil, "cpu_times", lambda: next(readings))
    source = HostSource()
    _, second, third = (source.sample({}).host for _ in range(3))
    assert second["hardware/cpu/percent"] == pytest.approx(30)
    assert second["hardware/cpu/iowait_percent"] == pytest.approx(10)
    assert "hardware/cpu/percent" not in third


def test_traffic_is_counted_once_and_a_new_device_brings_no_spike(tmp_path, monkeypatch):
    for device in ("block/sda", "block/sdb"):
        (tmp_path / device / "device").mkdir(parents=True)
    state = SimpleNamespace(now=1.0, disks={"sda": 0, "sda1": 0, "md0": 0}, cards={"lo": 0, "eth0": 0})

    def counters(mib_by_name, first, second):
        return {name: SimpleNamespace(**{first: n * MIB, second: 2 * n * MIB}) for name, n in mib_by_name}

    monkeypatch.setattr(host, "time", SimpleNamespace(monotonic=lambda: state.now))
    monkeypatch.setattr(
        psutil, "disk_io_counters", lambda **_: counters(state.disks.items(), "read_bytes", "write_bytes")
    )
    monkeypatch.setattr(
        psutil, "net_io_counters", lambda **_: counters(state.cards.items(), "bytes_recv", "bytes_sent")
    )
    source = HostSource(sysfs=tmp_path)
    source.sample({})
    state.now = 3.0
    state.disks = {"sda": 10, "sda1": 10, "md0": 10, "sdb": 9000}
    state.cards = {"lo": 500, "eth0": 6}
    assert {tag: value for tag, value in source.sample({}).host.items() if tag.endswith("second")} == {
        "hardware/disk/read_mib_per_second": 5,
        "hardware/disk/write_mib_per_second": 10,
        "hardware/network/received_mib_per_second": 3,
        "hardware/network/sent_mib_per_second": 6,
    }


def test_an_unreadable_subject_is_explained_and_the_rest_go_on(monkeypatch):
    def missing(**_):
        raise FileNotFoundError("no /proc/diskstats")

    monkeypatch.setattr(psutil, "disk_io_counters", missing)
    sample = HostSource().sample({})
    assert sample.unavailable["hardware/disk"] == "no /proc/diskstats"
    assert "hardware/ram/used_gib" in sample.host


def pressures(sample):
    return {tag.split("/")[2]: value for tag, value in sample.host.items() if "/pressure/" in tag}


def test_pressure_is_the_share_of_time_that_some_waited(tmp_path, monkeypatch):
    source, clock = HostSource(procfs=tmp_path), SimpleNamespace(monotonic=lambda: 1)
    monkeypatch.setattr(host, "time", clock)
    assert "psi=1" in source.sample({}).unavailable["hardware/pressure"]
    lines = "some avg10=9.00 avg60=9.00 avg300=9.00 total={}\nfull avg10=0.00 avg60=0.00 avg300=0.00 total=7"
    write(tmp_path / "pressure", {"cpu": lines.format(10**9), "io": lines.format(0)})
    assert pressures(source.sample({})) == {}
    write(tmp_path / "pressure", {"cpu": lines.format(10**9 + 500_000)})
    clock.monotonic = lambda: 3
    assert pressures(source.sample({})) == {"cpu_percent": 25, "io_percent": 0}


@pytest.mark.system
def test_this_kernel_shows_two_processes_that_share_a_core(script):
    source = HostSource()
    for _ in range(2):
        script(
            f"os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}]); print(flush=True)\nwhile True: pass"
        )
    source.sample({})
    time.sleep(0.5)
    found = pressures(source.sample({}))
    assert found.keys() == {"cpu_percent", "memory_percent", "io_percent"} and found["cpu_percent"] > 1
