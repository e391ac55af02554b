"""The hardware package's one entrance.

Each source runs on its own thread, so one that blocks delays no other. They publish into windows under
one lock that is never held across I/O, so no method here but `stop` waits for the hardware.
"""

from __future__ import annotations

import math
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import Raw

from caboose_sidecar.hardware.heartbeat import FRESH_SECONDS, heartbeat_values
from caboose_sidecar.hardware.history import LastMinute, RecentSamples
from caboose_sidecar.hardware.report import HardwareReport, LatestValue, SourceHealth
from caboose_sidecar.hardware.sampler import Sampler
from caboose_sidecar.hardware.source import Sample, Source, Trainer, Watch
from caboose_sidecar.hardware.sources.amd import Amd
from caboose_sidecar.hardware.sources.cgroup import CgroupSource
from caboose_sidecar.hardware.sources.filesystem import FilesystemSource
from caboose_sidecar.hardware.sources.gpu_make import GpuMake
from caboose_sidecar.hardware.sources.gpus import GpuSource
from caboose_sidecar.hardware.sources.host import HostSource
from caboose_sidecar.hardware.sources.nvidia import Nvidia
from caboose_sidecar.hardware.sources.processes import ProcessSource
from caboose_sidecar.hardware.sources.rdma import RdmaSource
from caboose_sidecar.hardware.window import Window
from caboose_sidecar.readings import TAG_PREFIX, Reading

# By the name of its source. A host's GPUs are those of the first make that has any.
GPU_MAKES: dict[str, Callable[[], GpuMake]] = {
    "nvml": Nvidia,
    "amdgpu": Amd,
}
# How long a trainer's first sample waits for a source that may hang: NVML, or a network filesystem.
PATIENCE_SECONDS = 1.0
STOP_SECONDS = 0.5
# An OOM kill this recent is blamed for a death: a large process takes seconds to go.
OOM_SECONDS = 15.0
_HEARTBEAT = "heartbeat"


@dataclass
class _Run:
    watch: Watch
    trainer: Trainer
    watched_at: float
    windows: dict[str, Window] = field(default_factory=dict)  # by source, from its first sample on
    history: RecentSamples = field(default_factory=RecentSamples)
    oom_kills: dict[str, float] = field(default_factory=dict)  # by source
    oom_at: float = -math.inf
    malformed: str | None = None  # what was wrong with its last figures

    def note_oom_kills(self, source: str, count: float | None) -> None:
        if count is not None:
            if count > self.oom_kills.get(source, count):
                self.oom_at = time.monotonic()
            self.oom_kills[source] = count

    def tells_of_its_cgroup(self) -> bool:
        told = self.windows[_HEARTBEAT].latest(time.monotonic()) if _HEARTBEAT in self.windows else {}
        return any(tag.startswith(f"{TAG_PREFIX}cgroup/") for tag in told)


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
        self._gpus: dict[str, GpuSource] = {}
        for name, make in GPU_MAKES.items():
            self._gpus[name] = GpuSource(make(), preferred=list(self._gpus.values()))
        sources: dict[str, Source] = {"host": HostSource(), "process": ProcessSource(), **self._gpus}
        sources["rdma"] = self._rdma = RdmaSource()
        sources["cgroup"] = self._cgroups = CgroupSource()
        if spool_path is not None:
            sources["spool"] = FilesystemSource(spool_path, Reading.SPOOL_AVAILABLE, Reading.SPOOL_SHARE)
        if disk_path is not None:
            sources["filesystem"] = FilesystemSource(disk_path, Reading.DISK_AVAILABLE, Reading.DISK_SHARE)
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
        for source in self._gpus.values():
            source.make.close()
        deadline = time.monotonic() + STOP_SECONDS
        for sampler in filter(Sampler.is_alive, self._samplers.values()):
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

    def hear(self, key: str, figures: Raw) -> None:
        """Take what a watched trainer tells of itself. Each reading counts once, as it arrives."""
        with self._lock:
            if (run := self._runs.get(key)) is None:
                return
            try:
                values = heartbeat_values(figures, with_process=run.trainer.pid is None)
            except ValueError as error:
                run.malformed = f"The trainer's figures are malformed: {str(error)[:200]}"
                return
            if values is not None:
                run.malformed = None
                run.note_oom_kills(_HEARTBEAT, values.get(Reading.CGROUP_OOM_KILLS.tag))
                run.windows.setdefault(_HEARTBEAT, Window(FRESH_SECONDS)).add(values, time.monotonic())
                run.history.add(time.time(), values)

    def forget(self, key: str) -> None:
        with self._lock:
            self._runs.pop(key, None)

    def sampled(self, key: str) -> bool:
        """Whether this trainer's first sample is as complete as it is worth waiting for."""
        with self._lock:
            run = self._runs.get(key)
            if run and not run.trainer.same_host:
                return True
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

    def gpu_models(self, key: str) -> dict[str, str]:
        """By UUID, of the GPUs that this trainer uses. Empty if that is not known."""
        run, latest = self._runs.get(key), self.latest(key)
        found = (source.models(run.watch, latest) for source in self._gpus.values() if run)
        return next(filter(None, found), {})

    def last_minute(self, key: str) -> LastMinute:
        with self._lock:
            if (run := self._runs.get(key)) is None:
                return LastMinute()
        kills = self._cgroups.oom_kills(run.watch)
        with self._lock:
            run.note_oom_kills("cgroup", kills)
            return LastMinute(run.history.columns(), time.monotonic() - run.oom_at < OOM_SECONDS)

    def take_host_window(self) -> dict[str, float]:
        """The host's readings since the last take, with all GPUs by the host's index."""
        with self._lock:
            return _take(self._host_windows)

    def report(self) -> HardwareReport:
        with self._lock:
            now = time.monotonic()
            readings = {
                tag: LatestValue(value, now - window.sampled_at)
                for window in self._host_windows.values()
                for tag, value in window.latest(now).items()
            }
            heartbeats = self._heartbeat_health(now)
        sources = {name: sampler.health() for name, sampler in self._samplers.items()}
        sources[_HEARTBEAT] = heartbeats
        listed = ((name, gpus) for name, source in self._gpus.items() if (gpus := source.gpus))
        gpu_source, gpus = next(listed, (None, []))
        readings = dict(sorted(readings.items()))
        return HardwareReport(self._host_name, readings, gpus, sources, gpu_source, self._rdma.links)

    def _heartbeat_health(self, now: float) -> SourceHealth:
        unavailable = {}
        for run in self._runs.values():
            if not run.trainer.same_host:
                unavailable[run.watch.label("hardware")] = (
                    "The trainer is on another host, so there is only what it tells of itself."
                )
            window = run.windows.get(_HEARTBEAT)
            if run.malformed or window is None or now - window.sampled_at > FRESH_SECONDS:
                reason = run.malformed or "The trainer is silent."
                unavailable[run.watch.label(_HEARTBEAT)] = reason
        detail = "Taking what each trainer tells of itself." if self._runs else "No trainer is running."
        return SourceHealth("ok", detail, unavailable)

    def _trainers(self) -> dict[Watch, Trainer]:
        with self._lock:
            return {run.watch: run.trainer for run in self._runs.values() if run.trainer.same_host}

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
                values = sample.runs[run.watch]
                run.note_oom_kills(source, values.get(Reading.CGROUP_OOM_KILLS.tag))
                # The daemon's view of the cgroup stands in while the trainer is frozen, or holds the GIL.
                if source == "cgroup" and run.tells_of_its_cgroup():
                    values = {}
                run.windows[source].add(values, sampled_at)
                run.history.add(time.time(), values)


def _take(windows: dict[str, Window]) -> dict[str, float]:
    now = time.monotonic()
    return {tag: value for window in windows.values() for tag, value in window.take(now).items()}
