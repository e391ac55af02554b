"""What the index keeps of media. A picture or a sound itself stays in its event file."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from caboose._shared.records import Base
from caboose_sidecar.events import event_metadata, hidden_events
from caboose_sidecar.events.media.kind import Item, MediaKind
from caboose_sidecar.index.foreign.events import parsed
from caboose_sidecar.logdir import layout

_SEARCH_BYTES = 16 << 20
_READ_BYTES = 16 << 10


class IndexedFile(Struct):
    id: str
    details: dict[str, Any]
    file: bytes
    position: int  # of its event, or a little before that in a damaged file


def values_of(
    kind: MediaKind[Any], value: Any, record: Base | None, place: Callable[[], tuple[bytes, int]]
) -> list[Any]:
    own = kind.own_details(record) if isinstance(record, kind.record) else {}
    return [
        IndexedFile(item.id, item.details | own, *place()) if kind.file_route else item.details | own
        for item in kind.read(value)
    ]


def _event(payload: bytes) -> Any:
    return parsed(hidden_events.unhide(payload) if payload.endswith(event_metadata.MAGIC) else payload)


def read_item(kind: MediaKind[Any], directory: str, indexed: IndexedFile) -> Item | None:
    """None if the event file no longer has it."""
    path = os.path.join(directory, os.fsdecode(indexed.file))
    blocks = layout.blocks_of(path, indexed.position, indexed.position + _SEARCH_BYTES, _READ_BYTES)
    events = filter(None, (_event(payload) for payloads in blocks for payload in payloads))
    items = (item for event in events for value in event.summary.value for item in kind.read(value))
    return next((item for item in items if item.id == indexed.id), None)
