"""The two protobuf fields that Caboose adds to an `Event`, and that TensorBoard's readers skip.

    field 1001  the body: the scalars as float64, or any other record as JSON
    field 1000  the metadata: whose record this is, and how far its stream has been delivered

They come last, and the metadata has a fixed size, so both are found from the payload's end without parsing.
In every version, the metadata ends in its version and `MAGIC`.
"""

from __future__ import annotations

import struct
from typing import NamedTuple

from caboose._shared.records import FORMAT, ROLE_BITS, Role

VERSION = FORMAT  # what this Caboose writes, and the highest that it reads
HIDDEN = 0x80  # a bit beside the version, which `hidden_events` explains
MAGIC = b"\xca\xb0\x05\xe5"

# Beside the level, COUNTED and TIME_GIVEN, which are the client's, and the bits of the stream's `Role`.
HARDWARE = 0x10

EPISODES_SHAPE = 2  # a shape of their own, so that a search finds the last of these notes directly
PARTIAL_SHAPE_BITS = 0xFFFF  # all set if the event has only some of the present hardware readings

# offset, stream, opened, shape, body bytes, payload bytes, flags, version, magic
LAYOUT = struct.Struct("<QQqQIIBB4s")
STREAM_AT = 8
FLAGS_AT = 40
VERSION_AT = -len(MAGIC) - 1
_ROLES = {role.value: role for role in Role}
_BODY_KEY = b"\xca\x3e"
METADATA_KEY = b"\xc2\x3e" + bytes([LAYOUT.size])
FIELD_BYTES = len(METADATA_KEY) + LAYOUT.size


class Origin(NamedTuple):
    """What all the events of one stream share."""

    stream: int
    opened: int
    flags: int


class EventMetadata(NamedTuple):
    offset: int  # in the journal, after this record
    stream: int
    opened: int
    shape: int  # odd for scalars, and equal if their tags are; even if the body is JSON
    body_bytes: int
    payload_bytes: int
    flags: int

    @property
    def role(self) -> Role:
        return _ROLES.get(self.flags & ROLE_BITS, Role.WORKER)

    @property
    def has_scalars(self) -> bool:
        return bool(self.shape & 1)

    @property
    def is_partial(self) -> bool:
        return self.shape & PARTIAL_SHAPE_BITS == PARTIAL_SHAPE_BITS


class NewerFormat(Exception):
    pass


def varint(number: int) -> bytes:
    digits = bytearray()
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*digits, number])


def with_metadata(
    event: bytes, body: bytes, origin: Origin, offset: int, flags: int, shape: int = 0
) -> bytes:
    start = event + _BODY_KEY + varint(len(body)) + body + METADATA_KEY
    sizes = len(body), len(start) + LAYOUT.size
    flags |= origin.flags
    whose = origin.stream, origin.opened
    return start + LAYOUT.pack(offset, *whose, shape, *sizes, flags, VERSION, MAGIC)


def metadata_of(payload: bytes) -> EventMetadata | None:
    """None for an event that Caboose did not write."""
    if len(payload) < FIELD_BYTES or not payload.endswith(MAGIC):
        return None
    *fields, version, _ = LAYOUT.unpack_from(payload, len(payload) - LAYOUT.size)
    if (version := version & ~HIDDEN) > VERSION:
        raise NewerFormat(f"it has events of format {version}, and this Caboose reads up to {VERSION}")
    metadata = EventMetadata(*fields)
    whole = metadata.payload_bytes == len(payload) >= metadata.body_bytes + FIELD_BYTES
    return metadata if whole else None


def body_of(payload: bytes, metadata: EventMetadata) -> bytes:
    return payload[-FIELD_BYTES - metadata.body_bytes : -FIELD_BYTES]
