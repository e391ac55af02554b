"""The steps by which a record reaches an event file: `check`, `encode`, `append` and `sync`.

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

from msgspec import structs

from caboose._shared import ownership
from caboose._shared.protocol import StreamInfo
from caboose._shared.records import Config, Hello, Role
from caboose_sidecar.alerts.stream_health import StreamHealth
from caboose_sidecar.events import other_events, start_over
from caboose_sidecar.events.notes import AnyRecord, Missing
from caboose_sidecar.index.database import Index
from caboose_sidecar.ingest import forks
from caboose_sidecar.ingest.encoding import Converter, EncodedBatch
from caboose_sidecar.ingest.late_attempts import Screen
from caboose_sidecar.ingest.streams import Directory, ReceivedStream, Undecided
from caboose_sidecar.logdir import clocks, layout, recovery
from caboose_sidecar.logdir.clocks import Offsets
from caboose_sidecar.logdir.contents import Contents
from caboose_sidecar.logdir.writer import Deleted, EventWriter, Place

K = TypeVar("K")
V = TypeVar("V")

_MOST_REMEMBERED = 20_000
_MOST_REPLAYED_BYTES = 64 << 20


def remember(known: dict[K, V], key: K, value: V) -> None:
    """Past a limit, the key that was set longest ago is forgotten. Call it with `Intake.lock`."""
    known.pop(key, None)
    known[key] = value
    if len(known) > _MOST_REMEMBERED:
        del known[next(iter(known))]


class Intake:
    """Methods that write raise OSError, having noted it in `problems` and reset the directory."""

    def __init__(self, logdir: str, index: Index | None = None, is_private: bool = True) -> None:
        """A fork finds its parent in the `index`. Unless `is_private`, other users may send records."""
        self.logdir = logdir
        self.index = index
        self._is_private = is_private and not ownership.is_shared()
        self.lock = threading.Lock()  # for the converter and for the health of streams
        self.streams: dict[str, ReceivedStream] = {}
        self.directories: dict[str, Directory] = {}
        self.problems: dict[str, str] = {}
        self.written: set[str] = set()  # directories, for whoever keeps the index warm to pop
        self.released_at: dict[str, float] = {}  # by directory, on the monotonic clock
        self.trainers_left: dict[str, tuple[str, float]] = {}  # by stream: its directory, and when
        self.records = 0
        self.retired_at: dict[str, float] = {}  # so that a late message cannot revive a stream
        self.clock_offset: float | None = None  # of the log directory's clock from the daemon's
        self.has_stopped = False  # the next daemon may write here, so a worker that is late gets no further
        self._converter = Converter()

    def stream(self, info: StreamInfo, never_sent: bool = False) -> ReceivedStream:
        if (stream := self.streams.get(info.id)) is None:
            name = layout.rank_directory(info.run, info.rank)
            if (directory := self.directories.get(name)) is None:
                path = os.path.join(self.logdir, name)
                directory = self.directories[name] = Directory(name, EventWriter(path), Contents(path))
            for other in directory.streams.values():
                other.alive_note_due = 0.0  # readers tell an overlap from a resume by who outlived its start
            stream = self.streams[info.id] = directory.streams[info.id] = ReceivedStream(info, directory)
            if never_sent:
                stream.cursor, stream.health = 0, StreamHealth(info)
        return stream

    def check(self, stream: ReceivedStream, offset: int, data: bytes, floor: int) -> bytes | None:
        """The part of `data` that is not stored yet. None if bytes before it are still to come."""
        cursor, health = self.recovered(stream)
        if missing := max(floor - cursor, 0) or stream.directory.cut_bytes:
            introduction = [] if cursor else _introduction(stream)
            cursor = stream.cursor = max(floor, cursor)
            stream.directory.cut_bytes = 0
            with self.lock:
                health.dropped({"missing_bytes": missing})
            self.note(stream, Missing("missing_bytes", missing, time=time.time()), *introduction)
        return None if offset > cursor else data[cursor - offset :]

    def encode(self, stream: ReceivedStream, frames: bytes) -> EncodedBatch:
        cursor = self.cursor(stream)
        if not frames or stream.info.role is Role.BULK:  # no other directory waits while images are encoded
            return Converter().convert(frames, cursor, stream.origin)
        with self.lock:
            return self._converter.convert(frames, cursor, stream.origin)

    def append(self, stream: ReceivedStream, batch: EncodedBatch) -> None:
        if not batch.events:
            return
        if stream.cursor == 0:
            self._begin(stream, batch.hello)
        self.write(stream, batch.events, only_advances=batch.only_advances)
        stream.cursor = batch.end
        self.records += batch.records
        stream.hello = batch.hello or stream.hello
        stream.config.update(batch.config)

    def take(self, stream: ReceivedStream, offset: int, data: bytes, floor: int) -> EncodedBatch:
        """The three steps for a journal that is read in order, with no sender to answer."""
        self.append(stream, batch := self.encode(stream, self.check(stream, offset, data, floor) or b""))
        return batch

    def note(self, stream: ReceivedStream, *notes: AnyRecord, only_advances: bool = False) -> None:
        """Write records of the daemon's own, at the stream's cursor."""
        if notes:
            cursor = self.cursor(stream)
            events = b"".join(other_events.encode(note, stream.origin, cursor) for note in notes)
            self.write(stream, events, only_advances)

    def write(self, stream: ReceivedStream, events: bytes | memoryview, only_advances: bool = False) -> None:
        """With `only_advances`, the stream's `advance` tells what these events change in its report."""
        directory, screen = stream.directory, self.screen(stream)
        with self._using_files(directory):
            events = screen.screened(events)
            directory.writer.append(events, for_tensorboard=not screen.overtaken)
        if not only_advances:
            for each in directory.streams.values():
                each.advance.since = directory.writer.end
        for other in directory.screens.values():
            other.outdated |= other.started < screen.started
        self.written.add(directory.name)

    def sync(self, directory: Directory) -> None:
        """Make all that was appended durable, and make sure that it is still there."""
        wrote = directory.writer.dirty
        with self._using_files(directory):
            directory.writer.sync()
        if wrote:
            self.problems.pop(directory.name, None)
        for stream in directory.streams.values():
            stream.durable = stream.cursor or 0

    def _begin(self, stream: ReceivedStream, hello: Hello | None) -> None:
        """Write what goes before a stream's first record: a fork's inherited points, or a start over."""
        info, directory, screen = stream.info, stream.directory, self.screen(stream)
        writer, starts_over = directory.writer, bool(hello and hello.resume is False and not hello.parent)
        with self._using_files(directory):
            is_late = screen.is_late()
            if info.parent and self.index and not screen.has_inherited:
                world_size = hello.world_size if hello else info.rank + 1
                starts_over = forks.inherit(self.index, stream, screen, world_size, self._is_private)
                screen.has_inherited = True
            elif starts_over and not is_late:
                writer.append(start_over.marks())
        is_alone = writer.began_directory and len(directory.screens) == 1
        if starts_over:
            _note_start_over(stream)
        elif info.is_trainer and hello and not (is_alone or _says_how_it_begins(hello)):
            directory.undecided.append(Undecided(stream, None if is_late else writer.end))

    def start_over(self, info: StreamInfo, since: Place) -> None:
        """Make TensorBoard drop all that came before that place. The stream may have ended meanwhile."""
        has_ended = info.id not in self.streams
        stream = self.stream(info)
        directory = stream.directory
        try:
            cursor = self.cursor(stream)
            with self._using_files(directory):
                for events in start_over.replayed(_blocks_since(directory, since), stream.origin, cursor):
                    directory.writer.append(events)
            _note_start_over(stream)
        finally:
            if has_ended:
                self.release(stream, retired=False)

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

    def screen(self, stream: ReceivedStream) -> Screen:
        """All the streams of one `init` share it, and with it their place in time."""
        directory, opened = stream.directory, stream.info.opened
        if (screen := directory.screens.get(opened)) is None:
            offsets = stream.offsets or self._offsets(stream)
            screen = directory.screens[opened] = Screen(directory.contents, opened, offsets)
        stream.offsets = screen.offsets
        return screen

    def _offsets(self, stream: ReceivedStream) -> Offsets:
        with self._using_files(stream.directory):
            found = stream.directory.contents.last_notes()
            least, most = stream.directory.writer.clock_offset()
        self.clock_offset = clocks.likeliest(least, most)
        if own := found.get(stream.info.opened):
            return Offsets(own.clock_offset or 0.0, own.order_offset)
        times = stream.info.opened / 1e9, stream.trainer_time()
        measured = least - stream.clock_lead, most - stream.clock_lead
        return clocks.place(*times, measured, list(found.values()), stream.is_live)

    def release(self, stream: ReceivedStream, retired: bool) -> None:
        directory, info = stream.directory, stream.info
        with self.lock:
            if retired:
                remember(self.retired_at, info.id, time.time())
            if info.is_trainer:
                remember(self.trainers_left, info.id, (directory.name, time.time()))
        del self.streams[info.id], directory.streams[info.id]
        if all(other.info.opened != info.opened for other in directory.streams.values()):
            directory.screens.pop(info.opened, None)
        if not directory.streams:
            directory.writer.close()
            self.problems.pop(directory.name, None)

    def forget(self, directory: Directory) -> None:
        """Before its next stream comes, someone may delete or replace its files."""
        with self.lock:
            remember(self.released_at, directory.name, time.monotonic())
        del self.directories[directory.name]

    def close(self) -> None:
        for stream in list(self.streams.values()):
            self.release(stream, retired=False)

    @contextlib.contextmanager
    def _using_files(self, directory: Directory) -> Iterator[None]:
        try:
            if self.has_stopped:
                raise OSError("the daemon has stopped")
            yield
        except OSError as error:
            self._reset(directory, error)
            raise

    def _reset(self, directory: Directory, error: OSError) -> None:
        directory.writer.close()
        for stream in directory.streams.values():
            stream.cursor = stream.health = stream.advance.since = None
            stream.durable, stream.noted_drops, stream.alive_note_due = 0, {}, 0.0
            if stream.sender:
                stream.sender.is_accepted = False
        if isinstance(error, Deleted):
            directory.cut_bytes += error.cut_bytes
            directory.screens.clear()
            directory.contents = Contents(directory.writer.path)
        else:
            self.problems[directory.name] = f"cannot write {directory.writer.path}: {error.strerror or error}"


def _says_how_it_begins(hello: Hello) -> bool:
    return hello.resume is not None or hello.parent is not None or (hello.resume_step or 0) > 0


def _note_start_over(stream: ReceivedStream) -> None:
    """Nothing that was opened before it may reach TensorBoard from now on."""
    stream.takes_over = True
    stream.directory.contents.note_start_over(stream.info.opened)
    for each in stream.directory.undecided:
        each.place = each.place if each.stream.info.opened > stream.info.opened else None


def _blocks_since(directory: Directory, place: Place) -> Iterator[list[bytes]]:
    """The events that the directory has now from that place on. Nothing if they are too many to repeat."""
    files = [each for each in layout.event_files(directory.writer.path) if each.path >= place.file]
    spans = [(each.path, place.position * (each.path == place.file), each.stat().st_size) for each in files]
    if sum(end - start for _, start, end in spans) <= _MOST_REPLAYED_BYTES:
        for span in spans:
            yield from layout.blocks_of(*span)


def _introduction(stream: ReceivedStream) -> list[AnyRecord]:
    """For a directory that was deleted and is made anew."""
    if stream.hello is None:
        return []
    config = [Config(stream.config, time=stream.hello.time)] if stream.config else []
    return [structs.replace(stream.hello, resume_step=None), *config]
