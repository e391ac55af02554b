"""Which files are a run's own, and their places in the trash.

The trash has a folder for each `caboose rm`, named by its time, in which the files keep their paths.
TensorBoard reads any file with `tfevents` in its name, so that word is escaped as in a URL.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

from caboose._shared.places import ROOT_RUN
from caboose_sidecar.logdir import label_file, layout
from caboose_sidecar.logdir.moves import DELETED, Move


class Removed(NamedTuple):
    folder: str
    run: str
    way_back: list[Move]


def files_of(logdir: str, run: str) -> list[str]:
    """Its ranks' event files and its labels, relative to the log directory."""
    ranks = layout.rank_directories(logdir, run).values()
    paths = [entry.path for each in ranks for entry in layout.event_files(layout.path_of(logdir, each))]
    if os.path.lexists(labels := os.path.join(layout.path_of(logdir, run), label_file.NAME)):
        paths.append(labels)
    return [os.path.relpath(path, logdir) for path in paths]


def way_in(files: Iterable[str], forever: bool) -> list[Move]:
    folder = DELETED if forever else f"{layout.TRASH}/{datetime.now(timezone.utc):%Y%m%dT%H%M%S.%f}"
    return [
        (file, f"{folder}/" + file.replace("%", "%25").replace("tfevents", "tf%65vents")) for file in files
    ]


def contents(logdir: str) -> list[Removed]:
    """The oldest first."""
    found = []
    for folder in sorted(Path(logdir, layout.TRASH).glob("[0-9]*")):
        runs: dict[str, list[Move]] = {}
        for path in sorted(path for path in folder.rglob("*") if path.is_file()):
            file = str(path.relative_to(folder)).replace("tf%65vents", "tfevents").replace("%25", "%")
            run, _ = layout.run_and_rank(layout.spelt(os.path.dirname(file)) or ROOT_RUN)
            runs.setdefault(run, []).append((str(path.relative_to(logdir)), file))
        found += [Removed(folder.name, run, way_back) for run, way_back in runs.items()]
    return found
