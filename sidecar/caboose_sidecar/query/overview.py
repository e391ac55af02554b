"""The live and recent runs of a whole log directory, at once, however much of it is still to be indexed."""

from __future__ import annotations

import contextlib
import heapq
import sqlite3
import time
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass

from caboose._shared.places import ROOT_RUN
from caboose_sidecar.index import indexer
from caboose_sidecar.index.backlog import Unread, backlog_of
from caboose_sidecar.index.database import Index
from caboose_sidecar.logdir import layout
from caboose_sidecar.logdir.listing import Listing, Stats, by_run
from caboose_sidecar.query import alerts, labels, runs
from caboose_sidecar.query.advances import Advances
from caboose_sidecar.query.alerts import AlertReport
from caboose_sidecar.query.attempts.history import history_of
from caboose_sidecar.query.runs import RunReport
from caboose_sidecar.query.states import LIVE_STATES, Liveness

_RECENT_RUNS = 10
_RECENT_ALERTS = 20
_MOST_UNREADABLE = 20
_FEW_DIRECTORIES = 200
_RESTS_A_LOOK = 30  # so that walking takes a thirtieth of the time at most
_LONGEST_REST_SECONDS = 30.0
# What one look reads of runs that are not live. In bytes and not in time, so that load changes no answer.
_BUDGET_BYTES = 8 << 20
_BYTES_A_DIRECTORY = 64 << 10  # take as long to index as a directory takes to open
_MOST_NEW_AND_LIVE = 16  # directories that other daemons write, which one look reads beyond its budget


@dataclass
class Indexing:
    done_bytes: int
    total_bytes: int


@dataclass
class Overview:
    runs: list[RunReport]
    alerts: list[AlertReport]
    problems: list[str]
    indexing: Indexing | None  # while it is set, runs may be missing


@dataclass
class _Look:
    """What a look at the whole log directory has found."""

    runs: dict[str, dict[int, str]]  # without those that are only partly indexed
    directories: list[str]
    problems: list[str]
    indexing: Indexing | None
    holds_until: float
    shown: Sequence[str] = ()  # the runs of the last answer
    updated_at: float = 0.0


class Overviews:
    """A large log directory is not walked for every answer. In between, only changing runs are read."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._last: _Look | None = None

    def overview(
        self, written_at: Mapping[str, float], liveness: Liveness, advances: Advances | None = None
    ) -> Overview:
        """`written_at` has the monotonic time at which this daemon last had each directory open."""
        index, began = self._index, time.monotonic()
        with contextlib.closing(index.connect()) as db:
            known = {
                name: streams
                for name, streams in (advances or {}).items()
                if all(each.follows_index(db, name) for each in streams.values())
            }
            look = self._last
            written = {name: at for name, at in written_at.items() if look and at >= look.updated_at}
            ended = sum(at < began for at in written.values())
            if look and began < look.holds_until and ended <= _FEW_DIRECTORIES:
                names = self._update(db, look, list(written), known)
            else:
                look = self._look(db, {name for name, at in written_at.items() if at >= began}, known)
                names = list(look.runs)
            histories = ((name, history_of(db, look.runs[name])) for name in names)
            given = labels.given_to(index, names)
            reports = (
                runs.run_report(name, each, liveness, given.get(name, ()), known)
                for name, each in histories
                if not each.is_withdrawn
            )
            shown = _live_and_recent(reports)
            look.shown, look.updated_at, self._last = [run.name for run in shown], began, look
            of_runs = alerts.newest(db, look.directories, _RECENT_ALERTS)
            stuck = [
                f"{name} is slow or hung: it has not answered for {seconds:.0f} s"
                for name, seconds in index.patience.stuck().items()
            ]
            return Overview(shown, of_runs, look.problems + stuck, look.indexing)

    def _look(self, db: sqlite3.Connection, written_to: Collection[str], known: Container[str]) -> _Look:
        """The `known` directories need not be read."""
        index, began = self._index, time.monotonic()
        listing = index.listing()
        backlog = backlog_of(db, listing.files)
        unread = [each for each in backlog.unread if each.directory not in known]
        left, unknown = _read_some(index, db, unread, written_to, listing.files)
        index.is_behind = bool(left)
        directories = directories_of(index, db, listing)
        index.renew(db, backlog.worth_a_retry + index.deleted_directories(db, set(directories)), hurried=True)
        done, now = backlog.total_bytes - sum(each.size for each in left), time.monotonic()
        is_large = len(directories) > _FEW_DIRECTORIES and not left
        return _Look(
            # A run that is only partly indexed is left out: its goodbye may be in the other part.
            {
                name: ranks
                for name, ranks in by_run(directories).items()
                if unknown.isdisjoint(ranks.values())
            },
            directories,
            indexer.file_problems(db) + directory_problems(listing),
            Indexing(done, backlog.total_bytes) if left else None,
            holds_until=now + min(_RESTS_A_LOOK * (now - began), _LONGEST_REST_SECONDS) if is_large else 0.0,
        )

    def _update(
        self, db: sqlite3.Connection, look: _Look, written: list[str], known: Container[str]
    ) -> list[str]:
        """Catch up with the runs that were shown or written to, and return their names."""
        for name, ranks in (new := by_run(written)).items():
            look.runs[name] = dict(sorted({**look.runs.get(name, {}), **ranks}.items()))
        look.directories = list(dict.fromkeys([*look.directories, *written])) if written else look.directories
        names = list(dict.fromkeys([*look.shown, *new]))
        directories = [
            layout.host_directory(),
            *(each for name in names for each in look.runs[name].values() if each not in known),
        ]
        stats = self._index.stats(directories)
        self._index.renew(db, directories, hurried=True, stats=stats)
        return [name for name in names if any(stats.get(each) != {} for each in look.runs[name].values())]


def directories_of(index: Index, db: sqlite3.Connection, listing: Listing) -> list[str]:
    """Those of the listing, and those that the index knows inside the ones that hang."""
    inside = tuple("" if name == ROOT_RUN else f"{name}/" for name in listing.hung)
    known = index.known_directories(db) if inside else []
    return list(dict.fromkeys([*listing.files, *(name for name in known if f"{name}/".startswith(inside))]))


def directory_problems(listing: Listing) -> list[str]:
    unreadable = sorted(listing.unreadable.items())[:_MOST_UNREADABLE]
    return [f"cannot look for runs in {directory}: {cause}" for directory, cause in unreadable]


def _read_some(
    index: Index,
    db: sqlite3.Connection,
    unread: list[Unread],
    written_to: Collection[str],
    files: Mapping[str, Stats],
) -> tuple[list[Unread], set[str]]:
    """Returns what is left, and the directories among that whose state is not known."""
    active = [each.directory for each in unread if each.modified_by_caboose >= index.opened_at]
    live = {layout.run_and_rank(directory)[0] for directory in (*written_to, *active)}
    # A host's directory is always live, and can be months long.
    live = {run for run in live if not layout.is_host_directory(run)}
    left, unknown, budget = [], set(), _BUDGET_BYTES
    whole, of_live, room = [], [], _MOST_NEW_AND_LIVE
    for each in unread:
        # A little growth is free, or the runs of a large live sweep would come and go.
        cost = each.size + _BYTES_A_DIRECTORY if each.is_new or each.size > _BYTES_A_DIRECTORY else 0
        takes_room = each.is_new and each.directory not in written_to
        if cost <= budget:
            budget -= cost
            whole.append(each.directory)
        elif room >= takes_room and layout.run_and_rank(each.directory)[0] in live:
            room -= takes_room
            of_live.append(each)
        else:
            left.append(each)
            unknown.add(each.directory)
    index.catch_up(db, whole, files, hurried=True)
    rest = set(index.take_small_gains(db, [each.directory for each in of_live], files))
    for each in (each for each in of_live if each.directory in rest):
        # A live run's state is all in Caboose's files, however much another logger left before them.
        read = sum(index.blocks(db, [each.directory], layout.is_caboose_file, hurried=True))
        if read < each.size:
            left.append(each._replace(size=each.size - read))
    return left, unknown


def _live_and_recent(reports: Iterator[RunReport]) -> list[RunReport]:
    live = []

    def others() -> Iterator[RunReport]:
        for run in reports:
            if any(rank.state in LIVE_STATES for rank in run.ranks):
                live.append(run)
            else:
                yield run

    recent = heapq.nsmallest(_RECENT_RUNS, others(), key=_age)  # which holds no more than that
    return sorted(live, key=_age) + recent


def _age(run: RunReport) -> float:
    return -(run.last_seen or 0)
