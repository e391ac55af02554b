"""The Python stacks of this process's threads, for the daemon's account of a stall."""

from __future__ import annotations

import sys
import threading

from caboose._heartbeat.activities import Stack, stack_of
from caboose._shared import os_threads
from caboose._shared.text import cut, to_text

_MAX_FRAMES = 40
_MAX_BYTES = 32 << 10


def _lines(stack: Stack) -> list[str]:
    """It avoids `traceback`, which would read source files from what may be the very disk that hangs."""
    return [f'  File "{code.co_filename}", line {line}, in {code.co_name}' for code, line in reversed(stack)]


def stacks() -> str:
    """The stacks of all threads but the caller's, with the main thread first."""
    if sys.version_info < (3, 14) and not getattr(sys, "_is_gil_enabled", lambda: True)():
        return "The stacks are left out: without the GIL, Python 3.13 can crash while they are read."
    try:
        with os_threads.collector_paused():
            frames = {ident: stack_of(frame) for ident, frame in sys._current_frames().items()}
    except Exception:
        return "The stacks are left out: the program's audit hook forbids reading them."
    del frames[os_threads.thread_id()]
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    order = sorted(frames, key=lambda ident: ident != threading.main_thread().ident)
    shown = {ident: _lines(stack[:_MAX_FRAMES]) for ident, stack in frames.items()}
    lines = (line for ident in order for line in (f"Thread {names.get(ident, ident)}:", *shown[ident]))
    return cut(to_text("\n".join(lines)), _MAX_BYTES) or "No other thread runs Python."
