"""The hardware package's one entrance.

Each source runs on its own thread, so one that blocks delays no other. They publish into windows under
one lock that is never held across I/O, so no method here but `stop` waits for the hardware.
"""

from __future__ import annotations

import math
import socket
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from caboose_sidecar.hardware.cgroup import OOM_TAG, CgroupSource
from caboose_sidecar.hardware.filesystem import FilesystemSource
from caboose_sidecar.hardware.gpus import ENERGY_TAG, GpuSource
from caboose_sidecar.hardware.history import History, LastMinute
from caboose_sidecar.hardware.host import HostSource
from caboose_sidecar.hardware.processes import ProcessSource
from caboose_sidecar.hardware.report import HardwareReport, Reading
from caboose_sidecar.hardware.sampler import Sampler
from caboose_sidecar.hardware.source import Sample, Source, Trainer, Watch
from caboose_sidecar.hardware.window import Window

__all__ = ["ENERGY_TAG", "HardwareMonitor", "Trainer"]

# How long a trainer's first sample waits for a source that may hang: NVML, or a network filesystem.
PATIENCE_SECONDS = 1.0
STOP_SECONDS = 0.5
# An OOM kill this recent is blamed for a death: a large process takes seconds to go.
OOM_SECONDS = 15.0


@dataclass
class _Run:
    watch: Watch
    trainer: Trainer
    watched_at: float
    windows: dict[str, Window] = field(default_factory=dict)  # by source, from its first sample on
    history: History = field(default_factory=History)


class HardwareMonitor:
    def __init__(
        self, sample_interval: float, disk_path: Path | None = None, spool_path: Path | None = None
    ) -> None:
        """With `disk_path` or `spool_path`, the space on that path's filesystem is read too."""
        if not 0 < sample_interval < math.inf:
            raise ValueError(f"The sample interval must be a positive number, not {sample_interval}")
        self.samples = 0
        self._host_name = socket.gethostname()
        self._fresh_seconds = 2 * sample_interval + 1
        self._lock = threading.Lock()
        self._runs: dict[str, _Run] = {}
        self._host_windows: dict[str, Window] = {}
        self._gpus = GpuSource()
        sources: dict[str, Source] = {"host": HostSource(), "process": ProcessSource(), "nvml": self._gpus}
        sources["cgroup"] = self._cgroups = CgroupSource()
        if spool_path is not None:
            sources["spool"] = FilesystemSource(spool_path, "spool")
        if disk_path is not None:
            sources["filesystem"] = FilesystemSource(disk_path)
        self._samplers = {
            name: Sampler(name, source, sample_interval, self._trainers, self._publish)
            for name, source in sources.items()
        }

    def start(self) -> None:
        for sampler in self._samplers.values():
            sampler.start()

    def stop(self) -> None:
        """End the NVML child and the threads. A thread that is stuck in the kernel is left behind."""
        for sampler in self._samplers.values():
            sampler.stop()
        self._gpus.close()
        deadline = time.monotonic() + STOP_SECONDS
        for sampler in self._samplers.values():
            sampler.join(max(0.0, deadline - time.monotonic()))

    def watch(self, key: str, trainer: Trainer) -> None:
        """Sample this trainer from now on. Repeating the call costs next to nothing."""
        with self._lock:
            run = self._runs.get(key)
            if run is None:
                self._runs[key] = _Run(Watch(key), trainer, time.monotonic())
            elif run.trainer == trainer:
                return
            else:
                run.trainer = trainer
        for sampler in self._samplers.values():
            sampler.wake()

    def forget(self, key: str) -> None:
        with self._lock:
            self._runs.pop(key, None)

    def sampled(self, key: str) -> bool:
        """Whether this trainer's first sample is as complete as it is worth waiting for."""
        with self._lock:
            run = self._runs.get(key)
            # The host's very first sample has no CPU figure, which takes two.
            if run is None or self.samples < 2 or not run.windows.keys() >= {"host", "process"}:
                return False
            if time.monotonic() - run.watched_at >= PATIENCE_SECONDS:
                return True
            return all(
                name in run.windows or sampler.health().state in ("hung", "failed")
                for name, sampler in self._samplers.items()
            )

    def take_window(self, key: str) -> dict[str, float]:
        """This trainer's readings since the last take, with its GPUs by its own CUDA index."""
        with self._lock:
            run = self._runs.get(key)
            return _take(run.windows) if run else {}

    def latest(self, key: str) -> dict[str, float]:
        """This trainer's last sample from each source, if it is fresh."""
        with self._lock:
            windows = self._runs[key].windows.values() if key in self._runs else ()
            return {
                tag: value for window in windows for tag, value in window.latest(time.monotonic()).items()
            }

    def last_minute(self, key: str) -> LastMinute:
        with self._lock:
            if (run := self._runs.get(key)) is None:
                return LastMinute()
            columns = run.history.columns()
            kills_before = run.history.value_before(OOM_TAG, time.time() - OOM_SECONDS)
        kills = self._cgroups.oom_kills(run.watch)
        return LastMinute(columns, kills is not None and kills_before is not None and kills > kills_before)

    def take_host_window(self) -> dict[str, float]:
        """The host's readings since the last take, with all GPUs by NVML's index."""
        with self._lock:
            return _take(self._host_windows)

    def report(self) -> HardwareReport:
        with self._lock:
            now = time.monotonic()
            readings = {
                tag: Reading(value, now - window.sampled_at)
                for window in self._host_windows.values()
                for tag, value in window.latest(now).items()
            }
        sources = {name: sampler.health() for name, sampler in self._samplers.items()}
        return HardwareReport(self._host_name, dict(sorted(readings.items())), self._gpus.listing(), sources)

    def _trainers(self) -> dict[Watch, Trainer]:
        with self._lock:
            return {run.watch: run.trainer for run in self._runs.values()}

    def _publish(self, source: str, sample: Sample, sampled_at: float) -> None:
        with self._lock:
            if source == "host":
                self.samples += 1
            self._host_windows.setdefault(source, Window(self._fresh_seconds)).add(sample.host, sampled_at)
            for run in self._runs.values():
                if run.watch not in sample.runs:
                    continue
                if source not in run.windows or run.watch in sample.remapped:
                    run.windows[source] = Window(self._fresh_seconds)
                run.windows[source].add(sample.runs[run.watch], sampled_at)
                run.history.add(time.time(), sample.runs[run.watch])


def _take(windows: dict[str, Window]) -> dict[str, float]:
    now = time.monotonic()
    return {tag: value for window in windows.values() for tag, value in window.take(now).items()}
