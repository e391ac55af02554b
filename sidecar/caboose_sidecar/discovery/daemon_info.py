"""The lock that keeps a log directory's daemon the only one on its host, and the file that describes it."""

from __future__ import annotations

import contextlib
import fcntl
import glob
import os
import signal
import time
from collections.abc import Iterator
from pathlib import Path

import psutil
from msgspec import DecodeError, Struct, json

from caboose._shared import places
from caboose._shared.posix_support import pid_exists
from caboose._shared.spool import is_locked
from caboose_sidecar.discovery.runtime_files import owned
from caboose_sidecar.errors import Refusal

_STOP_SECONDS = 20.0
_PROBE_SECONDS = 0.2  # clients hold the lock for a moment, to see whether it is free


class DaemonInfo(Struct):
    logdir: bytes
    url: str
    pid: int
    started: float | None  # since boot, so that a reused pid is not taken for the daemon
    self_started: bool

    @property
    def alive(self) -> bool:
        if self.started is None or _start_time(os.getpid()) is None:  # /proc is hidden from one of the two
            return pid_exists(self.pid) and is_locked(places.daemon_file(os.fsdecode(self.logdir), "lock"))
        started = _start_time(self.pid)
        return started is not None and abs(started - self.started) < 1.5


def _start_time(pid: int) -> float | None:
    """Seconds from the boot to the start of that process, or None if it has ended or cannot be seen."""
    try:
        process = psutil.Process(pid)
        is_zombie = process.status() == psutil.STATUS_ZOMBIE
        return None if is_zombie else process.create_time() - psutil.boot_time()
    except (psutil.Error, OSError):
        return None


def _read_info(path: str) -> DaemonInfo | None:
    try:
        info = json.decode(Path(path).read_bytes(), type=DaemonInfo)
        return info if os.stat(path).st_uid == os.geteuid() and info.alive else None
    except (OSError, DecodeError):
        return None


def find(logdir: str) -> DaemonInfo | None:
    return _read_info(places.daemon_file(logdir, "json"))


def find_all() -> list[DaemonInfo]:
    return [info for path in glob.glob(f"{places.runtime_directory()}/*.json") if (info := _read_info(path))]


def stop(info: DaemonInfo) -> None:
    """Have it finish its writing and leave, without waiting for its trainers: their records can wait."""
    with contextlib.suppress(ProcessLookupError):
        os.kill(info.pid, signal.SIGINT)
    deadline = time.monotonic() + _STOP_SECONDS
    while info.alive:
        if time.monotonic() > deadline:
            raise Refusal(f"the daemon with pid {info.pid} has not stopped after {_STOP_SECONDS:.0f} s")
        time.sleep(0.02)


class Taken(Refusal):
    """Another process holds the lock."""


def _try_lock(path: str) -> int | None:
    fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    with contextlib.suppress(BlockingIOError, PermissionError, FileNotFoundError):
        fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(fd), os.stat(path)):  # else its last holder has just deleted it
            return fd
    os.close(fd)
    return None


@contextlib.contextmanager
def locked(path: str, refusal: str) -> Iterator[None]:
    deadline = time.monotonic() + _PROBE_SECONDS
    while (fd := _try_lock(path)) is None:
        if time.monotonic() > deadline:
            raise Taken(refusal)
        time.sleep(0.01)
    try:
        with owned(path):
            yield
    finally:
        os.close(fd)


@contextlib.contextmanager
def sole_writer(logdir: str, take_over: bool) -> Iterator[None]:
    """Raises Taken. With `take_over`, a self-started daemon is stopped instead."""
    places.make_runtime_directory()
    deadline = time.monotonic() + _STOP_SECONDS
    with contextlib.ExitStack() as stack:
        while True:
            try:
                stack.enter_context(locked(places.daemon_file(logdir, "lock"), f"{logdir} has a daemon"))
                break
            except Taken:
                if not take_over or time.monotonic() > deadline:
                    raise
            # With no info file, the holder is starting or stopping, or is a `caboose sync`.
            if info := find(logdir):
                if not info.self_started:
                    raise Taken(f"a daemon already serves {logdir}: pid {info.pid}, at {info.url}/status")
                stop(info)
        yield


@contextlib.contextmanager
def announced(logdir: str, url: str, self_started: bool) -> Iterator[None]:
    path = Path(places.daemon_file(logdir, "json"))
    info = DaemonInfo(os.fsencode(logdir), url, os.getpid(), _start_time(os.getpid()), self_started)
    path.touch(0o600)
    path.write_bytes(json.encode(info))
    with owned(str(path)):
        yield
