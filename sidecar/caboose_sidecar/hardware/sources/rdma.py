"""The host's InfiniBand and RoCE ports. A source of its own, since a card's firmware may block a read."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from caboose_sidecar.hardware.rates import Rates
from caboose_sidecar.hardware.report import Link
from caboose_sidecar.hardware.source import Sample, Trainer, Watch
from caboose_sidecar.hardware.sources.kernel_files import number_in, text_of
from caboose_sidecar.readings import MIB, Reading, by_tag

_TRAFFIC = {Reading.RDMA_SENT: "counters/port_xmit_data", Reading.RDMA_RECEIVED: "counters/port_rcv_data"}
_BYTES_A_COUNT = 4
_LINK_DOWNS = "counters/link_downed"
_FAULTS = {
    Reading.RDMA_LINK_DOWNS: [_LINK_DOWNS],
    # RoCE's lost packets show only in the last two.
    Reading.RDMA_ERRORS: [
        "counters/symbol_error",
        "counters/port_rcv_errors",
        "hw_counters/packet_seq_err",
        "hw_counters/local_ack_timeout_err",
    ],
}


class RdmaSource:
    def __init__(self, root: Path = Path("/")) -> None:
        self.links: list[Link] = []  # replaced whole, as other threads read it
        self._root = root
        self._rates: defaultdict[Reading, Rates] = defaultdict(Rates)
        self._counters: dict[str, float] = {}  # by path, as last read
        self._gains: defaultdict[str, float] = defaultdict(float)

    def sample(self, trainers: Mapping[Watch, Trainer]) -> Sample:
        ports = sorted(self._root.glob("sys/class/infiniband/*/ports/*"))
        if not ports:
            self.links = []
            return Sample("No InfiniBand or RoCE port.", "absent")
        values: dict[Reading, float | None] = {}
        for reading, name in _TRAFFIC.items():
            rates = self._rates[reading].update(_counters(ports, [name]), time.monotonic())
            values[reading] = sum(rates.values()) * _BYTES_A_COUNT / MIB if rates else None
        for reading, names in _FAULTS.items():
            values[reading] = self._count(ports, names)
        links = {port: link for port in ports if (link := self._link(port))}
        self.links = list(links.values())
        # A sum that lacks a port would look like a link that has gone down.
        speeds = [number_in(port / "rate") for port, link in links.items() if link.is_up]
        is_whole = len(links) == len(ports) and None not in speeds
        values[Reading.RDMA_CAPACITY] = sum(filter(None, speeds)) * 1e9 / 8 / MIB if is_whole else None

        host, detail = by_tag(values), f"Reading {len(ports)} RDMA port{'' if len(ports) == 1 else 's'}."
        unavailable = {each.tag: "The driver has not given it." for each in values if each.tag not in host}
        return Sample(detail, host=host, runs=dict.fromkeys(trainers, host), unavailable=unavailable)

    def _count(self, ports: list[Path], names: list[str]) -> float | None:
        """What these counters have gained. Their own totals are of the card's life, and can be reset."""
        found = _counters(ports, names)
        for path, value in found.items():
            self._gains[path] += max(0.0, value - self._counters.get(path, value))
        self._counters |= found
        return (
            sum(gain for path, gain in self._gains.items() if path.endswith(tuple(names))) if found else None
        )

    def _link(self, port: Path) -> Link | None:
        state = text_of(port / "state").partition(": ")[2]  # as in `4: ACTIVE`
        downs = self._gains.get(str(port / _LINK_DOWNS))
        name = f"{port.parents[1].name}:{port.name}"
        return Link(name, state == "ACTIVE", None if downs is None else int(downs)) if state else None


def _counters(ports: list[Path], names: list[str]) -> dict[str, float]:
    paths = (port / name for port in ports for name in names)
    return {str(path): value for path in paths if (value := number_in(path)) is not None}
