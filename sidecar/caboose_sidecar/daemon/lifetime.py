"""When the daemon leaves: on a signal, when it is idle, or when its job is done."""

from __future__ import annotations

import signal
import time

from caboose._shared.guard import say
from caboose_sidecar.ingest.server import IngestServer
from caboose_sidecar.settings import DaemonSettings

_WATCHED_SECONDS = 3600.0  # the longest that a visible page keeps an idle daemon
_PAGE_PAUSE_SECONDS = 6.0


class Lifetime:
    """SIGTERM starts a drain. SIGINT, or a second SIGTERM, stops at once."""

    def __init__(self, settings: DaemonSettings) -> None:
        self._settings = settings
        self._started_at = time.monotonic()
        self._terminated_at: float | None = None
        self._stop_now = False
        signal.signal(signal.SIGTERM, self._handle)
        signal.signal(signal.SIGINT, self._handle)

    def _handle(self, number: int, frame: object) -> None:
        if number == signal.SIGTERM and self._terminated_at is None:
            self._terminated_at = time.monotonic()
        else:
            self._stop_now = True

    @property
    def is_draining(self) -> bool:
        return self._terminated_at is not None

    def is_over(self, ingest: IngestServer, page_seen_at: float, forwarding_lags: bool) -> bool:
        settings = self._settings
        idle_seconds = ingest.looked_at - ingest.busy_at
        if self._stop_now:
            return True
        if (since := self._terminated_at) is not None:
            drained = ingest.looked_at > since and idle_seconds > 0
            return drained or time.monotonic() - since > settings.drain_timeout
        if settings.self_started:
            is_watched = time.monotonic() - page_seen_at < max(settings.idle_exit, _PAGE_PAUSE_SECONDS)
            return (
                idle_seconds > max(settings.idle_exit, _WATCHED_SECONDS * is_watched) and not forwarding_lags
            )
        return settings.exit_when_done and self._job_is_done(ingest, idle_seconds)

    def _job_is_done(self, ingest: IngestServer, idle_seconds: float) -> bool:
        """By the time of ingest's last look: while it is held up, it sees no trainer."""
        settings, now = self._settings, ingest.looked_at
        if ingest.trainer_at is None:
            if gave_up := now - self._started_at > settings.wait_for_trainer:
                say(f"no trainer has come in {settings.wait_for_trainer:g} s (--wait-for-trainer); leaving")
            return gave_up
        if idle_seconds > 0:
            return now - ingest.trainer_at > settings.idle_exit
        # A log disk that stays full must not keep the job's resources for ever.
        patience = settings.idle_exit + settings.drain_timeout
        stuck = now - max(ingest.trainer_at, ingest.services.adopted_at) > patience and ingest.problems()
        if stuck:
            say(f"leaving, though some records still wait in {settings.spool}: {stuck[0]}")
        return bool(stuck)
