"""Questions about a log directory, as the HTTP API and `caboose export` ask them."""

from __future__ import annotations

import contextlib
import difflib
import heapq
from collections.abc import Iterable, Iterator, Sequence

from caboose_sidecar.store import layout, runs, series
from caboose_sidecar.store.index import Index
from caboose_sidecar.store.runs import RunReport
from caboose_sidecar.store.series import Kind, Selection, Series


class NotFound(Exception):
    def __init__(self, what: str, name: str, known: Iterable[str], where: str = "") -> None:
        self.near = _near_matches(name, list(known))
        hint = f"; near matches: {', '.join(map(repr, self.near))}" if self.near else ""
        super().__init__(f"no {what} {name[:200]!r}{where}{hint}")


def _near_matches(name: str, known: Sequence[str]) -> list[str]:
    wanted = name[:200].lower()
    letters = set(wanted)
    # `difflib` is too slow for 100,000 tags, so it sees only those with much the same letters.
    likely = heapq.nsmallest(500, known, key=lambda each: len(letters.symmetric_difference(each.lower())))
    containing = [each for each in known if wanted in each.lower()]
    return list(dict.fromkeys(difflib.get_close_matches(name[:200], likely, 5) + containing))[:5]


class RunView:
    """One run as it is now. It does not change until it is closed."""

    def __init__(self, index: Index, name: str) -> None:
        self.name = name.strip().removeprefix("./").rstrip("/")
        self.directories = layout.rank_directories(index.logdir, self.name)
        if not self.directories:
            raise NotFound("run", name, layout.run_names(index.logdir))
        self._db = index.snapshot(self.directories.values())

    def close(self) -> None:
        self._db.close()

    def __enter__(self) -> RunView:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def report(self, lost_after: float) -> RunReport:
        return runs.run_report(self._db, self.name, self.directories, lost_after)

    def tags(self, kind: Kind) -> list[str]:
        return sorted(
            {tag for each in self.directories.values() for tag in series.tags(self._db, each, kind)}
        )

    def ranks_with(self, kind: Kind, tag: str) -> list[int]:
        directories = self.directories.items()
        return [rank for rank, each in directories if series.series_id(self._db, each, kind, tag) is not None]

    def find_ranks(self, kind: Kind, tag: str, rank: int | None = None) -> list[int]:
        """The ranks that have the tag, or only `rank`. Never empty."""
        ranks = self.ranks_with(kind, tag)
        where = f" in run {self.name!r}"
        if not ranks:
            other: Kind = "text" if kind == "scalars" else "scalars"
            where += f" (it is among the run's {other})" if self.ranks_with(other, tag) else ""
            raise NotFound("scalar tag" if kind == "scalars" else "text tag", tag, self.tags(kind), where)
        if rank is not None and rank not in ranks:
            raise NotFound("tag", tag, [], f" at rank {rank}{where}; the ranks that have it are {ranks}")
        return ranks if rank is None else [rank]

    def series(self, kind: Kind, tag: str, rank: int, selection: Selection) -> Series:
        return Series(self._db, self.directories[rank], kind, tag, selection)

    def last_value(self, tag: str) -> float | None:
        ranks = self.ranks_with("scalars", tag)
        return self.series("scalars", tag, ranks[0], Selection()).last_value() if ranks else None


def each_run(index: Index, names: Iterable[str]) -> Iterator[RunView]:
    """Each view is closed when the next is asked for. A run that was deleted meanwhile is left out."""
    with contextlib.closing(index.snapshot([])):  # keeps SQLite from checkpointing at every view's close
        for name in names:
            try:
                view = RunView(index, name)
            except (NotFound, PermissionError):
                continue
            with view:
                yield view


def file_problems(index: Index) -> list[str]:
    index.forget_deleted_directories()
    with contextlib.closing(index.snapshot([])) as db:
        return runs.file_problems(db)
