"""Which of a series' points show: for each stream, the last step that no later attempt hides."""

from __future__ import annotations

import sqlite3
from dataclasses import dataclass

from caboose._shared.records import COUNTED, Level
from caboose_sidecar.index.series_ids import Kind
from caboose_sidecar.index.stream_summary import StreamSummary
from caboose_sidecar.query.attempts.history import History
from caboose_sidecar.query.attempts.openings import Attempt, last_unpurged_steps, start_of

LOWEST_STEP = -(1 << 63)
HIGHEST_STEP = (1 << 63) - 1

_FIRST_POINTS = {
    True: "SELECT stream, min(first_time), first_step FROM tracks",
    False: "SELECT stream, min(time), step FROM texts",
}


@dataclass(frozen=True)
class Selection:
    start: int = LOWEST_STEP
    end: int = HIGHEST_STEP
    since: float = float("-inf")
    level: Level = Level.BATCH  # this and the coarser ones
    hidden_too: bool = False
    attempt: int | None = None  # only this launch's own points, hidden or not


def _is_part_of(attempt: Attempt, stream: str, streams: dict[str, StreamSummary], kind: Kind) -> bool:
    """An attempt's images and histograms come in a stream beside its own."""
    if kind in ("images", "histograms"):
        return start_of(streams[stream]) == attempt.start
    return stream in attempt.streams


def _last_kept_step(history: History, rank: int, attempt: Attempt, resume_step: int) -> int:
    """An adapter can spare one more step, for the tags that its launch does not log there again."""
    own = next(
        (each.attempts[rank] for each in history.launches if attempt in each.attempts.get(rank, ())), []
    )
    said = (
        stream.about.get("resume", {}).get("kept_step") for each in own for stream in each.streams.values()
    )
    return resume_step + 1 if resume_step + 1 in said else resume_step


def last_visible_steps(
    db: sqlite3.Connection,
    history: History,
    rank: int,
    series: int | None,
    kind: Kind,
    chosen: Selection,
) -> dict[str, int]:
    """A stream of which nothing shows is left out."""
    streams = history.streams[rank]
    if chosen.attempt is not None:
        return dict.fromkeys(history.streams_of_launch(chosen.attempt, rank), chosen.end)
    if chosen.hidden_too or len(streams) == 1 == len(history.launches):
        return dict.fromkeys(streams, chosen.end)
    query = f"{_FIRST_POINTS[kind == 'scalars']} WHERE series = ? AND NOT flags & {COUNTED} GROUP BY stream"
    firsts = {stream: (time, step) for stream, time, step in db.execute(query, (series,))}
    limits: list[tuple[int, int]] = []  # an attempt's start, and the last step that it leaves visible
    for attempt in history.owners[rank]:
        own = [first for each, first in firsts.items() if _is_part_of(attempt, each, streams, kind)]
        if own and not attempt.may_only_add:
            limits.append((attempt.start, min(own)[1] - 1))
        if attempt.resume_step is not None:
            limits.append((attempt.start, _last_kept_step(history, rank, attempt, attempt.resume_step)))
    unpurged, replaced = last_unpurged_steps(streams), history.replaced_streams(rank)
    return {
        stream: min(
            chosen.end,
            unpurged.get(stream, chosen.end),
            *(at for start, at in limits if start > start_of(each)),
        )
        for stream, each in streams.items()
        if stream not in replaced and not (each.goodbye and each.goodbye.withdrawn)
    }
