"""Finding a stream's last event in a directory, by searching its files backwards for the stream's id."""

from __future__ import annotations

import contextlib
import os
import struct
from collections.abc import Iterator
from typing import BinaryIO

from google.protobuf.message import DecodeError as ProtobufError
from msgspec import DecodeError

from caboose._shared.records import Progress
from caboose_sidecar.events import event_metadata, framing, other_events, scalar_events
from caboose_sidecar.events.event_metadata import EventMetadata, Origin
from caboose_sidecar.events.notes import AnyRecord, Episodes
from caboose_sidecar.logdir import layout
from caboose_sidecar.logdir.writer import fsync_path

_FIRST_STRIDE = 16 << 10
_STRIDE = 1 << 20


def _metadata_ends(file: BinaryIO, needle: bytes, within: range | None = None) -> Iterator[int]:
    """Where metadata that holds `needle` would end, from the last to the first."""
    within = range(os.fstat(file.fileno()).st_size) if within is None else within
    end, size = within.stop, _FIRST_STRIDE  # what is looked for is mostly near the end
    while end > within.start:
        start = max(end - size, within.start)
        data = os.pread(file.fileno(), end - start + len(needle) - 1, start)
        found = len(data)
        while (found := data.rfind(needle, 0, found + len(needle) - 1)) >= 0:
            yield start + found - event_metadata.STREAM_AT + event_metadata.LAYOUT.size
        end, size = start, min(8 * size, _STRIDE)


def event_ending_at(file: BinaryIO, end: int, flags: int = 0) -> tuple[EventMetadata, bytes] | None:
    """The metadata and payload, if a whole event that has all of `flags` ends there."""
    tail = os.pread(file.fileno(), event_metadata.LAYOUT.size, max(end - event_metadata.LAYOUT.size, 0))
    if len(tail) < event_metadata.LAYOUT.size or not tail.endswith(event_metadata.MAGIC):
        return None
    metadata = EventMetadata(*event_metadata.LAYOUT.unpack(tail)[:-2])
    start = end - metadata.payload_bytes - framing.HEADER_BYTES
    if start < 0 or metadata.flags & flags != flags or metadata.payload_bytes < event_metadata.FIELD_BYTES:
        return None
    if os.pread(file.fileno(), framing.HEADER_BYTES, start) != framing.header(metadata.payload_bytes):
        return None  # before reading what damaged metadata may give as gigabytes
    record = os.pread(file.fileno(), end + framing.FOOTER_BYTES - start, start)
    payload = record[framing.HEADER_BYTES : -framing.FOOTER_BYTES]
    return (metadata, payload) if framing.frame(payload) == record else None


def record_of(metadata: EventMetadata, payload: bytes) -> AnyRecord | None:
    """None for scalars, and for a body that this Caboose cannot read."""
    with contextlib.suppress(DecodeError, UnicodeDecodeError, RecursionError):
        if not metadata.has_scalars:
            return other_events.record_in(payload, metadata)
    return None


def events_backwards(
    path: str, origin: Origin, flags: int = 0, shape: int | None = None
) -> Iterator[tuple[str, EventMetadata, bytes]]:
    """The stream's whole events that have all of `flags`, and `shape` if it is given, with their files."""
    needle = struct.pack("<Qq", origin.stream, origin.opened) + (struct.pack("<Q", shape) if shape else b"")
    for entry in reversed(layout.event_files(path)):
        with open(entry.path, "rb", buffering=0) as file:
            for end in _metadata_ends(file, needle):
                if event := event_ending_at(file, end, flags):
                    yield entry.path, *event


def stored_offset(path: str, origin: Origin) -> int:
    """The stream's cursor. It is durable on return, even if its writer died before an fsync."""
    for file, metadata, _ in events_backwards(path, origin):
        fsync_path(file)
        return metadata.offset
    return 0


def stored_episodes(path: str, origin: Origin) -> Episodes | None:
    for _, metadata, payload in events_backwards(path, origin, shape=event_metadata.EPISODES_SHAPE):
        if isinstance(record := record_of(metadata, payload), Episodes):
            return record
    return None


def episodes_near(file: BinaryIO, end: int, stream: int, opened: int) -> Episodes | None:
    """One of the stream's notes, from before the place `end` or else from soon after it."""
    needle = struct.pack("<QqQ", stream, opened, event_metadata.EPISODES_SHAPE)
    for within in (range(max(end - 4 * _STRIDE, 0), end), range(end, end + 16 * _STRIDE)):
        for each in _metadata_ends(file, needle, within):
            if (event := event_ending_at(file, each)) and isinstance(note := record_of(*event), Episodes):
                return note
    return None


def stored_step(path: str, origin: Origin) -> int | None:
    """The last step that the stream logged. Its `Episodes` notes repeat that, so the search is short."""
    for _, metadata, payload in events_backwards(path, origin):
        if not metadata.has_scalars:
            record = record_of(metadata, payload)
            if isinstance(record, Episodes):
                return record.step if record.has_step else None
            if isinstance(record, Progress) and record.moves_step:
                return record.step
        elif not metadata.flags & event_metadata.HARDWARE:
            with contextlib.suppress(ValueError, ProtobufError):
                return int(scalar_events.decode([payload], metadata)[1].steps[0])
    return None
