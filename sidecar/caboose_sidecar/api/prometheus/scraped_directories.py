"""Which directories a scrape reads: those whose records this daemon takes, or took of late.

The rest of a shared log directory is for other daemons to report, so it is neither walked nor indexed.
"""

from __future__ import annotations

import contextlib
import time
from dataclasses import dataclass, field

from caboose_sidecar.index.database import Index
from caboose_sidecar.ingest.intake import Intake

ENDED_SECONDS = 15 * 60


@dataclass
class OwnDirectory:
    name: str
    streams: set[str] = field(default_factory=set)
    live: bool = False
    held_at: float = 0.0  # when ingest last held one of them


class OwnStreams:
    """For one thread at a time. Ingest's dictionaries are copied, as it changes them meanwhile."""

    def __init__(self, intake: Intake, index: Index) -> None:
        self._intake = intake
        self._index = index
        self._known: dict[str, tuple[str, float]] = {}  # by stream: its directory, and `held_at`

    def directories(self) -> list[OwnDirectory]:
        now = time.time()
        live = {key: each for key, each in self._intake.streams.copy().items() if each.info.is_trainer}
        retired = {key: at for key, at in self._intake.retired_at.copy().items() if now - at < ENDED_SECONDS}
        names = {key: name for key, (name, _) in self._known.items()}
        if unseen := retired.keys() - names.keys():
            names |= self._look_up(unseen)
        self._known |= {key: (names[key], at) for key, at in retired.items() if key in names}
        self._known |= {key: (each.directory.name, now) for key, each in live.items()}
        self._known = {key: each for key, each in self._known.items() if now - each[1] < ENDED_SECONDS}

        found: dict[str, OwnDirectory] = {}
        for key, (name, held_at) in self._known.items():
            directory = found.setdefault(name, OwnDirectory(name))
            directory.streams.add(key)
            directory.live |= key in live
            directory.held_at = max(directory.held_at, held_at)
        return list(found.values())

    def _look_up(self, streams: set[str]) -> dict[str, str]:
        """Of those that came and went between two scrapes. The daemon indexes what it writes in seconds."""
        with contextlib.closing(self._index.snapshot([])) as db:
            rows = db.execute("SELECT stream, directory FROM streams")
            return {stream: directory for stream, directory in rows if stream in streams}
