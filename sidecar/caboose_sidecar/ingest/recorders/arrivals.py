"""Tells a new stream's trainer what it has met: no run to attach to, or one that it starts over.

Readers work out for themselves whether a launch starts over. Only TensorBoard needs a mark in the files.
"""

from __future__ import annotations

import contextlib
import sqlite3
import threading
import time
import weakref
from dataclasses import dataclass, field

from caboose._shared.protocol import Message
from caboose._shared.records import Role
from caboose_sidecar.events import start_over
from caboose_sidecar.index.database import Index
from caboose_sidecar.ingest.encoding import EncodedBatch
from caboose_sidecar.ingest.intake import Intake
from caboose_sidecar.ingest.streams import ReceivedStream
from caboose_sidecar.logdir import layout
from caboose_sidecar.logdir.listing import run_names
from caboose_sidecar.query.catalog import NotFound, RunView, near_matches

_MOST_CHECKS = 12
_FIRST_PAUSE_SECONDS = 0.1  # it doubles, since a run's first points nearly always decide
_END_SECONDS = 1.5  # how long a short run's end may wait for the answer


@dataclass(eq=False)
class _RunCheck:
    """Asks the index on a thread of its own, as that may first have to read the whole run."""

    is_running: bool = False
    began_at: float = 0.0  # the check that `streams` is the answer of
    rest_until: float = 0.0
    streams: dict[str, int] = field(default_factory=dict)  # those that start over, with the launch's number


class StartOverChecks:
    """All of a run's ranks share one check."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._checks: weakref.WeakValueDictionary[str, _RunCheck] = weakref.WeakValueDictionary()

    def of(self, run: str) -> _RunCheck:
        return self._checks.setdefault(run, _RunCheck())

    def ask(self, run: str) -> None:
        check = self.of(run)
        if not check.is_running and time.monotonic() >= check.rest_until:
            check.is_running = True
            threading.Thread(target=self._answer, args=(run, check), name="start over", daemon=True).start()

    def _answer(self, run: str, check: _RunCheck) -> None:
        began_at = time.monotonic()
        try:
            with contextlib.suppress(OSError, sqlite3.Error, NotFound), RunView(self._index, run) as view:
                last = [each for each in view.history.attempts[-1:] if each.starts_over and not each.parent]
                openings = ((one.number, each) for one in last for each in one.launch.all_openings)
                check.streams = {stream: number for number, each in openings for stream in each.streams}
        finally:
            check.rest_until = 2 * time.monotonic() - began_at
            check.began_at, check.is_running = began_at, False


@dataclass
class _Undecided:
    check: _RunCheck
    checks: int = 0
    next_check_at: float = 0.0
    wrote_at: float | None = None  # of the first points that no check has seen yet
    last_wrote_at: float = 0.0
    has_ended: bool = False


class Arrivals:
    """Of one directory."""

    def __init__(self, intake: Intake, checks: StartOverChecks) -> None:
        self._intake = intake
        self._checks = checks
        self._undecided: dict[ReceivedStream, _Undecided] = {}

    @property
    def is_asking(self) -> bool:
        return any(map(_is_due, self._undecided.values()))

    def expect(self, stream: ReceivedStream, message: Message) -> None:
        """Call it before the message is taken."""
        if message.offset == 0 and stream.info.is_trainer and not (stream.cursor or message.orphan):
            stream.first_events = bytearray()

    def observe(self, stream: ReceivedStream, batch: EncodedBatch) -> None:
        if hello := batch.hello:
            is_alone = stream.directory.writer.began_directory and len(stream.directory.attempts) == 1
            if stream.info.role is Role.ATTACHED and stream.directory.writer.began_directory:
                self._warn_if_no_such_run(stream)
            if not stream.info.is_trainer or hello.resume_step or hello.resume or is_alone:
                stream.first_events = None
            else:
                self._undecided[stream] = _Undecided(self._checks.of(stream.info.run))
        if undecided := self._undecided.get(stream):
            # A rank that logs no scalars itself still follows the verdict of the others.
            if batch.tables or batch.progress or batch.goodbye:
                undecided.last_wrote_at = time.monotonic()
                undecided.wrote_at = undecided.wrote_at or undecided.last_wrote_at
            undecided.has_ended |= batch.goodbye is not None
        elif stream.cursor:
            stream.first_events = None

    def follow_up(self) -> None:
        for stream, each in list(self._undecided.items()):
            if number := each.check.streams.get(stream.info.id):
                self._announce(stream, number)
            elif each.wrote_at is not None and each.check.began_at > each.wrote_at:
                each.wrote_at = each.last_wrote_at if each.last_wrote_at > each.check.began_at else None
                each.next_check_at = time.monotonic() + _FIRST_PAUSE_SECONDS * 2**each.checks
                each.checks += 1
            if number or each.checks >= _MOST_CHECKS or stream.info.id not in self._intake.streams:
                stream.first_events = None
                del self._undecided[stream]
            elif _is_due(each):
                self._checks.ask(stream.info.run)

    def ready_to_finish(self, stream: ReceivedStream) -> bool:
        each = self._undecided.get(stream)
        return each is None or each.wrote_at is None or time.monotonic() - each.last_wrote_at > _END_SECONDS

    def _announce(self, stream: ReceivedStream, number: int) -> None:
        if stream.info.rank == 0:
            stream.notices.append(
                f"{stream.info.run} starts over, so its earlier results are hidden. Read them with "
                f"attempt={number - 1}, and pass resume_step when you mean to continue a run"
            )
        events, stream.first_events = stream.first_events, None
        own = stream.directory.attempts.get(stream.info.opened)
        if events and own and not own.has_rivals:
            with contextlib.suppress(OSError):  # the intake has noted it
                cursor = self._intake.cursor(stream)
                self._intake.append(stream, start_over.for_tensorboard(bytes(events), stream.origin, cursor))

    def _warn_if_no_such_run(self, stream: ReceivedStream) -> None:
        info, logdir = stream.info, self._intake.logdir
        if any(each.info.is_trainer for each in stream.directory.streams.values()):
            return
        with self._intake.unlocked(), contextlib.suppress(OSError):
            if layout.rank_directories(logdir, info.run).keys() <= {info.rank}:
                near = near_matches(info.run, [name for name in run_names(logdir) if name != info.run])
                hint = f" Did you mean {' or '.join(map(repr, near))}?" if near else ""
                stream.notices.append(
                    f"there was no run {info.run!r} to attach to, so its records are kept in a new one.{hint}"
                )


def _is_due(each: _Undecided) -> bool:
    return each.wrote_at is not None and (each.has_ended or time.monotonic() >= each.next_check_at)
