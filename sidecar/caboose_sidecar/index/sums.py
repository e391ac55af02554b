"""Sums of points over round ranges of steps, from which exact means follow without reading the points."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from caboose_sidecar.index.points import Points

# The first of the points' steps, their number, and the sums of their steps and of their values.
SUM = np.dtype([("step", "<i8"), ("count", "<f8"), ("steps", "<f8"), ("values", "<f8")])
Sums = NDArray[Any]

_MOST_SUMS = 1000


def steps_a_sum(low_step: int, high_step: int) -> int:
    """A power of ten, for an outline that spans these steps."""
    return int(10 ** len(str((high_step - low_step) // _MOST_SUMS).lstrip("0")))


def summed(points: Points, steps: int | None) -> Sums:
    """One sum from each multiple of `steps` to the next, or one of all. The points are in order."""
    cells = points["step"] // steps if steps else np.zeros(1)
    starts = np.flatnonzero(np.append(True, cells[1:] != cells[:-1]))
    sums = np.empty(len(starts), SUM)
    sums["step"], sums["count"] = points["step"][starts], np.diff(starts, append=len(points))
    with np.errstate(all="ignore"):
        sums["steps"] = np.add.reduceat(points["step"], starts, dtype=float)
        sums["values"] = np.add.reduceat(points["value"], starts)
    return sums
