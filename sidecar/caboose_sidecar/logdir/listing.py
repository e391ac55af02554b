"""Finds every directory with event files in a log directory."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePath
from typing import NamedTuple

from caboose._shared.places import ROOT_RUN
from caboose_sidecar.logdir import layout
from caboose_sidecar.logdir.patience import Patience

Stats = dict[str, os.stat_result]  # of a directory's event files, by name, in TensorBoard's order


@dataclass
class Listing:
    files: dict[str, Stats] = field(default_factory=dict)  # by directory; none is empty
    unreadable: dict[str, str] = field(default_factory=dict)  # by directory, the cause
    hung: set[str] = field(default_factory=set)

    def runs(self) -> dict[str, dict[int, str]]:
        return by_run(self.files)


def by_run(directories: Iterable[str]) -> dict[str, dict[int, str]]:
    """The runs by name, each with its ranks' directories."""
    found: dict[str, dict[int, str]] = {}
    for (run, rank), directory in sorted((layout.run_and_rank(name), name) for name in directories):
        if not layout.is_host_directory(run):
            found.setdefault(run, {})[rank] = directory
    return found


class _Link(NamedTuple):
    leads_to_a_link: bool
    name: str
    real: str
    real_parent: str


class _Entries(NamedTuple):
    files: Stats
    directories: dict[str, str]  # their paths, by name
    links: list[_Link]


def stats_of(entries: Iterable[os.DirEntry[str]]) -> Stats:
    stats = {}
    for entry in sorted(entries, key=lambda entry: entry.name):
        with contextlib.suppress(FileNotFoundError):  # deleted meanwhile
            stats[entry.name] = entry.stat()
    return stats


def _entries(paths: dict[str, str], directory: str) -> _Entries:
    path, files, found = paths[directory], [], _Entries({}, {}, [])
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(path) as entries:
        for entry in entries:
            name = f"{directory}/{layout.spelt(entry.name)}".removeprefix("./")
            if name.startswith((layout.HPARAMS_PREFIX, layout.TRASH)):
                continue
            if entry.is_dir(follow_symlinks=False):
                found.directories[name] = entry.path
            elif entry.is_symlink() and os.path.isdir(entry):
                target = os.path.normpath(os.path.join(path, os.readlink(entry)))
                found.links.append(
                    _Link(os.path.islink(target), name, os.path.realpath(entry), os.path.realpath(path))
                )
            elif layout.is_event_file(entry):
                files.append(entry)
    found.files.update(stats_of(files))
    return found


def _walk(found: Listing, level: dict[str, str], patience: Patience, seconds: float | None) -> list[_Link]:
    """Returns the links to directories that it has met."""
    links: list[_Link] = []
    while level:
        results = patience.each(level, partial(_entries, level), seconds)
        level = {}
        for directory, result in results.items():
            if isinstance(result, TimeoutError):
                found.hung.add(directory)
            elif isinstance(result, OSError):
                if directory != "lost+found":  # root's, at the top of most volumes
                    found.unreadable[directory] = result.strerror or str(result)
            else:
                level |= result.directories
                links += result.links
                if result.files:
                    found.files[directory] = result.files
    return sorted(links)  # so that an alias does not take the place of the link that it names


def listing(logdir: str, patience: Patience | None = None, seconds: float | None = None) -> Listing:
    """Links are followed, as TensorBoard does, but not to what is listed already, nor back up the tree."""
    found, patience = Listing(), patience or Patience()
    links = _walk(found, {ROOT_RUN: logdir}, patience, seconds)
    walked = {top := os.path.realpath(logdir) if links else logdir}
    for link in links:  # which grows meanwhile
        above = _with_parents(link.real_parent) | _with_parents(top)
        if link.real not in above and walked.isdisjoint(_with_parents(link.real)):
            walked.add(link.real)
            links += _walk(found, {link.name: link.real}, patience, seconds)
    return found


def _with_parents(path: str) -> set[str]:
    return {path, *map(str, PurePath(path).parents)}


def own_directories(logdir: str) -> list[str]:
    """Those with event files that Caboose can have written to."""
    _walk(found := Listing(), {ROOT_RUN: logdir}, Patience(), None)
    names = sorted(found.files)
    return [
        name
        for name in names
        if layout.is_run_name(layout.run_and_rank(name)[0]) or layout.is_host_directory(name)
    ]


def run_names(logdir: str) -> list[str]:
    return list(listing(logdir).runs())
