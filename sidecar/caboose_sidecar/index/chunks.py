"""How the index holds scalars.

    track    one series' points from one stream, with the same flags
    chunk    some of a track's points, ordered by step and then time
    outline  the extremes of some consecutive chunks' points, cell by cell: what a chart of them needs.
             It also has their sums, for means.

Only a track's last chunk ever changes, and only while it is small. An outline never does.
"""

from __future__ import annotations

import json
import math
import sqlite3
from collections.abc import Iterable, Mapping

import numpy as np

from caboose_sidecar.index.outlines import outline
from caboose_sidecar.index.points import POINT, Points, in_order
from caboose_sidecar.index.sums import SUM, Sums, steps_a_sum, summed

CELLS = (256, 4096)  # points, in an outline's `fine` and `coarse` forms
OUTLINE_POINTS = 1 << 15
SMALL_CHUNK = 512  # a chunk with fewer points takes in the next ones
_LARGE_CHUNK = 8192  # a mean over ranks holds a chunk of each


class Vanished(sqlite3.OperationalError):
    def __init__(self) -> None:
        super().__init__("the run was deleted or rewritten while it was read")


def extremes_of(points: Points) -> tuple[float | None, int | None, float | None, int | None]:
    """The lowest and the highest finite value, each with the first step that has it."""
    values = points["value"]
    low, high = int(values.argmin()), int(values.argmax())
    if not (math.isfinite(values[low]) and math.isfinite(values[high])):
        finite = points[np.isfinite(values)]
        return extremes_of(finite) if len(finite) else (None, None, None, None)
    return float(values[low]), int(points["step"][low]), float(values[high]), int(points["step"][high])


def points_of(db: sqlite3.Connection, chunk: int) -> Points:
    if (row := db.execute("SELECT points FROM chunks WHERE id = ?", (chunk,)).fetchone()) is None:
        raise Vanished
    return np.frombuffer(row[0], POINT)


def outlines_of(db: sqlite3.Connection, outlines: Iterable[int | None], cell: int) -> Points:
    query = f"SELECT {'fine' if cell == CELLS[0] else 'coarse'} FROM outlines WHERE id = ?"
    return _unpacked(row for outline in outlines for row in db.execute(query, (outline,)))


def sums_of(db: sqlite3.Connection, outline: int) -> Sums:
    if (row := db.execute("SELECT sums FROM outlines WHERE id = ?", (outline,)).fetchone()) is None:
        raise Vanished
    return np.frombuffer(row[0], SUM)


def last_outlined(db: sqlite3.Connection, track: int) -> int:
    """The id of that chunk, or 0."""
    return db.execute("SELECT max(last_chunk) FROM outlines WHERE track = ?", (track,)).fetchone()[0] or 0


def _unpacked(rows: Iterable[tuple[bytes]]) -> Points:
    return np.frombuffer(b"".join([blob for (blob,) in rows]), POINT)


def add(db: sqlite3.Connection, new: Mapping[int, Points]) -> None:
    """`new` has each track's points, in order."""
    query = """SELECT track, id, points FROM chunks WHERE count < ? AND id IN
               (SELECT (SELECT max(id) FROM chunks WHERE track = value) FROM json_each(?))"""
    small = {track: rest for track, *rest in db.execute(query, (SMALL_CHUNK, json.dumps(list(new))))}
    for track, points in new.items():
        chunk, blob = small.get(track, (None, None))
        _add_to_track(db, track, chunk, in_order([np.frombuffer(blob, POINT), points]) if chunk else points)


def _add_to_track(db: sqlite3.Connection, track: int, chunk: int | None, points: Points) -> None:
    """The first part takes the place of `chunk`."""
    parts = -(-len(points) // _LARGE_CHUNK)
    for part in [points] if parts == 1 else np.array_split(points, parts):
        steps, times = part["step"], part["time"]
        bounds = int(steps[0]), float(times[0]), int(steps[-1]), float(times.max())
        db.execute(
            "REPLACE INTO chunks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (chunk, track, len(part), *bounds, *extremes_of(part), part.tobytes()),
        )
        chunk = None
        if len(part) >= SMALL_CHUNK:
            _outline_if_due(db, track)


def _outline_if_due(db: sqlite3.Connection, track: int) -> None:
    loose = "FROM chunks WHERE track = ? AND id > ?", (track, last_outlined(db, track))
    count, first, last = db.execute(f"SELECT sum(count), min(id), max(id) {loose[0]}", loose[1]).fetchone()
    if count < OUTLINE_POINTS:
        return
    points = in_order([_unpacked(db.execute(f"SELECT points {loose[0]} ORDER BY id", loose[1]))])
    steps, times = points["step"], points["time"]
    bounds = int(steps[0]), int(steps[-1]), float(times.min()), float(times.max())
    fine, coarse = (outline(points, cell).tobytes() for cell in CELLS)
    sums = summed(points, steps_a_sum(*bounds[:2])).tobytes()
    db.execute(
        "INSERT INTO outlines VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (track, first, last, count, *bounds, *extremes_of(points), coarse, fine, sums),
    )
