"""Following a directory's event files: what is new is read into the index, one transaction a block."""

from __future__ import annotations

import contextlib
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import BinaryIO, NamedTuple, Protocol, TypeVar

from caboose_sidecar.events import framing
from caboose_sidecar.index import staging
from caboose_sidecar.index.blocks import BlockIndexer, Session
from caboose_sidecar.logdir import layout
from caboose_sidecar.logdir.listing import Stats, stats_of

# Each block costs a few queries for each series in it, so the more series, the larger the next block.
_BLOCK_BYTES = 2 << 20
_BLOCK_BYTES_A_SERIES = 2 << 10
_MAX_BLOCK_BYTES = 8 << 20
_SMALL_GAIN_BYTES = 128 << 10
_IDENTIFYING_BYTES = 64  # takes in a record's metadata and checksum
_MOST_PROBLEMS = 20
_COMPARED_BYTES = 4096

T = TypeVar("T")


class FileState(NamedTuple):
    position: int = 0
    # Names and inodes are both reused, so a file is known by its bytes just before `position`.
    last_bytes: bytes = b""
    signature: str = ""  # while this stays the same, `last_bytes` need not be compared
    damaged: int = 0
    tail: int = 0  # as in `framing.Block`
    tail_is_damaged: bool = False
    refusal: str | None = None
    read_error: str | None = None
    began: int | None = None  # this and the next are the `Session` at `position`
    purge_step: int | None = None
    first_bytes: bytes = b""  # a copy of the file has the same


_COLUMNS = ", ".join(FileState._fields)


def signature(stat: os.stat_result) -> str:
    return f"{stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


def _bytes_before(file: BinaryIO, position: int) -> bytes:
    count = min(position, _IDENTIFYING_BYTES)
    return os.pread(file.fileno(), count, position - count)


def known_files(db: sqlite3.Connection, directory: str) -> dict[str, FileState]:
    query = f"SELECT name, {_COLUMNS} FROM files WHERE directory = ?"
    return {os.fsdecode(name): FileState(*row) for name, *row in db.execute(query, (directory,))}


def _has_only_grown(path: str, state: FileState) -> bool:
    try:
        if signature(os.stat(path)) == state.signature:
            return True
        with open(path, "rb", buffering=0) as file:
            return _bytes_before(file, state.position) == state.last_bytes
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return False
    except OSError:  # the next read reports it
        return True


def _is_outdated(path: str, known: dict[str, FileState]) -> bool:
    return not all(_has_only_grown(os.path.join(path, name), state) for name, state in known.items())


class Patiently(Protocol):
    """Makes a call to the directory's file system. Raises TimeoutError if that hangs."""

    def __call__(self, call: Callable[[], T], /) -> T: ...


def look(path: str, known: dict[str, FileState]) -> tuple[bool, Stats]:
    """Whether what the index has of the directory is outdated, and its files as they are now."""
    return _is_outdated(path, known), stats_of(layout.event_files(path))


def is_as_known(known: dict[str, FileState], stats: Stats) -> bool:
    return known.keys() == stats.keys() and not any(_has_news(known[name], stats[name]) for name in stats)


def _has_news(state: FileState, stat: os.stat_result) -> bool:
    return state.position < stat.st_size or state.signature != signature(stat)


def blocks(
    db: sqlite3.Connection,
    writing: AbstractContextManager[object],
    patiently: Patiently,
    logdir: str,
    directory: str,
    wanted: Callable[[str], bool] | None = None,
) -> Iterator[int]:
    """Index the files, or those whose names are `wanted`, and yield the bytes of each block.

    It stops at the sizes that the files have now, so a trainer that logs on cannot keep a query waiting.
    No file is touched while the index is locked, so a hung directory holds up no other.
    """
    path = layout.path_of(logdir, directory)
    while True:
        known = known_files(db, directory)
        is_outdated, stats = patiently(partial(look, path, known))
        if not is_outdated:
            break
        with writing, db:
            db.execute("BEGIN IMMEDIATE")
            if known_files(db, directory) == known:  # or another query has begun anew, and counts on its work
                _forget(db, directory)
    for name, stat in stats.items():
        if (wanted is None or wanted(name)) and _has_news(known.get(name, FileState()), stat):
            position, size = known.get(name, FileState()).position, _BLOCK_BYTES
            with contextlib.suppress(FileNotFoundError):  # deleted meanwhile, which the next call notices
                while True:
                    state, series = _read_on(
                        db, writing, patiently, directory, os.path.join(path, name), stat, size
                    )
                    yield max(state.position - position, 0)
                    position = state.position
                    if series is None or position + state.tail >= stat.st_size:
                        break
                    size = min(max(series * _BLOCK_BYTES_A_SERIES, _BLOCK_BYTES), _MAX_BLOCK_BYTES)


class _Gain(NamedTuple):
    """The one file of a directory that has news, and what the index has of them all."""

    name: str
    stat: os.stat_result
    known: dict[str, FileState]


_Read = tuple[FileState, list[bytes]]


def take_small_gains(
    db: sqlite3.Connection,
    writing: AbstractContextManager[object],
    each: Callable[[Iterable[str], Callable[[str], _Read | None]], Mapping[str, _Read | OSError | None]],
    logdir: str,
    directories: Mapping[str, Stats | None],
) -> list[str]:
    """Index those in which one file has grown a little, and return the others that have news.

    They share one thread's wait and one transaction, which would cost far more than their few events.
    """
    gains, rest = {}, []
    for directory, stats in directories.items():
        known = known_files(db, directory)
        if stats is not None and is_as_known(known, stats):
            continue
        if gain := stats and _small_gain(known, stats):
            gains[directory] = gain
        else:
            rest.append(directory)

    def read(directory: str) -> _Read | None:
        (name, stat, known), path = gains[directory], layout.path_of(logdir, directory)
        if _is_outdated(path, known):
            return None
        old = known.get(name, FileState())._replace(signature=signature(stat))
        return _read(os.path.join(path, name), old, known, _SMALL_GAIN_BYTES)

    if found := gains and each(gains, read):
        with writing, db:
            db.execute("BEGIN IMMEDIATE")
            for directory, (name, stat, known) in gains.items():
                if isinstance(block := found[directory], tuple) and known_files(db, directory) == known:
                    state, _ = _store(db, directory, name, known.get(name, FileState()), *block)
                    if state.position + state.tail >= stat.st_size:
                        continue
                rest.append(directory)
    return rest


def _small_gain(known: dict[str, FileState], stats: Stats) -> _Gain | None:
    states = {name: known.get(name, FileState()) for name in stats}
    grown = [name for name, stat in stats.items() if _has_news(states[name], stat)]
    if len(grown) != 1 or states[grown[0]].tail or states[grown[0]].read_error:
        return None
    name = grown[0]
    is_small = stats[name].st_size - states[name].position <= _SMALL_GAIN_BYTES
    return _Gain(name, stats[name], known) if is_small else None


def _forget(db: sqlite3.Connection, directory: str) -> None:
    series = "SELECT id FROM series WHERE directory = ?"
    tracks = db.execute(f"SELECT id FROM tracks WHERE series IN ({series})", (directory,)).fetchall()
    staging.move_to_chunks(db, (track for (track,) in tracks))
    for table in ("chunks", "outlines"):
        query = f"DELETE FROM {table} WHERE track IN (SELECT id FROM tracks WHERE series IN ({series}))"
        db.execute(query, (directory,))
    for table in ("tracks", "texts"):
        db.execute(f"DELETE FROM {table} WHERE series IN ({series})", (directory,))
    for table in ("series", "streams", "alerts", "remembered", "files"):
        db.execute(f"DELETE FROM {table} WHERE directory = ?", (directory,))


def _past_a_copy(file: BinaryIO, path: str, old: FileState, others: dict[str, FileState]) -> FileState:
    """A backup beside a file has the same events. What has been read of one is passed over in the other."""
    own_size, first_bytes = os.fstat(file.fileno()).st_size, os.pread(file.fileno(), _IDENTIFYING_BYTES, 0)
    state = old._replace(first_bytes=first_bytes)
    for name, other in others.items():
        end = min(other.position, own_size)
        if end > state.position and other.first_bytes == first_bytes:
            start = max(end - _COMPARED_BYTES, 0)
            with open(os.path.join(os.path.dirname(path), name), "rb", buffering=0) as copy:
                if len({os.pread(each.fileno(), end - start, start) for each in (file, copy)}) == 1:
                    state = state._replace(position=end, began=other.began, purge_step=other.purge_step)
    return state


def _read(path: str, old: FileState, others: dict[str, FileState], size: int) -> _Read:
    try:
        with open(path, "rb", buffering=0) as file:
            state = _past_a_copy(file, path, old, others)
            block = framing.read_block(file, state.position, size)
            last_bytes = _bytes_before(file, block.end)
    except FileNotFoundError:
        raise
    except OSError as error:
        return old._replace(read_error=error.strerror or str(error)), []
    state = state._replace(
        position=block.end,
        last_bytes=last_bytes,
        damaged=old.damaged + block.damaged_bytes,
        tail=block.tail_bytes,
        tail_is_damaged=block.tail_is_damaged,
        read_error=None,
    )
    return state, block.payloads


def _read_on(
    db: sqlite3.Connection,
    writing: AbstractContextManager[object],
    patiently: Patiently,
    directory: str,
    path: str,
    stat: os.stat_result,
    size: int,
) -> tuple[FileState, int | None]:
    """Index one more block. Returns the state after it, and its number of series, or None if it is stuck."""
    name, known = os.path.basename(path), known_files(db, directory)
    old = known.get(name, FileState())
    seen, payloads = patiently(partial(_read, path, old._replace(signature=signature(stat)), known, size))
    if seen == old:
        return old, None
    with writing, db:
        db.execute("BEGIN IMMEDIATE")
        if (now_known := known_files(db, directory)) != known:  # another query or process was first
            return now_known.get(name, FileState()), 0
        return _store(db, directory, name, old, seen, payloads)


def _store(
    db: sqlite3.Connection, directory: str, name: str, old: FileState, seen: FileState, payloads: list[bytes]
) -> tuple[FileState, int]:
    batch = BlockIndexer(db, directory, name, Session(seen.began, seen.purge_step))
    batch.take(payloads, seen.position - (seen.damaged - old.damaged))
    new = seen._replace(
        damaged=seen.damaged + batch.unreadable_bytes,
        refusal=batch.refusal or old.refusal,
        began=batch.session.began,
        purge_step=batch.session.purge_step,
    )
    row = (directory, os.fsencode(name), *new)
    db.execute(f"REPLACE INTO files VALUES ({', '.join('?' * len(row))})", row)
    return new, batch.series_count


def unread_directories(db: sqlite3.Connection) -> dict[str, str]:
    """Those with a file that could not be read, each with the cause."""
    query = "SELECT directory, coalesce(read_error, refusal) AS cause FROM files WHERE cause IS NOT NULL"
    return dict(db.execute(query))


def file_problems(db: sqlite3.Connection) -> list[str]:
    """An unfinished record is torn once its file has a successor. It is still read, should it be finished."""
    has_successor = "EXISTS (SELECT 1 FROM files WHERE directory = file.directory AND name > file.name)"
    query = f"""SELECT directory, coalesce(read_error, refusal) AS cause,
                damaged + CASE WHEN tail AND (tail_is_damaged OR {has_successor}) THEN tail ELSE 0 END AS lost
                FROM files AS file WHERE lost OR cause IS NOT NULL ORDER BY cause IS NULL, directory, name"""
    problems = [
        f"an event file in {directory} is not read in full: "
        + "; ".join(filter(None, (cause, lost and f"{lost} bytes are damaged")))
        for directory, cause, lost in db.execute(query)
    ]
    if (more := len(problems) - _MOST_PROBLEMS) > 0:
        problems[_MOST_PROBLEMS:] = [f"{more} more event files are not read in full"]
    return problems
