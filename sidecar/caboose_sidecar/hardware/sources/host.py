"""The host's CPU, RAM, disk traffic, network traffic and pressure."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

import psutil

from caboose_sidecar.hardware.rates import Rates
from caboose_sidecar.hardware.source import Sample, Trainer, Watch
from caboose_sidecar.hardware.sources.kernel_files import number_in
from caboose_sidecar.readings import GIB, MIB, TAG_PREFIX, Reading, by_tag

_PRESSURES = {"cpu": Reading.PRESSURE_CPU, "memory": Reading.PRESSURE_MEMORY, "io": Reading.PRESSURE_IO}


class HostSource:
    def __init__(self, sysfs: Path = Path("/sys"), procfs: Path = Path("/proc")) -> None:
        self._sysfs = sysfs
        self._procfs = procfs
        self._wait_rates = Rates()
        self._cpu_times: dict[str, float] = {}
        self._traffic_rates: defaultdict[Reading, Rates] = defaultdict(Rates)

    def sample(self, trainers: Mapping[Watch, Trainer]) -> Sample:
        sample = Sample("Reading CPU, RAM, disk, network and pressure.")
        readers = {"cpu": self._cpu, "ram": _ram, "disk": self._disk, "network": self._network}
        readers["pressure"] = self._pressure
        for subject, read in readers.items():
            try:
                sample.host |= by_tag(read())
            except Exception as error:  # sandboxes lack or garble some of /proc, and psutil raises all sorts
                sample.unavailable[TAG_PREFIX + subject] = str(error) or type(error).__name__
        sample.runs = dict.fromkeys(trainers, sample.host)
        return sample

    def _cpu(self) -> dict[Reading, float]:
        before, self._cpu_times = self._cpu_times, psutil.cpu_times()._asdict()
        # Linux counts guest time in user time as well, and lets iowait run backwards.
        spent = {
            mode: max(0.0, self._cpu_times[mode] - seconds)
            for mode, seconds in before.items()
            if not mode.startswith("guest")
        }
        total = sum(spent.values())
        if not total:
            return {}
        values = {Reading.CPU_BUSY: 100 * max(0.0, 1 - (spent["idle"] + spent.get("iowait", 0.0)) / total)}
        if "iowait" in spent:
            values[Reading.CPU_IOWAIT] = 100 * spent["iowait"] / total
        return values

    def _disk(self) -> dict[Reading, float]:
        disks = psutil.disk_io_counters(perdisk=True, nowrap=False)
        names = _physical(disks, self._sysfs / "block")
        if not names:
            raise LookupError("No disk is visible.")
        read = self._traffic(Reading.DISK_READ, {name: disks[name].read_bytes for name in names})
        return read | self._traffic(Reading.DISK_WRITE, {name: disks[name].write_bytes for name in names})

    def _network(self) -> dict[Reading, float]:
        cards = psutil.net_io_counters(pernic=True, nowrap=False)
        names = _physical(cards.keys() - {"lo", "lo0"}, self._sysfs / "class/net")
        if not names:
            raise LookupError("There is no network interface but loopback.")
        received = self._traffic(Reading.NETWORK_RECEIVED, {name: cards[name].bytes_recv for name in names})
        return received | self._traffic(
            Reading.NETWORK_SENT, {name: cards[name].bytes_sent for name in names}
        )

    def _pressure(self) -> dict[Reading, float]:
        waits = {
            name: seconds
            for name in _PRESSURES
            if (seconds := number_in(self._procfs / "pressure" / name, "some .*total=", 1e6)) is not None
        }
        if not waits:
            raise LookupError("The kernel does not measure pressure. It may need psi=1 at boot.")
        shares = self._wait_rates.update(waits, time.monotonic())
        return {_PRESSURES[name]: 100 * min(share, 1) for name, share in shares.items()}

    def _traffic(self, reading: Reading, bytes_by_device: Mapping[str, float]) -> dict[Reading, float]:
        # Device by device, so that one which appears does not bring its lifetime's traffic as a spike.
        rates = self._traffic_rates[reading].update(bytes_by_device, time.monotonic())
        return {reading: sum(rates.values()) / MIB} if rates else {}


def _ram() -> dict[Reading, float]:
    memory = psutil.virtual_memory()
    used = memory.total - memory.available
    return {
        Reading.RAM_USED: used / GIB,
        Reading.RAM_AVAILABLE: memory.available / GIB,
        Reading.RAM_SHARE: 100 * used / memory.total,
    }


def _physical(devices: Iterable[str], directory: Path) -> list[str]:
    """Partitions, RAID, bonds and bridges repeat the traffic of the hardware under them.

    Where no hardware shows, as with a container's network, every device counts.
    """
    names = list(devices)
    return [name for name in names if (directory / name.replace("/", "!") / "device").exists()] or names
