"""A track is one series' points from one stream, with the same flags. Its row tells how they begin."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable
from typing import NamedTuple

from caboose._shared.records import COUNTED
from caboose_sidecar.events.event_metadata import HARDWARE
from caboose_sidecar.index.points import Points


class Track(NamedTuple):
    id: int
    first_step: int
    first_time: float
    second_step: int | None = None  # of the first point at a higher step, which makes it a curve
    second_time: float | None = None
    restarts: bool = False  # it has come back to its first step since, as a count of batches does
    flags: int = 0

    @property
    def is_curve(self) -> bool:
        return self.second_step is not None

    @property
    def is_counted(self) -> bool:
        return bool(self.flags & COUNTED)


COLUMNS = ", ".join(f"tracks.{name}" for name in Track._fields)


def of_streams(
    db: sqlite3.Connection, directory: str, streams: Iterable[str]
) -> dict[tuple[str, str, int], Track]:
    """By tag, stream and flags."""
    query = f"""SELECT tag, stream, flags, {COLUMNS} FROM tracks CROSS JOIN series ON series = series.id
                WHERE stream = ? AND directory = ?"""
    return {row[:3]: Track(*row[3:]) for stream in streams for row in db.execute(query, (stream, directory))}


def of_directory(db: sqlite3.Connection, directory: str) -> dict[str, list[tuple[str, Track]]]:
    """By stream, each with its tag. Hardware is left out."""
    query = f"""SELECT stream, tag, {COLUMNS} FROM series CROSS JOIN tracks ON series = series.id
                WHERE directory = ? AND kind = 'scalars' AND NOT flags & {HARDWARE}"""
    found: dict[str, list[tuple[str, Track]]] = {}
    for row in db.execute(query, (directory,)):
        found.setdefault(row[0], []).append((row[1], Track(*row[2:])))
    return found


def begin(db: sqlite3.Connection, series: int, stream: str, flags: int, pieces: list[Points]) -> Track:
    """`pieces` are as they were logged."""
    step, time, _ = min((piece[0].item() for piece in pieces), key=lambda point: point[1])
    query = "INSERT INTO tracks VALUES (NULL, ?, ?, ?, ?, ?, NULL, NULL, 0)"
    return Track(
        db.execute(query, (series, stream, flags, step, time)).lastrowid or 0, step, time, flags=flags
    )


def extend(db: sqlite3.Connection, before: Track, points: Points) -> Track:
    """The points are in order."""
    track, steps = before, points["step"]
    if track.second_time is None and steps[-1] > track.first_step:
        higher = points[steps > track.first_step]
        step, time, _ = higher[higher["time"].argmin()].item()
        track = track._replace(second_step=step, second_time=time)
    if track.second_time is not None and not track.restarts and steps[0] <= track.first_step:
        track = track._replace(
            restarts=bool(points["time"][steps <= track.first_step].max() > track.second_time)
        )
    if track != before:
        query = "UPDATE tracks SET second_step = ?, second_time = ?, restarts = ? WHERE id = ?"
        db.execute(query, (*track[3:6], track.id))
    return track
