"""Where a run's frames go: the streams that it has open in this process, each opened when first needed.

The first stream has the hello, the scalars and the goodbye. Bulky records have a second, which stops when
half of the spool is in use. Only the first sets the run's state, so the second may come late or never.
"""

from __future__ import annotations

import itertools
import os
import time
from collections.abc import Callable
from typing import NoReturn

from msgspec import structs

from caboose._config.launchers import process_age
from caboose._config.settings import Settings
from caboose._shared.guard import reraise_if_from_signal_handler, say, warn_of_tag, warn_once
from caboose._shared.limits import Limits, Reason
from caboose._shared.protocol import MAX_RECORD_BYTES
from caboose._shared.records import About, Base, Config, Goodbye, Hello, Role, WithContent, frame_of
from caboose._transport.journal import Finished, Journal
from caboose._transport.stream import Stream, arrivals, most_streams

# This process's streams that the daemon does not yet have in full.
undelivered: dict[str, Stream] = {}

_FIRST, _BULK = range(2)
_IMPORTED_AT = time.time_ns()  # a restarted container has the same pid
_hellos = itertools.count()


class _NoJournal:
    def write(self, frame: bytes) -> NoReturn:
        raise ValueError("no stream is open")


def _wake_sender() -> None:
    try:
        from caboose._transport.sender import sender  # not at the top, which would load ZeroMQ

        sender().wake()
    except Exception as error:  # out of descriptors, or an audit hook objects; the next flush tries again
        reraise_if_from_signal_handler(error)
        warn_once("sender", f"cannot reach the daemon ({error}); records wait in the spool")


def _too_many_are_open() -> bool:
    if len(undelivered) < (most := most_streams()):
        return False
    if sum(not stream.journal.end()[1] for stream in list(undelivered.values())) < most:
        return False
    warn_once(
        "open runs",
        f"over {most} runs are open, so the records of further ones wait in memory, where they would not "
        "survive a kill. Close some, or raise `ulimit -n`",
    )
    return True


class StreamHandle:
    def __init__(self, settings: Settings, limits: Limits, on_open: Callable[[Stream], None]) -> None:
        self.settings = settings
        self.journal: Journal | _NoJournal = _NoJournal()
        self._limits = limits
        self._on_open = on_open
        self._open: dict[int, Stream] = {}  # published with `setdefault` in place of a lock
        self._closed: list[Stream] = []
        self._opened_before = False
        if (settings.address or "").startswith("tcp://"):
            import hashlib  # noqa: F401 - for the ingest key: an import on the sender's thread would starve

    @property
    def is_open(self) -> bool:
        return _FIRST in self._open

    @property
    def first_stream(self) -> Stream | None:
        return self._open.get(_FIRST)

    @property
    def daemon_url(self) -> str | None:
        streams = *self._open.values(), *reversed(self._closed)
        return next((each.daemon_url for each in streams if each.daemon_url), None)

    def open(self, announce: bool = False) -> None:
        self._stream(announce)

    def _stream(self, announce: bool = False) -> Stream:
        return self._open.get(_FIRST) or self._open_stream(announce)

    def _open_stream(self, announce: bool) -> Stream:
        settings = self.settings
        stream = Stream(settings, self._limits.spool.value, announce, in_memory=_too_many_are_open())
        hello = Hello(
            time=time.time(),
            host=os.uname().nodename,
            pid=os.getpid(),
            world_size=settings.world_size,
            process=f"{os.getpid()}-{_IMPORTED_AT}",
            # A stream that reopens an attempt must not hide that attempt's own points.
            resume_step=None if self._opened_before else settings.resume_step,
            resume=None if self._opened_before else settings.resume,
            parent=settings.parent,
            counter=settings.counter,
            summary_writer=settings.summary_writer,
            process_age=0.0 if next(_hellos) else process_age(),
        )
        stream.journal.append(frame_of(hello), force=True)
        return self._publish(_FIRST, stream)

    def _bulk_stream(self) -> Stream:
        self._stream()
        if stream := self._open.get(_BULK):
            return stream
        settings, limit = structs.replace(self.settings, role=Role.BULK), self._limits.spool.value // 2
        return self._publish(_BULK, Stream(settings, limit, False, in_memory=_too_many_are_open()))

    def _publish(self, which: int, stream: Stream) -> Stream:
        if (winner := self._open.setdefault(which, stream)) is not stream:
            stream.delete()
            return winner
        if which == _FIRST:
            self._opened_before, self.journal = True, stream.journal
        for done in [key for key, other in list(undelivered.items()) if other.is_over or other.left_behind]:
            undelivered.pop(done, None)
        undelivered[stream.info.id] = stream
        arrivals.append(stream)
        self._on_open(stream)
        _wake_sender()  # last, so that a signal handler can log during the import of ZeroMQ
        return stream

    def send(self, frame: bytes, points: int = 1) -> None:
        if len(frame) > self._limits.record.value:
            self.refuse_large("a record", points)
        elif not self._append(frame, is_bulky=False):
            self._drop_for_room(points)

    def _drop_for_room(self, points: int) -> None:
        self.drop(Reason.SPOOL_FULL, "records", f"the spool is full ({self._limits.spool})", points)

    def _append(self, frame: bytes, is_bulky: bool) -> bool:
        while True:
            try:
                return (self._bulk_stream() if is_bulky else self._stream()).journal.append(frame)
            except Finished:  # another thread closed the run meanwhile, so this reopens it
                continue

    def send_record(self, record: Base, is_bulky: bool = False) -> None:
        frame = frame_of(record)
        # The limit is on an image's pixels, so that a round limit holds a round size.
        size = len(record.content) if isinstance(record, WithContent) else len(frame)
        if size > self._limits.record.value or len(frame) > MAX_RECORD_BYTES:
            self.refuse_large("a record")
        elif not self._append(frame, is_bulky or record.is_bulky):
            self._drop_for_room(1)
        elif isinstance(record, (Config, About)) and (stream := self.first_stream):
            stream.count_as_aside(frame)

    def refuse_large(self, what: str, points: int = 1) -> None:
        self.drop(Reason.RECORD_TOO_LARGE, what, f"it is too large ({self._limits.record})", points)

    def drop(self, reason: Reason, what: str, why: str, count: int = 1) -> None:
        self._count_drop(reason, count)
        verb = "cutting" if reason is Reason.TEXT_CUT else "skipping"
        warn = warn_once if reason in (Reason.SPOOL_FULL, Reason.TOO_MANY_TAGS) else warn_of_tag
        warn((self.settings.opened, reason, what), f"{verb} {what}: {why}")

    def _count_drop(self, reason: Reason, count: int) -> None:
        self._stream().count_drop(reason, count)

    def flush(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        waits: list[tuple[Stream, int | None]] = [(stream, None) for stream in self._closed]
        if opened := list(self._open.values()):
            waits += [(stream, stream.ask_flush()) for stream in opened]
            _wake_sender()
        return all(stream.wait(flush, deadline - time.monotonic()) for stream, flush in waits)

    def close(self, goodbye: Goodbye) -> None:
        """Ends the streams, without waiting for their delivery."""
        for which in sorted(self._open):
            if stream := self._open.pop(which, None):
                self._closed = [*(other for other in self._closed if not other.delivered), stream]
                if which == _FIRST and not stream.ends_later:
                    stream.journal.append(frame_of(goodbye), force=True)
                stream.journal.finish()
                if stream.ends_later:
                    stream.ask_flush()
                _wake_sender()

    def wait_until_delivered(self, timeout: float) -> bool:
        if self.flush(timeout):
            return True
        for stream in self._closed:
            if timeout > 0 and stream.exit_patience and not stream.delivered:
                give_up_on(stream)
        return False

    def succeed(self, earlier: StreamHandle) -> None:
        """A flush of this handle is to cover what that one has closed, too."""
        self._closed = earlier._closed

    def become_worker(self) -> None:
        self.settings = self.settings.in_role(Role.WORKER)


def give_up_on(stream: Stream) -> None:
    stream.exit_patience = 0.0
    say(f"no daemon has confirmed all of {stream.info.run}; {stream.where_records_wait()}")
