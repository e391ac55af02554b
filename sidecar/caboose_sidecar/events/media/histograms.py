"""Histograms. The numbers of Caboose's own are counted here."""

from __future__ import annotations

import itertools
import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from tensorboard.compat.proto import types_pb2

from caboose._shared.media.histogram import Histogram
from caboose_sidecar.events.media.kind import Item, MediaKind

_FLOATS = {types_pb2.DT_FLOAT: ("<f4", "float_val"), types_pb2.DT_DOUBLE: ("<f8", "double_val")}
_OPEN_ENDED = 1e300  # TensorFlow's last bucket ends at the largest float


@dataclass
class HistogramBins:
    edges: list[float]
    counts: list[float]
    non_finite: int = 0  # how many numbers are in no bin; left out if none


def _fill(histogram: Histogram, value: Any) -> None:
    if not re.fullmatch(r"[<>|](b1|[iu][1248]|f(2|4|8|16))", histogram.number_type):
        raise ValueError("the numbers are of no known type")
    bins = histogram.counted()
    edges, counts = bins.edges, bins.counts
    histogram.content, histogram.edges, histogram.counts = b"", [], []
    histogram.non_finite, histogram.worst = bins.non_finite, str(float(bins.worst))
    if bins.non_finite and not counts:
        return
    if not counts or len(edges) != len(counts) + 1:
        raise ValueError("the edges do not match the counts")
    middles = [low / 2 + high / 2 for low, high in itertools.pairwise(edges)]
    shown = value.histo
    shown.min, shown.max, shown.num = edges[0], edges[-1], sum(counts)
    shown.sum = sum(middle * count for middle, count in zip(middles, counts, strict=True))
    shown.sum_squares = sum(middle * middle * count for middle, count in zip(middles, counts, strict=True))
    shown.bucket_limit.extend(edges[1:])
    shown.bucket.extend(counts)


def _read(value: Any) -> list[Item]:
    edges, counts = _from_buckets(value.histo) if value.HasField("histo") else _from_rows(value.tensor)
    if not counts or len(edges) != len(counts) + 1 or not all(map(math.isfinite, edges + counts)):
        return []
    whole = [int(each) if each.is_integer() and each < 1e18 else each for each in counts]
    return [Item({"edges": edges, "counts": whole})]


def _from_buckets(histogram: Any) -> tuple[list[float], list[float]]:
    limits = [limit if limit < _OPEN_ENDED else histogram.max for limit in histogram.bucket_limit[-1:]]
    limits, counts = [*histogram.bucket_limit[:-1], *limits], list(histogram.bucket)
    # An empty first bucket may be there only to give a left edge.
    if len(limits) > 1 and counts[:1] == [0] and not limits[0] > histogram.min:
        return limits, counts[1:]
    return [min([*limits[:1], histogram.min]), *limits], counts


def _from_rows(tensor: Any) -> tuple[list[float], list[float]]:
    """Each row has a bin's left edge, right edge and count."""
    if tensor.dtype not in _FLOATS:
        return [], []
    dtype, field = _FLOATS[tensor.dtype]
    content = tensor.tensor_content
    packed = np.frombuffer(content, dtype, len(content) // np.dtype(dtype).itemsize)
    numbers = packed.tolist() or list(getattr(tensor, field))
    return (numbers[0::3] + numbers[-2:-1], numbers[2::3]) if not len(numbers) % 3 else ([], [])


HISTOGRAMS = MediaKind(
    "histograms",
    Histogram,
    _fill,
    _read,
    HistogramBins,
    field="histo",
    own_details=lambda each: {"non_finite": each.non_finite} if each.non_finite else {},
    extremes=lambda each: {each.tag: float(each.worst)},
)
