"""The threads that give directories their turns.

One thread is enough while the files answer at once, and is far cheaper than several. More are started while
directories wait and every thread is held up by a file system.
"""

from __future__ import annotations

import contextlib
import queue
import threading
import time
from collections.abc import Callable

GROW_SECONDS = 0.02
_BEHIND_SECONDS = 1.0
_MOST_THREADS = 512
_FEW_THREADS = 4


class Pool:
    def __init__(self, lock: threading.Lock) -> None:
        """`lock` is the one that turns hold while they compute."""
        self.error: BaseException | None = None
        self._lock = lock
        self._turns: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._resident = threading.Lock()  # held by the one thread that stays when there is no work
        self._turn_at = 0.0  # when the latest turn began
        self._clear_at = 0.0  # when there last was no backlog
        self._asked_at = 0.0
        self._pause = GROW_SECONDS  # between calls of `grow_if_held_up` during a backlog, of late

    def submit(self, turn: Callable[[], None]) -> None:
        """For any thread."""
        if self._turns.empty():
            self._clear_at = time.monotonic()
        self._turns.put(turn)

    @property
    def backlog(self) -> int:
        return self._turns.qsize()

    def grow_if_held_up(self) -> None:
        """The server's thread calls this every `GROW_SECONDS` while there is a backlog."""
        now = time.monotonic()
        self._threads = [each for each in self._threads if each.is_alive()]
        if self._turns.empty():
            self._clear_at = now
        elif self._clear_at < self._asked_at:
            self._pause += (now - self._asked_at - self._pause) / 4
        self._asked_at, idle = now, now - max(self._turn_at, self._clear_at)
        is_held_up = idle > GROW_SECONDS or now - self._clear_at > _BEHIND_SECONDS
        # Late calls show that the processor is scarce, and each further thread would take some of it.
        if self._pause > 1.25 * GROW_SECONDS and len(self._threads) >= _FEW_THREADS:
            is_held_up = idle > _BEHIND_SECONDS
        # While the lock is held, the processor is what they wait for.
        if (is_held_up and not self._lock.locked()) or not self._threads:
            self._start(min(len(self._threads) // 4 + 1, _MOST_THREADS - len(self._threads)))

    def _start(self, count: int) -> None:
        with contextlib.suppress(RuntimeError):  # out of threads
            for _ in range(count):
                (thread := threading.Thread(target=self._work, name="ingest worker", daemon=True)).start()
                self._threads.append(thread)

    def _work(self) -> None:
        try:
            while turn := self._next_turn():
                self._turn_at = time.monotonic()
                turn()
        except BaseException as error:
            self.error = error
            raise

    def _next_turn(self) -> Callable[[], None] | None:
        with contextlib.suppress(queue.Empty):
            return self._turns.get_nowait()
        if not self._resident.acquire(blocking=False):
            return None
        try:
            return self._turns.get()
        finally:
            self._resident.release()
