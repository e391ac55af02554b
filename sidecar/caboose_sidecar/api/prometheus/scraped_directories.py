"""Which directories a scrape reads: those whose records this daemon takes, or took of late.

The rest of a shared log directory is for other daemons to report, so it is neither walked nor indexed.
"""

from __future__ import annotations

import time
from dataclasses import dataclass, field

from caboose_sidecar.ingest.intake import Intake

ENDED_SECONDS = 15 * 60


@dataclass
class OwnDirectory:
    name: str
    streams: set[str] = field(default_factory=set)
    live: bool = False
    held_at: float = 0.0  # when ingest last held one of them


def own_directories(intake: Intake) -> list[OwnDirectory]:
    """Ingest's dictionaries are copied, as it changes them meanwhile."""
    now, streams = time.time(), intake.streams.copy()
    live = {key: (each.directory.name, now) for key, each in streams.items() if each.info.is_trainer}
    found: dict[str, OwnDirectory] = {}
    for key, (name, held_at) in (intake.trainers_left.copy() | live).items():
        if now - held_at < ENDED_SECONDS:
            directory = found.setdefault(name, OwnDirectory(name))
            directory.streams.add(key)
            directory.live |= key in live
            directory.held_at = max(directory.held_at, held_at)
    return list(found.values())
