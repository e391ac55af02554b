"""Passes on the signals that have not reached the command, so that each reaches it once."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
import threading
import time

PASSED_ON = ("INT", "TERM", "HUP", "QUIT", "USR1", "USR2", "ALRM")
_SPREAD_SECONDS = 0.1  # a scheduler signals a job's processes one after another


class Inbox:
    """A pipe with the numbers of the signals that have reached this process, or a later fork of it."""

    def __init__(self) -> None:
        self.reader, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # were it ignored, no exit status could be read
        self.numbers = {signal.Signals[f"SIG{name}"] for name in PASSED_ON}
        for number in self.numbers:
            if signal.getsignal(number) != signal.SIG_IGN:  # under `nohup`, the command must ignore it too
                signal.signal(number, lambda *_: None)


class _Witness:
    """An idle process that any of the signals kills."""

    def __init__(self, in_group: bool) -> None:
        self._in_group = in_group
        self._process = self._start()

    def _start(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            ["/bin/sh", "-c", "ulimit -c 0; read line"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=not self._in_group,
        )

    def was_reached(self) -> bool:
        """Since the last call."""
        if self._process.poll() is None:
            return False
        self._process.communicate()
        self._process = self._start()
        return True


class Forwarder(threading.Thread):
    """`kill` signals one process, Ctrl-C a process group, and a scheduler every process of a job.

    Nothing in a signal tells which it was, so a witness in the group and another outside it do.
    """

    def __init__(self, inbox: Inbox, pid: int) -> None:
        super().__init__(daemon=True)
        self._inbox, self._pid = inbox, pid
        self.last_signal_at = 0.0

    def run(self) -> None:
        inside, outside = _Witness(in_group=True), _Witness(in_group=False)
        while select.select([self._inbox.reader], [], []):
            time.sleep(_SPREAD_SECONDS)
            to_group, to_all = inside.was_reached(), outside.was_reached()
            for number in dict.fromkeys(os.read(self._inbox.reader, 4096)):
                if number in self._inbox.numbers:
                    self.last_signal_at = time.monotonic()
                    if not to_all:
                        self._send(number, to_group)

    def _send(self, number: int, to_group: bool) -> None:
        with contextlib.suppress(OSError):  # the command has ended
            if not to_group:
                os.kill(self._pid, number)
            elif (group := os.getpgid(self._pid)) != os.getpgrp():  # it has left, as `timeout` does
                os.killpg(group, number)
