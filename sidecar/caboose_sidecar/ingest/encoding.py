"""Encodes a range of journal bytes as events, and notes what the rules need to know of them."""

from __future__ import annotations

import functools
import math
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from msgspec import DecodeError, json
from numpy.typing import NDArray

from caboose._shared.records import (
    COUNTED,
    LEVEL_BITS,
    POINT,
    RECORD_TYPES,
    SCALARS,
    SCALARS_HEAD,
    TIME_GIVEN,
    U32,
    Config,
    Goodbye,
    Hello,
    Progress,
    WithContent,
    split_content,
)
from caboose_sidecar.events import other_events
from caboose_sidecar.events.event_metadata import Origin
from caboose_sidecar.events.kinds.summary import InvalidSummary
from caboose_sidecar.events.kinds.table import kind_of
from caboose_sidecar.events.notes import Missing
from caboose_sidecar.events.scalar_events import Rows, ScalarTable, Template
from caboose_sidecar.index.stream_summary import Position
from caboose_sidecar.spool.frame_scan import pieces, stretches

_CLIENT_FLAGS = LEVEL_BITS | COUNTED | TIME_GIVEN
_MAX_TEMPLATE_BYTES = 2 << 20
_FEW_VALUES = 60  # below this, rows are quicker to fill one by one; a row's own fields count as four


class Mark(NamedTuple):
    """A step at which the trainer was at some time."""

    time: float
    step: int
    flags: int = 0
    progress: Progress | None = None

    def move(self, position: Position) -> None:
        if self.progress:
            position.follow(self.progress)
        else:
            position.reach(self.step, self.flags, self.time)


@dataclass
class EncodedBatch:
    end: int  # in its stream
    events: bytes | memoryview = b""
    records: int = 0
    marks: list[Mark] = field(default_factory=list)  # not of every record: of first and highest steps
    tables: list[ScalarTable] = field(default_factory=list)
    extremes: list[ScalarTable] = field(default_factory=list)  # of histograms
    progress: list[Progress] = field(default_factory=list)
    missing: Counter[str] = field(default_factory=Counter)
    config: dict[str, Any] = field(default_factory=dict)
    hello: Hello | None = None
    goodbye: Goodbye | None = None
    only_advances: bool = True  # it has nothing but scalars and progress

    def miss(self, reason: str, count: int, origin: Origin, end_offset: int) -> bytes:
        self.missing[reason] += count
        self.only_advances = False
        return other_events.encode(Missing(reason, count, time=time.time()), origin, end_offset)


@dataclass
class _Alike:
    """Frames of scalars whose events differ only in bytes that are filled in, and in their tags' letters."""

    head_bytes: int
    templates: list[Template] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)
    which: list[int] = field(default_factory=list)  # of the templates, for each frame


class Converter:
    def __init__(self) -> None:
        self._templates: dict[bytes, Template] = {}
        self._template_bytes = 0

    def convert(self, data: bytes, offset: int, origin: Origin) -> EncodedBatch:
        """`data` starts at a frame, at `offset` in its stream. Every byte of it is accounted for."""
        batch = EncodedBatch(offset + len(data))
        events: dict[int, bytes] = {}  # by where their frames start
        groups: dict[object, _Alike] = {}
        by_head: dict[bytes, tuple[_Alike, int]] = {}
        head_bytes = 0  # of the last frame of scalars, which the next most often has too
        for first, size, count in stretches(data):
            if not count:
                events[first] = batch.miss("damaged_bytes", size, origin, offset + first + size)
            starts = range(first, first + size * count, size)
            head = data[first : first + head_bytes]
            if count > 1 and head in by_head and _all_start_with(head, data, first, size, count):
                group, number = by_head[head]
                group.starts += starts
                group.which += [number] * count
                continue
            for start in starts:
                end = start + size
                known = by_head.get(data[start : start + head_bytes])
                if (
                    known is None
                    and data[start + U32.size] == SCALARS
                    and (found := self._head(data, start, end))
                ):
                    head_bytes = len(found)
                    known = by_head.get(found) or by_head.setdefault(found, self._join(groups, found))
                if known:
                    known[0].starts.append(start)
                    known[0].which.append(known[1])
                else:
                    event = _other(data[start:end], offset + end, origin, batch)
                    events[start] = event or batch.miss("damaged_bytes", size, origin, offset + end)
        for group in groups.values():
            encoded = _encode(group, data, offset, origin, batch)
            if isinstance(encoded, np.ndarray):
                if len(groups) == 1 and not events:
                    batch.events, batch.records = encoded.data.cast("B"), len(encoded)
                    return batch
                encoded = encoded.view(f"V{encoded.shape[1]}").ravel().tolist()
            events.update(zip(group.starts, encoded, strict=True))
        batch.events, batch.records = b"".join(map(events.__getitem__, sorted(events))), len(events)
        return batch

    def _join(self, groups: dict[object, _Alike], head: bytes) -> tuple[_Alike, int]:
        template = self._template(head)
        key = len(head), template.layout
        group = groups.get(key) or groups.setdefault(key, _Alike(len(head)))
        group.templates.append(template)
        return group, len(group.templates) - 1

    def _head(self, data: bytes, start: int, end: int) -> bytes | None:
        count = SCALARS_HEAD.unpack_from(data, start)[2]
        head = data[start : max(start, end - U32.size - 8 * count - POINT.size)]
        try:
            self._template(head)
        except (ValueError, DecodeError):
            return None
        return head

    def _template(self, head: bytes) -> Template:
        if (template := self._templates.get(head)) is None:
            tags = json.decode(head[SCALARS_HEAD.size :], type=list[str])
            if not tags or len(tags) != SCALARS_HEAD.unpack_from(head)[2]:
                raise ValueError("the tags do not match the values")
            if self._template_bytes > _MAX_TEMPLATE_BYTES:
                self._templates, self._template_bytes = {}, 0
            template = self._templates[head] = Template(tags)
            self._template_bytes += len(head) + 100
        return template


@functools.lru_cache(256)
def _row_type(count: int) -> np.dtype[Any]:
    return np.dtype([("flags", "u1"), ("time", "<f8"), ("step", "<i8"), ("values", "<f8", (count,))])


def _all_start_with(head: bytes, data: bytes, first: int, size: int, count: int) -> bool:
    return len(head) < size and pieces(data, first, len(head), count, size).tobytes() == head * count


def _table(data: bytes, head_bytes: int, starts: NDArray[Any], count: int) -> NDArray[Any]:
    size = (row := _row_type(count)).itemsize
    at_every_byte = pieces(data, head_bytes, size, len(data) - head_bytes - size + 1, 1)
    rows: NDArray[Any] = at_every_byte[starts].view(row)
    return rows


def _encode_one(
    template: Template, data: bytes, start: int, offset: int, origin: Origin, batch: EncodedBatch
) -> bytes:
    """The usual message of a large job's rank, for which arrays take longer to set up than to use."""
    flags, when, step = POINT.unpack_from(data, start)
    flags, when = flags & _CLIENT_FLAGS, when if math.isfinite(when) else 0.0
    values = np.ndarray((1, template.count), "<f8", data, start + POINT.size)
    batch.marks.append(Mark(when, step, flags))
    batch.tables.append(ScalarTable([template.tags], Rows(np.array([when]), np.array([step]), values)))
    end = offset + start + POINT.size + values.nbytes + U32.size
    return template.encode_one(when, step, values.tolist()[0], end, flags, origin)


def _encode(group: _Alike, data: bytes, offset: int, origin: Origin, batch: EncodedBatch) -> Any:
    """The group's events, as a list or as the rows of an array."""
    templates, count = group.templates, group.templates[0].count
    if len(group.starts) == 1:
        return [_encode_one(templates[0], data, group.starts[0] + group.head_bytes, offset, origin, batch)]
    table = _table(data, group.head_bytes, places := np.array(group.starts), count)
    times, steps, flags = table["time"], table["step"], table["flags"] & _CLIENT_FLAGS
    # A NaN time stops TensorBoard.
    rows = Rows(np.where(np.isfinite(times), times, 0), steps, table["values"])
    for place in {0, int(steps.argmax()), len(steps) - 1}:
        batch.marks.append(Mark(float(rows.times[place]), int(steps[place]), int(flags[place])))
    which = np.array(group.which) if len(templates) > 1 else None
    batch.tables.append(ScalarTable([each.tags for each in templates], rows, which))
    ends = places + (offset + group.head_bytes + table.itemsize + U32.size)
    if len(places) * (count + 4) > _FEW_VALUES:
        return templates[0].encode(rows, ends, flags, origin, None if which is None else (templates, which))
    columns = (each.tolist() for each in (*rows, ends, flags))
    return [
        templates[number].encode_one(when, step, values, end, own_flags, origin)
        for number, when, step, values, end, own_flags in zip(group.which, *columns, strict=True)
    ]


def _other(frame: bytes, end_offset: int, origin: Origin, batch: EncodedBatch) -> bytes | None:
    body, content = split_content(frame[U32.size + 1 : -U32.size])
    try:
        record = other_events.decode(body)
        if not isinstance(record, RECORD_TYPES):
            raise ValueError("only the daemon writes this kind")
        if isinstance(record, WithContent):
            record.content = content
        elif content:
            raise ValueError("this kind has no content")
        record.flags &= _CLIENT_FLAGS
        event = other_events.encode(record, origin, end_offset)
    except InvalidSummary:
        return batch.miss("invalid_summary", 1, origin, end_offset)
    except (ValueError, DecodeError, RecursionError):
        return None
    for tag, value in kind_of(record).extremes(record).items():
        row = Rows(np.array([record.time]), np.array([record.step]), np.array([[value]]))
        batch.extremes.append(ScalarTable([[tag]], row))
    batch.only_advances &= isinstance(record, Progress)
    if isinstance(record, Hello):
        batch.hello = record
    elif isinstance(record, Config):
        batch.config.update(record.values)
    elif isinstance(record, Goodbye):
        batch.goodbye = record
    elif isinstance(record, Progress):
        batch.progress.append(record)
        if record.moves_step:
            batch.marks.append(Mark(record.time, record.step, progress=record))
    return event
