"""The two places that a `Reader` reads from. Both answer in the HTTP API's terms."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
import numpy as np

from caboose._shared import places
from caboose_sidecar.discovery import requests
from caboose_sidecar.discovery.left_journals import deliver_left_journals
from caboose_sidecar.errors import Refusal
from caboose_sidecar.index.database import Index
from caboose_sidecar.index.series_ids import Kind
from caboose_sidecar.logdir import moves
from caboose_sidecar.query import curves, listed_runs, study
from caboose_sidecar.query.catalog import NotFound
from caboose_sidecar.query.matching import matching
from caboose_sidecar.query.states import Liveness
from caboose_sidecar.query.whole_series import Part, parts_of

if TYPE_CHECKING:
    from caboose_sidecar.report.document import Report

T = TypeVar("T")


def _objects(values: Sequence[Any]) -> Any:
    return np.fromiter(values, object, len(values))


class LogDirectory:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        cache = os.environ.get("CABOOSE_CACHE_DIR", "").strip() or f"{places.state_directory()}/cache"
        self._index = Index(logdir := places.real_path(path), places.real_path(cache))
        moves.finish_interrupted(logdir)
        self._spool = places.real_path(os.environ.get("CABOOSE_SPOOL", "").strip() or places.default_spool())
        deliver_left_journals(self._index, self._spool)
        if not os.path.isdir(logdir):
            raise FileNotFoundError(f"there is no log directory {logdir}")
        self._list_runs = partial(listed_runs.list_runs, self._index, Liveness(), False)

    def runs(self, globs: Sequence[str], summary: Sequence[str]) -> list[dict[str, Any]]:
        def read() -> list[listed_runs.ListedRun]:
            chosen = listed_runs.chosen_runs(self._index, globs)
            return study.study(self._index, self._list_runs, chosen, study.Question(summary)).runs

        return self._answer(read)

    def curves(self, match: Sequence[str], tag: Sequence[str], **how: Any) -> list[dict[str, Any]]:
        def read() -> list[curves.Curve]:
            chosen = listed_runs.chosen_runs(self._index, match)
            return curves.curves(
                self._index, self._list_runs(chosen, listed_runs.Wanted()), chosen, tag, **how
            )

        return self._answer(read)

    def report(self, globs: Sequence[str], **asked: Any) -> Report:
        from caboose_sidecar.report import answers, document

        def read() -> answers.Contents:
            chosen = listed_runs.chosen_runs(self._index, globs)
            return answers.contents(self._index, chosen, answers.Question(**asked))

        try:
            return document.Report(self._read(read))
        except (NotFound, Refusal) as error:
            raise ValueError(str(error)) from None

    def _answer(self, read: Callable[[], object]) -> list[dict[str, Any]]:
        try:
            return list(msgspec.json.decode(msgspec.json.encode(self._read(read))))
        except NotFound as error:
            raise ValueError(str(error)) from None

    def parts(self, kind: Kind, runs: Sequence[str], tags: Sequence[str], hidden_too: bool) -> list[Part]:
        return self._read(lambda: list(self._parts(kind, runs, tags, hidden_too)))

    def _read(self, read: Callable[[], T]) -> T:
        deliver_left_journals(self._index, self._spool)
        return self._index.repairing(read)

    def _parts(
        self, kind: Kind, runs: Sequence[str], tags: Sequence[str], hidden_too: bool
    ) -> Iterator[Part]:
        for view in listed_runs.views(self._index, listed_runs.chosen_runs(self._index, runs)):
            for part in parts_of(view, kind, matching(view.tags(kind, hidden_too), tags), hidden_too):
                yield part if kind == "scalars" else _decoded(part)


def _decoded(part: Part) -> Part:
    return part._replace(values=_objects([msgspec.json.decode(text) for text in part.values]))


class RemoteDaemon:
    def __init__(self, url: str) -> None:
        self._url = re.sub(r"/(status/?)?$", "", url.strip())  # a trainer prints the address of /status

    def _get(self, what: str, **query: object) -> Any:
        """None if the run, or that part of it, is not there."""
        try:
            code, answer = requests.fetch(self._url, f"/api/v1/{what}", **query)
        except Refusal as error:
            raise ConnectionError(str(error)) from None
        is_absent = code == HTTPStatus.NOT_FOUND and "near" in answer
        if is_absent and "run" in query:
            return None
        if is_absent or code == HTTPStatus.UNPROCESSABLE_ENTITY:
            raise ValueError(answer["detail"])
        if code != HTTPStatus.OK:
            raise ConnectionError(f"{self._url} answers {code}: {answer}")
        return answer

    def runs(self, globs: Sequence[str], summary: Sequence[str]) -> list[dict[str, Any]]:
        found, after = [], ""
        while after is not None:
            page = self._get("runs", match=globs, summary=summary, after=after)
            found += page["runs"]
            after = page["next"]
        return found

    def curves(self, match: Sequence[str], tag: Sequence[str], **how: Any) -> list[dict[str, Any]]:
        given = {name: value for name, value in how.items() if value is not None}
        return list(self._get("curves", match=match, tag=tag, **given)["curves"])

    def parts(self, kind: Kind, runs: Sequence[str], tags: Sequence[str], hidden_too: bool) -> list[Part]:
        found, history = [], "all" if hidden_too else "current"
        for run in (each["name"] for each in self.runs(runs, ())):
            known = self._get("tags", run=run, history=history) or {kind: []}
            for tag in matching(known[kind], tags):
                for rank in known["ranks"]:
                    series = self._get(kind, run=run, tag=tag, rank=rank, history=history)
                    if series and series["steps"]:
                        values = _objects(series["values"])
                        values = values.astype(float) if kind == "scalars" else values
                        columns = np.array(series["steps"]), np.array(series["times"]), values
                        found.append(Part(run, rank, tag, *columns, series.get("attempts", [])))
        return found
