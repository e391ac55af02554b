"""What the routes read from."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, TypeVar

from fastapi import Depends, Request

from caboose_sidecar.api.limits import LongAnswers
from caboose_sidecar.hardware.monitor import HardwareMonitor
from caboose_sidecar.index.database import Index
from caboose_sidecar.ingest.server import IngestServer
from caboose_sidecar.query.catalog import RunView
from caboose_sidecar.query.overview import Overviews
from caboose_sidecar.settings import DaemonSettings

if TYPE_CHECKING:
    from caboose_sidecar.destinations.forwarding import Forwarding

T = TypeVar("T")


@dataclass
class Parts:
    settings: DaemonSettings
    url: str
    index: Index
    ingest: IngestServer
    monitor: HardwareMonitor
    forwarding: Forwarding | None  # None with no destination
    overviews: Overviews
    tensorboard_url: Callable[[], str | None] = lambda: None
    page_seen_at: float = -math.inf  # on the monotonic clock
    long_answers: LongAnswers = field(default_factory=LongAnswers)
    started: float = field(default_factory=time.monotonic)

    def ask_run(self, run: str, question: Callable[[RunView], T]) -> T:
        def read() -> T:
            with RunView(self.index, run) as view:
                return question(view)

        return self.index.repairing(read)


async def _parts(request: Request) -> Parts:
    parts: Parts = request.app.state.parts
    return parts


WithParts = Annotated[Parts, Depends(_parts)]
