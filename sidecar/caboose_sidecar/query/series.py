"""One tag's points in one directory: those that no later attempt hides, ordered by step and then time."""

from __future__ import annotations

import heapq
import itertools
import sqlite3
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from caboose._shared.records import CONSOLE_TAG, LEVEL_BITS
from caboose_sidecar.index import chunks, staging, texts
from caboose_sidecar.index.outlines import outline
from caboose_sidecar.index.points import Points, in_order, merged, regrouped
from caboose_sidecar.index.series_ids import Kind, series_id
from caboose_sidecar.index.sums import Sums, steps_a_sum, summed
from caboose_sidecar.query import reduce
from caboose_sidecar.query.attempts.history import History
from caboose_sidecar.query.visibility import HIGHEST_STEP, LOWEST_STEP, Selection, last_visible_steps

_STAGED_CHUNKS = 1 << 62  # a track's staged points pass for a chunk with this id plus the track's
_TEXTS_A_PAGE = 1000
_CONSOLE = "text", CONSOLE_TAG  # no later attempt hides it, so that a crash loop shows


class _Stretch(NamedTuple):
    """A chunk, or the chunks of an outline, as far as the selection's steps reach."""

    low_step: int
    low_time: float
    chunk: int
    high_step: int
    last_step: int  # the last that is wanted of its stream
    track: int
    last_chunk: int
    outline: int | None = None
    is_whole: bool = False  # whether all of its points are wanted
    points: int = 0
    least: float | None = None
    least_step: int | None = None
    most: float | None = None
    most_step: int | None = None


class SeriesSummary(NamedTuple):
    """The extremes are those of the finite points, each at the first step that has it."""

    last: float
    last_step: int
    min: float | None
    min_step: int | None
    max: float | None
    max_step: int | None


def tags(
    db: sqlite3.Connection, directory: str, kind: Kind, among: Container[str] | None = None
) -> list[str]:
    """With `among`, only the tags that one of those streams has."""
    query = "SELECT tag, id FROM series WHERE directory = ? AND kind = ? ORDER BY tag"
    found = db.execute(query, (directory, kind)).fetchall()
    streams = f"SELECT DISTINCT stream FROM {'tracks' if kind == 'scalars' else 'texts'} WHERE series = ?"
    return [
        tag
        for tag, series in found
        if among is None
        or (kind, tag) == _CONSOLE
        or any(stream in among for (stream,) in db.execute(streams, (series,)).fetchall())
    ]


class Series:
    def __init__(
        self, db: sqlite3.Connection, history: History, rank: int, kind: Kind, tag: str, selection: Selection
    ) -> None:
        self._db = db
        self._id = series_id(db, history.directories[rank], kind, tag)
        self._kind, self._tag, self._selection = kind, tag, selection
        self._history, self._rank = history, rank
        if (kind, tag) == _CONSOLE:
            selection = replace(selection, hidden_too=True)
        self._last_steps = last_visible_steps(db, history, rank, self._id, kind, selection)
        self._held: dict[int, Points] = {}  # by chunk
        self._outlined: dict[_Stretch, list[_Stretch]] = {}
        self._last_text = HIGHEST_STEP

    def until(self, step: int) -> Series:
        return Series(
            self._db, self._history, self._rank, self._kind, self._tag, replace(self._selection, end=step)
        )

    def pin(self) -> None:
        """Read all that can still change, so that the series stays the same once the snapshot has ended."""
        for stretch in self._stretches:
            for chunk in self._chunks_of(stretch):
                if chunk.points < chunks.SMALL_CHUNK:
                    self._held[chunk.chunk] = self._all_points(chunk)
        self._last_text = self._db.execute("SELECT max(id) FROM texts").fetchone()[0] or 0

    @cached_property
    def _tracks(self) -> dict[int, str]:
        """The stream of each that has a step which is wanted."""
        query = f"SELECT id, stream FROM tracks WHERE series = ? AND flags & {LEVEL_BITS} <= ?"
        rows = self._db.execute(query, (self._id, self._selection.level)).fetchall()
        if any(stream not in self._history.known[self._rank] for _, stream in rows):
            raise sqlite3.DatabaseError("the index lacks a stream")
        wanted = {stream for stream, step in self._last_steps.items() if step >= self._selection.start}
        return {track: stream for track, stream in rows if stream in wanted}

    @property
    def last_attempt(self) -> int | None:
        """The number of the last that has logged this scalar and shows. 0 stands for none at all."""
        numbers = (self._history.number_of(self._rank, stream) or 0 for stream in self._tracks.values())
        return max(numbers, default=None)

    def _chunks(self, track: int, last_step: int, first: int, last: int = HIGHEST_STEP) -> list[_Stretch]:
        # A chunk's earliest time is not kept, so with `since` none counts as whole.
        query = """SELECT low_step, low_time, id, min(high_step, :step), :step, track, id, NULL,
                   low_step >= :start AND high_step <= :step AND :since < -1e308,
                   count, least, least_step, most, most_step FROM chunks
                   WHERE track = :track AND id BETWEEN :first AND :last
                   AND high_step >= :start AND low_step <= :step AND latest >= :since"""
        values = {"track": track, "step": last_step, "first": first, "last": last, **vars(self._selection)}
        return [_Stretch(*row) for row in self._db.execute(query, values)]

    @cached_property
    def _stretches(self) -> list[_Stretch]:
        """The outlines, the chunks that are in none yet, and the points that are in no chunk yet."""
        query = """SELECT low_step, earliest, first_chunk, min(high_step, :step), :step, track, last_chunk,
                   id, low_step >= :start AND high_step <= :step AND earliest >= :since,
                   count, least, least_step, most, most_step FROM outlines
                   WHERE track = :track AND high_step >= :start AND low_step <= :step AND latest >= :since"""
        found = []
        for track, stream in self._tracks.items():
            last_step = self._last_steps[stream]
            values = {"track": track, "step": last_step, **vars(self._selection)}
            found += [_Stretch(*row) for row in self._db.execute(query, values)]
            found += self._chunks(track, last_step, chunks.last_outlined(self._db, track) + 1)
            if (staged := staging.points_of(self._db, track)) is not None:
                self._held[chunk := _STAGED_CHUNKS + track] = staged
                high_step = min(int(staged["step"][-1]), last_step)
                step, time, _ = staged[0].item()
                found.append(_Stretch(step, time, chunk, high_step, last_step, track, chunk))
        return found

    def _chunks_of(self, stretch: _Stretch) -> list[_Stretch]:
        if stretch.outline is None:
            return [stretch]
        if stretch not in self._outlined:
            self._outlined[stretch] = self._chunks(
                stretch.track, stretch.last_step, stretch.chunk, stretch.last_chunk
            )
        return self._outlined[stretch]

    def _all_points(self, chunk: _Stretch) -> Points:
        return (
            self._held[chunk.chunk] if chunk.chunk in self._held else chunks.points_of(self._db, chunk.chunk)
        )

    def _load(self, chunk: _Stretch) -> Points:
        points = self._all_points(chunk)
        if chunk.is_whole:
            return points
        steps = points["step"]
        wanted = (steps >= self._selection.start) & (steps <= chunk.last_step)
        wanted &= points["time"] >= self._selection.since
        return points if wanted.all() else points[wanted]

    def _pieces(self, stretches: Iterable[_Stretch], load: Callable[[_Stretch], Points]) -> Iterator[Points]:
        """In the order of their first points. A filter can make that later than their chunk's."""
        waiting: list[tuple[int, float, int, Points]] = []
        for chunk in sorted(chunk for stretch in stretches for chunk in self._chunks_of(stretch)):
            while waiting and waiting[0][:2] <= (chunk.low_step, chunk.low_time):
                yield heapq.heappop(waiting)[3]
            if len(points := load(chunk)):
                first = int(points["step"][0]), float(points["time"][0])
                heapq.heappush(waiting, (*first, chunk.chunk, points))
        while waiting:
            yield heapq.heappop(waiting)[3]

    def points(self) -> Iterator[Points]:
        return merged(self._pieces(self._stretches, self._load))

    def attempts(self) -> Iterator[list[int | None]]:
        """For each block of `points`, the number of the attempt that logged each point."""

        def numbered(chunk: _Stretch) -> Points:
            points = self._load(chunk).copy()
            points["value"] = self._history.number_of(self._rank, self._tracks[chunk.track]) or 0
            return points

        for block in merged(self._pieces(self._stretches, numbered)):
            yield [number or None for number in block["value"].astype(int).tolist()]

    def thinned(self, max_points: int) -> Iterator[Points]:
        """From the outlines, where their cells are at most half of what the chart makes one bucket of."""
        stretches = sorted(self._stretches)
        usable = _whole_and_alone(stretches)
        count = sum(each.points for each in usable)
        cell = max((cell for cell in chunks.CELLS if cell * max_points <= count), default=None)
        if cell is None:
            return reduce.thinned(self.points, max_points)
        parts: list[Points] = []
        for is_usable, group in itertools.groupby(stretches, usable.__contains__):
            if is_usable:
                parts.append(chunks.outlines_of(self._db, [each.outline for each in group], cell))
            else:
                blocks = regrouped(merged(self._pieces(group, self._load)), chunks.OUTLINE_POINTS)
                parts += (outline(block, cell) for block in blocks)
        sketch = in_order(parts)
        return reduce.thinned(lambda: [sketch], max_points)

    def count(self) -> int:
        return sum(each.points if each.is_whole else len(self._load(each)) for each in self._parts())

    def _parts(self) -> Iterator[_Stretch]:
        """The stretches that are whole, and the chunks of the others."""
        for each in self._stretches:
            yield from [each] if each.is_whole else self._chunks_of(each)

    @cached_property
    def last(self) -> tuple[int, float, float] | None:
        """The step, time and value of the last point."""
        last: tuple[int, float, float] | None = None
        for stretch in sorted(self._stretches, key=_from_the_end):
            if last and stretch.high_step < last[0]:
                break
            for chunk in sorted(self._chunks_of(stretch), key=_from_the_end):
                if last and chunk.high_step < last[0]:
                    break
                if len(points := self._load(chunk)) and (not last or points[-1].item()[:2] > last[:2]):
                    last = points[-1].item()
        return last

    def first_step(self) -> int:
        """Of a series that has a point and was not chosen by `start` or `since`."""
        return min(each.low_step for each in self._stretches)

    def sums(self, start: int, steps: int | None = None) -> Iterator[Sums]:
        """Of the points from that step on, in no order. No sum reaches across a multiple of `steps`."""
        for stretch in (each for each in self._stretches if each.high_step >= start):
            fits = not steps or steps % steps_a_sum(stretch.low_step, stretch.high_step) == 0
            if stretch.outline is not None and stretch.is_whole and stretch.low_step >= start and fits:
                yield chunks.sums_of(self._db, stretch.outline)
                continue
            for points in (self._load(each) for each in self._chunks_of(stretch) if each.high_step >= start):
                if len(points := points[points["step"].searchsorted(start) :]):
                    yield summed(points, steps)

    def mean_from(self, step: int) -> float:
        """There must be a point there. It is not finite if one of the points is not."""
        parts = [(sum(each["values"].tolist()), each["count"].sum()) for each in self.sums(step)]
        return float(sum(total for total, _ in parts)) / int(sum(count for _, count in parts))

    def last_value(self) -> float | None:
        return self.last[2] if self.last else None

    def summary(self) -> SeriesSummary | None:
        """None if no point shows."""
        if (last := self.last) is None:
            return None
        lows, highs = [], []
        for part in self._parts():
            if part.is_whole or len(points := self._load(part)):
                least, least_step, most, most_step = (
                    part[-4:] if part.is_whole else chunks.extremes_of(points)
                )
                if least is not None and most is not None:
                    lows.append((least, least_step))
                    highs.append((-most, most_step))
        if not lows:
            return SeriesSummary(last[2], last[0], None, None, None, None)
        return SeriesSummary(last[2], last[0], *min(lows), -min(highs)[0], min(highs)[1])

    def text_places(self) -> Iterator[tuple[int, float, int]]:
        """Each text's step, time and key for `text`. It reads by pages, so that no statement stays open."""
        chosen = self._selection
        query = f"""SELECT step, time, id, stream FROM texts
                    WHERE series = ? AND (step, time, id) > (?, ?, ?) AND id <= ?
                    AND time >= ? AND flags & {LEVEL_BITS} <= ?
                    ORDER BY step, time, id LIMIT {_TEXTS_A_PAGE}"""
        after: tuple[int, float, int] = chosen.start, float("-inf"), 0
        filters = self._last_text, chosen.since, chosen.level
        while page := self._db.execute(query, (self._id, *after, *filters)).fetchall():
            after = page[-1][:3]
            yield from (
                row[:3] for row in page if row[3] in self._last_steps and row[0] <= self._last_steps[row[3]]
            )
        if self._id and not self._db.execute("SELECT 1 FROM series WHERE id = ?", (self._id,)).fetchall():
            raise chunks.Vanished

    def attempt_of_text(self, key: int) -> int | None:
        row = self._db.execute("SELECT stream FROM texts WHERE id = ?", (key,)).fetchone()
        return row and self._history.number_of(self._rank, row[0])

    def text(self, key: int) -> bytes:
        """As JSON: a string, or the object of a table, a histogram or an `IndexedFile`."""
        if not (rows := self._db.execute("SELECT value FROM texts WHERE id = ?", (key,)).fetchall()):
            raise chunks.Vanished
        return texts.as_json(bytes(rows[0][0]))


def _from_the_end(stretch: _Stretch) -> tuple[int, int]:
    return -stretch.high_step, -stretch.chunk


def _whole_and_alone(stretches: list[_Stretch]) -> set[_Stretch]:
    """The outlines among sorted stretches that can stand for their points. Where other points lie among
    them, one of their cells could span many of a chart's buckets."""
    found, reached = set(), LOWEST_STEP
    for stretch, following in itertools.zip_longest(stretches, stretches[1:]):
        is_alone = reached <= stretch.low_step and (not following or stretch.high_step <= following.low_step)
        if stretch.outline is not None and stretch.is_whole and is_alone:
            found.add(stretch)
        reached = max(reached, stretch.high_step)
    return found
