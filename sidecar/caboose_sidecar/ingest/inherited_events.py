"""What shows of one rank of a run up to a step, as the events of another stream. It holds little at a time.

Scalars come from the index, which has them in order. The rest comes from the files, which have it whole.
No event is a sign of life, so each has `TIME_GIVEN`.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from msgspec import json, structs
from numpy.typing import NDArray
from tensorboard.compat.proto.event_pb2 import Event

from caboose._shared.records import (
    CONSOLE_TAG,
    ROLE_BITS,
    TIME_GIVEN,
    Base,
    Level,
    LossCharts,
    Summary,
    Table,
    Text,
)
from caboose_sidecar.events import event_metadata, framing, hidden_events, other_events
from caboose_sidecar.events.event_metadata import EventMetadata, Origin
from caboose_sidecar.events.kinds.summary import InvalidSummary
from caboose_sidecar.events.kinds.table import kind_of
from caboose_sidecar.events.scalar_events import Rows, Template
from caboose_sidecar.index.database import Index
from caboose_sidecar.index.foreign import events as foreign_events
from caboose_sidecar.index.foreign.values import plugin_of, text_of
from caboose_sidecar.index.points import Points, joined
from caboose_sidecar.index.series_ids import KINDS_OF_SERIES, Kind
from caboose_sidecar.logdir import layout, recovery
from caboose_sidecar.query.catalog import RunView
from caboose_sidecar.query.visibility import Selection
from caboose_sidecar.readings import DAEMON_TAGS

_ROWS = 4096
_MOST_TAGS_AN_EVENT = 32
_STEPS_A_LOOK = 1024


def inherited_events(index: Index, view: RunView, rank: int, step: int, origin: Origin) -> Iterator[bytes]:
    if rank not in view.directories:
        return
    yield from _scalars(view, rank, step, origin)
    shown = _Shown(view, rank, step)
    for entry in layout.event_files(layout.path_of(index.logdir, view.directories[rank])):
        for payloads in layout.blocks_of(entry.path, 0, entry.stat().st_size):
            yield b"".join(event for payload in payloads for event in _others(payload, shown, origin))


def _scalars(view: RunView, rank: int, step: int, origin: Origin) -> Iterator[bytes]:
    """Tags that were always logged together share their events again, which takes a third of the room."""
    together: defaultdict[bytes, list[str]] = defaultdict(list)
    for tag in (each for each in view.tags("scalars") if not each.startswith(DAEMON_TAGS)):
        digest = hashlib.blake2b()
        for points, levels in _blocks(view, rank, tag, step):
            digest.update(points["step"].tobytes() + points["time"].tobytes() + levels.tobytes())
        together[digest.digest()].append(tag)
    for tags in together.values():
        for first in range(0, len(tags), _MOST_TAGS_AN_EVENT):
            template = Template(tags[first : first + _MOST_TAGS_AN_EVENT])
            for blocks in zip(*(_blocks(view, rank, tag, step) for tag in template.tags), strict=True):
                points, levels = blocks[0]
                rows = Rows(
                    points["time"], points["step"], np.stack([each["value"] for each, _ in blocks], 1)
                )
                yield template.encode(
                    rows, np.zeros(len(points), np.int64), levels | TIME_GIVEN, origin
                ).tobytes()


def _blocks(view: RunView, rank: int, tag: str, step: int) -> Iterator[tuple[Points, NDArray[np.uint8]]]:
    """The tag's points and their levels, `_ROWS` at a time."""

    def points_of(**chosen: Any) -> Iterator[Points]:
        return view.series("scalars", tag, rank, Selection(**chosen)).points()

    coarser = [level for level in (Level.EPOCH, Level.FIT) if any(map(len, points_of(end=step, level=level)))]
    for points in _evened(points_of(end=step)):
        levels = np.full(len(points), Level.BATCH, np.uint8)
        for level in coarser:
            for some in points_of(start=int(points["step"][0]), end=int(points["step"][-1]), level=level):
                levels[np.isin(_as_bytes(points), _as_bytes(some))] = level
        yield points, levels


def _as_bytes(points: Points) -> NDArray[Any]:
    return np.frombuffer(points.tobytes(), f"S{points.itemsize}")


def _evened(pieces: Iterator[Points]) -> Iterator[Points]:
    held: list[Points] = []
    for piece in pieces:
        points = joined([*held, piece])
        whole = len(points) - len(points) % _ROWS
        yield from (points[first : first + _ROWS] for first in range(0, whole, _ROWS))
        held = [points[whole:]]
    yield from (each for each in held if len(each))


class _Shown:
    """The texts, tables and media that show."""

    def __init__(self, view: RunView, rank: int, step: int) -> None:
        self._view, self._rank, self._step = view, rank, step
        self._kinds: defaultdict[str, list[Kind]] = defaultdict(list)
        for kind in (each for each in KINDS_OF_SERIES if each != "scalars"):
            for tag in set(view.tags(kind)) - {CONSOLE_TAG}:
                self._kinds[tag].append(kind)
        self._places = functools.lru_cache(1024)(self._look)

    def _look(self, kind: Kind, tag: str, start: int) -> Counter[tuple[int, float]]:
        chosen = Selection(start=start, end=min(start + _STEPS_A_LOOK - 1, self._step))
        return Counter(each[:2] for each in self._view.series(kind, tag, self._rank, chosen).text_places())

    def take(self, tag: str, step: int, time: float) -> Kind | None:
        """The kind of series that shows this. Each is taken once, though a backup of its file repeats it."""
        for kind in self._kinds.get(tag, ()) if step <= self._step else ():
            if (places := self._places(kind, tag, step - step % _STEPS_A_LOOK))[step, time]:
                places[step, time] -= 1
                return kind
        return None


def _others(payload: bytes, shown: _Shown, origin: Origin) -> Iterator[bytes]:
    with contextlib.suppress(event_metadata.NewerFormat, InvalidSummary):  # those do not show
        if (metadata := event_metadata.metadata_of(payload)) is None:
            yield from (other_events.encode(each, origin, 0) for each in _foreign_records(payload, shown))
        elif record := recovery.record_of(metadata, payload):
            yield from _own(payload, metadata, record, shown, origin)


def _own(
    payload: bytes, metadata: EventMetadata, record: Base, shown: _Shown, origin: Origin
) -> Iterator[bytes]:
    kind = kind_of(record)
    if getattr(record, "is_copy", False) or not (
        event := foreign_events.parsed(hidden_events.unhide(payload))
    ):
        return
    tags = [getattr(record, "tag", each.tag) for each in event.summary.value if kind.has_media]
    tags += [kind.to_series(record).tag] if kind.to_series and kind.reaches_step else []
    if isinstance(record, LossCharts) or any(shown.take(tag, record.step, record.time) for tag in tags):
        event.DiscardUnknownFields()
        flags = metadata.flags & ~ROLE_BITS | TIME_GIVEN
        body = json.encode(structs.replace(record, flags=flags))
        yield framing.frame(event_metadata.with_metadata(event.SerializeToString(), body, origin, 0, flags))


def _foreign_records(payload: bytes, shown: _Shown) -> Iterator[Base]:
    event = foreign_events.parsed(payload)
    for value in event.summary.value if event else ():
        tag, time = value.tag or value.node_name, foreign_events.time_of(event)
        if value.HasField("simple_value") or not (kind := shown.take(tag, event.step, time)):
            continue
        place = {"time": time, "step": event.step, "flags": Level.BATCH | TIME_GIVEN}
        if kind != "text":
            value.tag = tag
            if not plugin_of(value):  # TensorFlow names it only in a tag's first event
                value.metadata.plugin_data.plugin_name = kind
            yield Summary(Event(summary={"value": [value]}).SerializeToString(), **place)
        elif isinstance(text := text_of(value), dict):
            yield Table(tag, **text, **place)
        elif text is not None:
            yield Text(tag, text, markdown=True, **place)
