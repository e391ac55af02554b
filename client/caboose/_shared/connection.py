"""A DEALER socket to a daemon that can be trusted: over ipc by its owner, over TCP by the ingest key."""

from __future__ import annotations

import contextlib
import errno
import os
import struct
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import zmq
from zmq.utils import z85

from caboose._shared import ownership, places, secrets
from caboose._shared.secrets import INGEST_KEY

Context: TypeAlias = "zmq.Context[zmq.Socket[bytes]]"

_RETRY_SECONDS = 1.0
_POLL_SECONDS = 0.002
_EVENT = struct.Struct("=HI")
HANDSHAKE_FAILURES = (
    zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
)


def curve_pairs(key: bytes) -> list[tuple[bytes, bytes]]:
    """The daemon's public and secret key, then the clients'."""
    return [(zmq.curve_public(secret), secret) for secret in map(z85.encode, secrets.curve_secrets(key))]


def monitor_events(monitor: zmq.Socket[bytes]) -> list[tuple[int, int]]:
    """The events that are waiting, each with its value."""
    events: list[Any] = []
    while int(monitor.get(zmq.EVENTS)) & zmq.POLLIN:
        events.append(_EVENT.unpack(monitor.recv_multipart()[0]))
    return events


def watch(socket: zmq.Socket[bytes], events: int) -> zmq.Socket[bytes]:
    address = f"inproc://monitor-{os.urandom(8).hex()}"
    socket.monitor(address, events)
    monitor: zmq.Socket[bytes] = socket.context.socket(zmq.PAIR)
    monitor.set(zmq.RCVHWM, 0)  # a full queue would block ZeroMQ's own thread
    monitor.connect(address)
    return monitor


class Connection:
    """A connection to one daemon. While it has no socket, `refusal` says why."""

    def __init__(self, context: Context, address: str) -> None:
        self.socket: zmq.Socket[bytes] | None = None
        self.refusal = ""
        self._context = context
        self.address = address
        self._path = address.removeprefix("ipc://") if address.startswith("ipc://") else None
        self._monitor: zmq.Socket[bytes] | None = None
        self._key: bytes | None = None
        self._curve: list[tuple[bytes, bytes]] = []
        self._retry_at = 0.0
        self._was_writable = False
        self._hang_ups = 0

    def close(self) -> None:
        if self.socket and self._monitor:
            self.socket.disable_monitor()
            self._monitor.close(0)
        if self.socket:
            self.socket.close()
        self.socket, self._monitor, self._was_writable = None, None, False

    def is_writable(self) -> bool:
        """Call it often: it also connects, and connects again."""
        try:
            if self.socket is None and time.monotonic() >= self._retry_at:
                self._open()
            self._check_handshakes()
            writable = bool(self.socket and int(self.socket.get(zmq.EVENTS)) & zmq.POLLOUT)
            if writable and not self._was_writable:
                self._check_owner()  # of what is there now
                self.refusal, self._hang_ups = "", 0
            self._was_writable = writable
        except (PermissionError, ValueError) as error:
            self.refusal = str(error)
            self._retry_later()
        return self._was_writable

    def receive(self, wait: float = 0.0) -> bytes | None:
        if self.socket and wait:
            self.socket.poll(int(wait * 1000))
        return self.socket.recv() if self.socket and int(self.socket.get(zmq.EVENTS)) & zmq.POLLIN else None

    def send(self, header: bytes, data: bytes) -> None:
        if self.socket:
            with contextlib.suppress(zmq.Again):  # as if lost on the way: the next daemon asks for it
                self.socket.send_multipart((header, data), zmq.DONTWAIT)

    def replies(
        self, ask: Callable[[], None], deadline: float, while_absent: Callable[[], None] | None = None
    ) -> Iterator[bytes]:
        """Until the deadline. It asks again and again, as the daemon that was asked may have been leaving."""
        ask_at = 0.0
        while (now := time.monotonic()) < deadline:
            if not self.is_writable():
                if while_absent:
                    while_absent()
                time.sleep(_POLL_SECONDS)
            elif now >= ask_at:
                ask()
                ask_at = now + _RETRY_SECONDS
            elif reply := self.receive(_POLL_SECONDS):
                yield reply

    def _retry_later(self) -> None:
        self.close()
        self._retry_at = time.monotonic() + _RETRY_SECONDS

    def _check_owner(self) -> None:
        if self._path:
            if os.path.dirname(self._path) == places.runtime_directory():
                places.make_runtime_directory()
            ownership.check(os.path.dirname(self._path))
            ownership.check(self._path)

    def _open(self) -> None:
        self._check_owner()
        if not self._path and (key := secrets.read(INGEST_KEY)) != self._key:  # its file may be mended
            self._key, self._curve = key, curve_pairs(key) if key else []
        if not (self._key or places.is_local(self.address)):
            raise ValueError(f"the address is beyond loopback, so it needs {INGEST_KEY}")
        socket = self._context.socket(zmq.DEALER)
        socket.set(zmq.LINGER, 0)
        socket.set(zmq.IMMEDIATE, 1)  # queue nothing for a daemon that is not there: the journal is the queue
        socket.set(zmq.RECONNECT_IVL, 50)
        if not self._path:
            self._set_up_tcp(socket)
        socket.connect(self.address)
        self.socket = socket

    def _set_up_tcp(self, socket: zmq.Socket[bytes]) -> None:
        socket.set(zmq.IPV6, self.address.startswith("tcp://["))
        socket.set(zmq.RECONNECT_IVL_MAX, 1000)
        # After a cut link, the kernel's own retries would come minutes apart.
        socket.set(zmq.CONNECT_TIMEOUT, 3000)
        socket.set(zmq.TCP_MAXRT, 15_000)
        if self._curve:
            (socket.curve_serverkey, _), (socket.curve_publickey, socket.curve_secretkey) = self._curve
        self._monitor = watch(socket, HANDSHAKE_FAILURES)

    def _check_handshakes(self) -> None:
        """A daemon that cannot decrypt the greeting just hangs up, as one that is killed does, once."""
        for event, value in monitor_events(self._monitor) if self._monitor else ():
            if event == zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL and value not in (errno.EPIPE, errno.ECONNRESET):
                continue
            self._hang_ups += 1
            if self._hang_ups > 1:
                self.refusal = (
                    f"it refuses the handshake, so its {INGEST_KEY} is not the one here"
                    if self._key
                    else f"it refuses the handshake, so it wants {INGEST_KEY}, which is not set here"
                )
            self._retry_later()  # after some failures ZeroMQ never tries again
            return
