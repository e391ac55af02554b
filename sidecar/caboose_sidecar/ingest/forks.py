"""Gives a fork's directory its parent's points, before the fork's own first record."""

from __future__ import annotations

import itertools
import os
import sqlite3
import time

from caboose._shared.protocol import StreamInfo
from caboose._shared.records import TIME_GIVEN, Hello, Role
from caboose_sidecar.events import other_events, start_over
from caboose_sidecar.events.event_metadata import Origin
from caboose_sidecar.index.database import Index
from caboose_sidecar.ingest.inherited_events import inherited_events
from caboose_sidecar.ingest.late_attempts import Screen
from caboose_sidecar.ingest.streams import ReceivedStream
from caboose_sidecar.logdir import layout
from caboose_sidecar.query.catalog import NotFound, RunView
from caboose_sidecar.query.states import LIVE_STATES, Liveness

_LIVE_PARENT_SECONDS = 2.0  # for which its latest steps may still be on their way


def parent_directories(info: StreamInfo) -> set[str]:
    """Those that may decide what the stream inherits. The first rank tells which attempts show."""
    return {layout.rank_directory(run, rank) for run in info.parent_names for rank in (0, info.rank)}


def inherit(index: Index, stream: ReceivedStream, screen: Screen, world_size: int, is_private: bool) -> bool:
    """Says whether the directory begins anew. Raises OSError, and may then be called again."""
    try:
        return index.repairing(lambda: _inherit(index, stream, screen, world_size, is_private))
    except sqlite3.Error as error:
        raise OSError(f"the index cannot read its parent: {error}") from None


def _inherit(index: Index, stream: ReceivedStream, screen: Screen, world_size: int, is_private: bool) -> bool:
    info, writer, parent = stream.info, stream.directory.writer, stream.info.parent
    assert parent is not None
    if not writer.began_directory and _has_begun(index, info):
        return False
    marks = b"" if screen.is_late() else start_over.marks()
    name = parent.run
    if name.startswith("/") and is_private:  # or other users could read all the runs of the daemon's user
        index, name = index.of(os.path.dirname(name)), os.path.basename(name)
    try:
        view, last_step = index.repairing(lambda: _open_parent(index, name, parent.step))
    except NotFound as error:
        _warn(stream, f"{info.run} goes on with no parent, as there is {error}")
        if info.forks_anew:
            writer.append(marks)
        return info.forks_anew
    origin = Origin(int.from_bytes(os.urandom(8), "little"), info.opened, Role.INHERITED)
    hello = Hello("", 0, world_size, parent=parent, time=info.opened / 1e9, flags=TIME_GIVEN)
    with view:
        points = map(screen.screened, inherited_events(index, view, info.rank, parent.step, origin))
        writer.add_file(itertools.chain([marks, other_events.encode(hello, origin, 0)], points))
    if last_step is None or last_step < parent.step:
        reached = "has no step" if last_step is None else f"has only reached step {last_step}"
        _warn(stream, f"{info.run} forks {parent.run} at step {parent.step}, but that run {reached}")
    return True


def _has_begun(index: Index, info: StreamInfo) -> bool:
    """Whether this `init` has been here before, or the rank is a fork of that parent and continues itself."""
    with RunView(index, info.run) as view:
        history = view.history
    own = (each for each in history.streams.get(info.rank, {}).values() if each.opened == info.opened)
    if any(each.hello and each.role in (Role.TRAINER, Role.INHERITED) for each in own):
        return True
    shown = history.shown_streams.get(info.rank, {}).values()
    parents = [each.hello.parent for each in shown if each.role is Role.INHERITED and each.hello]
    return not info.forks_anew and parents[-1:] == [info.parent]


def _open_parent(index: Index, name: str, step: int) -> tuple[RunView, int | None]:
    """With its last step."""
    deadline = time.monotonic() + _LIVE_PARENT_SECONDS
    while True:
        report = (view := RunView(index, name)).report(Liveness())
        is_behind = report.state in LIVE_STATES and (report.step is None or report.step < step)
        if not is_behind or time.monotonic() > deadline:
            return view, report.step
        view.close()
        time.sleep(0.1)


def _warn(stream: ReceivedStream, notice: str) -> None:
    if stream.info.rank == 0:
        stream.notices.append(notice)
