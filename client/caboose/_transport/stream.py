"""A stream: a journal of one process and one attempt of a run, with its drop counts and its waiters."""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
import time
from collections import deque
from collections.abc import Callable

from caboose._config.settings import Settings
from caboose._heartbeat.profiler import Profiler
from caboose._shared import os_threads, places, posix_support, spool
from caboose._shared.guard import reraise_if_from_signal_handler
from caboose._shared.limits import Reason
from caboose._shared.protocol import StreamInfo
from caboose._shared.records import FORMAT
from caboose._transport.journal import Finished, Journal, warn_spool_unusable

# Open streams that this process's sender has not yet taken up.
arrivals: deque[Stream] = deque()


def most_streams() -> int:
    """The limit for open streams, and again for closed ones. Each holds descriptors that a trainer needs."""
    return min(posix_support.descriptor_limit() // 10, 1000)


class Stream:
    def __init__(self, settings: Settings, spool_limit: int, announce: bool, in_memory: bool = False) -> None:
        self.settings = settings
        self.announce = announce
        self.is_stepless = False
        self._aside_bytes = 0
        self.is_resting: Callable[[], bool] = lambda: False  # the run puts its own answer here
        self.profiler: Profiler | None = None
        self.info = StreamInfo(
            id=os.urandom(8).hex(),
            run=settings.name,
            rank=settings.rank,
            opened=settings.opened,
            role=settings.role,
            pid=os.getpid(),
            pid_space=places.pid_space(),
            parent=settings.parent,
            forks_anew=settings.resume is False,
        )
        address = os.fsencode(settings.address) if settings.address else None
        self._description = spool.Description(FORMAT, self.info, os.fsencode(settings.logdir), address)
        self._wants_directory = not in_memory
        self.directory: spool.StreamDirectory | None = None
        self._counters = spool.new_counters()
        self._counting = os_threads.new_reentrant_lock()
        self._make_directory()
        self.journal = Journal(self.directory.path if self.directory else None, spool_limit)
        self.daemon_url = ""  # once it has answered
        self.flush_asked = 0
        self.flush_done = 0
        self.delivered = False
        self.wants_notices = True
        self.notice_due = 0.0  # until when the daemon's next notice is worth waiting for
        self.ends_later = False  # its goodbye comes from another process, once the exit status is known
        self.left_behind = False
        self.exit_patience = 5.0  # how long the process's exit may still wait for this stream
        self._flush_numbers = itertools.count(1)
        self._waiters: list[threading.Lock] = []

    def _make_directory(self) -> None:
        try:
            if self._wants_directory:
                directory = spool.StreamDirectory(self.settings.spool, self._description)
                with self._counting:
                    directory.dropped[:] = self._counters
                    self.directory, self._counters = directory, directory.dropped
                    self._wants_directory = False
        except OSError as error:
            reraise_if_from_signal_handler(error)
            warn_spool_unusable(self.settings.spool, error)

    def tidy(self, durable: int) -> None:
        """For the sender. A spool that was unusable when the stream opened may have been mended since."""
        if self._wants_directory and not self.journal.end()[1]:
            self._make_directory()
            self.journal.directory = self.directory.path if self.directory else None
        self.journal.tidy(durable)

    def append_aside(self, frame: bytes) -> None:
        """For a record that no call of the trainer's has caused. It never reopens a run."""
        with self._counting, contextlib.suppress(Finished):
            self._aside_bytes += len(frame) * self.journal.append(frame)

    def count_as_aside(self, frame: bytes) -> None:
        """For an appended record that describes the run, and is no sign that training goes on."""
        with self._counting:
            self._aside_bytes += len(frame)

    def logged_bytes(self) -> int:
        """This grows only when the trainer logs."""
        with self._counting:
            return self.journal.end()[0] - self._aside_bytes

    def count_drop(self, reason: Reason, count: int) -> None:
        # In a mapped file of its own, so that counting needs no room in the journal and survives a kill.
        with self._counting:
            self._counters[reason] += count

    def dropped(self) -> dict[str, int]:
        return spool.dropped_by_reason(self._counters)

    @property
    def is_over(self) -> bool:
        return self.delivered and time.monotonic() >= self.notice_due

    def ask_flush(self) -> int:
        number = self.flush_asked = next(self._flush_numbers)
        return number

    def wait(self, flush: int | None, timeout: float) -> bool:
        """Wait for that flush, or with None for the whole journal's delivery and any notice that follows."""
        deadline = time.monotonic() + timeout
        # A lock of one's own, not a condition: a signal handler may flush while its thread is flushing.
        waiter = os_threads.new_lock()
        self._waiters.append(waiter)
        try:
            while not (self.is_over if flush is None else self.delivered or self.flush_done >= flush):
                if (left := deadline - time.monotonic()) <= 0 or self.left_behind:
                    return self.delivered
                if flush is not None:
                    self.flush_asked = max(self.flush_asked, flush)  # a slow thread may have lowered it
                waiter.acquire(timeout=min(left, 0.25))
            return True
        finally:
            self._waiters.remove(waiter)

    def wake_waiters(self) -> None:
        for waiter in list(self._waiters):
            if waiter.locked():
                waiter.release()

    def delete(self) -> None:
        self.journal.free()
        if self.directory:
            spool.delete_stream(self.directory.path)
            self.directory.let_go()
            self._counters = self.directory.dropped

    def leave_behind(self) -> None:
        """Let go of a finished journal, as the process's exit would, for a daemon to adopt."""
        if self.directory and self.journal.disown():
            self.directory.let_go()
            self._counters = self.directory.dropped
            self.left_behind, self.exit_patience = True, 0.0
            self.wake_waiters()

    def where_records_wait(self) -> str:
        if self.directory is None:
            return "its records wait in memory only"
        return f"its records wait in {self.directory.path} for the next daemon, or for `caboose sync`"
