"""Checks the settings and takes the log directory's lock, for `caboose serve` or for a trainer."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import logging
import os
import resource
import sys
import threading

from caboose._shared import ownership, places, posix_support, secrets
from caboose._shared.guard import say
from caboose_sidecar.discovery import daemon_info
from caboose_sidecar.errors import Refusal
from caboose_sidecar.settings import DaemonSettings
from caboose_sidecar.writable import check_writable

_EXIT_SECONDS = 2.0
_MOST_DESCRIPTORS = 1 << 16
_M_ARENA_MAX = -8  # from glibc's malloc.h


def run(settings: DaemonSettings) -> None:
    logging.basicConfig(format="caboose: %(message)s")
    hung = _run_detached(settings) if settings.self_started else _run_in_foreground(settings)
    if hung:
        os._exit(0)  # the interpreter's own exit can need a lock that the destination holds
    if settings.destinations:
        # Their code can have left threads and exit handlers, which the interpreter would wait for.
        timer = threading.Timer(_EXIT_SECONDS, os._exit, [0])
        timer.daemon = True
        timer.start()


def _is_only_for_reading(logdir: str) -> bool:
    """An unwritable directory is served if it has event files. Without any, it is a mistake."""
    try:
        check_writable("log directory", logdir)
    except Refusal as refusal:
        if not any("tfevents" in name for _, _, names in os.walk(logdir) for name in names):
            raise
        say(f"{refusal}; serving what it holds")
        return True
    return False


def _run_in_foreground(settings: DaemonSettings) -> bool:
    try:
        over_tcp = (settings.address or "").startswith("tcp://")
        key = secrets.read(secrets.INGEST_KEY) if over_tcp else None
        settings = dataclasses.replace(settings, http_token=secrets.http_token(), ingest_key=key)
    except ValueError as error:
        raise Refusal(str(error)) from None
    ownership.check(settings.spool)
    settings = dataclasses.replace(settings, read_only=_is_only_for_reading(settings.logdir))
    check_writable("cache directory", settings.cache_dir, private=True)
    with daemon_info.sole_writer(settings.logdir, take_over=True):
        return _serve(settings)


def _run_detached(settings: DaemonSettings) -> bool:
    # Hold nothing of the trainer's: a pipe kept open here would keep its launcher waiting.
    os.closerange(3, posix_support.descriptor_limit())
    try:
        settings = dataclasses.replace(settings, http_token=secrets.http_token())
    except ValueError as error:  # the records must be stored even so
        say(f"{error}; answering only this user")
    # Do not keep the trainer's directory busy, unless destinations may have paths relative to it.
    if not settings.destinations:
        os.chdir("/")
    check_writable("log directory", settings.logdir)
    try:
        check_writable("cache directory", settings.cache_dir, private=True)
    except Refusal as refusal:
        settings = dataclasses.replace(settings, cache_dir=f"{places.runtime_directory()}/cache")
        say(f"{refusal}; using {settings.cache_dir}")
    with contextlib.suppress(daemon_info.Taken), daemon_info.sole_writer(settings.logdir, take_over=False):
        hung = _serve(settings)
        with contextlib.suppress(OSError):
            if not os.path.getsize(log := places.daemon_file(settings.logdir, "log")):
                os.unlink(log)
        return hung
    return False


def _serve(settings: DaemonSettings) -> bool:
    # The daemon multiplies no matrices, and a pool of BLAS threads would only cost memory.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # Ingest gives up the GIL at every system call, and must get it back soon from a thread that computes.
    sys.setswitchinterval(0.001)
    # glibc would give each thread a heap that keeps what is freed, which doubles the daemon's memory.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
    # Each rank takes a socket and a file, and the usual soft limit is 1,024.
    with contextlib.suppress(ValueError, OSError):
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _MOST_DESCRIPTORS)), hard))
    from caboose_sidecar.daemon import wiring

    return wiring.serve(settings)
