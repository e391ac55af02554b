"""The table of the kinds of record.

To add one, give its type a line in `caboose._shared.records.RECORD_TYPES`, declare its `RecordKind` in a
file beside this one, and list it here. Kinds of media have a table of their own, in `events.media`.
"""

from __future__ import annotations

from typing import Any

from caboose._shared.records import Base
from caboose_sidecar.events.kinds import (
    command,
    config,
    daemon_notes,
    lifecycle,
    loss_charts,
    media,
    summary,
    text,
)
from caboose_sidecar.events.kinds.kind import RecordKind

KINDS: tuple[RecordKind[Any], ...] = (
    lifecycle.HELLO,
    lifecycle.PROGRESS,
    lifecycle.GOODBYE,
    text.TEXT,
    text.TABLE,
    config.CONFIG,
    config.ABOUT,
    loss_charts.LOSS_CHARTS,
    summary.SUMMARY,
    *media.KINDS,
    command.CONSOLE,
    command.UNFINISHED_LINES,
    command.EXIT,
    daemon_notes.ALIVE,
    daemon_notes.ALERT,
    daemon_notes.EPISODES,
    daemon_notes.KILLED,
    daemon_notes.DROPPED,
    daemon_notes.MISSING,
    daemon_notes.PROFILE,
)

_BY_TYPE = {kind.type: kind for kind in KINDS}


def kind_of(record: Base) -> RecordKind[Any]:
    return _BY_TYPE[type(record)]
