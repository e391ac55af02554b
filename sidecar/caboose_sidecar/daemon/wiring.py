"""The one place where the daemon's parts are wired together, started and stopped."""

from __future__ import annotations

import contextlib
import gc
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from caboose._shared import ownership, places
from caboose._shared.guard import say
from caboose_sidecar.daemon import listening
from caboose_sidecar.daemon.hparams_columns import HparamsColumns
from caboose_sidecar.daemon.lifetime import Lifetime
from caboose_sidecar.discovery import daemon_info, runtime_files
from caboose_sidecar.errors import Refusal
from caboose_sidecar.hardware.monitor import HardwareMonitor
from caboose_sidecar.index.background import keep_warm, pop_all
from caboose_sidecar.index.cleanup import keep_clean
from caboose_sidecar.index.database import Index
from caboose_sidecar.ingest.listener import Listener
from caboose_sidecar.ingest.server import IngestServer
from caboose_sidecar.query.overview import Overviews
from caboose_sidecar.settings import DaemonSettings

if TYPE_CHECKING:
    from caboose_sidecar.api.parts import Parts
    from caboose_sidecar.destinations.forwarding import Forwarding

_JOIN_SECONDS = 10.0
_BACKLOG = 64  # this many connections are accepted at once, before any can be closed


class _Readers:
    """Those that follow the event files, and want to know which directories ingest has written to."""

    def __init__(self, settings: DaemonSettings, ingest: IngestServer, index: Index) -> None:
        self.unindexed: set[str] = set()
        self.hparams = HparamsColumns(index)
        self.forwarding: Forwarding | None = None
        self._written = ingest.intake.written
        if settings.destinations:
            from caboose_sidecar.destinations import forwarding

            is_live = ingest.intake.directories.__contains__
            self.forwarding = forwarding.Forwarding(settings.destinations, settings.logdir, is_live)

    def notify(self) -> None:
        if directories := pop_all(self._written):
            self.unindexed.update(directories)
            self.hparams.notice(directories)
            if self.forwarding:
                self.forwarding.notice(directories)

    @property
    def are_catching_up(self) -> bool:
        return self.forwarding is not None and self.forwarding.is_catching_up


def serve(settings: DaemonSettings) -> bool:
    """Run until told to stop, and say whether a destination still hangs.

    The caller is the log directory's sole writer on this host.
    """
    lifetime = Lifetime(settings)
    with contextlib.ExitStack() as stack:
        is_required = settings.http is not None and not settings.self_started
        http_socket, url = listening.http_socket(settings.http, is_required)
        stack.enter_context(http_socket)
        listener = Listener(settings.ingest_key)
        for address in dict.fromkeys(
            filter(None, (places.derived_address(settings.logdir), settings.address))
        ):
            stack.enter_context(listening.bound(listener, address))
        stack.enter_context(daemon_info.announced(settings.logdir, url, settings.self_started))

        with contextlib.suppress(OSError):  # so that its disk can be read before any trainer has come
            ownership.claim(settings.spool)
        monitor = HardwareMonitor(settings.sample_interval, Path(settings.logdir), Path(settings.spool))
        stack.callback(monitor.stop)
        monitor.start()
        serves_other_hosts = settings.address and not places.is_local(settings.address)
        index = Index(settings.logdir, settings.cache_dir, gives_up=True)
        told_url = listening.url_for_other_hosts(http_socket, url) if serves_other_hosts else url
        ingest = IngestServer(settings, listener, monitor, index, told_url)
        ingest.start()
        readers = _Readers(settings, ingest, index)
        forwarding = readers.forwarding
        threading.Thread(target=keep_warm, args=(index, readers.unindexed), name="index", daemon=True).start()
        places_of_index = settings.cache_dir, settings.logdir
        threading.Thread(target=keep_clean, args=places_of_index, name="cleanup", daemon=True).start()
        # Imported only now, with ingest already running: the API takes longer than all the rest of the start.
        from caboose_sidecar.api.parts import Parts

        parts = Parts(settings, url, index, ingest, monitor, forwarding, Overviews(index))
        http = stack.enter_context(_http(http_socket, parts))
        if forwarding:
            forwarding.start()  # only now, so that their imports do not race with the API's
            if not settings.self_started and (refusal := forwarding.first_wrong()):
                _stop(ingest)
                forwarding.finish(catch_up_seconds=0)
                raise Refusal(refusal)
        gc.freeze()  # or each full collection would go through all that was imported, and hold up ingest
        if not settings.self_started:
            say(f"serving {settings.logdir}, status at {url}/status")
        if settings.tensorboard:
            from caboose_sidecar.daemon import tensorboard_server

            parts.tensorboard_url = stack.enter_context(
                tensorboard_server.running(settings.logdir, settings.http_token)
            ).live_url

        _wait_for_the_end(lifetime, parts, http, readers)
        _stop(ingest)
        listener.finish()
        readers.notify()
        readers.hparams.finish()
        return forwarding is not None and not forwarding.finish()


def _stop(ingest: IngestServer) -> None:
    ingest.stop()
    ingest.join(_JOIN_SECONDS)


@contextlib.contextmanager
def _http(http_socket: socket.socket, parts: Parts) -> Iterator[threading.Thread]:
    import uvicorn

    from caboose_sidecar.api.access import AccessCheck
    from caboose_sidecar.api.app import make_app
    from caboose_sidecar.api.limits import BoundedProtocol

    config = uvicorn.Config(
        AccessCheck(make_app(parts), parts.settings.http_token),
        loop="asyncio",
        http=BoundedProtocol,
        backlog=_BACKLOG,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,  # a caller is who the kernel says it is
        timeout_graceful_shutdown=1,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([http_socket],), name="http", daemon=True)
    thread.start()
    try:
        yield thread
    finally:
        server.should_exit = True
        thread.join(2)


def _wait_for_the_end(lifetime: Lifetime, parts: Parts, http: threading.Thread, readers: _Readers) -> None:
    ingest = parts.ingest
    while not lifetime.is_over(ingest, parts.page_seen_at, readers.are_catching_up):
        if not (ingest.is_alive() and http.is_alive()):
            raise Refusal("the daemon has failed; what it had not stored waits in the spool")
        readers.notify()
        if lost := runtime_files.keep_and_find_lost():
            if parts.settings.self_started:  # its trainers start another, which new ones can find
                return
            ingest.intake.problems[lost] = f"{lost} was deleted, so new trainers may not find this daemon"
        if lifetime.is_draining:
            ingest.look_soon()
        time.sleep(0.05 if lifetime.is_draining else 0.25)
