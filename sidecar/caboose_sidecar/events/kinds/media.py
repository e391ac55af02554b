"""A kind of record for each kind of media."""

from __future__ import annotations

from functools import partial
from typing import Any

from caboose._shared.media.base import Media
from caboose_sidecar.events.kinds.kind import RecordKind
from caboose_sidecar.events.media.kind import MediaKind
from caboose_sidecar.events.media.table import MEDIA


def _to_event(kind: MediaKind[Any], record: Media, event: Any) -> None:
    value = event.summary.value.add(tag=record.shown_as or record.tag)
    kind.fill(record, value)
    if value.HasField("tensor"):
        value.metadata.plugin_data.plugin_name = kind.name
    elif not value.WhichOneof("value"):  # such as a histogram with no finite number
        event.ClearField("summary")


KINDS = [
    RecordKind(
        kind.record, partial(_to_event, kind), extremes=kind.extremes, reaches_step=True, has_media=True
    )
    for kind in MEDIA.values()
]
