"""How far a trainer has come since the index read its file, as the daemon that writes the file knows it.

Most of what a rank stores only moves it on: scalars, progress, readings and signs of life. So `/status` has
to read the file of a large job's rank only when something else has been written to it.
"""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from msgspec import structs

from caboose._shared.records import Progress
from caboose_sidecar.index.stream_summary import Position, StreamSummary
from caboose_sidecar.logdir.writer import Place
from caboose_sidecar.query.attempts.openings import Opening


@dataclass
class Advance:
    """The stream's worker changes it while others read it, so its dicts are only ever replaced."""

    since: Place | None = None  # the end of the last event that did more than move the stream on
    position: Position = field(default_factory=Position)
    progress: Mapping[str, Progress] = field(default_factory=dict)
    hardware: dict[str, float] = field(default_factory=dict)
    last_seen: float = 0.0

    def follows_index(self, db: sqlite3.Connection, directory: str) -> bool:
        """Whether it tells all that the index lacks."""
        if (since := self.since) is None:
            return False
        query = "SELECT 1 FROM files WHERE directory = ? AND name = ? AND position >= ?"
        name = os.fsencode(os.path.basename(since.file))
        return bool(db.execute(query, (directory, name, since.position)).fetchall())

    def applied_to(self, summary: StreamSummary) -> StreamSummary:
        if self.last_seen <= summary.last_seen:
            return summary
        position = structs.replace(self.position)
        if summary.position.given is not None:  # that of a text, say
            position.reach(summary.position.given, 0, summary.position.given_at)
        return structs.replace(
            summary,
            position=position,
            progress={**summary.progress, **self.progress},
            hardware=self.hardware or summary.hardware,
            last_seen=self.last_seen,
        )


Advances = Mapping[str, Mapping[str, Advance]]  # by directory and stream


def advanced(opening: Opening, advances: Mapping[str, Advance] | None) -> Opening:
    if not advances:
        return opening
    streams = {
        key: advances[key].applied_to(each) if key in advances else each
        for key, each in opening.streams.items()
    }
    return replace(opening, streams=streams)
