"""What the commands that read a log directory share. None of them needs a daemon."""

from __future__ import annotations

import contextlib
import json
import os
import sqlite3
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import click
import msgspec
from tqdm import tqdm

from caboose import __version__
from caboose._shared.guard import say
from caboose._shared.places import HARDWARE_DIRECTORY
from caboose_sidecar.commands import tables
from caboose_sidecar.discovery.left_journals import deliver_left_journals
from caboose_sidecar.errors import Refusal
from caboose_sidecar.index import indexer
from caboose_sidecar.index.backlog import backlog_of
from caboose_sidecar.index.database import Index
from caboose_sidecar.logdir import layout, moves
from caboose_sidecar.query import catalog, remembered
from caboose_sidecar.query.catalog import NotFound, RunView
from caboose_sidecar.query.overview import Overviews, directory_problems
from caboose_sidecar.query.states import LIVE_STATES, Liveness
from caboose_sidecar.query.study import Lister


@contextlib.contextmanager
def opened(logdir: str, cache_dir: str, spool: str) -> Iterator[Index]:
    moves.finish_interrupted(logdir)
    deliver_left_journals(index := Index(logdir, cache_dir), spool)
    if not os.path.isdir(logdir):
        raise Refusal(f"there is no log directory {logdir}")
    try:
        yield index
    except NotFound as error:
        raise Refusal(str(error)) from None
    except sqlite3.Error as error:
        raise Refusal(f"cannot use the index in {cache_dir}: {error}") from None


def as_name(index: Index, typed: str) -> str:
    """A shell completes a run's path, with the log directory before it."""
    path = os.path.abspath(typed)
    is_path = path.startswith(f"{index.logdir}/") and not os.path.exists(
        os.path.join(index.logdir, typed.lstrip("/"))
    )
    return os.path.relpath(path, index.logdir) if is_path and os.getcwd() != index.logdir else typed


def find_runs(index: Index, globs: Sequence[str]) -> dict[str, dict[int, str]]:
    """With their ranks' directories. With no glob, all. Raises NotFound for one that fits no run."""
    chosen: dict[str, dict[int, str]] = {}
    known = None
    for glob in [as_name(index, each) for each in globs] or ["*"]:
        if glob == HARDWARE_DIRECTORY and globs[1:]:  # a shell puts it among runs/*
            continue
        found = {}
        with contextlib.suppress(NotFound):
            if globs and not set(glob) & set("*?"):  # a name needs no walk through the log directory
                found = dict([catalog.find_run(index, glob)])
        for name in (name for name in found if "@" in name):
            RunView(index, name).close()  # which refuses an attempt that the run has not had
        if not found:
            if known is None:
                known = (listing := index.listing()).runs()
                for problem in directory_problems(listing):
                    say(problem)
            if not (found := catalog.matching_runs(known, [glob] if globs else [])) and globs:
                raise NotFound("run", glob, known)
        chosen |= found
    return chosen


def name_unread(index: Index, chosen: dict[str, dict[int, str]]) -> None:
    """Once they are indexed. Else they would pass for runs that have logged nothing."""
    with contextlib.closing(index.connect()) as db:
        causes = indexer.unread_directories(db)
    unread = [
        f"{each} ({causes[each]})" for own in chosen.values() for each in own.values() if each in causes
    ]
    if unread:
        say(f"not read in full: {tables.some(unread)}")


def is_run_path(index: Index, typed: str) -> bool:
    return as_name(index, typed) != typed and os.path.lexists(typed)


def whole_runs(index: Index, globs: Sequence[str]) -> dict[str, dict[int, str]]:
    """As `find_runs`, for a command that changes them."""
    chosen = find_runs(index, globs)
    for name, directories in chosen.items():
        if name != (run := catalog.run_of(directories)):
            raise Refusal(f"{name!r} is one attempt, and only the whole run {run!r} can be changed")
        if layout.is_host_directory(name):
            raise Refusal(f"{name!r} has a host's readings, and is no run")
    return chosen


def one_run(index: Index, typed: str) -> RunView:
    (name, directories), *others = find_runs(index, [typed]).items()
    if others:
        raise Refusal(f"{typed!r} fits {len(others) + 1} runs, such as {name!r} and {others[0][0]!r}")
    index.repairing(lambda: catch_up(index, directories.values()))
    return RunView(index, name)


def latest_run(index: Index) -> str:
    """The live run that started last, or failing that the one that was seen last."""
    runs = index.repairing(lambda: Overviews(index).overview({}, Liveness()))
    if runs.indexing:
        catch_up(index, index.listing().files)
        runs = Overviews(index).overview({}, Liveness())
    if not runs.runs:
        raise Refusal(f"there is no run in {index.logdir}")
    live = [each for each in runs.runs if each.state in LIVE_STATES]
    return max(live, key=lambda each: each.ranks[0].started, default=runs.runs[0]).name


def catch_up(index: Index, directories: Iterable[str]) -> None:
    """With a progress bar, if there is much to read and someone to see it."""
    files = index.stats(directories)
    with contextlib.closing(index.connect()) as db:
        unread = backlog_of(db, files).unread
        total = sum(each.size for each in unread)
        hidden = not (total and sys.stderr.isatty())
        with tqdm(
            desc="Indexing", total=total, unit="B", unit_scale=True, leave=False, disable=hidden
        ) as bar:
            for size in index.blocks(db, (each.directory for each in unread)):
                bar.update(size)


def lister(index: Index) -> Lister:
    return partial(remembered.list_runs, index, __version__, partial(catch_up, index))


def print_json(answer: object) -> None:
    """As ASCII, which leaves a terminal nothing to act on."""
    click.echo(json.dumps(msgspec.to_builtins(answer), indent=2))
