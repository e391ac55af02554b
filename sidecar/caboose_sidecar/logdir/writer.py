"""One directory's live event file.

TensorBoard's readers lose whatever follows torn bytes, and two of them never look back at an older file.
So a file is only appended to, is given up after any error, and its successor's name sorts after all others.
"""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Iterable
from typing import NamedTuple

from caboose_sidecar.events.other_events import file_start
from caboose_sidecar.logdir import layout

_LOOK_SECONDS = 5.0
# Two hosts that write to one directory for long must not answer each other's every file with a new one.
_SECONDS_A_YIELD = 10.0
_YIELDS_AT_ONCE = 5


class Deleted(OSError):
    """The live file is no longer in the directory as it was written."""

    cut_bytes = 0  # that were overwritten. What was appended since lies after the gap.


class Place(NamedTuple):
    file: str
    position: int


def _next_name(existing: list[os.DirEntry[str]]) -> str:
    last = existing[-1].name if existing else None
    seconds = int(time.time())
    if last and (match := re.match(r"events\.out\.tfevents\.([0-9]{10})(?![0-9])", last)):
        seconds = max(seconds, int(match[1]) + 1)
    name = f"events.out.tfevents.{seconds:010}.{layout.host_name()}.{os.getpid()}.caboose"
    if last is None or name > last:
        return name
    # After some other logger's name. Count up, so that names do not grow with each new file.
    match = re.fullmatch(r"(.*\.caboose-)([0-9]{9})", last, re.DOTALL)
    return f"{match[1]}{int(match[2]) + 1:09}" if match else f"{last}.caboose-{0:09}"


def fsync_path(path: str) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


class DirectoryWatch:
    """Tells for the price of one `stat` that a directory may have a new file."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._changed_at: int | None = None
        self._due = 0.0  # times of change are coarse, and network file systems cache them

    def may_have_changed(self) -> bool:
        before, self._changed_at = self._changed_at, None
        with contextlib.suppress(OSError):
            self._changed_at = os.stat(self._path).st_mtime_ns
        if self._changed_at == before and time.monotonic() < self._due:
            return False
        self._due = time.monotonic() + _LOOK_SECONDS
        return True


class EventWriter:
    """After an OSError the file is closed, and what was not synced may or may not be in it."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.dirty = False
        self.began_directory = False  # whether it found no events there
        self._fd: int | None = None
        self._file = ""
        self._size = 0
        self._unsynced_directories: list[str] = []
        self._watch = DirectoryWatch(path)
        self._may_yield_at = float("-inf")

    def append(self, events: bytes | memoryview, for_tensorboard: bool = True) -> None:
        """Events that TensorBoard need not see stay in this file, even if another host has begun a later."""
        try:
            if self._fd is not None and for_tensorboard and time.monotonic() >= self._may_yield_at:
                self._yield_to_later_file()
            self._write(self._open() if self._fd is None else self._fd, events)
            self.dirty = True
        except OSError:
            self.close()
            raise

    def add_file(self, pieces: Iterable[bytes | memoryview]) -> None:
        """A durable file of its own with these events, which is there whole or not at all."""
        self.sync()
        self.close()
        self.began_directory = False
        staged = os.path.join(self.path, f".unfinished.{layout.host_name()}")  # a kill's is written over
        try:
            with open(staged, "wb") as file:
                file.write(file_start(time.time(), new_directory=False))
                file.writelines(pieces)
                file.flush()
                os.fsync(file.fileno())
            os.rename(staged, os.path.join(self.path, _next_name(layout.event_files(self.path))))
        finally:
            with contextlib.suppress(OSError):
                os.unlink(staged)

    @property
    def end(self) -> Place:
        """All that is appended from now on comes after it."""
        return Place(self._file, self._size)

    def sync(self) -> None:
        if self._fd is None:
            return
        try:
            if self.dirty:
                os.fsync(self._fd)
            self._check_file(self._fd)
            while self._unsynced_directories:
                with contextlib.suppress(OSError):  # some network and FUSE file systems cannot
                    fsync_path(self._unsynced_directories.pop())
            self.dirty = False
        except OSError:
            if hasattr(os, "posix_fadvise"):
                # Pages that failed to reach the disk stay readable, and would pass for stored.
                with contextlib.suppress(OSError):
                    os.posix_fadvise(self._fd, 0, 0, os.POSIX_FADV_DONTNEED)
            self.close()
            raise

    def _check_file(self, fd: int) -> None:
        error = Deleted(f"{self._file} was deleted or overwritten")
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            if os.path.samestat(os.stat(self._file), own := os.fstat(fd)):
                # `cp` over the file keeps its inode, and cuts off what was written since the copy was made.
                error.cut_bytes = max(self._size - own.st_size, 0)
                if not error.cut_bytes:
                    return
        raise error

    def clock_offset(self) -> tuple[float, float]:
        """The least and the most by which the file system's clock may be ahead of this process's."""
        before = time.time()
        try:
            if (fd := self._fd) is None:
                fd, self.dirty = self._open(), True
            else:
                with contextlib.suppress(OSError):
                    os.utime(fd)
            changed_at = os.fstat(fd).st_mtime
        except OSError:
            self.close()
            raise
        return changed_at - time.time(), changed_at - before

    def close(self) -> None:
        if self._fd is not None:
            with contextlib.suppress(OSError):
                if self.dirty:
                    os.fsync(self._fd)
            with contextlib.suppress(OSError):
                os.close(self._fd)
        self._fd, self.dirty = None, False

    def _yield_to_later_file(self) -> None:
        """Another host's daemon may have written here, for an evaluation say."""
        if not self._watch.may_have_changed():
            return
        if any(entry.path > self._file for entry in layout.event_files(self.path)):
            saved_up_since = time.monotonic() - _YIELDS_AT_ONCE * _SECONDS_A_YIELD
            self._may_yield_at = max(self._may_yield_at, saved_up_since) + _SECONDS_A_YIELD
            self.sync()
            self.close()

    def _open(self) -> int:
        self._unsynced_directories = [self.path]
        while not os.path.isdir(self._unsynced_directories[-1]):
            self._unsynced_directories.append(os.path.dirname(self._unsynced_directories[-1]))
        os.makedirs(self.path, exist_ok=True)
        existing = layout.event_files(self.path)
        self._file = os.path.join(self.path, _next_name(existing))
        self._fd = os.open(self._file, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o666)
        self._size = 0
        try:
            self.began_directory = not any(entry.stat().st_size for entry in existing)
            self._write(self._fd, file_start(time.time(), self.began_directory))
        except OSError:
            os.unlink(self._file)  # or every retry on a full disk would leave an empty file
            raise
        return self._fd

    def _write(self, fd: int, data: bytes | memoryview) -> None:
        rest = memoryview(data)
        self._size += len(rest)
        while rest:
            rest = rest[os.write(fd, rest) :]
