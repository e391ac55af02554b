"""A piece of an event file as the records that a destination is offered."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from typing import Any, Literal, NamedTuple, cast

from google.protobuf.message import DecodeError as ProtobufError
from msgspec import DecodeError, json

from caboose._shared.records import LEVEL_BITS, Level, Role
from caboose_sidecar.destinations import base
from caboose_sidecar.destinations.tail import EventFile, Piece
from caboose_sidecar.events import event_metadata, other_events, scalar_events
from caboose_sidecar.events.event_metadata import EventMetadata
from caboose_sidecar.events.kinds.table import kind_of
from caboose_sidecar.events.notes import AlertNote
from caboose_sidecar.logdir import layout
from caboose_sidecar.query import alerts

Type = Literal["metrics", "text", "table", "config", "alert", "start", "end", "part", "unreadable"]


class Record(NamedTuple):
    file: EventFile
    end: int  # the position after it
    type: Type
    time: float
    step: int | None
    fields: dict[str, Any]

    @property
    def directory(self) -> str:
        return self.file.directory

    @property
    def place(self) -> str:
        return f"the {self.type} of {self.directory}" + ("" if self.step is None else f", step {self.step}")

    def alert(self) -> base.Alert:
        return base.Alert(time=self.time, step=self.step, **self.fields)

    def text(self) -> str:
        """Of a text or a table."""
        if self.type == "text":
            return str(self.fields["text"])
        return json.encode({"columns": self.fields["columns"], "rows": self.fields["rows"]}).decode()


def passes(metadata: EventMetadata, level: Level) -> bool:
    """Hardware counts as BATCH. What has no level, such as an alert, passes all."""
    return (Level.BATCH if metadata.flags & event_metadata.HARDWARE else metadata.flags & LEVEL_BITS) <= level


def decode(piece: Piece, level: Level, types: Collection[Type], extras: Collection[str] = ()) -> list[Record]:
    """In the file's order. Raises NewerFormat."""
    # A host's readings belong to no run, and never end.
    with_metrics = "metrics" in types and not layout.is_host_directory(piece.file.directory)
    alike: defaultdict[bytes, list[int]] = defaultdict(list)
    for number, payload in enumerate(piece.payloads):
        alike[payload[event_metadata.STREAM_AT - event_metadata.LAYOUT.size :]].append(number)
    records: list[Record] = []
    for numbers in alike.values():
        metadata = event_metadata.metadata_of(piece.payloads[numbers[0]])
        # What a fork has inherited was offered as its parent's.
        if metadata is None or metadata.role is Role.INHERITED or not passes(metadata, level):
            continue
        if not metadata.has_scalars:
            records += filter(None, (_other(piece, number, metadata, extras) for number in numbers))
        elif with_metrics:
            records += _metrics(piece, numbers, metadata)
    wanted = (record for record in records if record.type in types or record.type == "unreadable")
    return sorted(wanted, key=lambda record: record.end)


def _unreadable(piece: Piece, number: int) -> Record:
    return Record(piece.file, piece.ends[number], "unreadable", 0.0, None, {})


def _metrics(piece: Piece, numbers: list[int], metadata: EventMetadata) -> list[Record]:
    try:
        tags, rows = scalar_events.decode([piece.payloads[number] for number in numbers], metadata)
        values = [dict(zip(tags, row, strict=True)) for row in rows.values.tolist()]
    except (ValueError, ProtobufError):
        return [_unreadable(piece, number) for number in numbers]
    columns = zip(numbers, rows.times.tolist(), rows.steps.tolist(), values, strict=True)
    return [
        Record(piece.file, piece.ends[number], "metrics", time, step, {"metrics": metrics})
        for number, time, step, metrics in columns
    ]


def _other(piece: Piece, number: int, metadata: EventMetadata, extras: Collection[str]) -> Record | None:
    try:
        body = other_events.record_in(piece.payloads[number], metadata)
    except (DecodeError, UnicodeDecodeError):
        return _unreadable(piece, number)
    offer = kind_of(body).to_offer(body)
    if offer is None or (offer.owner_only and metadata.role is not Role.TRAINER):
        return None
    if offer.on_request and offer.on_request not in extras:
        return None
    fields = offer.fields
    if isinstance(body, AlertNote):  # whose it is shows only in its directory
        about = alerts.report_of(piece.file.directory, body)
        fields = {"run": about.run, "rank": about.rank, **fields}
    return Record(piece.file, piece.ends[number], cast(Type, offer.type), body.time, offer.step, fields)
