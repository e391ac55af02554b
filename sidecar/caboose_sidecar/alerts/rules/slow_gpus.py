"""A GPU that is held back by heat or power, or that works for others too."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from caboose_sidecar.alerts.evidence import shares
from caboose_sidecar.alerts.evidence.launch import Evidence, RankEvidence
from caboose_sidecar.alerts.finding import Finding, RuledOut, sentences
from caboose_sidecar.index.points import Points
from caboose_sidecar.readings import Reading

KINDS = ("gpu_throttled", "gpu_shared")
# The power limit is no cause: a GPU that is fully used runs at it.
_THROTTLES = {
    Reading.GPU_THROTTLED_THERMAL: ("heat", "Check its cooling, or move to another node."),
    Reading.GPU_THROTTLED_HARDWARE: (
        "its hardware",
        "Check its power supply and cooling, or move to another node.",
    ),
}


def _high_since(points: Points, least: float) -> Points | None:
    low = np.flatnonzero(~(points["value"] >= least))
    high = points[low[-1] + 1 :] if len(low) else points
    return high if len(high) and high["time"][-1] - high["time"][0] >= shares.LEAST_SECONDS else None


def _of_rank(rank: RankEvidence) -> Iterator[Finding]:
    line = shares.main_line(rank.steady)
    for gpu in rank.gpus:
        name = f"GPU {gpu} of {rank.name}"
        for reading, (cause, advice) in _THROTTLES.items():
            if (high := _high_since(rank.recent(reading.on_gpu(gpu)), 50)) is not None:
                share, since = high["value"].mean() / 100, high["time"][0]
                heat = rank.mean(Reading.GPU_TEMPERATURE, since, gpu)
                clock = rank.mean(Reading.GPU_SM_CLOCK, since, gpu)
                message = sentences(
                    f"{name} is slowed by {cause} {share:.0%} of the time",
                    heat and f"It is at {heat:.0f} °C",
                    clock and f"Its clock is at {clock:,.0f} MHz",
                )
                figures = {"line": line, "gpu": gpu, "share": float(share), "celsius": heat, "mhz": clock}
                yield Finding("gpu_throttled", rank.rank, int(high["step"][0]), message, figures, advice)
                break
        if (high := _high_since(rank.recent(Reading.GPU_BUSY_PROCESSES.on_gpu(gpu)), 1.5)) is not None:
            count = round(high["value"].mean())
            yield Finding(
                "gpu_shared",
                rank.rank,
                int(high["step"][0]),
                sentences(f"{count} processes are computing on {name}"),
                {"line": line, "gpu": gpu, "processes": count},
                "Find the others with nvidia-smi, and check that each rank chooses a device of its own.",
            )


def findings(evidence: Evidence) -> Iterator[Finding | RuledOut]:
    for rank in evidence.ranks:
        yield from _of_rank(rank)
    for reading, ruled_out in (
        (Reading.GPU_THROTTLED_THERMAL, RuledOut("gpu_throttled", "a throttled GPU")),
        (Reading.GPU_BUSY_PROCESSES, RuledOut("gpu_shared", "a shared GPU")),
    ):
        if evidence.shows_speed and all(
            rank.gpus and all(reading.on_gpu(gpu) in rank.report.hardware for gpu in rank.gpus)
            for rank in evidence.ranks
        ):
            yield ruled_out
