"""Makes TensorBoard drop a run's earlier points, when a launch starts the run over."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable, Iterator

from google.protobuf.message import DecodeError
from msgspec import json
from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from caboose._shared.records import COUNTED, TIME_GIVEN, Summary
from caboose_sidecar.events import event_metadata, framing
from caboose_sidecar.events.event_metadata import Origin

BEFORE_ALL_STEPS = -(1 << 62)
_COPY_FLAGS = COUNTED | TIME_GIVEN


def marks() -> bytes:
    """Two, because one of TensorBoard's readers ignores the first START that it meets."""
    start = Event(wall_time=time.time(), step=BEFORE_ALL_STEPS, session_log={"status": SessionLog.START})
    return framing.frame(start.SerializeToString()) * 2


def replayed(blocks: Iterable[list[bytes]], origin: Origin, offset: int) -> Iterator[bytes]:
    """For a launch whose events are in the files already. The marks drop those too, so they follow again.

    `blocks` has all events since its hello. The copies are summaries that Caboose leaves to TensorBoard.
    """
    for number, payloads in enumerate(blocks):
        copies = b"".join(_copy(payload, origin, offset) for payload in payloads)
        yield copies if number else marks() + copies


def _copy(payload: bytes, origin: Origin, offset: int) -> bytes:
    with contextlib.suppress(event_metadata.NewerFormat, DecodeError):
        metadata, event = event_metadata.metadata_of(payload), Event.FromString(payload)
        if metadata and metadata.opened >= origin.opened and event.WhichOneof("what"):
            body = json.encode(Summary(b"", is_copy=True, time=event.wall_time, flags=_COPY_FLAGS))
            if event_metadata.body_of(payload, metadata) != body:  # else it is an earlier launch's copy
                event.DiscardUnknownFields()
                shown = event.SerializeToString()
                return framing.frame(event_metadata.with_metadata(shown, body, origin, offset, _COPY_FLAGS))
    return b""
