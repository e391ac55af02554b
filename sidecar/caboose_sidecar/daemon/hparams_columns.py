"""Tells TensorBoard's HParams tab which columns to show. Left alone, it fills them with hardware readings.

TensorBoard takes one list for a whole log directory, and keeps the first that it reads under a name. So the
list has every run's settings and tags, and each new version has a directory of its own.
"""

from __future__ import annotations

import contextlib
import glob
import hashlib
import os
import shutil
import sqlite3
import threading
import time
from collections import defaultdict

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.hparams import api_pb2, plugin_data_pb2

from caboose_sidecar.events import framing, other_events
from caboose_sidecar.events.kinds.config import add_hparams_data, hparams_of
from caboose_sidecar.index.database import Index
from caboose_sidecar.logdir import layout
from caboose_sidecar.query import series
from caboose_sidecar.query.attempts.openings import streams_of
from caboose_sidecar.readings import DAEMON_TAGS

_REST_SECONDS = 5.0
_RESTS_A_LOOK = 100
_END_SECONDS = 2.0
_MOST_VALUES = 100  # that a setting's filter offers
_TYPES = {bool: api_pb2.DATA_TYPE_BOOL, float: api_pb2.DATA_TYPE_FLOAT64, str: api_pb2.DATA_TYPE_STRING}


def _columns(index: Index) -> bytes | None:
    """None leaves them to TensorBoard, as for other loggers' runs, which may have a list of their own."""
    listing = index.listing()
    directories = [ranks[0] for ranks in listing.runs().values() if 0 in ranks]
    settings: defaultdict[str, set[tuple[type, bool | float | str]]] = defaultdict(set)
    tags: set[str] = set()
    if not all(layout.is_caboose_file(name) for each in directories for name in listing.files[each]):
        return None
    with contextlib.closing(index.snapshot(directories, hurried=True)) as db:
        for directory in directories:
            tags.update(
                tag for tag in series.tags(db, directory, "scalars") if not tag.startswith(DAEMON_TAGS)
            )
            for stream in streams_of(db, directory).values():
                for name, value in hparams_of(stream.config):
                    settings[name].add((type(value), value))
    experiment = api_pb2.Experiment(metric_infos=[{"name": {"tag": tag}} for tag in sorted(tags)])
    for name, values in sorted(settings.items()):
        kind, *others = {kind for kind, _ in values}
        column = experiment.hparam_infos.add(
            name=name, type=_TYPES[str if others else kind], differs=len(values) > 1
        )
        if not others and kind is not float and len(values) <= _MOST_VALUES:
            column.domain_discrete.extend(sorted(value for _, value in values))
    return bytes(experiment.SerializeToString()) if settings else None


def _write(path: str, columns: bytes) -> None:
    data = plugin_data_pb2.HParamsPluginData(experiment=api_pb2.Experiment.FromString(columns))
    add_hparams_data(event := Event(wall_time=time.time()), "_hparams_/experiment", data)
    with contextlib.suppress(FileExistsError):
        os.mkdir(path)
    with open(staged := f"{path}/{layout.host_name()}", "wb") as file:
        file.write(other_events.file_start(time.time(), False) + framing.frame(event.SerializeToString()))
    os.replace(staged, f"{path}/events.out.tfevents.0.columns")


def renew(index: Index) -> None:
    columns = _columns(index)
    prefix = os.path.join(index.logdir, layout.HPARAMS_PREFIX)
    path = prefix + hashlib.sha256(columns or b"").hexdigest()[:8]
    if columns and not layout.event_files(path):
        _write(path, columns)
    for other in set(glob.glob(f"{glob.escape(prefix)}*")) - {path}:
        shutil.rmtree(other, ignore_errors=True)


class HparamsColumns:
    """Renews them on a thread of its own, after a run's first rank has been written to."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._is_outdated = False
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._run, name="hparams", daemon=True)
        self._thread.start()

    def notice(self, directories: list[str]) -> None:
        if any(not (layout.is_host_directory(each) or layout.run_and_rank(each)[1]) for each in directories):
            self._is_outdated = True

    def finish(self) -> None:
        self._ending.set()
        self._thread.join(_END_SECONDS)

    def _run(self) -> None:
        rest, is_last = _REST_SECONDS, False
        while not is_last:
            is_last, began = self._ending.wait(rest), time.thread_time()
            if self._is_outdated:
                self._is_outdated = False
                with contextlib.suppress(OSError, sqlite3.Error):
                    renew(self._index)
            rest = min(max(_REST_SECONDS, _RESTS_A_LOOK * (time.thread_time() - began)), 300)
