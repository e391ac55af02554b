"""Fewer points from many: across ranks, and down to what a chart can draw. Both stream."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from caboose_sidecar.store.points import Points, in_order

Aggregate = Literal["mean", "min", "max"]


def _last_of_each_step(blocks: Iterable[Points]) -> Iterator[Points]:
    held = None
    for block in blocks:
        if held is not None:
            block = np.concatenate([held, block])
        held = block[-1:]
        if len(ready := block[:-1][block["step"][:-1] != block["step"][1:]]):
            yield ready
    if held is not None:
        yield held


def _reduced(
    values: NDArray[Any], starts: NDArray[Any], counts: NDArray[Any], how: Aggregate
) -> NDArray[Any]:
    if how != "mean":
        return (np.minimum if how == "min" else np.maximum).reduceat(values, starts)
    means = np.add.reduceat(values, starts) / counts
    # Dividing first rounds more, but does not overflow where only the sum is too large.
    return np.where(np.isfinite(means), means, np.add.reduceat(values / np.repeat(counts, counts), starts))


def across_ranks(ranks: Iterable[Iterable[Points]], how: Aggregate) -> Iterator[Points]:
    """One point a step, over the ranks that have that step. Each rank counts once, with its last point."""
    sources = [_last_of_each_step(blocks) for blocks in ranks]
    heads = [(block, source) for source in sources if (block := next(source, None)) is not None]
    while heads:
        limit = min(block["step"][-1] for block, _ in heads)
        taken, rest = [], []
        for block, source in heads:
            cut = np.searchsorted(block["step"], limit, "right")
            taken.append(block[:cut])
            if (after := block[cut:] if cut < len(block) else next(source, None)) is not None:
                rest.append((after, source))
        heads = rest
        points = in_order(taken)
        _, starts, counts = np.unique(points["step"], return_index=True, return_counts=True)
        result = points[starts + counts - 1]
        with np.errstate(all="ignore"):
            result["value"] = _reduced(points["value"], starts, counts, how)
        yield result


def _extremes(points: Points) -> Points:
    """The lowest, the highest and the first non-finite point, in their order."""
    values = points["value"]
    finite = np.isfinite(values)
    if finite.all():
        return points[sorted({int(values.argmin()), int(values.argmax())})]
    places = {int(finite.argmin())}
    if finite.any():
        places |= {
            int(np.where(finite, values, np.inf).argmin()),
            int(np.where(finite, values, -np.inf).argmax()),
        }
    return points[sorted(places)]


def thinned(read: Callable[[], Iterator[Points]], max_points: int) -> Iterator[Points]:
    """At most `max_points`, of which there must be room for three. Reads the series twice."""
    count, all_finite = 0, True
    for block in read():
        count += len(block)
        all_finite &= bool(np.isfinite(block["value"]).all())
    if count <= max_points:
        yield from read()
        return

    # The first and the last point are buckets of their own where there is room, so a chart spans the run.
    each = 2 if all_finite else 3
    margin = 1 if max_points >= each + 2 else 0
    buckets = (max_points - 2 * margin) // each
    inner = (margin + (count - 2 * margin) * number // buckets for number in range(buckets + 1))
    ends = iter(sorted({*inner, count} - {0}))

    position, end = 0, next(ends)
    held: list[Points] = []
    for block in read():
        done = []
        while len(block):
            part, block = block[: end - position], block[end - position :]
            held = [_extremes(np.concatenate([*held, part]) if held else part)]
            position += len(part)
            if position == end:
                done += held
                held, end = [], next(ends, count)
        if done:
            yield np.concatenate(done)
