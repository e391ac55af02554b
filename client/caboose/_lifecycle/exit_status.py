"""Finds out what is ending this process, as far as an exit handler can.

Python keeps an uncaught error for them. Of a `SystemExit` it keeps nothing, but the program's outermost frame
shows that it did not run to its end.
"""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator
from types import FrameType, FunctionType

from caboose._shared import os_threads

# Stands for an exit whose status is known only once Python has ended.
UNSEEN_EXIT = SystemExit()


def _calls_in_progress(of_main_thread: bool = False) -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    if of_main_thread:
        with os_threads.collector_paused():
            frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame:
        yield frame
        frame = frame.f_back


def call_of(function: FunctionType, of_main_thread: bool = False) -> FrameType | None:
    """Its innermost call in progress."""
    with contextlib.suppress(Exception):  # an audit hook may forbid the reading of frames
        return next(each for each in _calls_in_progress(of_main_thread) if each.f_code is function.__code__)
    return None


def _program_frame() -> FrameType | None:
    """None on another thread or greenlet. It is a module's or `runpy`'s, so it keeps no model alive."""
    with contextlib.suppress(Exception):  # as above
        *_, outermost = _calls_in_progress()
        if outermost.f_globals["__name__"] in ("__main__", "runpy"):
            return outermost
    return None


def _has_returned(frame: FrameType) -> bool:
    from opcode import opname  # only now, to keep the client's start short

    return opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN_")


class ExitWatcher:
    def __init__(self) -> None:
        self._program = _program_frame()
        self._worker: FrameType | None = None

    def watch_worker(self) -> None:
        """In a worker of `multiprocessing`, which catches every error and may leave by `os._exit`."""
        start = sys.modules["multiprocessing.process"].BaseProcess._bootstrap
        self._worker = call_of(start, of_main_thread=True)

    def fatal_error(self) -> BaseException | None:
        """Call it once. It lets go of the frames, or the program's globals would never be finalized."""
        program, worker, self._program, self._worker = self._program, self._worker, None, None
        if worker:  # newer Pythons leave only the exit code to see
            return sys.exc_info()[1] or SystemExit(worker.f_locals.get("exitcode"))
        if hasattr(sys, "ps1"):  # at a prompt or in a notebook, no error ends the process
            return None
        with contextlib.suppress(Exception):  # as above
            if program and _has_returned(program):
                return None
            # pytest, among others, sets these for errors that end nothing.
            if (calls := getattr(sys, "last_traceback", None)) and calls.tb_frame.f_back is None:
                return sys.last_value
        return UNSEEN_EXIT
