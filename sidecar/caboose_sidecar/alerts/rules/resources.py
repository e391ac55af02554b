"""Memory and disk space that are being used up steadily, and when they will run out."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from caboose_sidecar.alerts.evidence import shares
from caboose_sidecar.alerts.evidence.launch import Evidence, RankEvidence
from caboose_sidecar.alerts.finding import Finding, sentences
from caboose_sidecar.durations import spoken
from caboose_sidecar.index.points import Points
from caboose_sidecar.readings import Reading

KINDS = ("memory_growth", "disk_filling")
_PARTS = 4
_LEAST_SECONDS = 20.0
_FARTHEST = 100  # times the period that was seen
_FARTHEST_SECONDS = 14 * 86400
_LEAK_ADVICE = (
    "Look for a list or a cache that grows at every step, such as one of losses that were not detached."
)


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


def _last(rank: RankEvidence, tag: str) -> float | None:
    return rank.report.hardware.get(tag)


def _resources(rank: RankEvidence) -> Iterator[tuple[str, str, str, float | None]]:
    """Each with its kind of finding, its name, its tag, and the GiB that are left."""

    def room(total: str, used: str) -> float | None:
        whole, part = _last(rank, total), _last(rank, used)
        return None if whole is None or part is None else whole - part

    rooms = (
        room(Reading.CGROUP_MEMORY_LIMIT.tag, Reading.CGROUP_MEMORY_USED.tag),
        _last(rank, Reading.RAM_AVAILABLE.tag),
    )
    memories = Reading.PROCESS_MEMORY.tag, Reading.CGROUP_MEMORY_USED.tag, Reading.PROCESS_MAIN_MEMORY.tag
    memory = next((tag for tag in memories if _last(rank, tag) is not None), memories[0])
    yield (
        KINDS[0],
        f"the memory of {rank.name}",
        memory,
        min((each for each in rooms if each is not None), default=None),
    )
    for gpu in rank.gpus:
        tag = Reading.GPU_TORCH_ALLOCATED.on_gpu(gpu)
        yield (
            KINDS[0],
            f"the memory of {rank.name} on GPU {gpu}",
            tag,
            room(Reading.GPU_MEMORY_TOTAL.on_gpu(gpu), tag),
        )
    yield (
        KINDS[1],
        "what is on the log directory's disk",
        Reading.DISK_AVAILABLE.tag,
        _last(rank, Reading.DISK_AVAILABLE.tag),
    )


def findings(evidence: Evidence) -> Iterator[Finding]:
    eta, found = evidence.report.eta_seconds, []
    for rank in evidence.ranks:
        for kind, name, tag, room in _resources(rank):
            is_disk = kind == KINDS[1]
            if room is None or (growth := _steady_growth(rank.recent(tag), -1 if is_disk else 1)) is None:
                continue
            left = max(room, 0) / growth.gib_a_second
            if left > min(_FARTHEST * growth.seconds, _FARTHEST_SECONDS):
                continue
            outcome = (
                ""
                if eta is None
                else ", before the run ends"
                if left < eta
                else ", though the run should end first"
            )
            message = sentences(
                f"{name} grows by {60 * growth.gib_a_second:.3g} GiB a minute",
                f"At that rate the {room:.3g} GiB that are left last {spoken(left)}{outcome}",
            )
            saving = shares.main_line_of("checkpoint", rank.steady)
            figures = {
                "line": saving if is_disk else None,
                "seconds_left": round(left),
                "gib_left": room,
                "gib_per_second": growth.gib_a_second,
            }
            advice = "Keep fewer checkpoints, or free some space." if is_disk else _LEAK_ADVICE
            found.append(Finding(kind, rank.rank, growth.step, message, figures, advice))
    yield from sorted(found, key=lambda each: each.evidence["seconds_left"])
