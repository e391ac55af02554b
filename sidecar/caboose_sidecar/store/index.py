"""The index: a disposable SQLite cache of one log directory, on local disk.

All its state is in the database, so the daemon's threads and `caboose export` can share it, and deleting
it at any time costs only the work of reading the event files again.
"""

from __future__ import annotations

import contextlib
import os
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from caboose._places import digest, make_private
from caboose_sidecar.store import indexer, layout, stamp

T = TypeVar("T")

# Part of the file's name: an upgrade starts a new index, and so reads the events that were refused before.
_VERSION = f"3.{stamp.VERSION}"
_SCHEMA = """
PRAGMA page_size = 16384;
PRAGMA journal_mode = WAL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS files (
    directory TEXT, name BLOB, position INTEGER, last_bytes BLOB, signature TEXT,
    damaged INTEGER, refusal TEXT, read_error TEXT, PRIMARY KEY (directory, name));
CREATE TABLE IF NOT EXISTS streams (
    directory TEXT, stream TEXT, summary BLOB, PRIMARY KEY (directory, stream));
CREATE TABLE IF NOT EXISTS series (
    id INTEGER PRIMARY KEY AUTOINCREMENT, directory TEXT, kind TEXT, tag TEXT, UNIQUE (directory, kind, tag));
CREATE TABLE IF NOT EXISTS chunks (
    id INTEGER PRIMARY KEY, series INTEGER, stream TEXT, flags INTEGER, count INTEGER,
    low_step INTEGER, low_time REAL, high_step INTEGER, first_step INTEGER, first_time REAL, points BLOB);
CREATE INDEX IF NOT EXISTS chunks_of_series ON chunks (series, stream, flags);
CREATE TABLE IF NOT EXISTS texts (
    id INTEGER PRIMARY KEY, series INTEGER, stream TEXT, flags INTEGER, step INTEGER, time REAL, value BLOB);
CREATE INDEX IF NOT EXISTS texts_of_series ON texts (series, step, time, stream, flags);
CREATE TABLE IF NOT EXISTS alerts (directory TEXT, time REAL, kind TEXT, record BLOB);
CREATE INDEX IF NOT EXISTS alerts_by_time ON alerts (time, directory);
PRAGMA user_version = 1;
COMMIT;
"""


class Corrupt(sqlite3.DatabaseError):
    """The index was damaged, and has been deleted."""


class Index:
    def __init__(self, logdir: str, cache_dir: str) -> None:
        self.logdir = logdir
        self._cache_dir = cache_dir
        self._path = os.path.join(cache_dir, f"{digest(logdir)}.v{_VERSION}.sqlite")
        self._writing = threading.Lock()  # fairer among threads than SQLite's sleep and retry

    def catch_up(self, directories: Iterable[str]) -> None:
        self.snapshot(directories).close()

    def snapshot(self, directories: Iterable[str]) -> sqlite3.Connection:
        """A view that stays the same until it is closed, with all that these directories now hold."""
        db = self._connect()  # one connection for both, as the file may be deleted between them
        try:
            for directory in directories:
                indexer.catch_up(db, self._writing, self.logdir, directory)
            db.execute("BEGIN")
            db.execute("SELECT 1 FROM files LIMIT 1").fetchall()  # a snapshot begins at its first read
        except BaseException:
            db.close()
            raise
        return db

    @contextlib.contextmanager
    def deleted_if_corrupt(self) -> Iterator[None]:
        """Raises Corrupt. Any read can be the first to touch a damaged page, so this goes round them all."""
        try:
            yield
        except sqlite3.DatabaseError as error:
            if type(error) is not sqlite3.DatabaseError:  # its subclasses do not mean corruption
                raise
            self._delete()
            raise Corrupt(f"{error}; it is now deleted, so try again") from error

    def repairing(self, query: Callable[[], T]) -> T:
        """The query's result, from a new index if this one proves corrupt."""
        with contextlib.suppress(Corrupt), self.deleted_if_corrupt():
            return query()
        return query()

    def forget_deleted_directories(self) -> None:
        with contextlib.closing(self._connect()) as db:
            known = [name for (name,) in db.execute("SELECT DISTINCT directory FROM files")]
        self.catch_up(name for name in known if not layout.event_files(os.path.join(self.logdir, name)))

    def _connect(self) -> sqlite3.Connection:
        make_private(self._cache_dir)
        # A streamed response is read by one pool thread after another, never by two at once.
        db = sqlite3.connect(self._path, timeout=60, isolation_level=None, check_same_thread=False)
        try:
            db.execute("PRAGMA synchronous = NORMAL")  # with OFF, power loss could leave wrong values
            if not db.execute("PRAGMA user_version").fetchone()[0]:
                with self._writing:
                    db.executescript(_SCHEMA)
        except sqlite3.Error:
            db.close()
            raise
        return db

    def _delete(self) -> None:
        for suffix in ("", "-wal", "-shm"):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._path + suffix)
