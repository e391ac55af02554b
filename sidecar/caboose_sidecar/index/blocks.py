"""Putting one block of a file's events into the index, inside the caller's transaction."""

from __future__ import annotations

import os
import sqlite3
from bisect import bisect
from collections import defaultdict
from functools import cached_property
from itertools import accumulate, compress, repeat
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from google.protobuf.message import DecodeError as ProtobufError
from msgspec import json

from caboose._shared.records import Base, Level, Progress, Role
from caboose_sidecar.events import event_metadata, framing, hidden_events, scalar_events
from caboose_sidecar.events.event_metadata import EventMetadata
from caboose_sidecar.events.kinds.table import kind_of
from caboose_sidecar.events.media.table import MEDIA
from caboose_sidecar.events.notes import AlertNote
from caboose_sidecar.index import chunks, media, staging, texts, tracks
from caboose_sidecar.index.foreign import events
from caboose_sidecar.index.foreign import values as foreign_values
from caboose_sidecar.index.points import POINT, Points, in_order
from caboose_sidecar.index.series_ids import Kind, series_id
from caboose_sidecar.index.step_times import NewSteps
from caboose_sidecar.index.stream_summary import StreamSummary
from caboose_sidecar.logdir import recovery
from caboose_sidecar.readings import PACE_TAG, TAG_PREFIX

_LATEST_TIME = 9e9  # in nanoseconds, it still fits 64 bits


class Session(NamedTuple):
    """Another logger's counterpart of an attempt: a file, or its part from one restart to the next."""

    began: int | None = None  # in nanoseconds, as an attempt's start is; None before the file's first event
    purge_step: int | None = None

    def next(self, time: float, purge_step: int | None) -> Session:
        began = int(min(max(time, 0), _LATEST_TIME) * 1e9)
        return Session(began if self.began is None else max(began, self.began + 1), purge_step)


class BlockIndexer:
    def __init__(self, db: sqlite3.Connection, directory: str, file_name: str, session: Session) -> None:
        self.unreadable_bytes = 0
        self.refusal: str | None = None
        self.session = session
        self._db = db
        self._directory = directory
        self._file_name = os.fsencode(file_name)
        self._file_id = crc32(self._file_name)
        self._summaries: dict[str, StreamSummary] = {}
        self._pieces: defaultdict[tuple[str, str, int], list[Points]] = defaultdict(list)
        self._steps: defaultdict[str, NewSteps] = defaultdict(NewSteps)
        self._readings: list[tuple[float, bool, dict[str, float], StreamSummary]] = []  # each shape's last

    @property
    def series_count(self) -> int:
        return len(self._pieces)

    def take(self, payloads: list[bytes], end: int) -> None:
        """`end` is where they would end in their file, were there no damage between them."""
        self._payloads, self._end = payloads, end
        if foreign := self._take_own(payloads):
            self._take_foreign(foreign)
        self._add_scalars()
        for time, is_partial, readings, summary in sorted(self._readings, key=lambda each: each[:2]):
            summary.take_readings(time, readings, is_partial)
        for stream, steps in self._steps.items():
            steps.add_to(self._summaries[stream].step_times)
        summaries = ((stream, json.encode(each)) for stream, each in self._summaries.items())
        self._db.executemany(
            "REPLACE INTO streams VALUES (?, ?, ?)", ((self._directory, *row) for row in summaries)
        )

    def _add_scalars(self) -> None:
        new = {}
        known = tracks.of_streams(self._db, self._directory, {stream for _, stream, _ in self._pieces})
        for (tag, stream, flags), pieces in self._pieces.items():
            points = in_order(pieces)
            track = known.get((tag, stream, flags)) or tracks.begin(
                self._db, self._series("scalars", tag), stream, flags, pieces
            )
            track = tracks.extend(self._db, track, points)
            new[track.id] = points
            if track.second_step is not None and not flags & event_metadata.HARDWARE:
                self._summaries[stream].has_curve = True
        if staging.is_worth_it(new):
            staging.add(self._db, new)
        else:
            staging.move_to_chunks(self._db, new)  # so that points of equal step and time keep their order
            chunks.add(self._db, new)

    def _summary(self, stream: str, new: StreamSummary) -> StreamSummary:
        if stream not in self._summaries:
            query = "SELECT summary FROM streams WHERE directory = ? AND stream = ?"
            row = self._db.execute(query, (self._directory, stream)).fetchone()
            self._summaries[stream] = json.decode(row[0], type=StreamSummary) if row else new
        return self._summaries[stream]

    def _known_series(self, kind: str, tag: str) -> int | None:
        return series_id(self._db, self._directory, kind, tag)

    def _series(self, kind: str, tag: str) -> int:
        query, key = "INSERT INTO series VALUES (NULL, ?, ?, ?)", (self._directory, kind, tag)
        return self._known_series(kind, tag) or self._db.execute(query, key).lastrowid or 0

    def _add_value(self, series: int, stream: str, flags: int, step: int, time: float, value: Any) -> None:
        row = (series, stream, flags, step, time, texts.packed(value))
        self._db.execute("INSERT INTO texts VALUES (NULL, ?, ?, ?, ?, ?, ?)", row)

    @cached_property
    def _positions(self) -> dict[int, int]:
        """By each payload's `id`."""
        sizes = [len(each) + framing.HEADER_BYTES + framing.FOOTER_BYTES for each in self._payloads]
        starts = accumulate(sizes, initial=max(self._end - sum(sizes), 0))
        return dict(zip(map(id, self._payloads), starts, strict=False))

    def _media_of(self, kind: Kind, value: Any, payload: bytes, record: Base | None = None) -> list[Any]:
        return media.values_of(
            MEDIA[kind], value, record, lambda: (self._file_name, self._positions[id(payload)])
        )

    # Caboose's own events

    def _take_own(self, payloads: list[bytes]) -> list[bytes]:
        """Returns the others, in the file's order."""
        alike: defaultdict[bytes, list[bytes]] = defaultdict(list)
        magic, shared_from = event_metadata.MAGIC, event_metadata.STREAM_AT - event_metadata.LAYOUT.size
        for payload in compress(payloads, map(bytes.endswith, payloads, repeat(magic))):
            alike[payload[shared_from:]].append(payload)
        if not alike:
            return payloads
        others: dict[bytes, EventMetadata | None] = {}
        for group in alike.values():
            try:
                if (metadata := event_metadata.metadata_of(group[0])) and metadata.has_scalars:
                    self._take_scalars(metadata, group)
                else:
                    others |= {payload: event_metadata.metadata_of(payload) for payload in group}
            except event_metadata.NewerFormat as error:
                if all(map(events.is_plain_event, group)):
                    others |= dict.fromkeys(group)
                else:
                    self.refusal = str(error)
            except (ValueError, ProtobufError):
                self.unreadable_bytes += sum(map(len, group))
        foreign = []
        if others or sum(map(len, alike.values())) < len(payloads):
            for payload in (each for each in payloads if not each.endswith(magic) or each in others):
                if metadata := others.get(payload):
                    self._take_other(metadata, payload)
                else:
                    foreign.append(payload)
        return foreign

    def _own_stream(self, metadata: EventMetadata) -> tuple[str, StreamSummary]:
        stream = f"{metadata.stream:016x}"
        new = self._summaries.get(stream) or StreamSummary(metadata.opened, metadata.role)
        return stream, self._summary(stream, new)

    def _take_scalars(self, metadata: EventMetadata, payloads: list[bytes]) -> None:
        tags, rows = scalar_events.decode(payloads, metadata)
        times = np.where(np.isfinite(rows.times), rows.times, 0)  # neither SQLite nor JSON holds a NaN
        table = np.empty((len(tags), len(payloads)), POINT)
        table["step"], table["time"], table["value"] = rows.steps, times, rows.values.T
        stream, summary = self._own_stream(metadata)
        for tag, points in zip(tags, table, strict=True):
            self._pieces[tag, stream, metadata.flags].append(points)
        if not metadata.flags & event_metadata.HARDWARE:
            summary.lived(float(times.min()), float(times.max()), metadata.flags)
            summary.position.reach(int(rows.steps.max()), metadata.flags, float(times.max()))
            self._steps[stream].add_scalars(tags, times, rows.steps, metadata.flags)
        elif tags == [PACE_TAG]:
            for time, step_seconds in zip(times.tolist(), table["value"][0].tolist(), strict=True):
                summary.pace.take(time, step_seconds)
        elif tags[0].startswith(TAG_PREFIX):
            readings = dict(zip(tags, table["value"][:, -1].tolist(), strict=True))
            self._readings.append((float(times[-1]), metadata.is_partial, readings, summary))

    def _take_other(self, metadata: EventMetadata, payload: bytes) -> None:
        record = recovery.record_of(metadata, payload)
        if record is None or not -(1 << 63) <= record.step < 1 << 63:
            self.unreadable_bytes += len(payload)
            return
        stream, summary = self._own_stream(metadata)
        summary.take(record)
        if isinstance(record, Progress):
            self._steps[stream].add_progress(record)
        elif isinstance(record, AlertNote):
            alert = record.time, record.kind, event_metadata.body_of(payload, metadata)
            self._db.execute("INSERT INTO alerts VALUES (?, ?, ?, ?, ?)", (self._directory, stream, *alert))
        elif to_series := kind_of(record).to_series:
            kind, tag, value = to_series(record)
            self._add_value(self._series(kind, tag), stream, metadata.flags, record.step, record.time, value)
        elif kind_of(record).has_media and not getattr(record, "is_copy", False):
            self._take_own_media(record, payload, (stream, metadata.flags, record.step, record.time))

    def _take_own_media(self, record: Base, payload: bytes, point: tuple[str, int, int, float]) -> None:
        event = events.parsed(hidden_events.unhide(payload))
        for value in event.summary.value if event else ():
            if (kind := foreign_values.plugin_of(value)) in MEDIA:
                for each in self._media_of(kind, value, payload, record):
                    self._add_value(self._series(kind, getattr(record, "tag", value.tag)), *point, each)

    # Other loggers' events

    def _foreign_stream(self, session: Session) -> tuple[str, StreamSummary]:
        """Only a session with content has one, so the START that begins Caboose's files hides nothing."""
        stream = f"{self._file_id:08x}-{session.began:x}"
        new = self._summaries.get(stream) or StreamSummary(
            session.began or 0, Role.ATTACHED, foreign=True, purge_step=session.purge_step
        )
        return stream, self._summary(stream, new)

    def _take_foreign(self, payloads: list[bytes]) -> None:
        decoded = events.Decoded(payloads, lambda kind, tag: bool(self._known_series(kind, tag)))
        if self.session.began is None:
            self.session = self.session.next(events.time_of(events.parsed(payloads[0])), None)
        sessions, restarts = [self.session], [restart.row for restart in decoded.restarts]
        for restart in decoded.restarts:
            sessions.append(sessions[-1].next(restart.time, restart.step))
        self.session = sessions[-1]

        for tag, rows, points in decoded.scalars():
            for number, piece in _by_session(rows, points, restarts):
                stream, summary = self._foreign_stream(sessions[number])
                self._pieces[tag, stream, Level.BATCH].append(piece)
                summary.lived(float(piece["time"][0]), float(piece["time"].max()), Level.BATCH)
                summary.position.reach(int(piece["step"].max()), Level.BATCH)
        for text in decoded.texts:
            stream, summary = self._foreign_stream(sessions[bisect(restarts, text.row)])
            summary.lived(text.time, text.time, Level.BATCH)
            summary.position.reach(text.step, Level.BATCH)
            self._add_value(
                self._series("text", text.tag), stream, Level.BATCH, text.step, text.time, text.value
            )
            summary.config.update(foreign_values.config_of(text.tag, text.value))
        for row, kind, tag, step, time, value in decoded.media:
            for each in self._media_of(kind, value, payloads[row]):
                stream, summary = self._foreign_stream(sessions[bisect(restarts, row)])
                summary.lived(time, time, Level.BATCH)
                summary.position.reach(step, Level.BATCH)
                self._add_value(self._series(kind, tag), stream, Level.BATCH, step, time, each)
        if decoded.hparams:
            self._foreign_stream(self.session)[1].config.update(decoded.hparams)
        self.unreadable_bytes += decoded.unreadable_bytes
        self.refusal = self.refusal or decoded.refusal


def _by_session(rows: Any, points: Points, restarts: list[int]) -> list[tuple[int, Points]]:
    """The points that follow each number of restarts."""
    if not restarts:
        return [(0, points)]
    numbers, starts = np.unique(np.searchsorted(restarts, rows), return_index=True)
    return list(zip(numbers.tolist(), np.split(points, starts[1:]), strict=True))
