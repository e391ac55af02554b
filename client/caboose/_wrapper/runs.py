"""Gives a command's output and exit status to the runs that it opens, or else to a run of its own."""

from __future__ import annotations

import ast
import itertools
import shutil
import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import BinaryIO

from caboose._config.settings import Settings, resolve_settings
from caboose._run import Run
from caboose._shared.exit_statuses import outcome_of_status
from caboose._shared.limits import Reason
from caboose._shared.posix_support import pid_exists
from caboose._shared.records import COUNTED, Config, Console, Exit, Goodbye, Level, Role, UnfinishedLines
from caboose._wrapper.console import Piece

_OWN_RUN_SECONDS = 2.0  # so that a script that is quick to open its run never causes another
_FIRST_RANK_SECONDS = 3.0  # how long output waits for a lower rank than those that have come
_LAUNCHER_SECONDS = 5.0  # a command that outlives a run's process by more has gone on to other work
_HELD_CHARACTERS = 4 << 20  # of the start, and again of the end
_MOST_UNFINISHED_SECONDS = 10.0  # between two copies of a bar; a young command's come each second
_MOST_RUNS_TOLD = 100


class _Held:
    """The start and the end of the output that waits for a run to be opened."""

    def __init__(self) -> None:
        self._start: list[Piece] = []
        self._end: deque[Piece] = deque()
        self._start_size = self._end_size = self._left_out = 0

    @property
    def has_room(self) -> bool:
        return self._start_size < _HELD_CHARACTERS

    def add(self, pieces: Iterable[Piece]) -> None:
        for piece in pieces:
            if self.has_room:
                self._start.append(piece)
                self._start_size += len(piece.text) + 1
            else:
                self._end.append(piece)
                self._end_size += len(piece.text) + 1
        while self._end_size > _HELD_CHARACTERS:
            oldest = self._end.popleft()
            self._end_size -= len(oldest.text) + 1
            self._left_out += oldest.left_out or oldest.text.count("\n") + 1

    def __iter__(self) -> Iterator[Piece]:
        yield from self._start
        if self._left_out:
            yield Piece.gap(self._left_out, self._start[-1].time)
        yield from self._end


class _Writer:
    """Stores output in one run."""

    _numbers = itertools.count()

    def __init__(self, run: Run) -> None:
        self.run = run
        self._began = self._next_unfinished = time.monotonic()
        self._unfinished = ""

    def write(self, pieces: list[Piece], unfinished: str) -> None:
        handle, now = self.run._handle, time.monotonic()
        for text, printed_at, left_out in pieces:
            handle.send_record(
                Console(text, next(self._numbers), time=printed_at, flags=Level.BATCH | COUNTED)
            )
            if left_out:
                handle.drop(
                    Reason.TOO_MUCH_OUTPUT, "lines of output", "they come too fast to store", left_out
                )
        if unfinished != self._unfinished and (pieces or not unfinished or now >= self._next_unfinished):
            handle.send_record(UnfinishedLines(unfinished, time=time.time()))
            self._unfinished = unfinished
            self._next_unfinished = now + min(1 + (now - self._began) / 100, _MOST_UNFINISHED_SECONDS)


@dataclass(eq=False)
class _Opened:
    """An attempt that one of the command's processes has opened."""

    settings: Settings
    pid: int
    since: float
    is_open: bool = True
    writer: _Writer | None = None

    def beside(self) -> _Writer:
        self.writer = self.writer or _Writer(Run(self.settings.in_role(Role.WRAPPER)))
        return self.writer

    def release(self) -> None:
        self.beside().write([], "")
        self.beside().run.close(0)
        self.writer = None


def _place(settings: Settings) -> tuple[str | None, str, str]:
    return settings.address, settings.logdir, settings.name


def _places(attempts: Iterable[_Opened]) -> set[tuple[str | None, str, str]]:
    return {_place(each.settings) for each in attempts}


def _lowest_ranks(attempts: list[_Opened]) -> list[_Opened]:
    by_rank = sorted(attempts, key=lambda each: -each.settings.rank)
    return list({_place(each.settings): each for each in by_rank}.values())


class CommandRuns:
    def __init__(self, command: list[str], pid: int, announcements: BinaryIO) -> None:
        self._command, self._pid = command, pid
        self._announcements = announcements
        self._unread = b""
        self._began = time.monotonic()
        self._opened: dict[tuple[int, int], _Opened] = {}
        self._latest: list[_Opened] = []  # those that are open, or else those that were last
        self._held = _Held()  # what came before the first run, or since the last one's processes have gone
        self._own: _Writer | None = None
        self._gone_since: float | None = None  # since when no process of the latest runs has been alive

    def store(self, pieces: list[Piece], unfinished: str, is_end: bool) -> None:
        before, now = self._latest, time.monotonic()
        audience = _lowest_ranks(self._follow())
        if self._latest is not before:
            if self._gone_since and _places(before) >= _places(self._latest):
                self._held = _Held()  # the same run is launched again, and has these already
            self._gone_since = None
        if self._opened and self._own:
            self._withdraw(self._own)
        if not self._opened and (is_end or now - self._began > _OWN_RUN_SECONDS or not self._held.has_room):
            (self._own or self._open_own()).write(pieces, unfinished)
        if not audience or (
            not is_end
            and all(each.settings.rank and now - each.since < _FIRST_RANK_SECONDS for each in audience)
        ):
            self._held.add(pieces)
            return
        for each in audience:
            earlier = [] if each.writer else list(self._held)
            each.beside().write(earlier + pieces, unfinished)
            if each not in self._latest:
                each.release()
        if self._gone_since:  # in a shell's sweep, the next trial prints before it opens its run
            self._held.add(pieces)
        else:
            self._held = _Held()
            self._gone_since = None if any(pid_exists(each.pid) for each in self._latest) else now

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
            names = _places(each for each in new if each.is_open) or _places(new[-1:])
            going_on = [each for each in before if each.is_open and pid_exists(each.pid)]
            self._latest = going_on + [each for each in new if _place(each.settings) in names]
        return before + new

    def _open_own(self) -> _Writer:
        run = Run(resolve_settings(lenient=True).opened_now())
        run._wrapped_command = self._command
        run._steps.ended_at = run.step  # it has no steps, so it cannot stall
        run._open(None)
        # Its time counts from the command's start.
        run._handle.send_record(Config({}, time=time.time() - (time.monotonic() - self._began)))
        self._own = _Writer(run)
        self._own.write(list(self._held), "")
        return self._own

    def _withdraw(self, own: _Writer) -> None:
        self._own, handle, settings = None, own.run._handle, own.run._handle.settings
        own.write([], "")
        handle.close(Goodbye("finished", "the command opened a run", withdrawn=True, time=time.time()))
        if _place(settings) in _places(self._opened.values()):
            self._held = _Held()  # that run has these already
        elif not settings.is_named and not settings.address and handle.flush(5):
            # Caboose's readers pass over it anyway, but TensorBoard would list it.
            shutil.rmtree(f"{settings.logdir}/{settings.name}", ignore_errors=True)

    def end(self, status: int) -> None:
        """Call it after the last `store`. The process's exit waits for the delivery."""
        if own := self._own:
            own.run._handle.send_record(Exit(status, is_own=True, is_last=True, time=time.time()))
            own.run._outcome = outcome_of_status(status)
        has_gone_on = self._gone_since is not None and time.monotonic() - self._gone_since > _LAUNCHER_SECONDS
        last = set() if has_gone_on else _places(self._latest)
        for each in _lowest_ranks(list(self._opened.values()))[-_MOST_RUNS_TOLD:]:
            record = Exit(status, each.pid == self._pid, _place(each.settings) in last, time=time.time())
            each.beside().run._handle.send_record(record)
