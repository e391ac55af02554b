"""A stream's state, and which of several states is the worst."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import NamedTuple

from caboose_sidecar.index.stream_summary import StreamSummary

# From best to worst. Failed is worse than killed: launchers kill the others once one rank has failed.
STATES = ("finished", "unknown", "running", "stalled", "lost", "interrupted", "killed", "failed")
LIVE_STATES = ("running", "stalled")


class Liveness(NamedTuple):
    """What the asker knows that the files do not."""

    lost_after: float = 60.0
    is_heard: Callable[[str], bool] = lambda stream: False  # by this daemon, whatever its files say
    clock_offset: float | None = None  # of the log directory's clock from the asker's

    def correction(self, stream: StreamSummary) -> float:
        """The seconds to add to the stream's times for the asker's clock."""
        if stream.clock_offset is None or self.clock_offset is None:
            return 0.0
        return stream.clock_offset - self.clock_offset

    def state_of(self, stream: str, summary: StreamSummary) -> str:
        if summary.goodbye:
            return summary.goodbye.state
        if summary.killed_at is not None and summary.killed_at >= summary.last_seen:
            return "killed"
        silence = time.time() - summary.last_seen - self.correction(summary)
        if silence >= self.lost_after and not self.is_heard(stream):
            return "lost"
        return "stalled" if summary.stalled else "running"


def badness(state: str) -> int:
    return STATES.index(state if state in STATES else "unknown")
