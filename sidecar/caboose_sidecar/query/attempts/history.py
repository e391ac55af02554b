"""A run's attempts: how each began, and whose points and config stand. A `History` never changes."""

from __future__ import annotations

import bisect
import functools
import sqlite3
from functools import cached_property
from typing import Any

from caboose._shared.records import Exit, Parent, Role
from caboose_sidecar.index import tracks
from caboose_sidecar.index.stream_summary import StreamSummary
from caboose_sidecar.index.tracks import Track
from caboose_sidecar.query.attempts.guess import RunSoFar, Verdict, changes_settings
from caboose_sidecar.query.attempts.judging import Attempt, judge
from caboose_sidecar.query.attempts.launches import Launch, TracksOfRank, launches
from caboose_sidecar.query.attempts.openings import Opening, openings, start_of, streams_of

Streams = dict[int, dict[str, StreamSummary]]  # by rank, the oldest first
_MOST_KEPT = 16
_kept: dict[tuple[Any, ...], tuple[dict[str, object], History]] = {}  # with each directory's version


def history_of(db: sqlite3.Connection, directories: dict[int, str], until: int | None = None) -> History:
    """Worked out once for each change to the run's files. With `until`, as it stood after that attempt."""
    query = "SELECT name, position, signature FROM files WHERE directory = ?"
    versions: dict[str, object] = {
        each: db.execute(query, (each,)).fetchall() for each in directories.values()
    }
    # By its first directory, so that a run which is still gaining ranks is kept only once.
    kept = _kept.get(key := (next(iter(directories.values()), None), until))
    if kept and kept[0] == versions:
        return kept[1]
    if until is None:
        known = streams = {
            rank: kept[1].known[rank]
            if kept and kept[0].get(each) == versions[each]
            else streams_of(db, each)
            for rank, each in directories.items()
        }
    else:
        known, streams = (whole := history_of(db, directories)).known, whole.streams_until(until)
    history = History(
        directories, streams, known, functools.cache(lambda n: tracks.of_directory(db, directories[n]))
    )
    if sum(map(len, known.values())) > 2:  # a simpler run is as quickly worked out again
        _kept[key] = versions, history
        for oldest in list(_kept)[:-_MOST_KEPT]:
            _kept.pop(oldest, None)
    return history


class History:
    def __init__(
        self, directories: dict[int, str], streams: Streams, known: Streams, tracks_of: TracksOfRank
    ) -> None:
        self.directories, self.streams = directories, streams
        self.known = known  # with the streams of later attempts, for a run as it once stood
        self.attempts: list[Attempt] = []
        self.shown: list[Attempt] = []  # those since the run last started over
        self.configured: Attempt | None = None  # whose config stands
        self.results_since = 0  # a tag that no attempt from this number on has logged is of other settings
        self.hiding: dict[int, list[tuple[Opening, Launch]]] = {rank: [] for rank in streams}
        self._numbers: dict[tuple[int, int], int] = {}  # by rank and `opened`
        found, run = launches({rank: openings(each) for rank, each in streams.items()}), RunSoFar()
        for launch in found:
            # Listing many runs of one launch each must read no tracks.
            run = self._add(launch, launch.tracks(tracks_of) if len(found) > 1 else {}, run)

    def _add(self, launch: Launch, own: dict[str, Track], run: RunSoFar) -> RunSoFar:
        attempt, config = (
            judge(len(self.attempts) + 1, launch, own, run, self.latest, self.parent),
            launch.config,
        )
        verdict, is_changed = attempt.verdict, changes_settings(config, run)
        if verdict is not Verdict.ADDS:
            self.attempts.append(attempt)
        for rank, of_rank in launch.openings.items():
            self._numbers |= {(rank, each.latest.opened): len(self.attempts) for each in of_rank}
            if verdict is not Verdict.APART and not (verdict is Verdict.ADDS and attempt.overlaps):
                self.hiding[rank] += [(each, launch) for each in of_rank]
        if verdict is Verdict.ADDS:
            return run
        if is_changed or attempt.overlaps:
            launch.survivors = {}  # they belong to another job
        if verdict is Verdict.STARTS_OVER:
            self.shown, self.configured, run = [], None, RunSoFar()
        elif verdict is Verdict.CONTINUES and is_changed and not launch.says_resume:
            self.results_since = attempt.number
        self.shown.append(attempt)
        if verdict is not Verdict.APART:
            if config and (verdict is not Verdict.NOT_YET or not run.has_results):
                self.configured, run.config = attempt, config
            run.has_results |= launch.has_logged or attempt.parent is not None
            run.take(own)
        return run

    @property
    def latest(self) -> Attempt | None:
        """The attempt that gives the run its state. One that failed to start beside a live one does not."""
        for attempt in reversed(self.attempts):
            if not (attempt.overlaps and attempt.verdict is Verdict.APART):
                return attempt
        return None

    @property
    def parent(self) -> Parent | None:
        return self.shown[0].parent if self.shown else None

    @cached_property
    def _starts(self) -> list[int]:
        return [each.launch.start for each in self.attempts]

    def number_of(self, rank: int, stream: str) -> int | None:
        """Of the attempt that the stream belongs to, or else that it came after."""
        if (summary := self.streams.get(rank, {}).get(stream)) is None:
            return None
        own = self._numbers.get((rank, summary.opened))
        return own or bisect.bisect_right(self._starts, start_of(summary)) or None

    def attempt_of(self, rank: int, stream: str) -> Attempt | None:
        """None for a stream that only adds to the run."""
        summary = self.streams.get(rank, {}).get(stream)
        if summary and (number := self._numbers.get((rank, summary.opened))):
            attempt = self.attempts[number - 1]
            if any(each.latest.opened == summary.opened for each in attempt.launch.openings.get(rank, ())):
                return attempt
        return None

    def streams_until(self, number: int) -> Streams:
        return {
            rank: {key: each for key, each in streams.items() if (self.number_of(rank, key) or 0) <= number}
            for rank, streams in self.streams.items()
        }

    def streams_of_attempt(self, number: int, rank: int) -> list[str]:
        """The attempt's own, and those of its workers."""
        opened = {each.latest.opened for each in self.attempts[number - 1].launch.openings.get(rank, ())}
        streams = self.streams[rank].items()
        return [key for key, each in streams if each.opened in opened and each.role is not Role.INHERITED]

    @cached_property
    def shown_streams(self) -> Streams:
        """Without those from before the run last started over, and those of attempts that are kept apart."""
        first = self.shown[0] if self.shown and self.shown[0].starts_over else None
        # A rank that lives on from the launch before keeps its points until it is launched again too.
        survivors = first.launch.survivors.items() if first else ()
        going_on = {
            (n, each.latest.opened) for n, each in survivors if first and n not in first.launch.openings
        }

        def shows(rank: int, stream: str, summary: StreamSummary) -> bool:
            if summary.goodbye and summary.goodbye.withdrawn:
                return False
            if (attempt := self.attempt_of(rank, stream)) and attempt.verdict is Verdict.APART:
                return False
            is_old = first is not None and (self.number_of(rank, stream) or 0) < first.number
            return not is_old or (rank, summary.opened) in going_on

        return {
            rank: {key: each for key, each in streams.items() if shows(rank, key, each)}
            for rank, streams in self.streams.items()
        }

    @cached_property
    def _kept_steps(self) -> list[float]:
        """By number, the last step that the attempts after that one leave of it."""
        kept = [float("inf")]
        for attempt in reversed(self.attempts):
            kept.append(kept[-1] if attempt.kept_step is None else min(kept[-1], attempt.kept_step))
        return kept[::-1]

    def hides(self, rank: int, stream: str, step: int | None) -> bool:
        """Whether a later attempt has discarded that step of the stream's."""
        if stream not in self.shown_streams.get(rank, {}):
            return True
        return step is not None and step > self._kept_steps[self.number_of(rank, stream) or 0]

    def config(self) -> dict[str, Any]:
        """What only adds to the run can add keys to the attempt's config, but change none."""
        since = self.configured.launch.start if self.configured else 0
        added: dict[str, Any] = {}
        for rank, streams in sorted(self.shown_streams.items(), reverse=True):
            for stream, each in streams.items():
                is_attempts = each.role is Role.TRAINER and self.attempt_of(rank, stream)
                added |= each.config if start_of(each) >= since and not is_attempts else {}
        own = self.configured.launch.config if self.configured else {}
        return own | {key: value for key, value in added.items() if key not in own}

    def about(self, key: str) -> dict[str, Any]:
        """What the attempts that show have said under that key, the later over the earlier."""
        return {name: value for each in self.shown for name, value in each.launch.about(key).items()}

    def origin(self) -> dict[str, Any] | None:
        """That of the last attempt with results, since one that failed at once did not make them."""
        with_results = [
            one for one in self.shown if one.launch.has_logged and one.verdict is not Verdict.APART
        ]
        return next(
            (each.launch.about("origin") or None for each in reversed(with_results or self.shown)), None
        )

    def resume_steps(self) -> list[int]:
        return [each.resumed_at for each in self.shown[1:] if each.resumed_at is not None]

    def seconds(self) -> float | None:
        """The time that the attempts which show have taken, without the pauses between them."""
        groups = [each.launch.streams for each in self.shown]
        groups = groups or [[each for streams in self.streams.values() for each in streams.values()]]
        lived = [[each for each in group if each.last_seen] for group in groups]
        spans = [
            max(each.last_seen for each in group) - min(each.first_seen for each in group)
            for group in lived
            if group
        ]
        return sum(spans) if spans else None

    @cached_property
    def exits(self) -> dict[tuple[int, int], Exit]:
        """What `caboose run` has recorded, by rank and `opened`."""
        everyone = ((rank, each) for rank, streams in self.streams.items() for each in streams.values())
        return {(rank, each.opened): each.exit for rank, each in everyone if each.exit}

    @property
    def is_withdrawn(self) -> bool:
        """Whether all that it has is what `caboose run` stored before its command opened another run."""
        streams = (
            [] if self.attempts else [each for of_rank in self.streams.values() for each in of_rank.values()]
        )
        withdrawn = {each.opened for each in streams if each.goodbye and each.goodbye.withdrawn}
        return bool(withdrawn) and all(each.opened in withdrawn for each in streams)
