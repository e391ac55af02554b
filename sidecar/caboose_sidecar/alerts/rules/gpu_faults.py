"""A GPU that is failing or throttled, and the errors that a program causes on a healthy one."""

from __future__ import annotations

from collections.abc import Iterator

from caboose_sidecar.alerts.episodes import Condition, EpisodeBook
from caboose_sidecar.alerts.rule import HostSample
from caboose_sidecar.hardware.report import Gpu
from caboose_sidecar.readings import APPLICATION_XIDS, Reading

_THROTTLED_SAMPLES = 30
_THROTTLES = {
    "thermal": (Reading.GPU_THROTTLED_THERMAL, "heat; check its cooling"),
    "hardware": (Reading.GPU_THROTTLED_HARDWARE, "a hardware slowdown; check its power and cooling"),
}


class GpuFaults:
    def __init__(self) -> None:
        self._xids: dict[str, dict[str, int]] = {}  # each GPU's counts at the last sample
        self._throttled_since: dict[tuple[str, str], int] = {}

    def check(self, host: HostSample, episodes: EpisodeBook) -> None:
        report, conditions = host.report, []
        source = report.sources.get(report.gpu_source or "")
        if source and source.state in ("degraded", "hung", "failed"):
            lost = f"A GPU of {report.host} is lost or does not answer: {source.detail}"
            advice = "Check `dmesg`, and `nvidia-smi` or `amd-smi`; the host may need a reboot."
            conditions.append(Condition("gpu", "lost", f"{lost} {advice}"))
        for gpu in report.gpus:
            for kind, subject, problem in (*self._new_xids(gpu), *self._problems(gpu, host)):
                message = f"GPU {gpu.index} of {report.host} {problem}."
                conditions.append(Condition(kind, f"gpu{gpu.index} {subject}", message))
        episodes.follow("gpu", conditions, host.number, None)

    def _new_xids(self, gpu: Gpu) -> Iterator[tuple[str, str, str]]:
        before, self._xids[gpu.uuid] = self._xids.get(gpu.uuid, {}), gpu.xids
        for code in (code for code, count in gpu.xids.items() if count > before.get(code, 0)):
            if int(code) in APPLICATION_XIDS:
                cause = "A program causes that one, as with an illegal memory access, and the GPU is sound"
                yield "gpu_application", f"xid {code}", f"reported Xid {code}. {cause}"
            else:
                advice = "See `dmesg`, and NVIDIA's Xid catalogue for that number"
                yield "gpu", f"xid {code}", f"reported Xid {code}. {advice}"

    def _problems(self, gpu: Gpu, host: HostSample) -> Iterator[tuple[str, str, str]]:
        if errors := host.value(Reading.GPU_ECC_UNCORRECTED.on_gpu(gpu.index)):
            advice = "Results may be wrong: reset or replace it"
            yield "gpu", "ecc", f"has had {errors:.0f} uncorrected ECC errors. {advice}"
        for name, (reading, cause) in _THROTTLES.items():
            key = gpu.uuid, name
            if not host.value(reading.on_gpu(gpu.index)):
                self._throttled_since.pop(key, None)
            elif host.number - self._throttled_since.setdefault(key, host.number) >= _THROTTLED_SAMPLES:
                yield "gpu", f"{name} throttling", f"keeps being throttled by {cause}"
