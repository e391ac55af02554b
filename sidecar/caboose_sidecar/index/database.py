"""The index: a disposable SQLite cache of one log directory, on local disk.

All its state is in the database, so the daemon's threads and `caboose export` can share it, and deleting
it at any time costs only the work of reading the event files again.
"""

from __future__ import annotations

import contextlib
import os
import re
import sqlite3
import threading
import time
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TypeVar

from caboose._shared.places import digest, make_private
from caboose_sidecar.events import event_metadata
from caboose_sidecar.events.kinds.table import KINDS
from caboose_sidecar.index import cleanup, indexer
from caboose_sidecar.logdir import layout
from caboose_sidecar.logdir.listing import Listing, Stats, listing, stats_of
from caboose_sidecar.logdir.patience import HURRIED_SECONDS, PATIENT_SECONDS, Patience

T = TypeVar("T")

# Part of the file's name: an upgrade starts a new index, and so reads the events that were refused before.
# A release that knows more kinds of record must read the files anew.
_VERSION = f"12.{event_metadata.VERSION}.{len(KINDS)}"
_SCHEMA = """
PRAGMA page_size = 16384;
PRAGMA journal_mode = WAL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS files (
    directory TEXT, name BLOB, position INTEGER, last_bytes BLOB, signature TEXT,
    damaged INTEGER, tail INTEGER, tail_is_damaged INTEGER, refusal TEXT, read_error TEXT,
    began INTEGER, purge_step INTEGER, first_bytes BLOB, PRIMARY KEY (directory, name));
CREATE TABLE IF NOT EXISTS streams (
    directory TEXT, stream TEXT, summary BLOB, PRIMARY KEY (directory, stream));
CREATE TABLE IF NOT EXISTS series (
    id INTEGER PRIMARY KEY AUTOINCREMENT, directory TEXT, kind TEXT, tag TEXT, UNIQUE (directory, kind, tag));
CREATE TABLE IF NOT EXISTS tracks (
    id INTEGER PRIMARY KEY, series INTEGER, stream TEXT, flags INTEGER, first_step INTEGER, first_time REAL,
    second_step INTEGER, second_time REAL, restarts INTEGER, UNIQUE (series, stream, flags));
CREATE INDEX IF NOT EXISTS tracks_of_stream ON tracks (stream);
CREATE TABLE IF NOT EXISTS staged (id INTEGER PRIMARY KEY, tracks INTEGER, count INTEGER, points BLOB);
CREATE INDEX IF NOT EXISTS staged_of_tracks ON staged (tracks, id, count);
CREATE TABLE IF NOT EXISTS chunks (
    id INTEGER PRIMARY KEY AUTOINCREMENT, track INTEGER, count INTEGER,
    low_step INTEGER, low_time REAL, high_step INTEGER, latest REAL,
    least REAL, least_step INTEGER, most REAL, most_step INTEGER, points BLOB);
CREATE INDEX IF NOT EXISTS chunks_of_track ON chunks (
    track, id, count, low_step, low_time, high_step, latest, least, least_step, most, most_step);
CREATE TABLE IF NOT EXISTS outlines (
    id INTEGER PRIMARY KEY, track INTEGER, first_chunk INTEGER, last_chunk INTEGER, count INTEGER,
    low_step INTEGER, high_step INTEGER, earliest REAL, latest REAL,
    least REAL, least_step INTEGER, most REAL, most_step INTEGER, coarse BLOB, fine BLOB, sums BLOB);
CREATE INDEX IF NOT EXISTS outlines_of_track ON outlines (
    track, last_chunk, first_chunk, count, low_step, high_step, earliest, latest,
    least, least_step, most, most_step);
CREATE TABLE IF NOT EXISTS texts (
    id INTEGER PRIMARY KEY AUTOINCREMENT, series INTEGER, stream TEXT, flags INTEGER,
    step INTEGER, time REAL, value BLOB);
CREATE INDEX IF NOT EXISTS texts_of_series ON texts (series, step, time, id, stream, flags);
CREATE TABLE IF NOT EXISTS alerts (directory TEXT, stream TEXT, time REAL, kind TEXT, record BLOB);
CREATE INDEX IF NOT EXISTS alerts_by_time ON alerts (time, directory);
CREATE TABLE IF NOT EXISTS remembered (
    directory TEXT, question BLOB, run TEXT, signature TEXT, answer BLOB, PRIMARY KEY (question, run));
CREATE INDEX IF NOT EXISTS remembered_of_directory ON remembered (directory);
PRAGMA user_version = 1;
COMMIT;
"""
_LOG_BYTES = 32 << 20  # what the write-ahead log shrinks back to
_DIRECTORIES_AT_ONCE = 64
_COMPANIONS = ("-wal", "-shm")
# Damage for which SQLite has no error class of its own.
_DAMAGE = re.compile(
    r"no such (table|column)|has no column|has \d+ columns|unsupported file format|not decode"
)


class Corrupt(sqlite3.DatabaseError):
    """The index was damaged, and has been deleted."""


class _Turns:
    """A lock that its holder cannot take again before a thread that waits. SQLite's own is far less fair."""

    def __init__(self) -> None:
        self._next = threading.Lock()
        self._held = threading.Lock()

    def __enter__(self) -> None:
        with self._next:
            self._held.acquire()

    def __exit__(self, *_: object) -> None:
        self._held.release()


class Index:
    def __init__(self, logdir: str, cache_dir: str, gives_up: bool = False) -> None:
        """With `gives_up`, a directory that hangs raises TimeoutError. The daemon has others to serve."""
        self.logdir = logdir
        self.patience = Patience()
        self.hurried_seconds = HURRIED_SECONDS if gives_up else None
        self.patient_seconds = PATIENT_SECONDS if gives_up else None
        self.opened_at = time.time()
        self.is_behind: bool | None = None  # as the last look at the whole log directory found it
        self._cache_dir = cache_dir
        self._path = os.path.join(cache_dir, f"{digest(logdir)}.v{_VERSION}.sqlite")
        self._writing = _Turns()
        self._opening = threading.Lock()

    def of(self, logdir: str) -> Index:
        """That of another log directory."""
        return Index(logdir, self._cache_dir, gives_up=self.patient_seconds is not None)

    def listing(self) -> Listing:
        return listing(self.logdir, self.patience, self.hurried_seconds)

    def blocks(
        self,
        db: sqlite3.Connection,
        directories: Iterable[str],
        wanted: Callable[[str], bool] | None = None,
        hurried: bool = False,
    ) -> Iterator[int]:
        """Catch up block by block, yielding the bytes of each. No lock is held between them.

        If `hurried`, a slow directory stays as the index has it.
        """
        seconds = self.hurried_seconds if hurried else self.patient_seconds
        for directory in directories:
            patiently = partial(self.patience.one, directory, seconds=seconds)
            with contextlib.suppress(*[TimeoutError] if hurried else []):
                yield from indexer.blocks(db, self._writing, patiently, self.logdir, directory, wanted)

    def catch_up(
        self, db: sqlite3.Connection, directories: Sequence[str], stats: Mapping[str, Stats], hurried: bool
    ) -> None:
        """With their files at least as far as `stats` shows them."""
        sum(self.blocks(db, self.take_small_gains(db, directories, stats), hurried=hurried))

    def take_small_gains(
        self, db: sqlite3.Connection, directories: Sequence[str], stats: Mapping[str, Stats]
    ) -> list[str]:
        """Returns the directories that are left for `blocks`."""
        each, rest = partial(self.patience.each, seconds=self.hurried_seconds), []
        for first in range(0, len(directories), _DIRECTORIES_AT_ONCE):
            some = {name: stats.get(name) for name in directories[first : first + _DIRECTORIES_AT_ONCE]}
            rest += indexer.take_small_gains(db, self._writing, each, self.logdir, some)
        return rest

    def stats(self, directories: Iterable[str]) -> dict[str, Stats]:
        """Of the event files in those that answer soon."""

        def look(directory: str) -> Stats:
            return stats_of(layout.event_files(layout.path_of(self.logdir, directory)))

        found = self.patience.each(directories, look, self.hurried_seconds)
        return {name: stats for name, stats in found.items() if not isinstance(stats, OSError)}

    def snapshot(self, directories: Iterable[str], hurried: bool = False) -> sqlite3.Connection:
        """A view that stays the same until it is closed, with all that these directories now hold."""
        db = self.connect()  # one connection for both, as the file may be deleted between them
        try:
            self.renew(db, directories, hurried)
        except BaseException:
            db.close()
            raise
        return db

    def renew(
        self,
        db: sqlite3.Connection,
        directories: Iterable[str],
        hurried: bool = False,
        stats: Mapping[str, Stats] | None = None,
    ) -> None:
        """Make an open connection a snapshot, in place of any that it was. `stats` saves a look."""
        db.rollback()
        directories = list(directories)
        self.catch_up(db, directories, self.stats(directories) if stats is None else stats, hurried)
        db.execute("BEGIN")
        db.execute("SELECT 1 FROM files LIMIT 1").fetchall()  # a snapshot begins at its first read

    @contextlib.contextmanager
    def deleted_if_corrupt(self) -> Iterator[None]:
        """Raises Corrupt. Any read can be the first to touch a damaged page, so this goes round them all."""
        try:
            yield
        except sqlite3.DatabaseError as error:
            if type(error) is not sqlite3.DatabaseError and (
                isinstance(error, Corrupt) or not _DAMAGE.search(str(error))
            ):
                raise
            with self._opening:
                self._delete(("", *_COMPANIONS))
            raise Corrupt(f"{error}; it is now deleted, so try again") from error

    def repairing(self, query: Callable[[], T]) -> T:
        """The query's result, from a new index if this one proves corrupt."""
        with contextlib.suppress(Corrupt), self.deleted_if_corrupt():
            return query()
        return query()

    def deleted_directories(self, db: sqlite3.Connection, present: Container[str] = ()) -> list[str]:
        """Those that the index still has. Catching up with one forgets it."""
        absent = [name for name in self.known_directories(db) if name not in present]
        return [name for name, stats in self.stats(absent).items() if not stats]

    def known_directories(self, db: sqlite3.Connection) -> list[str]:
        return [name for (name,) in db.execute("SELECT DISTINCT directory FROM files")]

    def connect(self) -> sqlite3.Connection:
        make_private(self._cache_dir)
        with self._opening:
            if not os.path.exists(self._path):
                # A connection to a deleted index may still have these mapped. They must not be used again.
                self._delete(_COMPANIONS)
                # Others may be able to read the directory. SQLite gives the companions this file's mode.
                with contextlib.suppress(FileExistsError):
                    os.close(os.open(self._path, os.O_CREAT | os.O_EXCL, 0o600))
            # A streamed response is read by one pool thread after another, never by two at once.
            db = sqlite3.connect(self._path, timeout=60, isolation_level=None, check_same_thread=False)
        try:
            db.execute(f"PRAGMA journal_size_limit = {_LOG_BYTES}")
            db.execute(
                f"PRAGMA wal_autocheckpoint = {_LOG_BYTES >> 14}"
            )  # in pages; each copies the busy ones
            db.execute("PRAGMA secure_delete = OFF")  # some builds write every freed page again, as zeros
            db.execute("PRAGMA synchronous = NORMAL")  # with OFF, power loss could leave wrong values
            if not db.execute("PRAGMA user_version").fetchone()[0]:
                with self._writing:
                    db.executescript(_SCHEMA)
                cleanup.note_owner(self._cache_dir, self.logdir)
        except sqlite3.Error:
            db.close()
            raise
        return db

    def _delete(self, suffixes: Iterable[str]) -> None:
        for suffix in suffixes:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._path + suffix)
