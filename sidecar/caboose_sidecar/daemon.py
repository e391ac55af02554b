"""The one place where the daemon's parts are wired together, started and stopped."""

from __future__ import annotations

import contextlib
import signal
import socket
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import zmq

from caboose import _places
from caboose_sidecar import listening, own_files, presence
from caboose_sidecar.errors import Refusal
from caboose_sidecar.hardware.monitor import HardwareMonitor
from caboose_sidecar.ingest.server import IngestServer, router
from caboose_sidecar.settings import Settings
from caboose_sidecar.store.index import Index

if TYPE_CHECKING:
    from caboose_sidecar.destinations.forwarding import Forwarding

_INDEX_SECONDS = 5.0
_JOIN_SECONDS = 10.0


class _Signals:
    """SIGTERM starts a drain. SIGINT, or a second SIGTERM, stops at once."""

    def __init__(self) -> None:
        self.terminated_at: float | None = None
        self.stop_now = False
        signal.signal(signal.SIGTERM, self._handle)
        signal.signal(signal.SIGINT, self._handle)

    def _handle(self, number: int, frame: object) -> None:
        if number == signal.SIGTERM and self.terminated_at is None:
            self.terminated_at = time.monotonic()
        else:
            self.stop_now = True


class _Readers:
    """Those that follow the event files, and want to know which directories ingest has written to."""

    def __init__(self, settings: Settings, ingest: IngestServer) -> None:
        self.unindexed: set[str] = set()
        self.forwarding: Forwarding | None = None
        self._written = ingest.intake.written
        if settings.destinations:
            from caboose_sidecar.destinations import forwarding

            is_live = ingest.intake.directories.__contains__
            self.forwarding = forwarding.Forwarding(settings.destinations, settings.logdir, is_live)

    def notify(self) -> None:
        if directories := _pop_all(self._written):
            self.unindexed.update(directories)
            if self.forwarding:
                self.forwarding.notice(directories)

    @property
    def are_catching_up(self) -> bool:
        return self.forwarding is not None and self.forwarding.is_catching_up


def _pop_all(shared: set[str]) -> list[str]:
    """While another thread adds to it."""
    return [shared.pop() for _ in range(len(shared))]


def serve(settings: Settings, on_ready: Callable[[str], None]) -> bool:
    """Run until told to stop, and say whether a destination still hangs.

    The caller is the log directory's sole writer.
    """
    signals = _Signals()
    with contextlib.ExitStack() as stack:
        insist = settings.http is not None and not settings.self_started
        listener, url = listening.http_socket(settings.http, insist)
        stack.enter_context(listener)
        context = zmq.Context()
        ingest_socket = router(context)
        for address in dict.fromkeys(
            filter(None, (settings.address, _places.derived_address(settings.logdir)))
        ):
            stack.enter_context(listening.bound(ingest_socket, address))
        stack.enter_context(presence.announced(settings.logdir, url, settings.self_started))

        with contextlib.suppress(OSError):  # so that its disk can be read before any trainer has come
            _places.make_private(settings.spool)
        monitor = HardwareMonitor(settings.sample_interval, Path(settings.logdir), Path(settings.spool))
        stack.callback(monitor.stop)
        monitor.start()
        ingest = IngestServer(settings, ingest_socket, monitor, url)
        ingest.start()
        index = Index(settings.logdir, settings.cache_dir)
        readers = _Readers(settings, ingest)
        forwarding = readers.forwarding
        threading.Thread(
            target=_keep_warm, args=(index, readers.unindexed), name="index", daemon=True
        ).start()
        http = stack.enter_context(_http(listener, url, settings, index, ingest, monitor, forwarding))
        if forwarding:
            forwarding.start()  # only now, so that their imports do not race with the API's
            if not settings.self_started and (refusal := forwarding.first_wrong()):
                _stop(ingest)
                forwarding.finish(catch_up_seconds=0)
                raise Refusal(refusal)
        on_ready(url)
        if settings.tensorboard:
            from caboose_sidecar import tensorboard_server

            stack.enter_context(tensorboard_server.running(settings.logdir))

        _wait_for_the_end(settings, signals, ingest, http, readers)
        _stop(ingest)
        if ingest_socket.closed:
            context.term()
        readers.notify()
        return forwarding is not None and not forwarding.finish()


def _stop(ingest: IngestServer) -> None:
    ingest.stop()
    ingest.join(_JOIN_SECONDS)


@contextlib.contextmanager
def _http(
    listener: socket.socket,
    url: str,
    settings: Settings,
    index: Index,
    ingest: IngestServer,
    monitor: HardwareMonitor,
    forwarding: Forwarding | None,
) -> Iterator[threading.Thread]:
    # Imported only now, with ingest already running: this takes longer than all the rest of the start.
    import uvicorn

    from caboose_sidecar.api.app import make_app
    from caboose_sidecar.api.parts import Parts

    app = make_app(Parts(settings, url, index, ingest, monitor, forwarding))
    config = uvicorn.Config(
        app, loop="asyncio", http="h11", ws="none", lifespan="off", log_config=None, access_log=False
    )
    config.timeout_graceful_shutdown = 1
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="http", daemon=True)
    thread.start()
    try:
        yield thread
    finally:
        server.should_exit = True
        thread.join(2)


def _keep_warm(index: Index, written: set[str]) -> None:
    """Index what this daemon writes as it goes, so that no query has hours to catch up on."""
    while True:
        time.sleep(_INDEX_SECONDS)
        if written:
            with contextlib.suppress(OSError, sqlite3.Error):  # a query will meet it too, and report it
                index.catch_up(_pop_all(written))


def _wait_for_the_end(
    settings: Settings, signals: _Signals, ingest: IngestServer, http: threading.Thread, readers: _Readers
) -> None:
    while not signals.stop_now:
        if not (ingest.is_alive() and http.is_alive()):
            raise Refusal("the daemon has failed; what it had not stored waits in the spool")
        readers.notify()
        if lost := own_files.keep_and_find_lost():
            if settings.self_started:  # its trainers start another, which new ones can find
                return
            ingest.intake.problems[lost] = f"{lost} was deleted, so new trainers may not find this daemon"
        idle_seconds = ingest.looked_at - ingest.busy_at
        if (since := signals.terminated_at) is not None:
            if (
                ingest.looked_at > since and idle_seconds > 0
            ) or time.monotonic() - since > settings.drain_timeout:
                return
            ingest.look_soon()
            time.sleep(0.05)
        elif settings.self_started and idle_seconds > settings.idle_exit and not readers.are_catching_up:
            return
        else:
            time.sleep(0.25)
