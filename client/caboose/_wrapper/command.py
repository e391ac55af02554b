"""Runs the command as it would run alone, and ends as it ended."""

from __future__ import annotations

import contextlib
import os
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import time
from typing import NoReturn

from caboose._lifecycle import announcements
from caboose._lifecycle.process import process
from caboose._shared.guard import never_raises, say
from caboose._transport import stream_handle
from caboose._wrapper import job_control, signals
from caboose._wrapper.console import ConsoleLines
from caboose._wrapper.output import outputs_of_command
from caboose._wrapper.runs import CommandRuns

_STORE_SECONDS = 0.1
_LAST_STORE_SECONDS = 1.5  # after that, only the end of the backlog is stored
_DELIVERY_SECONDS = 4.5
_EXIT_SECONDS = 5.0
_SIGNAL_SECONDS = 1.0  # a signal this soon before the command's end has probably caused it
_SWITCH_SECONDS = 0.0005  # how long the output may wait for the storing thread to let go of the interpreter


class _Storing(threading.Thread):
    """Does all that could take time or hang, so that neither the output nor the exit depends on it."""

    def __init__(self, lines: ConsoleLines, runs: CommandRuns) -> None:
        super().__init__(daemon=True)
        self._lines, self._runs = lines, runs
        self._has_ended = threading.Event()
        self._status = 0

    @never_raises(None)
    def run(self) -> None:
        while not self._has_ended.wait(_STORE_SECONDS):
            self._store(is_end=False)
        ended = time.monotonic()
        while self._lines.has_backlog and time.monotonic() < ended + _LAST_STORE_SECONDS:
            self._store(is_end=False)
        self._store(is_end=True)
        self._runs.end(self._status)
        for stream in list(stream_handle.undelivered.values()):
            stream.exit_patience = ended + _DELIVERY_SECONDS - time.monotonic()
        process.at_exit()

    @never_raises(None)
    def _store(self, is_end: bool) -> None:
        self._runs.store(self._lines.take(is_end), self._lines.unfinished(), is_end)

    def finish(self, status: int) -> None:
        self._status = status
        self._has_ended.set()
        self.join(_EXIT_SECONDS)


def _cannot_run(command: list[str], error: OSError) -> int:
    say(f"cannot run {command[0]}: {error.strerror}")
    return 127 if isinstance(error, FileNotFoundError) else 126  # as a shell does


def _record(command: list[str], keeps_console: bool, path: str, inbox: signals.Inbox) -> int:
    sys.setswitchinterval(_SWITCH_SECONDS)
    with open(path, "rb") as announced:
        lines = ConsoleLines(command)
        outputs = outputs_of_command(lines.add) if keeps_console else {}
        stdout, stderr = (outputs[each].writer if each in outputs else None for each in (1, 2))
        environment = {**os.environ, announcements.VARIABLE: path}
        try:
            child = subprocess.Popen(command, stdout=stdout, stderr=stderr, env=environment, close_fds=False)
        except OSError as error:
            return _cannot_run(command, error)
        distinct = set(outputs.values())

        def resize(*_: object) -> None:
            for each in distinct:
                each.copy_size()

        signal.signal(signal.SIGWINCH, resize)
        forwarder = signals.Forwarder(inbox, child.pid)
        storing = _Storing(lines, CommandRuns(command, child.pid, announced))
        for thread in (*distinct, forwarder, storing):
            thread.start()
        child.returncode = status = job_control.wait_for(child.pid)
        ended = time.monotonic()
        for each in distinct:
            each.finish(lambda: forwarder.last_signal_at > ended - _SIGNAL_SECONDS)
        storing.finish(status)
    return status


def _run_alone(command: list[str], error: OSError) -> int:
    say(f"nothing is recorded, and the command runs alone: {error}")
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as failure:
        return _cannot_run(command, failure)


def _end_as(status: int) -> NoReturn:
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # only the command's own core is of use
        with contextlib.suppress(OSError):  # SIGKILL has no handler to set
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status if status >= 0 else 128 - status)


def main(keeps_console: bool, command: list[str]) -> NoReturn:
    try:
        descriptor, path = tempfile.mkstemp(prefix="caboose-run-")
        os.close(descriptor)
        inbox = signals.Inbox()
        recorder = os.fork()
    except OSError as error:
        _end_as(_run_alone(command, error))
    if recorder:
        status = os.waitstatus_to_exitcode(os.waitpid(recorder, 0)[1])
    else:
        status = _record(command, keeps_console, path, inbox)
    with contextlib.suppress(OSError):  # whichever of the two comes here first
        os.unlink(path)
    _end_as(status)
