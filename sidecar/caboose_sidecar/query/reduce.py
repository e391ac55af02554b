"""Fewer points from many: across ranks, and down to what a chart can draw. Both stream."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from caboose_sidecar.index.outlines import extremes
from caboose_sidecar.index.points import Points, joined, regrouped
from caboose_sidecar.query.output_formats import numbers

Aggregate = Literal["mean", "min", "max"]

_BLOCK_POINTS = 1 << 15
_RANKS_AT_ONCE = 128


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


def _reduced(parts: list[Points], weights: NDArray[Any], how: Aggregate) -> tuple[Points, NDArray[Any]]:
    """One point a step, and the number of ranks that it stands for. `weights` has that of each given."""
    points = joined(parts)
    order = np.lexsort((points["time"], points["step"]))
    values, weights = points["value"][order], weights[order]
    _, starts, counts = np.unique(points["step"][order], return_index=True, return_counts=True)
    result, totals = points[order[starts + counts - 1]], np.add.reduceat(weights, starts)
    with np.errstate(all="ignore"):
        if how == "mean":
            means = np.add.reduceat(values * weights, starts) / totals
            # Dividing first rounds more, but does not overflow where only the sum is too large.
            safe = np.add.reduceat(values / np.repeat(totals, counts) * weights, starts)
            result["value"] = np.where(np.isfinite(means), means, safe)
        else:
            result["value"] = (np.minimum if how == "min" else np.maximum).reduceat(values, starts)
    return result, totals


def _side_by_side(ranks: list[Iterable[Points]], how: Aggregate) -> Iterator[tuple[Points, NDArray[Any]]]:
    """It holds a block of each rank."""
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
        yield _reduced(taken, np.ones(sum(map(len, taken))), how)


def across_ranks(ranks: Iterable[Iterable[Points]], how: Aggregate) -> Iterator[Points]:
    """One point a step, over the ranks that have that step. Each rank counts once, with its last point."""
    ranks = list(ranks)
    found = _side_by_side(ranks[:_RANKS_AT_ONCE], how)
    # With very many ranks, the whole answer so far is less to hold than a block of each.
    for first in range(_RANKS_AT_ONCE, len(ranks), _RANKS_AT_ONCE):
        if parts := [*found, *_side_by_side(ranks[first : first + _RANKS_AT_ONCE], how)]:
            weights = np.concatenate([each for _, each in parts])
            found = iter([_reduced([points for points, _ in parts], weights, how)])
    return (
        block for points, _ in found for block in np.array_split(points, len(points) // _BLOCK_POINTS + 1)
    )


def smoothed(blocks: Iterable[Points], span: float) -> Iterator[Points]:
    """The exponential mean up to each finite point, in which that point weighs 1 / `span`. Others stay."""
    kept, mean, count = 1 - 1 / span, 0.0, 0
    for block in regrouped(blocks, _BLOCK_POINTS):
        block, finite = block.copy(), np.isfinite(block["value"])
        means = np.append(mean, block["value"][finite] / span)
        reach = 1
        while reach < len(means):  # each pass doubles the number of earlier points that are taken in
            means[reach:] += kept**reach * means[:-reach]
            reach *= 2
        # The first points have no earlier ones to share their weight with.
        block["value"][finite] = means[1:] / (1 - kept ** np.arange(count + 1, count + len(means)))
        mean, count = means[-1], count + len(means) - 1
        yield block


def averaged(blocks: Iterable[Points], size: int) -> Iterator[Points]:
    """The last of every `size` finite points, with their mean. Their extremes would mislead about a level."""

    def means(points: Points, size: int) -> Points:
        last = points[size - 1 :: size].copy()
        last["value"] = (points["value"] / size).reshape(-1, size).sum(axis=1)
        return last

    rest = joined([])
    for block in blocks:
        rest = joined([rest, block[np.isfinite(block["value"])]])
        whole = len(rest) - len(rest) % size
        yield means(rest[:whole], size)
        rest = rest[whole:]
    yield means(rest, len(rest) or 1)


def thinned(read: Callable[[], Iterable[Points]], max_points: int) -> Iterator[Points]:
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
    buckets, inner = (max_points - 2 * margin) // each, count - 2 * margin

    position = 0
    held: list[Points] = []  # the extremes so far of the last bucket, which the next block may continue
    for block in regrouped(read(), _BLOCK_POINTS):
        # Bucket n starts at `margin + inner * n // buckets`.
        near = np.arange(position * buckets // inner - 1, (position + len(block)) * buckets // inner + 2)
        edges = margin + inner * np.clip(near, 0, buckets) // buckets - position
        edges = edges[(edges >= 0) & (edges < len(block))] + sum(map(len, held))
        position += len(block)
        block, starts = joined([*held, block]), np.union1d(edges, [0])
        places = extremes(block["value"], starts)
        held = [block[places[places >= starts[-1]]]]
        if len(done := block[places[places < starts[-1]]]):
            yield done
    yield from held


def latest_values(blocks: Iterable[Points], axis: Iterable[Points]) -> Iterator[list[Any]]:
    """For each block, the axis' latest value at or before each point's step, or None. They are for JSON."""
    rest = regrouped(axis, _BLOCK_POINTS)
    held, before = next(rest, None), None
    for block in filter(len, blocks):
        steps, found = block["step"], np.full(len(block), before, object)
        while held is not None:
            places = np.searchsorted(held["step"], steps, "right") - 1
            found[places >= 0] = numbers(held["value"][places[places >= 0]])
            if held["step"][-1] > steps[-1]:
                break
            before, held = numbers(held["value"][-1:])[0], next(rest, None)
        yield found.tolist()
