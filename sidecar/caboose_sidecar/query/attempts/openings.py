"""Groups a rank's streams by the `init` that opened them."""

from __future__ import annotations

import sqlite3
from dataclasses import dataclass, field
from typing import Any

from msgspec import json

from caboose._shared.records import Hello, Role
from caboose_sidecar.index.stream_summary import StreamSummary

_decode = json.Decoder(StreamSummary).decode


def start_of(stream: StreamSummary) -> int:
    """In nanoseconds, on the clock that orders a directory's streams."""
    # What a fork has inherited comes before its own points, which can then replace some.
    return stream.opened + int(stream.order_offset * 1e9) - (stream.role is Role.INHERITED)


@dataclass(eq=False)
class Opening:
    """One `init` of one rank. It has more streams if it was logged to after `close`, or a worker trained."""

    start: int
    streams: dict[str, StreamSummary] = field(default_factory=dict)  # a worker's first, then by age
    inherited: str | None = None  # the stream of what it has copied from a parent

    @property
    def latest(self) -> StreamSummary:
        return next(reversed(self.streams.values()))

    @property
    def hello(self) -> Hello | None:
        """The first that says whether it resumes, or else the first."""
        hellos = [stream.hello for stream in self.streams.values() if stream.hello]
        return min(hellos, key=lambda each: (each.resume_step, each.resume) == (None, None), default=None)

    @property
    def world_size(self) -> int:
        """A script that spawns its ranks does not know their number when it opens the run."""
        return max((each.hello.world_size for each in self.streams.values() if each.hello), default=1)

    @property
    def resume_step(self) -> int | None:
        return self.hello.resume_step if self.hello else None

    @property
    def says_how_it_begins(self) -> bool:
        hello = self.hello
        return hello is not None and (hello.resume_step, hello.resume, hello.parent) != (None, None, None)

    @property
    def step(self) -> int | None:
        steps = (stream.position.step for stream in self.streams.values())
        return max((step for step in steps if step is not None), default=self.resume_step)

    @property
    def config(self) -> dict[str, Any]:
        return {key: value for each in self.streams.values() for key, value in each.config.items()}

    @property
    def has_logged(self) -> bool:
        positions = (each.position for each in self.streams.values())
        return any(each.given is not None or each.counted is not None for each in positions)

    @property
    def has_curve(self) -> bool:
        return any(each.has_curve for each in self.streams.values())

    @property
    def is_under_way(self) -> bool:
        """Whether it has logged more than the one-off values that scripts begin with."""
        return self.has_curve or any((each.position.given or 0) > 0 for each in self.streams.values())

    @property
    def is_writer(self) -> bool:
        return self.hello is not None and self.hello.summary_writer and not self.says_how_it_begins

    def alive_at(self, start: int) -> bool:
        for each in self.streams.values():
            end = each.goodbye.time if each.goodbye else each.last_seen
            if each.first_seen < start / 1e9 - each.order_offset < end:
                return True
        return False


def streams_of(db: sqlite3.Connection, directory: str) -> dict[str, StreamSummary]:
    rows = db.execute("SELECT stream, summary FROM streams WHERE directory = ?", (directory,))
    streams = sorted(
        ((stream, _decode(summary)) for stream, summary in rows), key=lambda item: item[1].first_seen
    )
    # All the streams of one `init` take the place of its trainer's first, so that none hides another.
    offsets: dict[int, float] = {}
    for _, summary in sorted(streams, key=lambda item: item[1].role is not Role.TRAINER):
        summary.order_offset = offsets.setdefault(summary.opened, summary.order_offset)
    return dict(sorted(streams, key=lambda item: start_of(item[1])))


def last_unpurged_steps(streams: dict[str, StreamSummary]) -> dict[str, int]:
    """For each stream that another logger's restart cuts short, the last step that is left of it."""
    last_steps: dict[str, int] = {}
    for restart, later in streams.items():
        if later.purge_step is None:
            continue
        for stream, earlier in streams.items():
            # A writer that goes on beside it, as training does beside evaluation, was not restarted.
            goes_on = earlier.last_seen > later.opened / 1e9 and _file_of(stream) != _file_of(restart)
            if earlier.opened < later.opened and not goes_on:
                last_steps[stream] = min(later.purge_step - 1, last_steps.get(stream, later.purge_step))
    return last_steps


def _file_of(stream: str) -> str:
    return stream.partition("-")[0]


def openings(streams: dict[str, StreamSummary]) -> list[Opening]:
    """Those of trainers, the oldest first."""
    found: dict[int, Opening] = {}
    for stream, summary in streams.items():
        if summary.role is Role.TRAINER:
            found.setdefault(summary.opened, Opening(start_of(summary))).streams[stream] = summary
    for stream, summary in streams.items():
        if summary.role is Role.INHERITED and summary.opened in found:
            found[summary.opened].inherited = stream
    for opening in found.values():
        # The process that called `init` outlives its workers, so it has the last word on how the run ended.
        pids = {stream: each.hello and each.hello.pid for stream, each in opening.streams.items()}
        opener = next(iter(pids.values()))
        for stream in (stream for stream, pid in pids.items() if opener is None or pid in (opener, None)):
            opening.streams[stream] = opening.streams.pop(stream)
    return list(found.values())
