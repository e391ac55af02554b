"""`Reader`: runs and their points as pandas data frames."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from caboose._shared.guard import say
from caboose_sidecar.index.series_ids import Kind
from caboose_sidecar.query.matching import flattened, matching
from caboose_sidecar.reader.sources import LogDirectory, RemoteDaemon

if TYPE_CHECKING:
    from caboose_sidecar.report.document import Report

Globs = str | Iterable[str] | None
_RUN_COLUMNS = ("state", "step", "seconds", "attempts")
_CURVE_COLUMNS = ("tag", "step", "mean", "std", "n")
_SUMMARY_COLUMNS = ("last", "last_step", "min", "min_step", "max", "max_step", "mean")


def _pandas() -> Any:
    try:
        import pandas
    except ImportError:
        raise ImportError("Reader needs pandas: install caboose[pandas]") from None
    return pandas


def _listed(globs: Globs) -> list[str]:
    return [globs] if isinstance(globs, str) else [] if globs is None else list(globs)


def _is_none_at_all(globs: Globs, listed: list[str]) -> bool:
    """An empty list chooses nothing, where None chooses all."""
    return globs is not None and not listed


class Reader:
    """Reads a log directory, which needs no daemon, or the daemon at a URL. Each call reads anew.

    `runs` and `tags` are a name, a glob, or several. None means all.
    """

    def __init__(self, source: str | os.PathLike[str] = "runs") -> None:
        self._pandas = _pandas()
        is_url = isinstance(source, str) and source.strip().startswith(("http://", "https://"))
        self._source = RemoteDaemon(str(source)) if is_url else LogDirectory(source)

    def runs(self, runs: Globs = None, summary: str | Iterable[str] | None = None) -> Any:
        """A row for each run: its state, step, `config.*`, and the summaries of those scalar tags."""
        globs, tags = _listed(runs), _listed(summary)
        found = [] if _is_none_at_all(runs, globs) else self._source.runs(globs, tags)
        rows = [
            {key: run[key] for key in _RUN_COLUMNS} | dict(flattened(run["config"], "config."))
            for run in found
        ]
        for row, run in zip(rows, found, strict=True):
            row |= dict(flattened(run["labels"], "labels."))
            row |= dict(flattened((run["origin"] or {}).get("git") or {}, "git."))
        columns = list(dict.fromkeys([*_RUN_COLUMNS, *(key for row in rows for key in row)]))
        names = self._pandas.Index([run["name"] for run in found], name="name")
        frame = self._pandas.DataFrame(rows, names, columns)
        for column in columns:
            values = [row.get(column) for row in rows]
            # Beside a missing value pandas makes floats, which would change a long seed's last digits.
            if any(type(each) is int and abs(each) > 1 << 53 for each in values):
                frame[column] = self._pandas.Series(values, names, object)
        known, columns = sorted({tag for run in found for tag in run["summary"]}), []
        for glob in tags:
            if not (fitting := matching(known, [glob])) and found:
                say(f"none of these runs has the scalar tag {glob!r}")
            columns += fitting or [glob]
        summaries = {
            f"{tag}.{key}": self._numbers([run["summary"].get(tag, {}).get(key) for run in found], key)
            for tag in columns
            for key in _SUMMARY_COLUMNS
        }
        frame["step"] = self._numbers([run["step"] for run in found], "step")
        return frame.join(self._pandas.DataFrame(summaries, names))

    def _numbers(self, values: list[Any], key: str) -> Any:
        if key.endswith("step"):
            return self._pandas.array(values, "Int64")
        return np.array([np.nan if each is None else float(each) for each in values])

    def curves(
        self,
        runs: Globs = None,
        tags: Globs = None,
        group: Globs = None,
        bins: int = 100,
        x: str | None = None,
    ) -> Any:
        """Each group's mean curve on common steps, with the columns of `group`, tag, step, mean, std and n.

        With `x`, the column `step` has that scalar's values.
        """
        run_globs, tag_globs, keys = _listed(runs), _listed(tags), list(dict.fromkeys(_listed(group)))
        is_empty = _is_none_at_all(runs, run_globs) or _is_none_at_all(tags, tag_globs)
        found = (
            [] if is_empty else self._source.curves(run_globs, tag_globs or ["*"], group=keys, bins=bins, x=x)
        )
        if left_out := sorted({run for curve in found for run in curve["left_out"]}):
            say(f"{len(left_out)} runs, such as {left_out[0]!r}, lack a tag or the axis and are not counted")
        rows = [
            (*curve["key"].values(), curve["tag"], float(step), float(mean), float(std), n)
            for curve in found
            for step, mean, std, n in zip(
                curve["steps"], curve["mean"], curve["std"], curve["n"], strict=True
            )
        ]
        # A setting may have the name of one of the other columns.
        names = [f"group.{key}" if key in _CURVE_COLUMNS else key for key in keys]
        return self._pandas.DataFrame(rows, columns=[*names, *_CURVE_COLUMNS])

    def report(self, runs: Globs = None, tags: Globs = None, group: Globs = None) -> Report:
        """What `caboose report` writes. A notebook shows it, and its `html` is the file."""
        if not isinstance(self._source, LogDirectory):
            raise ValueError("a report is made from a log directory, not from a daemon's URL")
        globs, tag_globs = _listed(runs), _listed(tags)
        if _is_none_at_all(runs, globs) or _is_none_at_all(tags, tag_globs):
            raise ValueError("an empty list of runs or tags leaves nothing to report")
        return self._source.report(globs, tags=tag_globs, group=_listed(group))

    def scalars(self, runs: Globs = None, tags: Globs = None, history: str = "current") -> Any:
        """Every point that is not hidden, with the columns run, rank, tag, step, time and value.

        `history="all"` gives the hidden points too, and a last column with the attempt of each.
        """
        return self._points("scalars", runs, tags, history)

    def text(self, runs: Globs = None, tags: Globs = None, history: str = "current") -> Any:
        """As `scalars`. A value is a string, or a table's dict of `columns` and `rows`."""
        return self._points("text", runs, tags, history)

    def _points(self, kind: Kind, runs: Globs, tags: Globs, history: str) -> Any:
        if history not in ("current", "all"):
            raise ValueError(f"history must be 'current' or 'all', not {history!r}")
        run_globs, tag_globs = _listed(runs), _listed(tags)
        is_empty = _is_none_at_all(runs, run_globs) or _is_none_at_all(tags, tag_globs)
        parts = [] if is_empty else self._source.parts(kind, run_globs, tag_globs, history == "all")
        sizes = [len(part.steps) for part in parts]

        def repeated(names: list[str]) -> Any:
            once = self._pandas.Categorical(names)
            return self._pandas.Categorical.from_codes(np.repeat(once.codes, sizes), dtype=once.dtype)

        columns = {
            "run": repeated([part.run for part in parts]),
            "rank": np.repeat(np.array([part.rank for part in parts], np.int64), sizes),
            "tag": repeated([part.tag for part in parts]),
            "step": np.concatenate([np.empty(0, np.int64), *(part.steps for part in parts)]),
            "time": np.concatenate([np.empty(0), *(part.times for part in parts)]),
            "value": np.concatenate(
                [np.empty(0, float if kind == "scalars" else object), *(part.values for part in parts)]
            ),
        }
        if history == "all":
            columns["attempt"] = self._pandas.array(
                [each for part in parts for each in part.attempts], "Int64"
            )
        return self._pandas.DataFrame(columns, copy=False)
