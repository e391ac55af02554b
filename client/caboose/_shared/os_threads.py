"""The operating system's threads and locks, even where gevent or eventlet has replaced Python's.

The sender must be a real thread. As a greenlet it would block the trainer while it polls ZeroMQ, and send
no heartbeat while the trainer computes. A lock that it shares with the trainer must be a real one too.
"""

from __future__ import annotations

import _thread
import contextlib
import gc
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType
from typing import Any


def _unpatched_module() -> Any:
    if isinstance(_thread.start_new_thread, BuiltinFunctionType):
        return _thread
    from importlib.machinery import BuiltinImporter
    from importlib.util import module_from_spec

    assert _thread.__spec__
    BuiltinImporter.exec_module(fresh := module_from_spec(_thread.__spec__))
    return fresh


# Bound now, because a later patch changes the module in place.
_module = _unpatched_module()
_start_new_thread = _module.start_new_thread
new_lock: Callable[[], threading.Lock] = _module.allocate_lock
new_reentrant_lock: Callable[[], threading.RLock] = _module.RLock
thread_id: Callable[[], int] = _module.get_ident
native_thread_id: Callable[[], int] = getattr(_module, "get_native_id", thread_id)


def start(target: Callable[[], None]) -> None:
    """Start a thread that takes no signal, and that `threading` neither lists, traces nor waits for."""
    # A thread begins with the mask of the one that starts it. The signal of a crash cannot wait.
    crashes = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - crashes)
        _start_new_thread(target, ())
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """For reading another thread's frames. Before Python 3.12, a collection then can deadlock or crash."""
    if sys.version_info >= (3, 12) or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
