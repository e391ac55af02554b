"""Gives a command's output and exit status to the runs that it opens, or else to a run of its own."""

from __future__ import annotations

import ast
import itertools
import os
import shutil
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from caboose._config.settings import Settings, resolve_settings
from caboose._run import Run
from caboose._shared.exit_statuses import outcome_of_status
from caboose._shared.limits import Reason
from caboose._shared.posix_support import pid_exists
from caboose._shared.records import COUNTED, Config, Console, Exit, Goodbye, Level, Role

_OWN_RUN_SECONDS = 2.0  # so that a script that is quick to open its run never causes another
_FIRST_RANK_SECONDS = 3.0  # how long output waits for a lower rank than those that have come
_LAUNCHER_SECONDS = 5.0  # a command that outlives a run's process by more has gone on to other work
_RECORD_CHARACTERS = 64 << 10
_MOST_EARLY_RECORDS = 1000
_MOST_RUNS_TOLD = 100


@dataclass(eq=False)
class _Opened:
    """An attempt that one of the command's processes has opened."""

    settings: Settings
    pid: int
    since: float
    is_open: bool = True
    beside: Run | None = None

    def send(self, record: Console | Exit) -> None:
        self.beside = self.beside or Run(self.settings.in_role(Role.WRAPPER))
        self.beside._handle.send_record(record)

    def release(self) -> None:
        if self.beside:
            self.beside.close(0)
            self.beside = None


def _place(settings: Settings) -> tuple[str | None, str, str]:
    return settings.address, settings.logdir, settings.name


def _lowest_ranks(attempts: list[_Opened]) -> list[_Opened]:
    by_rank = sorted(attempts, key=lambda each: -each.settings.rank)
    return list({_place(each.settings): each for each in by_rank}.values())


class CommandRuns:
    def __init__(self, command: list[str], announcements: BinaryIO) -> None:
        self._command = command
        self._announcements = announcements
        self._unread = b""
        self._began = time.monotonic()
        self._numbers = itertools.count()
        self._opened: dict[tuple[int, int], _Opened] = {}
        self._latest: list[_Opened] = []  # those that are open, or else those that were last
        self._early: deque[Console] = deque(maxlen=_MOST_EARLY_RECORDS)  # for the first run that it opens
        self._own: Run | None = None
        self._own_is_made_up = not os.environ.get("CABOOSE_RUN", "").strip()
        self._skipped = 0
        self._gone_since: float | None = None  # since when no process of the latest runs has been alive
        self._between: deque[Console] = deque(maxlen=_MOST_EARLY_RECORDS)  # since then, for the next run too

    def store(self, lines: list[str], skipped_reads: int, is_end: bool) -> None:
        records = list(self._records(lines))
        before = self._latest
        audience = _lowest_ranks(self._follow())
        now = time.monotonic()
        between = self._note_gap(before, records, now)
        if self._opened and self._own:
            self._withdraw(self._own)
        if not self._opened and (is_end or now - self._began > _OWN_RUN_SECONDS):
            own = self._own or self._open_own()
            for record in records:
                own._handle.send_record(record)
        if (count := skipped_reads - self._skipped) and (
            run := audience[0].beside if audience else self._own
        ):
            run._handle.drop(Reason.SPOOL_FULL, "console output", "it comes too fast to store", count)
            self._skipped = skipped_reads
        if not audience or (
            not is_end
            and all(each.settings.rank and now - each.since < _FIRST_RANK_SECONDS for each in audience)
        ):
            self._early += (*between, *records)
            return
        for each in audience:
            for record in (*self._early, *(() if each in before else between), *records):
                each.send(record)
        self._early.clear()
        for each in audience:
            if each not in self._latest:
                each.release()

    def _note_gap(self, before: list[_Opened], records: list[Console], now: float) -> list[Console]:
        """In a shell's sweep, a trial prints before it opens its run. Gives those lines once it has."""
        if self._latest is not before:
            is_same_run = {_place(each.settings) for each in before} >= {
                _place(each.settings) for each in self._latest
            }
            between, self._gone_since = [] if is_same_run else list(self._between), None
            self._between.clear()
            return between
        if self._gone_since is not None:
            self._between += records
        elif before and not any(pid_exists(each.pid) for each in before):
            self._gone_since = now
        return []

    def _records(self, lines: list[str]) -> Iterator[Console]:
        start = size = 0
        for end, line in enumerate(lines, 1):
            if (size := size + len(line) + 1) >= _RECORD_CHARACTERS or end == len(lines):
                text = "\n".join(lines[start:end])
                yield Console(text, next(self._numbers), time=time.time(), flags=Level.BATCH | COUNTED)
                start, size = end, 0

    def _follow(self) -> list[_Opened]:
        """Those that may have printed since the last call. Lines at a change of run go to both runs."""
        *lines, self._unread = (self._unread + self._announcements.read()).split(b"\n")
        before, new = self._latest, []
        for fields, pid, is_open in (ast.literal_eval(line.decode()) for line in lines):
            settings = Settings.from_plain(fields)
            if is_open:
                new.append(_Opened(settings, pid, time.monotonic()))
                self._opened[pid, settings.opened] = new[-1]
            elif known := self._opened.get((pid, settings.opened)):
                known.is_open = False
        if new:
            names = {_place(each.settings) for each in new if each.is_open} or {_place(new[-1].settings)}
            going_on = [each for each in before if each.is_open and pid_exists(each.pid)]
            self._latest = going_on + [each for each in new if _place(each.settings) in names]
        return before + new

    def _open_own(self) -> Run:
        self._own = run = Run(resolve_settings(lenient=True).opened_now())
        run._wrapped_command = self._command
        run._steps.ended_at = run.step  # it has no steps, so it cannot stall
        run._open(None)
        # Its time counts from the command's start.
        run._handle.send_record(Config({}, time=time.time() - (time.monotonic() - self._began)))
        for record in self._early:
            run._handle.send_record(record)
        return run

    def _withdraw(self, own: Run) -> None:
        self._own, settings = None, own._handle.settings
        own._handle.close(Goodbye("finished", "the command opened a run", withdrawn=True, time=time.time()))
        if any(_place(each.settings) == _place(settings) for each in self._opened.values()):
            self._early.clear()  # that run has these already
        elif self._own_is_made_up and not settings.address and own._handle.flush(5):
            # Caboose's readers pass over it anyway, but TensorBoard would list it.
            shutil.rmtree(f"{settings.logdir}/{settings.name}", ignore_errors=True)

    def end(self, status: int, pid: int) -> None:
        """Call it after the last `store`. The process's exit waits for the delivery."""
        if own := self._own:
            own._handle.send_record(Exit(status, is_own=True, is_last=True, time=time.time()))
            own._outcome = outcome_of_status(status)
        has_gone_on = self._gone_since is not None and time.monotonic() - self._gone_since > _LAUNCHER_SECONDS
        last = set() if has_gone_on else {_place(each.settings) for each in self._latest}
        for each in _lowest_ranks(list(self._opened.values()))[-_MOST_RUNS_TOLD:]:
            each.send(Exit(status, each.pid == pid, _place(each.settings) in last, time=time.time()))
