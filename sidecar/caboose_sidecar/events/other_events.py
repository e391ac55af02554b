"""Every record but scalars, to and from an event. `kinds` says what TensorBoard is shown of each."""

from __future__ import annotations

import functools
import operator

from msgspec import json
from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from caboose._shared.records import Base
from caboose_sidecar.events import framing, old_formats
from caboose_sidecar.events.event_metadata import EPISODES_SHAPE, Origin, with_metadata
from caboose_sidecar.events.kinds.table import KINDS, kind_of
from caboose_sidecar.events.notes import Episodes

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
    shape = EPISODES_SHAPE if isinstance(record, Episodes) else 0
    return framing.frame(with_metadata(event.SerializeToString(), body, origin, offset, record.flags, shape))


def decode(body: bytes) -> Base:
    """The record in an event's body or a journal's frame. Raises what msgspec raises for a damaged one."""
    return old_formats.unwrapped(_decode(body), body, _decode)
