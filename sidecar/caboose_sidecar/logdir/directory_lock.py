"""Lets one process of a host at a time write to a directory."""

from __future__ import annotations

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator

from caboose_sidecar.errors import Refusal


class DirectoryLock:
    """A lock on the directory itself, which leaves no file and which NFS keeps within the host."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._fd: int | None = None

    def take(self) -> bool:
        """False while another process has it."""
        os.makedirs(self._path, exist_ok=True)
        if self._fd is not None and not os.path.samestat(os.fstat(self._fd), os.stat(self._path)):
            self.release()  # the directory was made anew
        if self._fd is None:
            self._fd = os.open(self._path, os.O_RDONLY)
        with contextlib.suppress(OSError):  # a file system with no locks
            try:
                fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
        return True

    def release(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
        self._fd = None


@contextlib.contextmanager
def held(path: str, refusal: str, wait_seconds: float = 0.0) -> Iterator[None]:
    lock, deadline = DirectoryLock(path), time.monotonic() + wait_seconds
    try:
        while not lock.take():
            if time.monotonic() >= deadline:
                raise Refusal(refusal)
            time.sleep(0.05)
        yield
    finally:
        lock.release()
