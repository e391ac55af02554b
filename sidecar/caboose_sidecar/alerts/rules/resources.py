"""Memory and disk space that are being used up steadily, and when they will run out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from caboose_sidecar.alerts.evidence import shares
from caboose_sidecar.alerts.evidence.launch import Evidence, RankEvidence
from caboose_sidecar.alerts.finding import Finding, sentences
from caboose_sidecar.durations import spoken
from caboose_sidecar.index.points import Points
from caboose_sidecar.readings import Reading

_MEMORY, _DISK = "memory_growth", "disk_filling"
_PARTS = 4
_LEAST_SECONDS = 20.0
_FARTHEST = 100  # times the period that was seen
_FARTHEST_SECONDS = 14 * 86400
_ADVICE = {
    _MEMORY: "Look for a list or a cache that grows at every step, as with losses that were not detached.",
    _DISK: "Keep fewer checkpoints, or free some space. Other programs may be what fills it.",
}


class _Growth(NamedTuple):
    step: int
    gib_a_second: float
    seconds: float


def _steady_growth(points: Points, sign: int) -> _Growth | None:
    """Over the longest recent period whose parts have evenly rising minima."""
    if len(points) > 1 and points["time"][-1] - points["time"][-2] < np.median(np.diff(points["time"])) / 2:
        points = points[:-1]  # a run's last reading is not on its schedule
    while len(points) >= _PARTS and (seconds := points["time"][-1] - points["time"][0]) >= _LEAST_SECONDS:
        parts = np.array_split(points, _PARTS)
        lows = [np.min(sign * each["value"]) for each in parts]
        rates = np.diff(lows) / np.diff([each["time"][0] for each in parts]).clip(1e-3)
        if rates.min() > 0 and rates[-1] >= np.median(rates) / 2 <= rates.min() * 2:
            return _Growth(int(points["step"][0]), float(np.median(rates)), float(seconds))
        points = points[max(len(points) // 3, 1) :]
    return None


def _resources(evidence: Evidence) -> Iterator[tuple[RankEvidence, str, str, str, float]]:
    """Each with its kind of finding, its name, its tag, and the GiB that are left. NaN is unknown."""
    for rank in evidence.ranks:
        last = defaultdict(lambda: np.nan, rank.report.hardware)
        in_cgroup = last[Reading.CGROUP_MEMORY_LIMIT.tag] - last[Reading.CGROUP_MEMORY_USED.tag]
        memories = Reading.PROCESS_MEMORY.tag, Reading.CGROUP_MEMORY_USED.tag, Reading.PROCESS_MAIN_MEMORY.tag
        tag = next((tag for tag in memories if tag in rank.report.hardware), memories[0])
        name = f"the memory of {rank.name}"
        yield rank, _MEMORY, name, tag, float(np.fmin(in_cgroup, last[Reading.RAM_AVAILABLE.tag]))
        for gpu in rank.gpus:
            tag, total = Reading.GPU_TORCH_ALLOCATED.on_gpu(gpu), Reading.GPU_MEMORY_TOTAL.on_gpu(gpu)
            yield rank, _MEMORY, f"{name} on GPU {gpu}", tag, last[total] - last[tag]
        if rank is evidence.lead:
            tag = Reading.DISK_AVAILABLE.tag
            yield rank, _DISK, "what is on the log directory's disk", tag, last[tag]


def findings(evidence: Evidence) -> list[Finding]:
    eta, found = evidence.report.eta_seconds, []
    for rank, kind, name, tag, room in _resources(evidence):
        if np.isnan(room) or not (growth := _steady_growth(rank.recent(tag), -1 if kind == _DISK else 1)):
            continue
        if (left := max(room, 0) / growth.gib_a_second) > min(_FARTHEST * growth.seconds, _FARTHEST_SECONDS):
            continue
        message = sentences(
            f"{name} grows by {60 * growth.gib_a_second:.3g} GiB a minute",
            f"At that rate the {room:.3g} GiB that are left last {spoken(left)}",
            eta and f"The run needs about {spoken(eta)} more",
        )
        figures = {
            "line": shares.main_line_of("checkpoint", rank.steady) if kind == _DISK else None,
            "seconds_left": round(left),
            "gib_left": room,
            "gib_per_second": growth.gib_a_second,
        }
        found.append(Finding(kind, rank.rank, growth.step, message, figures, _ADVICE[kind]))
    return sorted(found, key=lambda each: each.evidence["seconds_left"])
