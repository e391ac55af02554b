"""Histograms. The daemon counts the numbers, unless there are too many to send or they are on a GPU."""

from __future__ import annotations

import math
import struct
import sys
from functools import partial
from typing import Any, NamedTuple

from msgspec import structs

from caboose._shared.media import base
from caboose._shared.media.base import CHUNK, Fields, Media, Source

BINS = 64
_MOST_SENT_BYTES = 8 << 20
_GPU_CHUNK = 1 << 21  # numbers: this bounds the memory that counting takes on a GPU


class Bins(NamedTuple):
    """A histogram that the caller has counted."""

    edges: list[float]
    counts: list[float]


class Histogram(Media, tag="histogram"):
    """Either the bins of its finite numbers, or as its content the numbers."""

    number_type: str = "<f8"
    edges: list[float] = []
    counts: list[float] = []
    non_finite: int = 0
    worst: str = "0.0"  # of those that are not finite, as text since JSON has no NaN

    @classmethod
    def take(cls, value: Any, most_bytes: int, **options: Any) -> Source | Fields:
        most_bytes = min(most_bytes, _MOST_SENT_BYTES)
        if isinstance(value, Bins):
            return value._asdict()
        if (
            isinstance(value, (list, tuple))
            and 0 < 8 * len(value) <= most_bytes
            and "numpy" not in sys.modules
        ):
            return {"content": struct.pack(f"<{len(value)}d", *value)}
        if base.is_real_gpu_tensor(value) and value.numel():
            return Source(_counted_on_gpu(value), partial(_fields_from_gpu, value.numel()))
        return Source(value, partial(_fields, most_bytes))

    def counted(self) -> Histogram:
        if not self.content:
            return self
        numbers = base.numpy().frombuffer(self.content, self.number_type)
        return structs.replace(self, content=b"", **_counted(numbers))

    def plain(self) -> Fields:
        bins = self.counted()
        return {"edges": bins.edges, "counts": bins.counts}


def _fields(most_bytes: int, array: Any) -> Fields:
    if not array.size:
        raise ValueError("it has no numbers")
    numbers = array.ravel("K")
    if numbers.nbytes <= most_bytes:
        return {"content": numbers.tobytes(), "number_type": numbers.dtype.str}
    return _counted(numbers)


def _edges(least: Any, most: Any, shares: Any) -> Any:
    return least * (1 - shares) + most * shares  # the difference of the two could overflow


def _bins(least: float, most: float, counts: Any) -> Fields:
    edges = _edges(least, most, base.numpy().linspace(0, 1, BINS + 1))
    if least == most or not (edges[1:] > edges[:-1]).all():
        return {"edges": [least, most], "counts": [int(counts.sum())]}
    return {"edges": edges.tolist(), "counts": counts.astype(int).tolist()}


def _non_finite(count: int, least: float, most: float) -> Fields:
    """Takes the extremes of all the numbers, which are NaN if any is."""
    return {"non_finite": count, "worst": str(least if math.isfinite(most) else most)} if count else {}


def _counted(numbers: Any) -> Fields:
    np = base.numpy()
    with np.errstate(all="ignore"):
        least, most = float(numbers.min()), float(numbers.max())
        if not (math.isfinite(least) and math.isfinite(most)):
            finite = numbers[np.isfinite(numbers.astype("f8") if numbers.itemsize > 8 else numbers)]
            bins = _counted(finite) if finite.size else {}
            return bins | _non_finite(numbers.size - finite.size, least, most)
        # Halves cannot overflow. This is several times as fast as `numpy.histogram`.
        counts, width = np.zeros(BINS, "i8"), (most / 2 - least / 2) / BINS or 1
        for start in range(0, numbers.size, CHUNK):
            places = np.multiply(numbers[start : start + CHUNK], 0.5, dtype="f8", casting="unsafe")
            places -= least / 2
            places /= width
            found = np.bincount(places.astype(np.intp), minlength=BINS)
            counts += found[:BINS]
            counts[-1] += found[BINS:].sum()  # the last bin has its right edge too
        return _bins(least, most, counts)


def _counted_on_gpu(tensor: Any) -> Any:
    """The extremes of all numbers and of the finite ones, and how many lie below each bin's right edge.

    It sorts, because `bincount` waits for the GPU and `histc` refuses torch's deterministic mode.
    """
    torch, inf = sys.modules["torch"], math.inf
    parts = tensor.detach().reshape(-1).split(_GPU_CHUNK)

    def extremes(part: Any) -> Any:
        lows, highs = part.nan_to_num(inf, inf, inf), part.nan_to_num(-inf, -inf, -inf)
        return torch.stack([part.min(), part.max(), lows.min(), highs.max()])

    by_part = torch.stack([extremes(part.double()) for part in parts])
    lows, highs = by_part.amin(0), by_part.amax(0)
    shares = torch.linspace(0, 1, BINS + 1, dtype=torch.float64, device=tensor.device)
    limits = _edges(lows[2], highs[3], shares)[1:].nan_to_num(inf, inf, inf)
    limits[-1:].fill_(inf)
    below: Any = sum(
        torch.searchsorted(part.double().nan_to_num(inf, inf, inf).sort()[0], limits) for part in parts
    )
    return torch.cat([torch.stack([lows[0], highs[1], lows[2], highs[3]]), below.double()])


def _fields_from_gpu(count: int, counted: Any) -> Fields:
    (least, most, least_finite, most_finite), below = counted[:4].tolist(), counted[4:]
    bins = _bins(least_finite, most_finite, base.numpy().diff(below, prepend=0)) if below[-1] else {}
    return bins | _non_finite(count - int(below[-1]), least, most)
