"""The readings that got worse when a run slowed down. Any of them may be the cause, or an effect."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from caboose_sidecar.alerts.evidence.launch import Evidence, RankEvidence
from caboose_sidecar.readings import Reading, Unit

_SPAN_SECONDS = 600.0


class _Sign(NamedTuple):
    reading: Reading
    is_worse: Callable[[float, float], bool]  # given the medians before and after, or a count's gains
    words: str


def _pressure(reading: Reading, what: str) -> _Sign:
    words = f"the pressure on {what} of {{host}} rose from {{before:.0f}}% to {{after:.0f}}%"
    return _Sign(reading, lambda before, after: after >= before + 20, words)


_OF_A_GPU = _Sign(
    Reading.GPU_SM_CLOCK,
    lambda before, after: after < 0.85 * before,
    "the clock of GPU {gpu} of {rank} fell from {before:,.0f} to {after:,.0f} MHz",
)
_OF_A_HOST = (
    _Sign(
        Reading.RDMA_CAPACITY,
        lambda before, after: after < 0.96 * before,
        "the RDMA links of {host} fell from {before:,.0f} to {after:,.0f} MiB/s in all",
    ),
    _Sign(Reading.RDMA_LINK_DOWNS, lambda before, after: after > before, "an RDMA link of {host} went down"),
    _Sign(
        Reading.RDMA_ERRORS,
        lambda before, after: after >= max(10 * before, 100),
        "{host} had {after:,.0f} RDMA errors, against {before:,.0f} in the time before",
    ),
    _pressure(Reading.PRESSURE_MEMORY, "the memory"),
    _pressure(Reading.PRESSURE_IO, "the I/O"),
    _pressure(Reading.PRESSURE_CPU, "the CPU"),
)


def _change(sign: _Sign, rank: RankEvidence, start: float, end: float, gpu: int = 0) -> Iterator[str]:
    """The slowdown began between `start` and `end`."""
    points = rank.points(sign.reading.on_gpu(gpu), since=start - _SPAN_SECONDS)
    times, values = points["time"], points["value"]
    earlier = values[times <= start]
    later = values[times >= end][: len(earlier)]
    if len(later):
        before, after = float(np.median(earlier)), float(np.median(later))
        if sign.reading.unit is Unit.COUNT:
            before, after = earlier[-1] - earlier[0], later[-1] - earlier[-1]
        if sign.is_worse(before, after):
            names = {"gpu": gpu, "rank": rank.name, "host": rank.report.host}
            yield sign.words.format(before=before, after=after, **names)


def hardware_changes(evidence: Evidence, lead: RankEvidence, time: float) -> Iterator[str]:
    """Around the lead's first slow point, and on any rank: all of them wait for the slowest."""
    # A point of the pace tells of the time since the one before, which may have been slow in part.
    start = min([each.time for each in lead.paces if each.time <= time][-3:])
    hosts = set()
    for rank in evidence.ranks:
        shift = lead.clock_offset - rank.clock_offset
        for gpu in rank.gpus:
            yield from _change(_OF_A_GPU, rank, start + shift, time + shift, gpu)
        if rank.report.host not in hosts:
            hosts.add(rank.report.host)
            for sign in _OF_A_HOST:
                yield from _change(sign, rank, start + shift, time + shift)
