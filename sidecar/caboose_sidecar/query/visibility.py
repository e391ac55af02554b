"""Which of a series' points show: for each stream, the last step that no later attempt hides."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass

from caboose._shared.records import COUNTED, Level, Role
from caboose_sidecar.index.series_ids import Kind
from caboose_sidecar.query.attempts.history import History
from caboose_sidecar.query.attempts.openings import last_unpurged_steps, start_of

LOWEST_STEP = -(1 << 63)
HIGHEST_STEP = (1 << 63) - 1

# The counter gives any lone value step 0, so of its steps only a curve's replace anything.
_FIRST_POINTS = {
    True: f"""SELECT stream, flags & {COUNTED}, first_time, first_step FROM tracks
              WHERE series = ? AND (second_step IS NOT NULL OR NOT flags & {COUNTED})""",
    False: f"""SELECT stream, 0, min(time), step FROM texts
               WHERE series = ? AND NOT flags & {COUNTED} GROUP BY stream""",
}


@dataclass(frozen=True)
class Selection:
    start: int = LOWEST_STEP
    end: int = HIGHEST_STEP
    since: float = float("-inf")
    level: Level = Level.BATCH  # this and the coarser ones
    hidden_too: bool = False
    attempt: int | None = None  # only this launch's own points, hidden or not


def last_visible_steps(
    db: sqlite3.Connection, history: History, rank: int, series: int | None, kind: Kind, chosen: Selection
) -> dict[str, int]:
    """A stream of which nothing shows is left out."""
    streams = history.streams[rank]
    if chosen.attempt is not None:
        return dict.fromkeys(history.streams_of_attempt(chosen.attempt, rank), chosen.end)
    if chosen.hidden_too or len(streams) == 1 == len(history.attempts):
        return dict.fromkeys(streams, chosen.end)
    limits = list(_limits(db, history, rank, series, kind))
    unpurged, last_steps, limit = last_unpurged_steps(streams), {}, chosen.end
    for stream, summary in reversed(history.shown_streams[rank].items()):
        while limits and limits[-1][0] > start_of(summary):
            limit = min(limit, limits.pop()[1])
        last_steps[stream] = min(limit, unpurged.get(stream, limit))
    return last_steps


def _hiding_roles(kind: Kind) -> tuple[Role, ...]:
    """Media come in a stream beside the trainer's, which format 2 does not tell from a worker's."""
    return (Role.TRAINER,) if kind in ("scalars", "text") else (Role.TRAINER, Role.BULK, Role.WORKER)


def _limits(
    db: sqlite3.Connection, history: History, rank: int, series: int | None, kind: Kind
) -> Iterator[tuple[int, int]]:
    """In order, each opening's start with the last step that it leaves of the streams before it."""
    # By `opened`, the time and step of the first point, among the given steps and the counted ones.
    firsts: dict[tuple[int, bool], tuple[float, int]] = {}
    for stream, is_counted, time, step in db.execute(_FIRST_POINTS[kind == "scalars"], (series,)):
        if (each := history.streams[rank].get(stream)) and each.role in _hiding_roles(kind):
            key = each.opened, bool(is_counted)
            firsts[key] = min(firsts.get(key, (time, step)), (time, step))
    for opening, launch in history.hiding[rank]:
        opened, hello = opening.latest.opened, opening.hello
        # If no daemon has told a resume where the run stands, its counter begins at 0.
        first = firsts.get((opened, False)) or (
            None if hello and hello.resume else firsts.get((opened, True))
        )
        if first and (opening.has_curve or not opening.is_writer):
            yield opening.start, first[1] - 1
        if (kept := opening.resume_step) is not None:
            # An adapter can spare one more step, for the tags that its launch does not log there again.
            said = (
                each.about.get("resume", {}) for one in launch.openings[rank] for each in one.streams.values()
            )
            yield opening.start, kept + any(each.get("kept_step") == kept + 1 for each in said)
