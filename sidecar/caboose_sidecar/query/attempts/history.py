"""A run's launches: which of them start it over, which only add a result, and whose config stands."""

from __future__ import annotations

import bisect
import sqlite3
from functools import cached_property
from typing import Any

from caboose._shared.records import Exit
from caboose_sidecar.query.attempts.guess import Curves
from caboose_sidecar.query.attempts.launches import Launch, launches
from caboose_sidecar.query.attempts.openings import Attempt, owners, start_of, streams_of


class History:
    def __init__(self, db: sqlite3.Connection, directories: dict[int, str]) -> None:
        self.directories = directories
        self.streams = {rank: streams_of(db, directory) for rank, directory in directories.items()}
        self.owners = {rank: owners(streams) for rank, streams in self.streams.items()}
        self.launches: list[Launch] = []  # without those that only add a result
        self._curves = {rank: Curves(db, directory) for rank, directory in directories.items()}
        self._shown: list[Launch] = []  # those since the run last started over
        self._configured: Launch | None = None
        for launch in launches(self.owners):
            self._add(launch)

    def _add(self, launch: Launch) -> None:
        launch.starts_over = self._starts_over(launch)
        if launch.starts_over:
            self._shown, self._configured = [], None
        elif self._only_adds(launch):
            return
        # One that fails before it gets going must not put its settings over the earlier results.
        has_results = any(each.has_logged for earlier in self._shown for each in earlier.all_attempts)
        if launch.config and (not has_results or any(each.is_under_way for each in launch.all_attempts)):
            self._configured = launch
        self.launches.append(launch)
        self._shown.append(launch)

    def _earlier(self, rank: int) -> list[Attempt]:
        return [each for launch in self._shown for each in launch.attempts.get(rank, ())]

    def _starts_over(self, launch: Launch) -> bool:
        if not self._shown or any((each.resume_step or 0) > 0 for each in launch.all_attempts):
            return False
        before = self._configured.config if self._configured else {}
        changed = any(before.get(key, value) != value for key, value in launch.config.items())
        verdicts = (
            self._curves[rank].starts_over(launch.attempts[rank], self._earlier(rank), changed)
            for rank in sorted(launch.attempts)
        )
        return next((each for each in verdicts if each is not None), False)

    def _only_adds(self, launch: Launch) -> bool:
        """Whether it has finished with no training of its own, like a script that adds a test's result."""
        is_same_script = bool(self._configured and launch.config == self._configured.config)
        for rank, attempts in launch.attempts.items():
            for each in attempts:
                goodbye, earlier = each.latest.goodbye, self._earlier(rank)
                evaluates = not is_same_script and self._curves[rank].only_evaluates(each, earlier)
                trains = (
                    (each.has_curve and not evaluates)
                    or each.resume_step is not None
                    or each.latest.position.of_progress is not None
                )
                if trains or not (earlier and goodbye and goodbye.state == "finished"):
                    return False
                if not (each.may_only_add or evaluates) and (
                    is_same_script or not each.has_logged or self._curves[rank].continues(each, earlier)
                ):
                    return False
        return True

    @cached_property
    def _last_start_over(self) -> Launch | None:
        return next((each for each in reversed(self.launches) if each.starts_over), None)

    def replaced_streams(self, rank: int) -> set[str]:
        """Those from before the run last started over."""
        if (launch := self._last_start_over) is None:
            return set()
        # A rank that lives on from the launch before keeps its points until its own new attempt comes.
        own = launch.attempts[rank][0] if rank in launch.attempts else launch.survivors.get(rank)
        start = own.start if own else launch.start
        return {stream for stream, each in self.streams[rank].items() if start_of(each) < start}

    def streams_of_launch(self, number: int, rank: int) -> set[str]:
        """The launch's own, and those of its workers. Launches count from 1."""
        starts = {each.start for each in self.launches[number - 1].attempts.get(rank, ())}
        return {stream for stream, each in self.streams[rank].items() if start_of(each) in starts}

    def launch_of(self, rank: int, stream: str) -> int | None:
        """The number of the launch that the stream belongs to, or that it came after."""
        summary = self.streams.get(rank, {}).get(stream)
        starts = [launch.start for launch in self.launches]
        return (bisect.bisect_right(starts, start_of(summary)) or None) if summary else None

    def streams_that_start_over(self) -> dict[str, int]:
        """Those of the latest launch, if it does, each with that launch's number."""
        attempts = self.launches[-1].all_attempts if self.launches and self.launches[-1].starts_over else []
        return {stream: len(self.launches) for each in attempts for stream in each.streams}

    def config(self) -> dict[str, Any]:
        """Helpers and added results can add keys to the launch's config, but change none."""
        of_launches = {
            stream for launch in self.launches for each in launch.all_attempts for stream in each.streams
        }
        since = self._configured.start if self._configured else None
        added: dict[str, Any] = {}
        for rank, streams in sorted(self.streams.items(), reverse=True):
            replaced = self.replaced_streams(rank)
            for stream, each in streams.items():
                is_current = stream not in replaced and (since is None or start_of(each) >= since)
                if is_current and stream not in of_launches:
                    added |= each.config
        own = self._configured.config if self._configured else {}
        return own | {key: value for key, value in added.items() if key not in own}

    def about(self, key: str) -> dict[str, Any]:
        """What the launches that show have said under that key, the later over the earlier."""
        return {name: value for launch in self._shown for name, value in launch.about(key).items()}

    def origin(self) -> dict[str, Any] | None:
        """That of the last launch with results, since one that failed at once did not make them."""
        with_results = [each for each in self._shown if any(one.has_logged for one in each.all_attempts)]
        return next((each.about("origin") or None for each in reversed(with_results or self._shown)), None)

    def resume_steps(self) -> list[int]:
        """Of the launches that show, after the first."""
        found = []
        for launch in self._shown[1:]:
            rank, attempts = min(launch.attempts.items())
            said = attempts[-1].resume_step
            found.append(self._curves[rank].first_step(attempts) if said is None else said)
        return [step for step in found if step is not None]

    def seconds(self) -> float | None:
        """The time that the launches which show have taken, without the pauses between them."""
        groups = [
            [each for one in launch.all_attempts for each in one.streams.values()] for launch in self._shown
        ]
        groups = groups or [[each for streams in self.streams.values() for each in streams.values()]]
        lived = [[each for each in group if each.last_seen] for group in groups]
        spans = [
            max(each.last_seen for each in group) - min(each.first_seen for each in group)
            for group in lived
            if group
        ]
        return sum(spans) if spans else None

    def exit_of(self, rank: int, attempt: Attempt) -> Exit | None:
        """What `caboose run` has recorded for it."""
        number = attempt.latest.opened
        return next(
            (each.exit for each in self.streams[rank].values() if each.exit and each.opened == number), None
        )

    @property
    def is_withdrawn(self) -> bool:
        """Whether all that it has is what `caboose run` stored before its command opened another run."""
        streams = (
            [] if self.launches else [each for of_rank in self.streams.values() for each in of_rank.values()]
        )
        withdrawn = {each.opened for each in streams if each.goodbye and each.goodbye.withdrawn}
        return bool(withdrawn) and all(each.opened in withdrawn for each in streams)
