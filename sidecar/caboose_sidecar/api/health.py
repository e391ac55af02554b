"""The probes, `/status` and the hardware's latest readings."""

import os
import sqlite3
import time
from collections.abc import Iterator

from fastapi import APIRouter, HTTPException, Request

from caboose import __version__
from caboose._shared.places import derived_address
from caboose._shared.text import to_text
from caboose_sidecar.api.models import Daemon, DestinationStatus, Probe, Problem, Status
from caboose_sidecar.api.parts import Parts, WithParts
from caboose_sidecar.hardware.report import HardwareReport
from caboose_sidecar.query.overview import Overview

router = APIRouter(tags=["health"])

_STUCK_SECONDS = 30.0


# The probes are coroutines, so that slow queries cannot use up the threads they would need.
@router.get("/healthz", responses={503: {"model": Problem}})
async def healthz(parts: WithParts) -> Probe:
    """Whether the daemon lives. No trainer, disk or GPU can fail this."""
    if not parts.ingest.is_alive():
        raise HTTPException(503, "ingest has stopped")
    return Probe("ok")


@router.get("/readyz", responses={503: {"model": Problem}})
async def readyz(parts: WithParts) -> Probe:
    """Whether the daemon is taking records."""
    if not parts.ingest.is_alive() or time.monotonic() - parts.ingest.turned_at > _STUCK_SECONDS:
        raise HTTPException(503, "ingest has stopped, or is stuck")
    return Probe("ready")


@router.get("/api/v1/hardware")
async def hardware(parts: WithParts) -> HardwareReport:
    """The latest readings, each with its age, and each source's health."""
    return parts.monitor.report()


def _destinations(parts: Parts) -> Iterator[DestinationStatus]:
    for follower in parts.forwarding.followers if parts.forwarding else ():
        lag_bytes, lag_seconds = follower.lag()
        yield DestinationStatus(
            name=to_text(follower.spec.name),
            level=follower.spec.level.name.lower(),
            state=follower.state,
            lag_bytes=lag_bytes,
            lag_seconds=round(lag_seconds, 1),
            sent=follower.sent,
            skipped=follower.skipped,
            last_error=follower.last_error and to_text(follower.last_error),
            last_error_time=follower.last_error_time,
        )


@router.get("/status")
def status(parts: WithParts, request: Request) -> Status:
    """Live and recent runs, the hardware, and the daemon's own state."""
    if "caboose-page" in request.headers:
        parts.page_seen_at = time.monotonic()
    settings, ingest, index = parts.settings, parts.ingest, parts.index
    try:
        found = index.repairing(
            lambda: parts.overviews.overview(ingest.written_at(), ingest.liveness(), ingest.advances())
        )
    except (OSError, sqlite3.Error) as error:  # this is where a user comes to learn of a full disk
        problem = f"cannot list the runs, with the index in {settings.cache_dir}: {error}"
        found = Overview([], [], [problem], None)
    problems = found.problems + (parts.forwarding.problems() if parts.forwarding else [])
    daemon = Daemon(
        version=__version__,
        pid=os.getpid(),
        url=parts.url,
        tensorboard=parts.tensorboard_url(),
        addresses=[to_text(each) for each in (settings.address, derived_address(settings.logdir)) if each],
        spool=to_text(settings.spool),
        self_started=settings.self_started,
        uptime_seconds=round(time.monotonic() - parts.started, 1),
        streams=len(ingest.intake.streams),
        records=ingest.intake.records,
        adopted_journals=ingest.services.adopted,
        refused_messages=ingest.refused_messages,
        destinations=list(_destinations(parts)),
        indexing=found.indexing,
        problems=[to_text(problem) for problem in ingest.problems() + problems],
    )
    return Status(to_text(settings.logdir), found.runs, parts.monitor.report(), found.alerts, daemon)
