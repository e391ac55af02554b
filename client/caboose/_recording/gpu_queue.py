"""Work that waits for values from a GPU, and whatever must keep its place behind it."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Collection
from typing import Any

from msgspec import Struct

from caboose._recording import gpu_copies
from caboose._shared import os_threads
from caboose._shared.guard import reraise_if_from_signal_handler
from caboose._shared.limits import Reason
from caboose._transport.pending_work import busy
from caboose._transport.stream_handle import StreamHandle

_POLL_SECONDS = 0.001

Action = Callable[[list[Any]], object]


class _Work(Struct):
    copies: list[gpu_copies.Copy | gpu_copies.WholeCopy]
    values: list[Any]
    action: Action | None  # None for copies that only have their blocks to give back
    done: bool = False


class GpuQueue:
    """First in, first out. Work stays queued until it is done, so no later value of its tags overtakes it."""

    def __init__(self, handle: StreamHandle) -> None:
        self._handle = handle
        self.waiting: deque[_Work] = deque()
        self._last_work: dict[str, _Work] = {}  # by tag
        self._working = os_threads.new_lock()  # never waited for

    def holds(self, tag: str) -> bool:
        return bool(self.waiting) and tag in self._last_work and not self._last_work[tag].done

    def submit(self, tags: Collection[str], values: list[Any], action: Action) -> None:
        """Call `action` with the values on the host: now, unless one is a tensor or these tags wait."""
        if all(type(value) is float for value in values) and not any(map(self.holds, tags)):
            action(values)
            return
        self._handle.open()  # which starts the sender
        if len(self.waiting) >= gpu_copies.BLOCKS // 2:
            self.do_ready()  # the sender has fallen behind
        copies: list[gpu_copies.Copy | gpu_copies.WholeCopy] = []
        try:
            if len(self.waiting) >= 2 * gpu_copies.BLOCKS:
                raise gpu_copies.CannotCopy(f"the GPU is {len(self.waiting)} records behind")
            copies.extend(gpu_copies.start_copies(values))
        except (gpu_copies.CannotCopy, RuntimeError) as error:  # torch's errors are RuntimeErrors
            reraise_if_from_signal_handler(error)
            self._drop(str(error).partition("\n")[0], len(values))
            if copies:
                self._add(_Work(copies, [None] * len(values), None))
        else:
            work = _Work(copies, [value if type(value) is float else None for value in values], action)
            self._last_work.update(dict.fromkeys(tags, work))
            self._add(work)

    def after_all(self, action: Callable[[], object]) -> None:
        if self.waiting:
            self._add(_Work([], [], lambda _: action()))
        else:
            action()

    def _add(self, work: _Work) -> None:
        self.waiting.append(work)
        busy.add(self)

    def _drop(self, why: str, count: int) -> None:
        self._handle.drop(Reason.LEFT_ON_ACCELERATOR, "GPU tensors", why, count)

    def do_ready(self, give_up: bool = False) -> None:
        """With `give_up`, what has not arrived is dropped, so that the work behind it gets done."""
        if not self._working.acquire(timeout=1 if give_up else 0):
            return
        try:
            while self.waiting:
                work = self.waiting[0]
                copies, values, action = work.copies, work.values, work.action
                complete = all(copy.is_complete for copy in copies)
                if not (complete or give_up):
                    return
                try:
                    for copy in copies if complete else ():
                        copy.take(values)
                    if action and complete:
                        action(values)
                    elif action:
                        self._drop("the process is ending, and the GPU has not delivered them", len(values))
                finally:
                    self.waiting.popleft().done = True
            busy.discard(self)
            if self.waiting:  # added just now
                busy.add(self)
        finally:
            self._working.release()

    def wait(self, deadline: float) -> bool:
        """Wait for the work that is queued now. False if the monotonic `deadline` comes first."""
        done: list[None] = []
        if self.waiting and time.monotonic() >= deadline:
            self.do_ready()
            return not self.waiting
        self.after_all(lambda: done.append(None))
        while not done and time.monotonic() < deadline:
            self.do_ready()
            time.sleep(0 if done else _POLL_SECONDS)
        return bool(done)
