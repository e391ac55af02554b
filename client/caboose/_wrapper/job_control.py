"""Keeps Ctrl-Z, `fg` and the keyboard working for a command that makes a process group of its own.

Alone it would lead the shell's job already, and nothing would change. Here it leaves the job.
"""

from __future__ import annotations

import contextlib
import os
import signal


def _pass_terminal(holder: int, group: int) -> bool:
    """Whether `holder` had it to give."""
    with contextlib.suppress(OSError), open("/dev/tty", "rb", 0) as terminal:
        if os.tcgetpgrp(terminal.fileno()) == holder:
            signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # or using the terminal would now stop this process
            os.tcsetpgrp(terminal.fileno(), group)
            return True
    return False


def wait_for(pid: int) -> int:
    """The command's status. Call it on the main thread."""
    job = os.getpgrp()

    def signal_own_group(number: int, _: object = None) -> None:
        with contextlib.suppress(OSError):  # it has none, so the job's signals reach it
            os.killpg(pid, number)

    for number in (signal.SIGTSTP, signal.SIGCONT):
        signal.signal(number, signal_own_group)
    while os.WIFSTOPPED(status := os.waitpid(pid, os.WUNTRACED)[1]):
        wants_terminal = os.WSTOPSIG(status) in (signal.SIGTTIN, signal.SIGTTOU) and os.getpgid(pid) == pid
        if wants_terminal and _pass_terminal(job, pid):
            signal_own_group(signal.SIGCONT)
        elif wants_terminal or _pass_terminal(pid, job):  # it has stopped alone, and the shell must see that
            os.killpg(job, signal.SIGTSTP)
    _pass_terminal(pid, job)
    return os.waitstatus_to_exitcode(status)
