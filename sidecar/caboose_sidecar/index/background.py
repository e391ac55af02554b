"""Indexing in the background, so that no query has hours to catch up on.

All of the daemon's threads share one interpreter, so this one gives way whenever another has work.
"""

from __future__ import annotations

import contextlib
import itertools
import sqlite3
import time
from collections.abc import Iterable, Iterator

from caboose_sidecar.index.backlog import backlog_of
from caboose_sidecar.index.database import Index
from caboose_sidecar.logdir import moves

_ROUND_SECONDS = 5.0
_LONGEST_ROUND_SECONDS = 60.0
_DIRECTORIES_A_SECOND = 10  # a directory costs about the same, however little it has gained
_LOOK_SECONDS = 0.5
_DIRECTORIES_A_STEP = 16
_LEAST_WORK_SECONDS = 0.005
_PROBE_SECONDS = 0.1  # on a crowded machine, a busy thread can wait nearly this long for a processor
_MOST_REST_A_WORK = 20  # so that it gets on even while ingest never pauses


def keep_warm(index: Index, written: set[str]) -> None:
    """Never returns. Another thread adds to `written` the directories that this daemon writes to."""
    next_round = time.monotonic() + _ROUND_SECONDS
    while True:
        time.sleep(_LOOK_SECONDS)
        is_due = time.monotonic() >= next_round
        if is_due:
            next_round = _next_round(written)
            moves.finish_interrupted(index.logdir)
        # The first look at older files waits for a round, unless somebody asks: the daemon is still starting.
        older_too = is_due if index.is_behind is None else index.is_behind
        if older_too or (is_due and written):
            # A query will meet the error too, and report it.
            with contextlib.suppress(OSError, sqlite3.Error):
                index.repairing(lambda: _politely(_work(index, written, older_too)))  # noqa: B023


def _next_round(written: set[str]) -> float:
    seconds = min(max(len(written) / _DIRECTORIES_A_SECOND, _ROUND_SECONDS), _LONGEST_ROUND_SECONDS)
    return time.monotonic() + seconds


def _work(index: Index, written: set[str], older_too: bool) -> Iterator[int]:
    if older_too:
        index.is_behind = False
    with contextlib.closing(index.connect()) as db:
        yield from _each(index, pop_all(written))
        if older_too:
            unread = backlog_of(db, index.listing().files).unread
            next_round = time.monotonic() + _ROUND_SECONDS
            for size in _each(index, (each.directory for each in unread)):
                yield size
                if time.monotonic() >= next_round:
                    next_round = _next_round(written)
                    yield from _each(index, pop_all(written))


def _each(index: Index, directories: Iterable[str]) -> Iterator[int]:
    waiting = iter(directories)
    while some := list(itertools.islice(waiting, _DIRECTORIES_A_STEP)):
        # Connecting anew notices an index that was deleted.
        with contextlib.closing(index.connect()) as db:
            rest = index.take_small_gains(db, some, index.stats(some))
            yield 0
            for directory in rest:
                with contextlib.suppress(OSError):  # one that cannot be read holds up no other
                    yield from index.blocks(db, [directory])


def pop_all(shared: set[str]) -> list[str]:
    """While another thread adds to it."""
    return [shared.pop() for _ in range(len(shared))]


def _others_cpu_seconds() -> float:
    return time.process_time() - time.thread_time()


def _politely(work: Iterable[object]) -> None:
    """After each piece of work, rest for as long as other threads keep using the processor."""
    began, used = time.monotonic(), _others_cpu_seconds()
    for _ in work:
        now = time.monotonic()
        if now - began < _LEAST_WORK_SECONDS:
            continue
        latest = now + (now - began) * _MOST_REST_A_WORK
        is_wanted = _others_cpu_seconds() - used > (now - began) / 100
        while is_wanted and time.monotonic() < latest:
            used = _others_cpu_seconds()
            time.sleep(_PROBE_SECONDS)
            is_wanted = _others_cpu_seconds() - used > _PROBE_SECONDS / 20
        began, used = time.monotonic(), _others_cpu_seconds()
