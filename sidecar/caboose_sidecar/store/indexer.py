"""Reading what is new in a directory's event files into the index, one transaction a block."""

from __future__ import annotations

import os
import sqlite3
import threading
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from google.protobuf.message import DecodeError as ProtobufError
from msgspec import DecodeError, json

from caboose._records import Table, Text
from caboose_sidecar.store import framing, layout, scalar_events
from caboose_sidecar.store import stamp as stamps
from caboose_sidecar.store.notes import AnyRecord
from caboose_sidecar.store.points import POINT, Points, in_order
from caboose_sidecar.store.stamp import Stamp
from caboose_sidecar.store.summaries import StreamSummary

_BLOCK_BYTES = 2 << 20
_SMALL_CHUNK = 512  # a chunk with fewer points takes in the next ones

_decode_record = json.Decoder(AnyRecord).decode


class _FileState(NamedTuple):
    inode: str
    position: int = 0
    size: int = 0  # when it was last read to its end
    damaged: int = 0
    refusal: str | None = None


def _known_files(db: sqlite3.Connection, directory: str) -> dict[str, _FileState]:
    query = "SELECT name, inode, position, size, damaged, refusal FROM files WHERE directory = ?"
    return {os.fsdecode(name): _FileState(*state) for name, *state in db.execute(query, (directory,))}


def catch_up(db: sqlite3.Connection, writing: threading.Lock, logdir: str, directory: str) -> None:
    """Up to the sizes that the files have now: a trainer that logs on cannot keep a query waiting."""
    path = os.path.join(logdir, directory)
    known = _known_files(db, directory)  # before the listing, so that it has no file that is newer
    try:
        found = {entry.name: entry.stat() for entry in layout.event_files(path)}
        if any(
            name not in found
            or str(found[name].st_ino) != state.inode
            or found[name].st_size < state.position
            for name, state in known.items()
        ):
            known = {}
            with writing, db:
                db.execute("BEGIN IMMEDIATE")
                _forget(db, directory)
        for name, stat in found.items():
            state = known.get(name)
            while state is None or state.size < stat.st_size:
                with writing, db:
                    db.execute("BEGIN IMMEDIATE")
                    state = _read_on(db, path, directory, name, stat)
    except FileNotFoundError:  # deleted meanwhile, which the next call notices
        pass


def _forget(db: sqlite3.Connection, directory: str) -> None:
    for table in ("chunks", "texts"):
        query = f"DELETE FROM {table} WHERE series IN (SELECT id FROM series WHERE directory = ?)"
        db.execute(query, (directory,))
    for table in ("series", "streams", "files"):
        db.execute(f"DELETE FROM {table} WHERE directory = ?", (directory,))


def _read_on(
    db: sqlite3.Connection, path: str, directory: str, name: str, stat: os.stat_result
) -> _FileState:
    state = _known_files(db, directory).get(name) or _FileState(str(stat.st_ino))
    try:
        with open(os.path.join(path, name), "rb", buffering=0) as file:
            block = framing.read_block(file, state.position, _BLOCK_BYTES)
    except PermissionError as error:
        # Not saved, so that it is tried again once the permissions are mended.
        return state._replace(size=stat.st_size, refusal=error.strerror)
    batch = _Batch(db, directory)
    batch.take(block.payloads)
    at_end = block.end == state.position or block.end >= stat.st_size
    state = state._replace(
        position=block.end,
        size=max(stat.st_size, block.end) if at_end else 0,
        damaged=state.damaged + block.damaged_bytes + batch.unreadable_bytes,
        refusal=batch.refusal or state.refusal,
    )
    db.execute("REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?, ?)", (directory, os.fsencode(name), *state))
    return state


class _Batch:
    def __init__(self, db: sqlite3.Connection, directory: str) -> None:
        self.unreadable_bytes = 0
        self.refusal: str | None = None
        self._db = db
        self._directory = directory
        self._summaries: dict[str, StreamSummary] = {}
        self._pieces: defaultdict[tuple[str, str, int], list[Points]] = defaultdict(list)

    def take(self, payloads: list[bytes]) -> None:
        alike: defaultdict[bytes, list[bytes]] = defaultdict(list)
        for payload in payloads:
            alike[payload[stamps.STREAM_AT - stamps.LAYOUT.size :]].append(payload)
        others: list[tuple[Stamp, bytes]] = []
        for group in alike.values():
            try:
                if (stamp := stamps.stamp_of(group[0])) and stamp.shape:
                    self._take_scalars(stamp, group)
                elif stamp:
                    others += ((each, payload) for payload in group if (each := stamps.stamp_of(payload)))
            except stamps.NewerFormat as error:
                self.refusal = str(error)
            except (ValueError, ProtobufError):
                self.unreadable_bytes += sum(map(len, group))
        for stamp, payload in sorted(others, key=lambda other: other[0].offset):
            self._take_other(stamp, payload)
        for (tag, stream, flags), pieces in self._pieces.items():
            self._add_chunk(self._series("scalars", tag), stream, flags, pieces)
        rows = ((self._directory, stream, json.encode(each)) for stream, each in self._summaries.items())
        self._db.executemany("REPLACE INTO streams VALUES (?, ?, ?)", rows)

    def _summary(self, stamp: Stamp) -> tuple[str, StreamSummary]:
        stream = f"{stamp.stream:016x}"
        if stream not in self._summaries:
            query = "SELECT summary FROM streams WHERE directory = ? AND stream = ?"
            if row := self._db.execute(query, (self._directory, stream)).fetchone():
                self._summaries[stream] = json.decode(row[0], type=StreamSummary)
            else:
                self._summaries[stream] = StreamSummary(stamp.attempt, bool(stamp.flags & stamps.HELPER))
        return stream, self._summaries[stream]

    def _series(self, kind: str, tag: str) -> int:
        key = (self._directory, kind, tag)
        row = self._db.execute(
            "SELECT id FROM series WHERE directory = ? AND kind = ? AND tag = ?", key
        ).fetchone()
        return int(
            row[0]
            if row
            else self._db.execute("INSERT INTO series VALUES (NULL, ?, ?, ?)", key).lastrowid or 0
        )

    def _take_scalars(self, stamp: Stamp, payloads: list[bytes]) -> None:
        tags, rows = scalar_events.decode(payloads, stamp)
        stream, summary = self._summary(stamp)
        table = np.empty((len(tags), len(payloads)), POINT)
        table["step"], table["time"], table["value"] = rows.steps, rows.times, rows.values.T
        for tag, points in zip(tags, table, strict=True):
            self._pieces[tag, stream, stamp.flags].append(points)
        if not stamp.flags & stamps.HARDWARE:
            summary.lived(float(rows.times.min()), float(rows.times.max()))
            summary.position.reach(int(rows.steps.max()), stamp.flags)
        elif rows.times[-1] >= summary.hardware_time:
            summary.hardware_time = float(rows.times[-1])
            summary.hardware = dict(zip(tags, rows.values[-1].tolist(), strict=True))

    def _take_other(self, stamp: Stamp, payload: bytes) -> None:
        try:
            record = _decode_record(stamps.body_of(payload, stamp))
        except (DecodeError, UnicodeDecodeError):
            self.unreadable_bytes += len(payload)
            return
        stream, summary = self._summary(stamp)
        summary.take(record)
        if isinstance(record, (Text, Table)):
            value = (
                record.text if isinstance(record, Text) else {"columns": record.columns, "rows": record.rows}
            )
            row = (self._series("text", record.tag), stream, stamp.flags, record.step, record.time)
            self._db.execute("INSERT INTO texts VALUES (NULL, ?, ?, ?, ?, ?, ?)", (*row, json.encode(value)))

    def _add_chunk(self, series: int, stream: str, flags: int, pieces: list[Points]) -> None:
        key = (series, stream, flags)
        earliest = min((piece[0] for piece in pieces), key=lambda point: point["time"])
        chunk, first = None, (int(earliest["step"]), float(earliest["time"]))
        query = """SELECT id, first_step, first_time, CASE WHEN count < ? THEN points END FROM chunks
                   WHERE series = ? AND stream = ? AND flags = ? ORDER BY id DESC LIMIT 1"""
        last = self._db.execute(query, (_SMALL_CHUNK, *key)).fetchone()
        if last and last[3]:
            chunk, first, pieces = last[0], (last[1], last[2]), [np.frombuffer(last[3], POINT), *pieces]
        points = in_order(pieces)
        bounds = int(points["step"][0]), float(points["time"][0]), int(points["step"][-1])
        self._db.execute(
            "REPLACE INTO chunks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (chunk, *key, len(points), *bounds, *first, points.tobytes()),
        )
