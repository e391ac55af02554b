"""Answers a trainer that asks where a run stands, once all that the run left in the spool is stored."""

from __future__ import annotations

import contextlib
import sqlite3
import threading
import time
from collections.abc import Callable

from caboose._shared.protocol import Recap
from caboose_sidecar.index.database import Index
from caboose_sidecar.query.recap import recap_of
from caboose_sidecar.query.states import Liveness

_MOST_RUNS = 16  # whoever gets no answer asks again
_WAIT_SECONDS = 5.0


class Recaps:
    """All of a job's ranks ask at once, and share one answer."""

    def __init__(
        self, index: Index, liveness: Callable[[], Liveness], send: Callable[[bytes, Recap], None]
    ) -> None:
        self._index, self._liveness, self._send = index, liveness, send
        self._lock = threading.Lock()
        self._askers: dict[str, set[bytes]] = {}

    def ask(self, route: bytes, run: str, is_stored: Callable[[], bool]) -> None:
        with self._lock:
            if run in self._askers:
                self._askers[run].add(route)
            elif len(self._askers) < _MOST_RUNS:
                self._askers[run] = {route}
                threading.Thread(
                    target=self._answer, args=(run, is_stored), name="recap", daemon=True
                ).start()

    def _answer(self, run: str, is_stored: Callable[[], bool]) -> None:
        deadline, recap = time.monotonic() + _WAIT_SECONDS, None
        try:
            while not (is_ready := is_stored()) and time.monotonic() < deadline:
                time.sleep(0.01)
            with contextlib.suppress(OSError, sqlite3.Error):
                recap = (
                    self._index.repairing(lambda: recap_of(self._index, run, self._liveness()))
                    if is_ready
                    else None
                )
        finally:
            with self._lock:
                routes = self._askers.pop(run)
        for route in routes:
            if recap:
                self._send(route, recap)
