"""Questions about a log directory, as the HTTP API, the commands and `Reader` ask them."""

from __future__ import annotations

import contextlib
import difflib
import heapq
import re
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial

from caboose_sidecar.index import indexer
from caboose_sidecar.index.database import Index
from caboose_sidecar.index.series_ids import KINDS_OF_SERIES, Kind, series_id
from caboose_sidecar.logdir import layout
from caboose_sidecar.logdir.label_file import Given
from caboose_sidecar.query import alerts, labels, matching, profiles, runs, series
from caboose_sidecar.query.account import Account, account_of
from caboose_sidecar.query.attempts.history import History, history_of
from caboose_sidecar.query.runs import RunReport
from caboose_sidecar.query.series import Series
from caboose_sidecar.query.states import Liveness
from caboose_sidecar.query.visibility import Selection

_AS_IT_STOOD = re.compile(r"(.+)@([0-9]{1,9})", re.DOTALL)  # a run, after its attempt of that number


class NotFound(Exception):
    def __init__(self, what: str, name: str, known: Iterable[str], where: str = "") -> None:
        self.near = near_matches(name, list(known))
        hint = f"; near matches: {', '.join(map(repr, self.near))}" if self.near else ""
        super().__init__(f"no {what} {name[:200]!r}{where}{hint}")


def near_matches(name: str, known: Sequence[str]) -> list[str]:
    wanted = name[:200].lower()
    letters = set(wanted)
    # `difflib` is too slow for 100,000 tags, so it sees only those with much the same letters.
    likely = heapq.nsmallest(500, known, key=lambda each: len(letters.symmetric_difference(each.lower())))
    containing = [each for each in known if wanted in each.lower()]
    return list(dict.fromkeys(difflib.get_close_matches(name[:200], likely, 5) + containing))[:5]


def find_run(index: Index, name: str) -> tuple[str, dict[int, str]]:
    """Its proper name, which may be `NAME@N`, and its ranks' directories."""
    exact = layout.spelt(name)  # comes first, as another logger's directory can end in a space
    cleaned = exact.strip().removeprefix("./").rstrip("/")
    spellings = [(exact, ""), (cleaned, "")]
    if earlier := _AS_IT_STOOD.fullmatch(cleaned):
        spellings.append((earlier[1].rstrip("/"), f"@{int(earlier[2])}"))
    for run, ending in spellings:
        look = partial(layout.rank_directories, index.logdir, run)
        if directories := index.patience.one(run, look, index.patient_seconds):
            return run + ending, directories
    raise NotFound("run", spellings[-1][0] if earlier else exact, index.listing().runs())


def matching_runs(known: Mapping[str, dict[int, str]], globs: Sequence[str]) -> dict[str, dict[int, str]]:
    """By name, with their ranks' directories. A glob that fits no name as it is may end in `@N`."""
    chosen = {name: known[name] for name in matching.matching(known, globs)}
    for glob in globs:
        if (earlier := _AS_IT_STOOD.fullmatch(glob.strip())) and not matching.matching(known, [glob]):
            names = matching.matching(known, [earlier[1]])
            chosen |= {f"{name}@{int(earlier[2])}": known[name] for name in names}
    return dict(sorted(chosen.items()))


def run_of(directories: Mapping[int, str]) -> str:
    return layout.run_and_rank(next(iter(directories.values())))[0]


class RunView:
    """One run as it is now, or as `NAME@N` stood. It does not change until it is closed."""

    def __init__(self, index: Index, name: str) -> None:
        self.name, self.directories = find_run(index, name)
        self._given: Sequence[Given] = labels.given_to(index, [self.run]).get(self.run, ())
        self._db = index.snapshot(self.directories.values())
        try:
            self.check_attempt(self.until)
        except BaseException:
            self.close()
            raise

    @classmethod
    def within(
        cls, snapshot: sqlite3.Connection, name: str, directories: dict[int, str], given: Sequence[Given] = ()
    ) -> RunView:
        """For a caller that has brought many runs up to date at once, and closes the snapshot itself."""
        view = cls.__new__(cls)
        view.name, view.directories, view._db, view._given = name, directories, snapshot, given
        return view

    def close(self) -> None:
        self._db.close()

    def end_snapshot(self) -> None:
        """For a long answer, once its series are pinned. An open snapshot makes the index's log grow."""
        self._db.rollback()

    def __enter__(self) -> RunView:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def run(self) -> str:
        """Its name without `@N`."""
        return run_of(self.directories)

    @property
    def until(self) -> int | None:
        """The N of `NAME@N`."""
        return None if self.name == self.run else int(self.name.rpartition("@")[2])

    @cached_property
    def history(self) -> History:
        return history_of(self._db, self.directories, self.until)

    def check_attempt(self, number: int | None) -> None:
        if number is not None and not 0 < number <= (count := len(self.history.attempts)):
            has = f"{count}" if number else "them from 1"
            raise NotFound("attempt", str(number), [], f" in run {self.run!r}, which has {has}")

    def as_it_stood(self, number: int) -> RunView:
        """It shares this view's snapshot, so do not close it."""
        return RunView.within(self._db, f"{self.run}@{number}", self.directories, self._given)

    def report(self, liveness: Liveness) -> RunReport:
        return runs.run_report(self.name, self.history, liveness, self._given)

    def account(self, liveness: Liveness) -> Account | None:
        return account_of(self._db, self.history, liveness)

    def profile(self, rank: int | None = None) -> profiles.ProfileTree:
        for each in sorted(self.directories) if rank is None else [rank]:
            if found := profiles.tree_of(self._db, self.history, self.name, each):
                return found
        where = "" if rank is None else f" at rank {rank}"
        why = "they take a few seconds of its latest attempt, with a daemon running"
        raise NotFound("stacks of run", self.name, [], f"{where}: {why}")

    def size(self) -> int:
        """The bytes of its event files."""
        known = (indexer.known_files(self._db, each) for each in self.directories.values())
        return sum(file.position + file.tail for files in known for file in files.values())

    def latest_alerts(self, limit: int) -> list[alerts.AlertReport]:
        return alerts.newest(self._db, self.directories.values(), limit, self.until)

    def tags(self, kind: Kind, hidden_too: bool = False) -> list[str]:
        """Unless `hidden_too`, without those that the run had only before it started over."""
        found: set[str] = set()
        for rank, directory in self.directories.items():
            among = (self.history.streams if hidden_too else self.history.shown_streams)[rank]
            is_all = len(among) == len(self.history.known[rank])
            found.update(series.tags(self._db, directory, kind, None if is_all else among))
        return sorted(found)

    def ranks_with(self, kind: Kind, tag: str) -> list[int]:
        directories = self.directories.items()
        return [rank for rank, each in directories if series_id(self._db, each, kind, tag) is not None]

    def find_ranks(self, kind: Kind, tag: str, rank: int | None = None) -> list[int]:
        """The ranks that have the tag, or only `rank`. Never empty."""
        ranks = self.ranks_with(kind, tag)
        where = f" in run {self.name!r}"
        if not ranks:
            other = next((each for each in KINDS_OF_SERIES if self.ranks_with(each, tag)), None)
            where += f" (it is among the run's {other})" if other else ""
            raise NotFound(f"{kind.removesuffix('s')} tag", tag, self.tags(kind), where)
        if rank is not None and rank not in ranks:
            raise NotFound("tag", tag, [], f" at rank {rank}{where}; the ranks that have it are {ranks}")
        return ranks if rank is None else [rank]

    def series(self, kind: Kind, tag: str, rank: int, selection: Selection) -> Series:
        self.check_attempt(selection.attempt)
        return Series(self._db, self.history, rank, kind, tag, selection)

    def axis(self, tag: str, rank: int, selection: Selection) -> Series:
        """A scalar to draw that rank's points against. Its value may be from before the first of them."""
        ranks = self.find_ranks("scalars", tag)
        whole = Selection(end=selection.end, hidden_too=selection.hidden_too, attempt=selection.attempt)
        return self.series("scalars", tag, rank if rank in ranks else ranks[0], whole)

    def main_series(self, tag: str) -> Series | None:
        """That of the lowest rank that has the scalar as a result of the run's present settings."""
        found = self._main_series(tag)
        return found if found and (found.last_attempt or 0) >= self.history.results_since else None

    def _main_series(self, tag: str) -> Series | None:
        found = None
        for rank in self.ranks_with("scalars", tag):
            if (number := (each := self.series("scalars", tag, rank, Selection())).last_attempt) is not None:
                if number >= self.history.results_since:
                    return each
                found = found or each
        return found

    def earlier_results(self, tags: Iterable[str] | None = None) -> dict[str, int]:
        """The scalars that show but were logged under other settings, each with its attempt's number."""
        since = self.history.results_since
        wanted = () if not since else self.tags("scalars") if tags is None else tags
        series = ((tag, self._main_series(tag)) for tag in wanted)
        numbers = ((tag, each.last_attempt or 0) for tag, each in series if each)
        return {tag: number for tag, number in numbers if number < since}

    def last_value(self, tag: str) -> float | None:
        return found.last_value() if (found := self.main_series(tag)) else None


def each_run(index: Index, chosen: Mapping[str, dict[int, str]], hurried: bool = False) -> Iterator[RunView]:
    """Of these runs with their ranks' directories. A run that was deleted meanwhile is left out.

    Each view ends when the next is asked for.
    """
    with contextlib.closing(index.connect()) as db:
        stats = index.stats(directory for ranks in chosen.values() for directory in ranks.values())
        given = labels.given_to(index, map(run_of, chosen.values()))
        for name, directories in chosen.items():
            present = {rank: each for rank, each in directories.items() if stats.get(each) != {}}
            with contextlib.suppress(PermissionError):
                index.renew(db, present.values(), hurried, stats)
            view = RunView.within(db, name, present, given.get(run_of(directories), ()))
            if present and (view.until is None or 0 < view.until <= len(view.history.attempts)):
                yield view


def file_problems(index: Index) -> list[str]:
    with contextlib.closing(index.connect()) as db:
        index.renew(db, index.deleted_directories(db), hurried=True)
        return indexer.file_problems(db)
