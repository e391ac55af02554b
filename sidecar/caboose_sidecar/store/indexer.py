"""Reading what is new in a directory's event files into the index, one transaction a block."""

from __future__ import annotations

import contextlib
import os
import sqlite3
import threading
from collections import defaultdict
from typing import BinaryIO, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError as ProtobufError
from msgspec import DecodeError, json

from caboose._records import Table, Text
from caboose_sidecar.store import framing, layout, scalar_events
from caboose_sidecar.store import stamp as stamps
from caboose_sidecar.store.notes import Alert, AnyRecord
from caboose_sidecar.store.points import POINT, Points, in_order
from caboose_sidecar.store.stamp import Stamp
from caboose_sidecar.store.summaries import StreamSummary

# Each block costs a few queries for each series in it, so the more series, the larger the next block.
_BLOCK_BYTES = 2 << 20
_BLOCK_BYTES_A_SERIES = 2 << 10
_MAX_BLOCK_BYTES = 16 << 20
_IDENTIFYING_BYTES = 64  # takes in a record's stamp and checksum
_SMALL_CHUNK = 512  # a chunk with fewer points takes in the next ones

_decode_record = json.Decoder(AnyRecord).decode


class _FileState(NamedTuple):
    position: int = 0
    # Names and inodes are both reused, so a file is known by its bytes just before `position`.
    last_bytes: bytes = b""
    signature: str = ""  # while this stays the same, `last_bytes` need not be compared
    damaged: int = 0
    refusal: str | None = None
    read_error: str | None = None


def _signature(stat: os.stat_result) -> str:
    return f"{stat.st_ino} {stat.st_size} {stat.st_mtime_ns}"


def _bytes_before(file: BinaryIO, position: int) -> bytes:
    count = min(position, _IDENTIFYING_BYTES)
    return os.pread(file.fileno(), count, position - count)


def _known_files(db: sqlite3.Connection, directory: str) -> dict[str, _FileState]:
    query = f"SELECT name, {', '.join(_FileState._fields)} FROM files WHERE directory = ?"
    return {os.fsdecode(name): _FileState(*state) for name, *state in db.execute(query, (directory,))}


def _has_only_grown(path: str, state: _FileState) -> bool:
    try:
        if _signature(os.stat(path)) == state.signature:
            return True
        with open(path, "rb", buffering=0) as file:
            return _bytes_before(file, state.position) == state.last_bytes
    except (FileNotFoundError, NotADirectoryError):
        return False
    except PermissionError:  # the next read reports it
        return True


def _is_outdated(db: sqlite3.Connection, path: str, directory: str) -> bool:
    known = _known_files(db, directory)
    return not all(_has_only_grown(os.path.join(path, name), state) for name, state in known.items())


def catch_up(db: sqlite3.Connection, writing: threading.Lock, logdir: str, directory: str) -> None:
    """Up to the sizes that the files have now: a trainer that logs on cannot keep a query waiting."""
    path = os.path.join(logdir, directory)
    if _is_outdated(db, path, directory):
        with writing, db:
            db.execute("BEGIN IMMEDIATE")
            if _is_outdated(db, path, directory):  # or another query has begun anew, and counts on its work
                _forget(db, directory)
    known = _known_files(db, directory)
    for entry in layout.event_files(path):
        with contextlib.suppress(FileNotFoundError):  # deleted meanwhile, which the next call notices
            stat = entry.stat()
            position = known.get(entry.name, _FileState()).position
            size = _BLOCK_BYTES
            while position < stat.st_size:
                with writing, db:
                    db.execute("BEGIN IMMEDIATE")
                    before, (position, series) = position, _read_on(db, entry, directory, size)
                size = min(max(series * _BLOCK_BYTES_A_SERIES, _BLOCK_BYTES), _MAX_BLOCK_BYTES)
                if position == before:  # an unfinished record, which each later call tries again
                    break


def _forget(db: sqlite3.Connection, directory: str) -> None:
    for table in ("chunks", "texts"):
        query = f"DELETE FROM {table} WHERE series IN (SELECT id FROM series WHERE directory = ?)"
        db.execute(query, (directory,))
    for table in ("series", "streams", "alerts", "files"):
        db.execute(f"DELETE FROM {table} WHERE directory = ?", (directory,))


def _read_on(db: sqlite3.Connection, entry: os.DirEntry[str], directory: str, size: int) -> tuple[int, int]:
    """Index one more block. Returns the position after it, and the number of series in it."""
    batch = _Batch(db, directory)
    old = _known_files(db, directory).get(entry.name, _FileState())
    try:
        with open(entry.path, "rb", buffering=0) as file:
            block = framing.read_block(file, old.position, size)
            last_bytes = _bytes_before(file, block.end)
    except PermissionError as error:
        new = old._replace(read_error=error.strerror)
    else:
        batch.take(block.payloads)
        damaged = old.damaged + block.damaged_bytes + batch.unreadable_bytes
        new = _FileState(
            block.end, last_bytes, _signature(entry.stat()), damaged, batch.refusal or old.refusal
        )
    if new != old:
        row = (directory, os.fsencode(entry.name), *new)
        db.execute("REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
    return new.position, batch.series_count


class _Batch:
    def __init__(self, db: sqlite3.Connection, directory: str) -> None:
        self.unreadable_bytes = 0
        self.refusal: str | None = None
        self._db = db
        self._directory = directory
        self._summaries: dict[str, StreamSummary] = {}
        self._pieces: defaultdict[tuple[str, str, int], list[Points]] = defaultdict(list)

    @property
    def series_count(self) -> int:
        return len(self._pieces)

    def take(self, payloads: list[bytes]) -> None:
        alike: defaultdict[bytes, list[bytes]] = defaultdict(list)
        for payload in payloads:
            alike[payload[stamps.STREAM_AT - stamps.LAYOUT.size :]].append(payload)
        others: dict[bytes, Stamp] = {}
        for group in alike.values():
            try:
                if (stamp := stamps.stamp_of(group[0])) and stamp.has_scalars:
                    self._take_scalars(stamp, group)
                elif stamp:
                    others |= {payload: each for payload in group if (each := stamps.stamp_of(payload))}
            except stamps.NewerFormat as error:
                self.refusal = str(error)
            except (ValueError, ProtobufError):
                self.unreadable_bytes += sum(map(len, group))
        for payload in filter(others.__contains__, payloads) if others else ():  # in the file's order
            self._take_other(others[payload], payload)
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
        query = "SELECT id FROM series WHERE directory = ? AND kind = ? AND tag = ?"
        if row := self._db.execute(query, key).fetchone():
            return int(row[0])
        return self._db.execute("INSERT INTO series VALUES (NULL, ?, ?, ?)", key).lastrowid or 0

    def _take_scalars(self, stamp: Stamp, payloads: list[bytes]) -> None:
        tags, rows = scalar_events.decode(payloads, stamp)
        stream, summary = self._summary(stamp)
        table = np.empty((len(tags), len(payloads)), POINT)
        table["step"], table["time"], table["value"] = rows.steps, rows.times, rows.values.T
        for tag, points in zip(tags, table, strict=True):
            self._pieces[tag, stream, stamp.flags].append(points)
        if not stamp.flags & stamps.HARDWARE:
            summary.lived(float(rows.times.min()), float(rows.times.max()), stamp.flags)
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
        if isinstance(record, Alert):
            alert = (self._directory, record.time, record.kind, stamps.body_of(payload, stamp))
            self._db.execute("INSERT INTO alerts VALUES (?, ?, ?, ?)", alert)
        elif isinstance(record, (Text, Table)):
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
