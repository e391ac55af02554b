"""Ends runs by the status of `sys.exit`, which only the C library learns, after Python has ended.

The exit handler delivers each run without its goodbye, and starts a small process. glibc's `on_exit` then has
`fputc` write the status to that process, which sends the goodbyes. The trainer's process ends after it, so
whoever has waited for the trainer finds the right state, with a daemon on any host.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import posix  # gevent and eventlet replace these calls in `os` with ones that need an event loop
import signal
import sys
import time

import zmq
from msgspec import DecodeError, Struct, json

from caboose._lifecycle.outcome import Outcome, without_status
from caboose._shared import spool
from caboose._shared.connection import Connection
from caboose._shared.exit_statuses import outcome_of_status
from caboose._shared.protocol import VERSION, Ack, Message
from caboose._shared.records import FRAME_OVERHEAD, Goodbye, frame_of
from caboose._transport.daemon_link import address_of
from caboose._transport.journal import Segment
from caboose._transport.stream import Stream

_WAIT_SECONDS = 5.0
_SEPARATOR = b"\r\n"  # two bytes, so that no status looks like it
# The working directory leaves the path, and no `sitecustomize` runs. The fork tells the trainer that the
# imports have worked, and leaves it no child for a later exit handler to wait for.
_BOOT = f"""\
import os, sys
sys.path = [entry for entry in sys.path if entry] + sys.argv[1:]
from {__name__} import say_goodbyes
if not os.fork():
    say_goodbyes()
os._exit(0)
"""


class _Unended(Struct):
    message: Message  # the stream's last, which is to carry its goodbye
    address: bytes | None  # None if the daemon has not confirmed all that comes before
    directory: bytes | None
    step: int
    outcome: Outcome
    suspected: Outcome | None

    def goodbye(self, status: int | None) -> bytes:
        if status is None:
            outcome = without_status(self.outcome, self.suspected)
        else:
            outcome = (self.suspected or outcome_of_status(status)) if status else self.outcome
        return frame_of(Goodbye(*outcome, time=time.time(), step=self.step))


class LateGoodbyes:
    """The trainer's side. Making it raises an error where this cannot work, as on macOS or with musl."""

    def __init__(self) -> None:
        libc = ctypes.CDLL(None)
        on_exit, at_exit = libc["on_exit"], libc["__cxa_atexit"]
        # The reading end stays open here too, so that no write can raise SIGPIPE.
        (reader, self._writer), (done_reader, done_writer) = os.pipe(), os.pipe()
        _start_process(reader, done_writer)
        posix.close(done_writer)
        libc.fdopen.restype = ctypes.c_void_p
        status = ctypes.c_void_p(libc.fdopen(self._writer, b"w"))
        # These run in the opposite order. The read returns when the other process has ended.
        at_exit(libc.fgetc, ctypes.c_void_p(libc.fdopen(done_reader, b"r")), None)
        at_exit(libc.fclose, status, None)
        on_exit(libc.fputc, status)

    def hand_over(self, stream: Stream, step: int, outcome: Outcome, suspected: Outcome | None) -> None:
        """Call it once the stream is closed, and the wait for the daemon is over."""
        end = stream.journal.end()[0]
        message = Message(VERSION, stream.info, end, end, time.time(), last=True, dropped=stream.dropped())
        address = os.fsencode(address_of(stream.settings)) if stream.delivered else None
        directory = os.fsencode(stream.directory.path) if stream.directory else None
        unended = _Unended(message, address, directory, step, outcome, suspected)
        with open(self._writer, "wb", closefd=False) as pipe:
            pipe.write(json.encode(unended) + _SEPARATOR)
        if stream.directory:
            stream.directory.let_go()  # the other process keeps the lock


def _start_process(stdin: int, stdout: int) -> None:
    """It shares the journals' locks, so that no daemon adopts them if the trainer dies first."""
    if getattr(sys, "frozen", False):
        raise OSError("there is no Python to start")
    packages = (sys.modules[name].__path__[0] for name in ("caboose", "msgspec", "zmq"))
    for lock in list(spool.held_locks):
        if not lock.closed:
            os.set_inheritable(lock.fileno(), True)
    handler = signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # the trainer's is not for this child
    try:
        pid = posix.posix_spawn(
            sys.executable,
            [sys.executable, "-S", "-c", _BOOT, *map(os.path.dirname, packages)],
            os.environ,
            file_actions=[
                (os.POSIX_SPAWN_DUP2, stdin, 0),
                (os.POSIX_SPAWN_DUP2, stdout, 1),
                (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
            ],
            setpgroup=0,
        )
        if posix.waitpid(pid, 0)[1]:
            raise OSError("the process has not started")
    finally:
        signal.signal(signal.SIGCHLD, handler or signal.SIG_DFL)


def say_goodbyes() -> None:
    """Its input is a line for each stream, and then the status as one byte, unless the trainer has died."""
    *lines, status = sys.stdin.buffer.read().split(_SEPARATOR)
    streams = [json.decode(line, type=_Unended) for line in lines]
    frames = [each.goodbye(status[0] if status else None) for each in streams]
    for each, frame in zip(streams, frames, strict=True):
        if each.directory:
            _add_to_journal(os.fsdecode(each.directory), each.message.offset, frame)
    connect = functools.cache(functools.partial(Connection, zmq.Context()))
    deadline = time.monotonic() + _WAIT_SECONDS
    for each, frame in zip(streams, frames, strict=True):
        is_stored = each.address and _send(connect(os.fsdecode(each.address)), each.message, frame, deadline)
        if is_stored and each.directory:
            spool.delete_stream(os.fsdecode(each.directory))
    os._exit(0)  # at once, as ZeroMQ would wait for its sockets


def _add_to_journal(directory: str, offset: int, frame: bytes) -> None:
    with contextlib.suppress(OSError):
        size = spool.SEGMENT_HEADER.size + len(frame) + FRAME_OVERHEAD
        segment = Segment(f"{directory}/goodbye.segment", size)
        segment.start_at(offset)
        segment.write(frame)


def _send(connection: Connection, message: Message, frame: bytes, deadline: float) -> bool:
    def send() -> None:
        message.time = time.time()
        connection.send(json.encode(message), frame)

    for reply in connection.replies(send, deadline):
        with contextlib.suppress(DecodeError):
            if (ack := json.decode(reply, type=Ack)).complete and ack.stream == message.stream.id:
                return True
    return False
