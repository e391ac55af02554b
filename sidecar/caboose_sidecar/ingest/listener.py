"""The ROUTER socket: who is let in over TCP, who is connected, and who was turned away."""

from __future__ import annotations

import contextlib
import os
import socket
from collections.abc import Callable

import zmq

from caboose._shared.connection import HANDSHAKE_FAILURES, curve_pairs, monitor_events, watch
from caboose._shared.protocol import MAX_RECORD_BYTES
from caboose_sidecar.callers import is_own_user_or_root

_MOST_KNOWN_PEERS = 100_000


class _OneKey:
    """Without such a check, CURVE lets in any client that knows the daemon's public key."""

    def __init__(self, public: bytes) -> None:
        self._public = public

    def callback(self, domain: str, key: bytes) -> bool:
        return key == self._public


def _is_from_own_user(frame: zmq.Frame) -> bool:
    with socket.socket(fileno=os.dup(int(frame.get(zmq.SRCFD)))) as connection:
        if connection.family == socket.AF_UNIX:  # its file's mode has decided
            return True
        return is_own_user_or_root(connection.getpeername()[:2], connection.getsockname()[:2])


class Listener:
    """It belongs to the ingest thread, once that has started."""

    def __init__(self, key: bytes | None) -> None:
        self.refused_handshakes = 0
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self.socket = self._context.socket(zmq.ROUTER)
        self.socket.set(zmq.LINGER, 200)  # for the last acknowledgements
        self.socket.set(zmq.MAXMSGSIZE, MAX_RECORD_BYTES + 4096)
        self.socket.set(zmq.RCVHWM, 4)  # a backlog belongs in the trainer's spool, not in this memory
        self._monitor = watch(self.socket, zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED | HANDSHAKE_FAILURES)
        self._connections: set[int] = set()
        self._key = key
        self._has_open_port = False  # a loopback port with no key, which any user of the host can reach
        self._is_let_in: dict[bytes, bool] = {}  # by the id that ZeroMQ gives each connection
        self._stop_authenticating: Callable[[], None] = lambda: None

    def bind(self, address: str) -> None:
        """A listener keeps the options of its own moment. Bind TCP last, so that no ipc one gets CURVE."""
        if address.startswith("tcp://"):
            host, _, port = address.removeprefix("tcp://").rpartition(":")
            self.socket.set(zmq.IPV6, host.startswith("["))
            if not host.startswith("["):  # ZeroMQ binds no name
                address = f"tcp://{socket.gethostbyname(host)}:{port}"
            # A host that has gone closes nothing: give up on it after a minute.
            self.socket.set(zmq.TCP_KEEPALIVE, 1)
            self.socket.set(zmq.TCP_KEEPALIVE_IDLE, 30)
            self.socket.set(zmq.TCP_KEEPALIVE_INTVL, 10)
            self.socket.set(zmq.TCP_MAXRT, 60_000)
            self._has_open_port = not self._key
            if self._key:
                self._require(self._key)
        self.socket.bind(address)

    def _require(self, key: bytes) -> None:
        from zmq.auth.thread import ThreadAuthenticator

        (_, own_secret), (clients_public, _) = curve_pairs(key)
        authenticator = ThreadAuthenticator(self._context)
        authenticator.configure_curve_callback(credentials_provider=_OneKey(clients_public))
        authenticator.start()
        self._stop_authenticating = authenticator.stop
        self.socket.set(zmq.CURVE_SERVER, 1)
        self.socket.set(zmq.CURVE_SECRETKEY, own_secret)

    def receive(self) -> list[bytes]:
        """The next message. Raises zmq.Again if there is none, or in place of one from another user."""
        if not self._has_open_port:
            return self.socket.recv_multipart(zmq.DONTWAIT)
        frames = self.socket.recv_multipart(zmq.DONTWAIT, copy=False)
        if (route := frames[0].bytes) not in self._is_let_in:
            if len(self._is_let_in) >= _MOST_KNOWN_PEERS:
                self._is_let_in.clear()
            with contextlib.suppress(OSError):  # it has hung up, and its records wait in its spool
                self._is_let_in[route] = _is_from_own_user(frames[-1])
                self.refused_handshakes += not self._is_let_in[route]
        if not self._is_let_in.get(route):
            raise zmq.Again
        return [frame.bytes for frame in frames]

    def count_connections(self) -> int:
        for event, value in monitor_events(self._monitor):
            if event == zmq.EVENT_ACCEPTED:
                self._connections.add(value)
            elif event == zmq.EVENT_DISCONNECTED:
                self._connections.discard(value)
            elif event != zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL:  # as from a probe of the port
                self.refused_handshakes += 1
        return len(self._connections)

    def close(self) -> None:
        self.socket.disable_monitor()
        self._monitor.close(0)
        self.socket.close()

    def finish(self) -> None:
        """Waits for the last acknowledgements to leave, unless ingest is stuck and never closed."""
        if self.socket.closed:
            self._stop_authenticating()
            self._context.term()
