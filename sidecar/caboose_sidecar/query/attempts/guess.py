"""Whether a launch trains its run again from the beginning, judged in one rank's directory."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from caboose._shared.records import COUNTED
from caboose_sidecar.events.event_metadata import HARDWARE
from caboose_sidecar.index import tracks
from caboose_sidecar.index.tracks import Track
from caboose_sidecar.query.attempts.openings import Attempt
from caboose_sidecar.tag_roles import is_training_loss, of_evaluation


class _Logged(NamedTuple):
    series: int
    tag: str
    is_counted: bool
    track: Track


class Curves:
    def __init__(self, db: sqlite3.Connection, directory: str) -> None:
        self._db = db
        self._directory = directory
        self._logged: dict[Attempt, list[_Logged]] = {}

    def starts_over(
        self, attempts: Sequence[Attempt], earlier: Sequence[Attempt], config_changed: bool
    ) -> bool | None:
        """None while nothing that it has logged tells. `earlier` has the attempts whose results show."""
        if not earlier or all(each.may_only_add or self.only_evaluates(each, earlier) for each in attempts):
            return None
        own = list(self._of(attempts))
        opening, losses = self._first_curves(earlier)
        from_start = any(stream.from_start for each in attempts for stream in each.streams.values())
        if from_start or not opening:
            repeats = not {each.series for each in own}.isdisjoint(each.series for each in self._of(earlier))
            return True if repeats and (from_start or config_changed) else None
        first_curves = opening | losses
        own = [each for each in own if each.series in first_curves]
        # The first track of each series, by time. The client's counter begins at 0 in a resume too.
        given = {
            each.series: each.track
            for each in sorted(own, key=lambda each: -each.track.first_time)
            if not each.is_counted
        }
        if not given:
            return config_changed if own else None
        if not all(_begins_like(track, first_curves[series]) for series, track in given.items()):
            return False
        # What came before the loss may be a warm-up that a resume repeats, or a phase that it leaves out.
        if not config_changed and losses and losses.keys().isdisjoint(opening):
            return bool(given.keys() & losses and given.keys() & opening) or None
        # One point is enough only if it has logged them all: a resume may log one at step 0 before its loop.
        return (
            given.keys() >= opening.keys()
            or any(each.second_step is not None for each in given.values())
            or None
        )

    def only_evaluates(self, attempt: Attempt, earlier: Sequence[Attempt]) -> bool:
        """Whether all its tags are an evaluation's, where the others have a curve of training."""
        # Asked first, so that listing a run of one launch reads no tracks.
        if all(of_evaluation(each.tag) for each in self._of(earlier) if each.track.second_step is not None):
            return False
        own = [each.tag for each in self._of([attempt])]
        return bool(own) and all(map(of_evaluation, own))

    def continues(self, attempt: Attempt, earlier: Sequence[Attempt]) -> bool:
        """Whether it logs a tag that the others have logged beyond step 0."""
        under_way = {
            each.series for each in self._of(earlier) if (each.track.second_step or each.track.first_step)
        }
        return any(each.series in under_way for each in self._of([attempt]))

    def first_step(self, attempts: Sequence[Attempt]) -> int | None:
        curves = [each.track for each in self._of(attempts) if each.track.second_step is not None]
        return min(curves, key=lambda track: track.first_time).first_step if curves else None

    def _first_curves(self, attempts: Sequence[Attempt]) -> tuple[dict[int, Track], dict[int, Track]]:
        """By series, the curves that had begun before any had its second point, and the training losses."""
        for attempt in attempts:
            found = [each for each in self._of([attempt]) if not each.track.restarts]
            if curves := [each for each in found if each.track.second_time is not None]:
                end = min(each.track.second_time or 0 for each in curves)
                return (
                    {each.series: each.track for each in curves if each.track.first_time <= end},
                    {each.series: each.track for each in curves if is_training_loss(each.tag)},
                )
        return {}, {}

    def _of(self, attempts: Iterable[Attempt]) -> Iterable[_Logged]:
        query = f"""SELECT series, tag, flags & {COUNTED}, {tracks.COLUMNS}
                    FROM tracks CROSS JOIN series ON series = series.id
                    WHERE stream IN (SELECT value FROM json_each(?))
                    AND directory = ? AND NOT flags & {HARDWARE}"""
        for attempt in attempts:
            if attempt not in self._logged:
                rows = self._db.execute(query, (json.dumps(list(attempt.streams)), self._directory))
                self._logged[attempt] = [
                    _Logged(row[0], row[1], bool(row[2]), Track(*row[3:])) for row in rows
                ]
            yield from self._logged[attempt]


def _begins_like(new: Track, old: Track) -> bool:
    assert old.second_step is not None
    if new.first_step < old.second_step:
        return True
    # It may log less often than before. Then it has begun within one of its own intervals, which vary
    # where the step is a count of tokens.
    interval = None if new.second_step is None else new.second_step - new.first_step
    return (
        interval is not None
        and interval != old.second_step - old.first_step
        and new.first_step < 1.5 * interval
    )
