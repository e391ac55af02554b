"""One tag's points in one directory: those that no later attempt hides, ordered by step and then time."""

from __future__ import annotations

import heapq
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from caboose._records import COUNTED, LEVEL_BITS, Level
from caboose_sidecar.store.attempts import owners, streams_of
from caboose_sidecar.store.points import POINT, Points, merged

Kind = Literal["scalars", "text"]

LOWEST_STEP = -(1 << 63)
HIGHEST_STEP = (1 << 63) - 1

_FIRST_POINTS = {
    "scalars": "SELECT stream, min(first_time), first_step FROM chunks",
    "text": "SELECT stream, min(time), step FROM texts",
}


@dataclass(frozen=True)
class Selection:
    start: int = LOWEST_STEP
    end: int = HIGHEST_STEP
    since: float = float("-inf")
    level: Level = Level.BATCH  # this and the coarser ones
    hidden_too: bool = False


def tags(db: sqlite3.Connection, directory: str, kind: Kind) -> list[str]:
    query = "SELECT tag FROM series WHERE directory = ? AND kind = ? ORDER BY tag"
    return [tag for (tag,) in db.execute(query, (directory, kind))]


def series_id(db: sqlite3.Connection, directory: str, kind: Kind, tag: str) -> int | None:
    query = "SELECT id FROM series WHERE directory = ? AND kind = ? AND tag = ?"
    row = db.execute(query, (directory, kind, tag)).fetchone()
    return int(row[0]) if row else None


class Series:
    def __init__(
        self, db: sqlite3.Connection, directory: str, kind: Kind, tag: str, selection: Selection
    ) -> None:
        self._db = db
        self._id = series_id(db, directory, kind, tag)
        self._selection = selection
        self._last_steps = self._last_visible_steps(directory, kind)

    def _last_visible_steps(self, directory: str, kind: Kind) -> dict[str, int]:
        streams = streams_of(self._db, directory)
        query = f"{_FIRST_POINTS[kind]} WHERE series = ? AND NOT flags & {COUNTED} GROUP BY stream"
        firsts = {stream: (time, step) for stream, time, step in self._db.execute(query, (self._id,))}
        limits: list[tuple[int, int]] = []  # an attempt's stamp, and the last step that it leaves visible
        for attempt in [] if self._selection.hidden_too else owners(streams):
            if own := [firsts[stream] for stream in attempt.streams if stream in firsts]:
                limits.append((attempt.stamp, min(own)[1] - 1))
            if attempt.resume_step is not None:
                limits.append((attempt.stamp, attempt.resume_step))
        return {
            stream: min([self._selection.end, *(step for stamp, step in limits if stamp > summary.attempt)])
            for stream, summary in streams.items()
        }

    def _chunks(self, order: str) -> list[tuple[int, str, int, float, int]]:
        query = f"""SELECT id, stream, low_step, low_time, high_step FROM chunks
                    WHERE series = ? AND high_step >= ? AND flags & {LEVEL_BITS} <= ? ORDER BY {order}"""
        rows = self._db.execute(query, (self._id, self._selection.start, self._selection.level))
        return [row for row in rows if row[2] <= self._last_steps[row[1]]]

    def _load(self, chunk: int, stream: str) -> Points:
        (blob,) = self._db.execute("SELECT points FROM chunks WHERE id = ?", (chunk,)).fetchone()
        points = np.frombuffer(blob, POINT)
        steps = points["step"]
        wanted = (steps >= self._selection.start) & (steps <= self._last_steps[stream])
        wanted &= points["time"] >= self._selection.since
        return points if wanted.all() else points[wanted]

    def _pieces(self) -> Iterator[Points]:
        """In the order of their first points. A filter can make that later than their chunk's."""
        waiting: list[tuple[int, float, int, Points]] = []
        for chunk, stream, low_step, low_time, _ in self._chunks("low_step, low_time, id"):
            while waiting and waiting[0][:2] <= (low_step, low_time):
                yield heapq.heappop(waiting)[3]
            if len(points := self._load(chunk, stream)):
                heapq.heappush(waiting, (int(points["step"][0]), float(points["time"][0]), chunk, points))
        while waiting:
            yield heapq.heappop(waiting)[3]

    def points(self) -> Iterator[Points]:
        return merged(self._pieces())

    def last_value(self) -> float | None:
        last: tuple[int, float, float] | None = None
        for chunk, stream, _, _, high_step in self._chunks("high_step DESC, id DESC"):
            if last and high_step < last[0]:
                break
            if len(points := self._load(chunk, stream)) and (not last or points[-1].item()[:2] > last[:2]):
                last = points[-1].item()
        return last[2] if last else None

    def text_places(self) -> Iterator[tuple[int, float, int]]:
        """Each text's step, time and key for `text`."""
        chosen = self._selection
        query = f"""SELECT stream, step, time, id FROM texts
                    WHERE series = ? AND step >= ? AND time >= ? AND flags & {LEVEL_BITS} <= ?
                    ORDER BY step, time, id"""
        for stream, step, time, key in self._db.execute(
            query, (self._id, chosen.start, chosen.since, chosen.level)
        ):
            if step <= self._last_steps[stream]:
                yield step, time, key

    def text(self, key: int) -> bytes:
        """As JSON: a string, or a table's object."""
        return bytes(self._db.execute("SELECT value FROM texts WHERE id = ?", (key,)).fetchone()[0])
