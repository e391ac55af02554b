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

import zmq

from caboose import _places
from caboose_sidecar import listening, presence
from caboose_sidecar.errors import Refusal
from caboose_sidecar.hardware.monitor import HardwareMonitor
from caboose_sidecar.ingest.server import IngestServer, router
from caboose_sidecar.settings import Settings
from caboose_sidecar.store.index import Index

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


def serve(settings: Settings, on_ready: Callable[[str], None]) -> None:
    """Run until told to stop. The caller is the log directory's sole writer."""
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

        monitor = HardwareMonitor(settings.sample_interval, disk_path=Path(settings.logdir))
        stack.callback(monitor.stop)
        monitor.start()
        ingest = IngestServer(settings, ingest_socket, monitor, url)
        ingest.start()
        index = Index(settings.logdir, settings.cache_dir)
        threading.Thread(target=_keep_warm, args=(index, ingest), name="index", daemon=True).start()
        http = stack.enter_context(_http(listener, url, settings, index, ingest, monitor))
        on_ready(url)
        if settings.tensorboard:
            from caboose_sidecar import tensorboard_server

            stack.enter_context(tensorboard_server.running(settings.logdir))

        _wait_for_the_end(settings, signals, ingest, http)
        ingest.stop()
        ingest.join(_JOIN_SECONDS)
        if ingest_socket.closed:
            context.term()


@contextlib.contextmanager
def _http(
    listener: socket.socket,
    url: str,
    settings: Settings,
    index: Index,
    ingest: IngestServer,
    monitor: HardwareMonitor,
) -> Iterator[threading.Thread]:
    # Imported only now, with ingest already running: this takes longer than all the rest of the start.
    import uvicorn

    from caboose_sidecar.api.app import make_app
    from caboose_sidecar.api.parts import Parts

    app = make_app(Parts(settings, url, index, ingest, monitor))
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


def _keep_warm(index: Index, ingest: IngestServer) -> None:
    """Index what this daemon writes as it goes, so that no query has hours to catch up on."""
    written = ingest.intake.written
    while True:
        time.sleep(_INDEX_SECONDS)
        if written:
            with contextlib.suppress(OSError, sqlite3.Error):  # a query will meet it too, and report it
                index.catch_up([written.pop() for _ in range(len(written))])


def _wait_for_the_end(
    settings: Settings, signals: _Signals, ingest: IngestServer, http: threading.Thread
) -> None:
    while not signals.stop_now:
        if not (ingest.is_alive() and http.is_alive()):
            raise Refusal("the daemon has failed; what it had not stored waits in the spool")
        idle_seconds = ingest.looked_at - ingest.busy_at
        if (since := signals.terminated_at) is not None:
            if (
                ingest.looked_at > since and idle_seconds > 0
            ) or time.monotonic() - since > settings.drain_timeout:
                return
            ingest.look_soon()
            time.sleep(0.05)
        elif settings.self_started and idle_seconds > settings.idle_exit:
            return
        else:
            time.sleep(0.25)
