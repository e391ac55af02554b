"""The fast path: many records of the same tags, to and from events, as whole arrays.

An event's bytes differ only in time, step, values, offset, flags and checksum, and none of those changes
its length: the step is a varint padded to ten bytes, which every protobuf parser accepts.
"""

from __future__ import annotations

import hashlib
import struct
from array import array
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from google_crc32c import value as crc32c
from msgspec import json
from numpy.typing import NDArray
from tensorboard.compat.proto.event_pb2 import Event

from caboose_sidecar.events import event_metadata, framing, hidden_events
from caboose_sidecar.events.event_metadata import EventMetadata, Origin, varint

_TIME = slice(1, 9)
_STEP = slice(10, 20)
_SHIFTS = np.arange(0, 70, 7, dtype=np.uint64)
_CONTINUES = np.array([0x80] * 9 + [0], dtype=np.uint8)
_CACHE_BYTES = 512 << 10  # records are filled in several passes, so in parts that the processor's cache holds
_LEAST_ROWS = 64


class Rows(NamedTuple):
    """One row a record, and in `values` one column a tag."""

    times: NDArray[np.float64]
    steps: NDArray[np.int64]
    values: NDArray[np.float64]


class ScalarTable(NamedTuple):
    """Rows of equal width. `which` says for each row which of the sets of tags it has."""

    tag_sets: Sequence[Sequence[str]]
    rows: Rows
    which: NDArray[np.intp] | None = None  # None if there is one set

    def by_tags(self) -> Iterator[tuple[Sequence[str], Rows]]:
        if self.which is None:
            yield self.tag_sets[0], self.rows
            return
        order = np.argsort(self.which, kind="stable")
        for tags, own in zip(self.tag_sets, np.split(order, np.bincount(self.which).cumsum()), strict=False):
            yield tags, Rows(self.rows.times[own], self.rows.steps[own], self.rows.values[own])


def _bytes(column: NDArray[Any], dtype: str) -> NDArray[np.uint8]:
    return np.ascontiguousarray(column, dtype).view(np.uint8).reshape(len(column), -1)


def _numbers(columns: NDArray[np.uint8], dtype: str) -> NDArray[Any]:
    return np.ascontiguousarray(columns).view(dtype)


class Template:
    def __init__(self, tags: Sequence[str], is_partial: bool = False) -> None:
        summary = bytearray()
        float_starts = []
        for tag in tags:
            name = tag.encode()
            value = b"\x0a" + varint(len(name)) + name + b"\x15" + bytes(4)
            summary += b"\x0a" + varint(len(value)) + value
            float_starts.append(len(summary) - 4)
        start = b"\x09" + bytes(8) + b"\x10" + bytes(10) + b"\x2a" + varint(len(summary))
        self.tags = tags
        self.count = len(tags)
        self._event = start + summary
        self._float_starts = [len(start) + each for each in float_starts]
        self.layout = len(self._event), *self._float_starts  # templates with the same can be filled together
        self._blank: tuple[Origin, bytes] | None = None
        self._float_columns = np.array(self._float_starts)
        self._shape = int.from_bytes(hashlib.blake2b(json.encode(tags), digest_size=8).digest(), "little")
        self._shape |= event_metadata.PARTIAL_SHAPE_BITS if is_partial else 1

    def encode_one(
        self, time: float, step: int, values: Sequence[float], offset: int, flags: int, origin: Origin
    ) -> bytes:
        """The same bytes as a row of `encode`, whose arrays take longer to set up than a few rows to fill."""
        event = bytearray(self._event)
        event[_TIME] = struct.pack("<d", time)
        event[_STEP] = [step % (1 << 64) >> shift & 0x7F | 0x80 for shift in range(0, 63, 7)] + [step < 0]
        for start, rounded in zip(self._float_starts, array("f", values), strict=True):
            struct.pack_into("<f", event, start, rounded)
        body = struct.pack(f"<{self.count}d", *values)
        return framing.frame(
            event_metadata.with_metadata(bytes(event), body, origin, offset, flags, self._shape)
        )

    def _blank_record(self, origin: Origin) -> bytes:
        if self._blank is None or self._blank[0] != origin:
            payload = event_metadata.with_metadata(
                self._event, bytes(8 * self.count), origin, 0, 0, self._shape
            )
            self._blank = origin, framing.header(len(payload)) + payload + bytes(framing.FOOTER_BYTES)
        return self._blank[1]

    def encode(
        self,
        rows: Rows,
        offsets: NDArray[np.int64],
        flags: NDArray[np.uint8],
        origin: Origin,
        among: tuple[Sequence[Template], NDArray[np.intp]] | None = None,
    ) -> NDArray[np.uint8]:
        """One framed event in each row of the result. `among` gives each row a template of this layout."""
        templates = among[0] if among else [self]
        blanks = np.frombuffer(b"".join(each._blank_record(origin) for each in templates), np.uint8)
        blanks = blanks.reshape(len(templates), -1)
        records = np.empty((len(offsets), blanks.shape[1]), np.uint8)
        at_once = max(_CACHE_BYTES // blanks.shape[1], _LEAST_ROWS)
        for first in range(0, len(offsets), at_once):
            part = slice(first, first + at_once)
            records[part] = blanks[among[1][part]] if among else blanks
            some = Rows(rows.times[part], rows.steps[part], rows.values[part])
            self._fill(records[part], some, offsets[part], flags[part])
        return records

    def _fill(
        self, records: NDArray[np.uint8], rows: Rows, offsets: NDArray[np.int64], flags: NDArray[np.uint8]
    ) -> None:
        payloads = records[:, framing.HEADER_BYTES : -framing.FOOTER_BYTES]
        (count, size), stride = payloads.shape, records.shape[1]
        payloads[:, _TIME] = _bytes(rows.times, "<f8")
        digits = rows.steps.astype(np.uint64)[:, None] >> _SHIFTS
        payloads[:, _STEP] = digits.astype(np.uint8) & 0x7F | _CONTINUES
        float_at = np.ndarray((count, size - 3), "<f4", records.data, framing.HEADER_BYTES, (stride, 1))
        with np.errstate(all="ignore"):  # TensorBoard's float32 overflows; the body keeps the true value
            float_at[:, self._float_columns] = rows.values.astype("<f4")
        body_end, metadata = size - event_metadata.FIELD_BYTES, size - event_metadata.LAYOUT.size
        payloads[:, body_end - 8 * self.count : body_end] = _bytes(rows.values, "<f8")
        payloads[:, metadata : metadata + 8] = _bytes(offsets, "<u8")
        payloads[:, metadata + event_metadata.FLAGS_AT] |= flags

        each = np.ndarray(count, f"V{size}", records.data, framing.HEADER_BYTES, (stride,)).tolist()
        checksums = np.fromiter(map(crc32c, each), np.uint32, len(each))
        records[:, -framing.FOOTER_BYTES :] = _bytes(framing.mask(checksums), "<u4")


def decode(payloads: Sequence[bytes], metadata: EventMetadata) -> tuple[list[str], Rows]:
    """The tags and rows of events whose metadata differs only in the offset. Raises ValueError."""
    first = payloads[0]
    if len(first) < _STEP.stop + event_metadata.FIELD_BYTES or first[0] != 0x09 or first[_TIME.stop] != 0x10:
        raise ValueError("the event does not start with a time and a step")
    tags = [value.tag for value in Event.FromString(hidden_events.unhide(first)).summary.value]
    if not tags or 8 * len(tags) != metadata.body_bytes or not all(isinstance(tag, str) for tag in tags):
        raise ValueError("the event's tags do not match its values")
    table = np.frombuffer(b"".join(payloads), np.uint8).reshape(len(payloads), -1)
    steps = np.bitwise_or.reduce((table[:, _STEP] & 0x7F).astype(np.uint64) << _SHIFTS, axis=1)
    body = table[:, -event_metadata.FIELD_BYTES - metadata.body_bytes : -event_metadata.FIELD_BYTES]
    return tags, Rows(_numbers(table[:, _TIME], "<f8").ravel(), steps.astype(np.int64), _numbers(body, "<f8"))
