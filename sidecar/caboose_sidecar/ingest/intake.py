"""Streams' cursors and their directories' writers: the one path by which a record reaches an event file.

Every event carries its stream's cursor, so data and cursor are one write. After any error a directory's
cursors are forgotten, and read from its files again.
"""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from typing import TypeVar

from caboose._shared.protocol import StreamInfo
from caboose_sidecar.alerts.stream_health import StreamHealth
from caboose_sidecar.events import other_events
from caboose_sidecar.events.notes import AnyRecord, Missing
from caboose_sidecar.ingest.encoding import Converter, EncodedBatch
from caboose_sidecar.ingest.streams import Directory, ReceivedStream
from caboose_sidecar.logdir import clocks, layout, recovery
from caboose_sidecar.logdir.clocks import Offsets
from caboose_sidecar.logdir.contents import Contents
from caboose_sidecar.logdir.writer import Deleted, EventWriter

K = TypeVar("K")
V = TypeVar("V")

_MOST_REMEMBERED = 20_000
_MOST_CONTENTS = 32
_MOST_FIRST_BYTES = 8 << 20
_SLOW_BYTES = 256 << 10


def remember(known: dict[K, V], key: K, value: V, most: int = _MOST_REMEMBERED) -> None:
    """Past `most` keys, the one that was set longest ago is forgotten."""
    known.pop(key, None)
    known[key] = value
    if len(known) > most:
        del known[next(iter(known))]


class Intake:
    """Methods that write raise OSError, having noted it in `problems` and reset the directory.

    With a `lock`, callers hold it, and it is given up during every call to the file system.
    """

    def __init__(self, logdir: str, lock: threading.Lock | None = None) -> None:
        self.logdir = logdir
        self.streams: dict[str, ReceivedStream] = {}
        self.directories: dict[str, Directory] = {}
        self.problems: dict[str, str] = {}
        self.written: set[str] = set()  # directories, for whoever keeps the index warm to pop
        self.released_at: dict[str, float] = {}  # by directory, on the monotonic clock
        self.records = 0
        self.retired_at: dict[str, float] = {}  # so that a late message cannot revive a stream
        self.clock_offset: float | None = None  # of the log directory's clock from the daemon's
        self._lock = lock
        self._contents: dict[str, Contents] = {}  # kept for the next journal of a directory
        self._converter = Converter()

    def stream(self, info: StreamInfo, never_sent: bool = False) -> ReceivedStream:
        if (stream := self.streams.get(info.id)) is None:
            name = layout.rank_directory(info.run, info.rank)
            if name not in self.directories:
                path = os.path.join(self.logdir, name)
                contents = self._contents.pop(name, None) or Contents(path)
                self.directories[name] = Directory(name, EventWriter(path), contents)
            directory = self.directories[name]
            for other in directory.streams.values():
                other.alive_note_due = 0.0  # readers tell a helper from a resume by who outlived its start
            stream = ReceivedStream(
                info, directory, *((0, StreamHealth(info)) if never_sent else (None, None))
            )
            self.streams[info.id] = directory.streams[info.id] = stream
        return stream

    def take(self, stream: ReceivedStream, offset: int, data: bytes, floor: int) -> EncodedBatch | None:
        """Write what is new in `data`. None if bytes before it are still to come."""
        cursor, health = self.recovered(stream)
        if missing := max(floor - cursor, 0) or stream.directory.cut_bytes:
            stream.cursor, stream.directory.cut_bytes = max(floor, cursor), 0
            health.dropped({"missing_bytes": missing})
            # Only if its hello is gone too: a second one would take the place of its `resume_step`.
            introduction = [] if cursor else stream.introduction()
            self.note(stream, Missing("missing_bytes", missing, time=time.time()), *introduction)
            cursor = max(floor, cursor)
        if offset > cursor:
            return None
        if offset + len(data) <= cursor:
            return EncodedBatch()
        if (
            not stream.info.is_trainer and len(data) > _SLOW_BYTES
        ):  # images, perhaps: no other directory waits for them
            with self.unlocked():
                batch = Converter().convert(data[cursor - offset :], cursor, stream.origin)
        else:
            batch = self._converter.convert(data[cursor - offset :], cursor, stream.origin)
        self.append(stream, batch.events)
        stream.cursor = offset + len(data)
        self.records += batch.records
        stream.hello = batch.hello or stream.hello
        stream.config.update(batch.config)
        return batch

    def recovered(self, stream: ReceivedStream) -> tuple[int, StreamHealth]:
        """The stream's cursor and health, from the files if they are not known."""
        if stream.cursor is None or stream.health is None:
            where = stream.directory.writer.path, stream.origin
            with self._using_files(stream.directory):
                cursor = stream.directory.contents.stored_offset(stream.origin)
                saved = recovery.stored_episodes(*where) if cursor else None
                step = recovery.stored_step(*where) if cursor else None
            if saved:
                stream.offsets = Offsets(saved.clock_offset or 0.0, saved.order_offset)
                stream.latest_time = max(stream.latest_time, saved.time)
            stream.cursor = stream.durable = cursor
            stream.health = StreamHealth(stream.info, saved, step)
        return stream.cursor, stream.health

    def cursor(self, stream: ReceivedStream) -> int:
        return self.recovered(stream)[0]

    def offsets(self, stream: ReceivedStream) -> Offsets:
        directory, attempt = stream.directory, stream.info.opened
        if stream.offsets is None and attempt in directory.attempts:
            stream.offsets = directory.attempts[attempt].offsets
        if stream.offsets is None:
            with self._using_files(directory):
                found = directory.contents.last_notes()
                least, most = directory.writer.clock_offset()
            self.clock_offset = clocks.likeliest(least, most)
            if own := found.get(attempt):
                stream.offsets = Offsets(own.clock_offset or 0.0, own.order_offset)
            else:
                times = attempt / 1e9, stream.trainer_time()
                measured = least - stream.clock_lead, most - stream.clock_lead
                stream.offsets = clocks.place(*times, measured, list(found.values()), stream.is_live)
        return stream.offsets

    def note(self, stream: ReceivedStream, *notes: AnyRecord) -> None:
        """Write records of the daemon's own, at the stream's cursor."""
        if notes:
            cursor = self.cursor(stream)
            self.append(stream, b"".join(other_events.encode(note, stream.origin, cursor) for note in notes))

    def append(self, stream: ReceivedStream, events: bytes | memoryview) -> None:
        offsets = self.offsets(stream)
        with self._using_files(stream.directory):
            stream.directory.append(stream.info.opened, offsets, events)
        self.written.add(stream.directory.name)
        for each in stream.directory.streams.values() if not stream.info.is_trainer else [stream]:
            if each.first_events is not None and each.info.opened == stream.info.opened:
                if len(each.first_events) + len(events) <= _MOST_FIRST_BYTES:
                    each.first_events += events
                elif each is stream:
                    each.first_events = None

    def sync(self, directory: Directory) -> None:
        """Make all that was taken durable, and make sure that it is still there."""
        wrote = directory.writer.dirty
        with self._using_files(directory):
            directory.writer.sync()
        if wrote:
            self.problems.pop(directory.name, None)
        for stream in directory.streams.values():
            stream.durable = stream.cursor or 0

    def release(self, stream: ReceivedStream, retired: bool) -> None:
        directory = stream.directory
        if retired:
            remember(self.retired_at, stream.info.id, time.time())
        del self.streams[stream.info.id]
        directory.remove(stream)
        if not directory.streams:
            with self.unlocked():
                directory.writer.close()
            remember(self.released_at, directory.name, time.monotonic())
            del self.directories[directory.name]
            self.problems.pop(directory.name, None)
            if not stream.is_live:
                remember(self._contents, directory.name, directory.contents, _MOST_CONTENTS)

    def forget_contents(self, directory: str) -> None:
        """Its journals are delivered. Before the next come, someone may delete or replace its files."""
        self._contents.pop(directory, None)

    def close(self) -> None:
        for stream in list(self.streams.values()):
            self.release(stream, retired=False)

    @contextlib.contextmanager
    def unlocked(self) -> Iterator[None]:
        """For a call that may wait for the log directory, and touches nothing that workers share."""
        if self._lock:
            self._lock.release()
        try:
            yield
        finally:
            if self._lock:
                self._lock.acquire()

    @contextlib.contextmanager
    def _using_files(self, directory: Directory) -> Iterator[None]:
        try:
            with self.unlocked():
                yield
        except OSError as error:
            with self.unlocked():
                directory.writer.close()
            self._reset(directory, error)
            raise

    def _reset(self, directory: Directory, error: OSError) -> None:
        directory.resets += 1
        for stream in directory.streams.values():
            stream.cursor = stream.health = stream.first_events = None
            stream.durable, stream.noted_drops, stream.alive_note_due = 0, {}, 0.0
        if isinstance(error, Deleted):
            directory.cut_bytes += error.cut_bytes
            directory.attempts.clear()
            directory.contents = Contents(directory.writer.path)
        else:
            self.problems[directory.name] = f"cannot write {directory.writer.path}: {error.strerror or error}"
