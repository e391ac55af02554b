"""Every record but scalars, to and from an event. `kinds` says what TensorBoard is shown of each."""

from __future__ import annotations

import functools
import operator
import zlib

from google.protobuf.message import DecodeError as ProtobufError
from msgspec import DecodeError, json
from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from caboose._shared.records import Base
from caboose_sidecar.events import framing, hidden_events, old_formats
from caboose_sidecar.events.event_metadata import (
    EPISODES_SHAPE,
    EventMetadata,
    Origin,
    body_of,
    with_metadata,
)
from caboose_sidecar.events.kinds.table import KINDS, kind_of
from caboose_sidecar.events.notes import Episodes

_COMPRESSED = b"x"  # how what zlib makes begins, and no JSON does
_MOST_DECOMPRESSED_BYTES = 1 << 20
_decode = json.Decoder(functools.reduce(operator.or_, (kind.type for kind in KINDS))).decode


def file_start(time: float, new_directory: bool) -> bytes:
    events = [Event(wall_time=time, file_version="brain.Event:2")]
    if new_directory:
        # One of TensorBoard's readers ignores a directory's first START. This keeps a resume's from being it.
        events.append(Event(wall_time=time, session_log=SessionLog(status=SessionLog.START)))
    return b"".join(framing.frame(event.SerializeToString()) for event in events)


def encode(record: Base, origin: Origin, offset: int) -> bytes:
    """Raises ValueError for a record that no client makes."""
    event = Event(wall_time=record.time, step=record.step)
    body = json.encode(kind_of(record).to_event(record, event) or record)
    body = zlib.compress(body) if kind_of(record).is_compressed else body
    shape = EPISODES_SHAPE if isinstance(record, Episodes) else 0
    return framing.frame(with_metadata(event.SerializeToString(), body, origin, offset, record.flags, shape))


def decode(body: bytes) -> Base:
    """The record in a journal's frame. Raises what msgspec raises for a damaged one."""
    return old_formats.unwrapped(_decode(body), body, _decode)


def record_in(payload: bytes, metadata: EventMetadata) -> Base:
    """The record in an event. Raises as `decode` does."""
    try:
        if (body := body_of(payload, metadata)).startswith(_COMPRESSED):
            body = zlib.decompressobj().decompress(body, _MOST_DECOMPRESSED_BYTES)
        complete = kind_of(record := decode(body)).from_event
        return complete(record, Event.FromString(hidden_events.unhide(payload))) if complete else record
    except (zlib.error, ProtobufError) as error:
        raise DecodeError(str(error)) from None
