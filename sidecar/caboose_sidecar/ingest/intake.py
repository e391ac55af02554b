"""Streams' cursors and their directories' writers: the one path by which anything reaches an event file.

Every event carries its stream's cursor, so data and cursor are one write. After any error a directory's
cursors are forgotten, and read from its files again.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from msgspec import structs

from caboose._protocol import StreamInfo
from caboose._records import Config, Goodbye, Hello
from caboose_sidecar.hardware.history import LastMinute
from caboose_sidecar.health.stream_health import Ending, StreamHealth
from caboose_sidecar.ingest.frames import Batch, Converter
from caboose_sidecar.store import layout, other_events, recovery
from caboose_sidecar.store.notes import Alive, AnyRecord, Dropped, Killed, Missing
from caboose_sidecar.store.stamp import HELPER, Origin
from caboose_sidecar.store.writer import Deleted, EventWriter

_MAX_REMEMBERED = 20_000


@dataclass(eq=False)
class Directory:
    name: str
    writer: EventWriter
    streams: dict[str, Stream] = field(default_factory=dict)
    resets: int = 0


@dataclass(eq=False)
class Stream:
    info: StreamInfo
    directory: Directory
    cursor: int | None
    health: StreamHealth | None  # known when the cursor is
    durable: int = 0
    heard_at: float = field(default_factory=time.monotonic)  # the last evidence that its owner lives
    alive_note_due: float = 0.0
    resting: bool = False
    noted_drops: dict[str, int] = field(default_factory=dict)
    hello: Hello | None = None
    config: dict[str, Any] = field(default_factory=dict)

    def introduction(self) -> list[AnyRecord]:
        """For a directory that was deleted and is made anew."""
        records: list[AnyRecord] = [structs.replace(self.hello, resume_step=None)] if self.hello else []
        return (
            [*records, Config(self.config, time=self.hello.time)] if self.hello and self.config else records
        )

    @property
    def ended(self) -> bool:
        return self.health is not None and self.health.ended

    @property
    def origin(self) -> Origin:
        return Origin(int(self.info.id, 16), self.info.attempt, HELPER if self.info.helper else 0)


class Intake:
    """Methods that write raise OSError, having noted it in `problems` and reset the directory."""

    def __init__(
        self,
        logdir: str,
        alive_interval: float = 10.0,
        last_minute: Callable[[str], LastMinute] = lambda _: LastMinute(),
    ) -> None:
        self.logdir = logdir
        self.streams: dict[str, Stream] = {}
        self.directories: dict[str, Directory] = {}
        self.problems: dict[str, str] = {}
        self.written: set[str] = set()  # directories, for whoever keeps the index warm to pop
        self.records = 0
        self.retired_at: dict[str, float] = {}  # so that a late message cannot revive a stream
        self._endings: dict[tuple[str, int], Ending] = {}  # by directory and attempt
        self._alive_interval = alive_interval
        self._last_minute = last_minute
        self._converter = Converter()

    def stream(self, info: StreamInfo, never_sent: bool = False) -> Stream:
        if (stream := self.streams.get(info.id)) is None:
            name = layout.rank_directory(info.run, info.rank)
            if name not in self.directories:
                self.directories[name] = Directory(name, EventWriter(os.path.join(self.logdir, name)))
            directory = self.directories[name]
            for other in directory.streams.values():
                other.alive_note_due = 0.0  # readers tell a helper from a resume by who outlived its start
            stream = Stream(info, directory, *((0, StreamHealth(info)) if never_sent else (None, None)))
            self.streams[info.id] = directory.streams[info.id] = stream
        return stream

    def release(self, stream: Stream, retired: bool) -> None:
        directory = stream.directory
        del self.streams[stream.info.id], directory.streams[stream.info.id]
        if not directory.streams:
            directory.writer.close()
            del self.directories[directory.name]
            self.problems.pop(directory.name, None)
        if retired:
            self.retired_at[stream.info.id] = time.time()
            if len(self.retired_at) > _MAX_REMEMBERED:
                del self.retired_at[next(iter(self.retired_at))]

    @contextlib.contextmanager
    def _resetting_on_error(self, directory: Directory) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            directory.writer.close()
            directory.resets += 1
            for stream in directory.streams.values():
                stream.cursor = stream.health = None
                self._endings.pop((directory.name, stream.info.attempt), None)  # its alert may be unwritten
                stream.durable, stream.noted_drops, stream.alive_note_due = 0, {}, 0.0
            if not isinstance(error, Deleted):
                self.problems[directory.name] = (
                    f"cannot write {directory.writer.path}: {error.strerror or error}"
                )
            raise

    def _known(self, stream: Stream) -> tuple[int, StreamHealth]:
        if stream.cursor is None or stream.health is None:
            where = stream.directory.writer.path, stream.origin
            with self._resetting_on_error(stream.directory):
                cursor = recovery.stored_offset(*where)
                saved = (recovery.stored_episodes(*where), recovery.stored_step(*where)) if cursor else ()
            stream.cursor = stream.durable = cursor
            stream.health = StreamHealth(stream.info, *saved)
        return stream.cursor, stream.health

    def cursor(self, stream: Stream) -> int:
        return self._known(stream)[0]

    def append(self, stream: Stream, events: bytes) -> None:
        with self._resetting_on_error(stream.directory):
            stream.directory.writer.append(events)
        self.written.add(stream.directory.name)

    def take(self, stream: Stream, offset: int, data: bytes, floor: int) -> Batch | None:
        """Write what is new in `data`. None if bytes before it are still to come."""
        cursor, health = self._known(stream)
        if cursor < floor:
            stream.cursor = floor
            health.dropped({"missing_bytes": floor - cursor})
            self._note(
                stream, Missing("missing_bytes", floor - cursor, time=time.time()), *stream.introduction()
            )
            cursor = floor
        if offset > cursor:
            return None
        if offset + len(data) <= cursor:
            return Batch()
        batch = self._converter.convert(data[cursor - offset :], cursor, stream.origin)
        self.append(stream, batch.events)
        stream.cursor = offset + len(data)
        self.records += batch.records
        stream.hello = batch.hello or stream.hello
        stream.config.update(batch.config)

        for mark in batch.marks:
            mark.move(health.position)
        speaker = self._speaker(stream)
        judged = self._known(speaker)[1]
        judged.observe(batch.tables, batch.progress, own=speaker is stream)
        judged.dropped(batch.missing)
        if speaker is not stream:
            self._note(speaker)
        if batch.goodbye:
            self._end(stream, batch.goodbye)
        self._note(stream, save_health=batch.hello is not None)
        return batch

    def _end(self, stream: Stream, goodbye: Goodbye | None) -> None:
        key = stream.directory.name, stream.info.attempt
        earlier = Ending() if stream.info.helper else self._endings.pop(key, Ending())
        ending = self._known(stream)[1].end(goodbye, self._last_minute(stream.info.id), earlier)
        if not stream.info.helper:
            self._endings[key] = ending
            if len(self._endings) > _MAX_REMEMBERED:
                del self._endings[next(iter(self._endings))]

    def _speaker(self, stream: Stream) -> Stream:
        """Whose health its records count for: workers come anew each epoch, while their owner lasts."""
        if not stream.info.helper:
            return stream
        others = stream.directory.streams.values()
        owners = [each for each in others if not each.info.helper and self.cursor(each) and not each.ended]
        speaker = max(owners, key=lambda each: each.info.attempt, default=stream)
        if speaker is not stream:
            self._known(speaker)[1].take_over(self._known(stream)[1])
        return speaker

    def _note(self, stream: Stream, *notes: AnyRecord, save_health: bool = False) -> None:
        """With whatever the stream's health has to add."""
        cursor, health = self._known(stream)
        if all_notes := [*notes, *health.take_notes(save_health)]:
            self.append(
                stream, b"".join(other_events.encode(note, stream.origin, cursor) for note in all_notes)
            )

    def note_health(self, stream: Stream) -> None:
        self._note(stream)

    def note_drops(self, stream: Stream, totals: dict[str, int]) -> None:
        if totals != stream.noted_drops:
            speaker = self._speaker(stream)
            self._known(speaker)[1].dropped(totals)
            self._note(speaker)
            self._note(stream, Dropped(totals, time=time.time()))
            stream.noted_drops = totals

    def note_alive(self, stream: Stream, when: float) -> None:
        stream.heard_at = now = time.monotonic()
        if now >= stream.alive_note_due and not (stream.info.helper or self._known(stream)[1].ended):
            self._note(stream, Alive(time=when), save_health=True)
            # An old message, from the queue of a daemon that was frozen, is soon followed by a newer.
            stream.alive_note_due = now + self._alive_interval - max(time.time() - when, 0)

    def note_killed(self, stream: Stream) -> None:
        if not (stream.info.helper or self._known(stream)[1].ended):
            self._end(stream, None)
            self._note(stream, Killed(time=time.time()))

    def sync(self, directory: Directory) -> None:
        """Make all that was taken durable, and make sure that it is still there."""
        with self._resetting_on_error(directory):
            wrote = directory.writer.dirty
            directory.writer.sync()
        if wrote:
            self.problems.pop(directory.name, None)
        for stream in directory.streams.values():
            stream.durable = stream.cursor or 0

    def close(self) -> None:
        for stream in list(self.streams.values()):
            self.release(stream, retired=False)
