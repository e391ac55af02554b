"""Gets a copy of the command's output, and leaves its way to the terminal, pipe or file as it would be."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import glob
import os
import select
import stat
import subprocess
import sys
import termios
import threading
from collections.abc import Callable

from caboose._shared.guard import say, warn_once
from caboose._wrapper.signals import PASSED_ON

Keep = Callable[[int, bytes], None]

_READ_BYTES = 64 << 10
_POLL_SECONDS = 0.05
_LAST_WRITE_SECONDS = 1.0
_MOST_LAST_READS = 64  # a child that the command has left behind may print for ever
# Its input ends when the recorder lets go or dies. The output to pass on comes in as its descriptor 2.
_STANDBY = f"trap '' {' '.join(PASSED_ON)}; read line; exec cat <&2 2>/dev/null"


class Output(threading.Thread):
    writer: int | None = None  # what the command gets in place of the target

    def __init__(self, target: int, keep: Keep) -> None:
        super().__init__(daemon=True)
        self._target, self._keep = target, keep
        self._has_ended = threading.Event()

    def copy_size(self) -> None:
        pass

    def finish(self, is_told_to_stop: Callable[[], bool]) -> None:
        """Waits for a slow reader, such as a pager, as the command would have."""
        self._has_ended.set()
        self.join(_LAST_WRITE_SECONDS)
        while self.is_alive() and not is_told_to_stop():
            self.join(_POLL_SECONDS)


class _ReadBack(Output):
    """The command writes to its file itself, so a full disk tells it just what it would alone."""

    def __init__(self, target: int, keep: Keep) -> None:
        super().__init__(target, keep)
        self._reader = os.open(f"/proc/self/fd/{target}", os.O_RDONLY)
        self._messages: list[bytes] = []  # the wrapper's own, which it is yet to pass in the file
        if sys.stderr and os.path.sameopenfile(target, 2):
            sys.stderr = self

    def write(self, message: str) -> None:
        self._messages.append(data := os.fsencode(message))
        os.write(2, data)

    def flush(self) -> None:
        pass

    def run(self) -> None:
        position, has_ended = 0, False
        with contextlib.suppress(OSError):
            while not has_ended:
                has_ended, size = self._has_ended.wait(_POLL_SECONDS), os.fstat(self._reader).st_size
                while position < size and (data := os.pread(self._reader, _READ_BYTES, position)):
                    position += len(data)
                    for message in [each for each in self._messages if each in data]:
                        self._messages.remove(message)
                        data = data.replace(message, b"", 1)
                    self._keep(self._target, data)


class _Relay(Output):
    """A terminal gets a pseudo-terminal to stand for it, and anything else a pipe."""

    writer: int

    def __init__(self, target: int, keep: Keep) -> None:
        super().__init__(target, keep)
        self._is_terminal = os.isatty(target)
        self._reader, self.writer = os.openpty() if self._is_terminal else os.pipe()
        if self._is_terminal:
            modes = termios.tcgetattr(target)
            modes[1] &= ~termios.OPOST  # the real terminal does that
            termios.tcsetattr(self.writer, termios.TCSANOW, modes)
            self._modes = termios.tcgetattr(self.writer)
            self.copy_size()
        self._standby = subprocess.Popen(
            ["/bin/sh", "-c", _STANDBY],
            stdin=subprocess.PIPE,
            stdout=target,
            stderr=self._reader,
            env={"PATH": f"{os.defpath}:{os.environ.get('PATH', '')}"},
            start_new_session=True,
        )

    def _copy_modes(self) -> None:
        """curses sets the keyboard's modes through its output, while the keys come from the real terminal."""
        with contextlib.suppress(termios.error):
            if self._is_terminal and (modes := termios.tcgetattr(self._reader)) != self._modes:
                self._modes, real = modes, termios.tcgetattr(self._target)
                termios.tcsetattr(self._target, termios.TCSANOW, [modes[0], real[1], *modes[2:]])

    def copy_size(self) -> None:
        if self._is_terminal:
            with contextlib.suppress(OSError):
                size = fcntl.ioctl(self._target, termios.TIOCGWINSZ, bytes(8))
                fcntl.ioctl(self._reader, termios.TIOCSWINSZ, size)

    def run(self) -> None:
        os.close(self.writer)
        try:
            self._pass_on()
        except (OSError, EOFError):  # either end has gone; closing the other passes that on, as with `| head`
            self._standby.kill()
            self._is_terminal = False
            os.close(self._reader)
        finally:
            if self._standby.stdin:  # a child of the command may live on, and must still be able to print
                self._standby.stdin.close()

    def _pass_on(self) -> None:
        last_reads = 0
        while last_reads < _MOST_LAST_READS:
            has_ended = self._has_ended.is_set()
            is_ready = select.select([self._reader], [], [], 0 if has_ended else _POLL_SECONDS)[0]
            self._copy_modes()
            if is_ready:
                if not (data := os.read(self._reader, _READ_BYTES)):
                    raise EOFError
                self._keep(self._target, data)
                self._write(data)
                last_reads += has_ended
            elif has_ended:
                return

    def _write(self, data: bytes) -> None:
        while data:
            try:
                data = data[os.write(self._target, data) :]
            except BlockingIOError:
                select.select([], [self._target], [])
            except OSError as error:
                if self._is_terminal or isinstance(error, ConnectionError):
                    raise
                # A pipe's only error would kill the command, and the disk may get room again.
                return warn_once(error.errno, f"cannot write all of the command's output: {error.strerror}")


def _is_file_of_its_own(target: int) -> bool:
    """Whether all that this file will hold is the command's. Only Linux can tell."""
    info = os.fstat(target)
    if not stat.S_ISREG(info.st_mode) or info.st_size or fcntl.fcntl(target, fcntl.F_GETFL) & os.O_APPEND:
        return False
    writers = set()
    for path in glob.glob("/proc/[0-9]*/fd/[12]"):
        with contextlib.suppress(OSError):
            if os.readlink(path) == os.readlink(f"/proc/self/fd/{target}"):
                writers.add(int(path.split("/")[2]))
    return writers == {os.getpid(), os.getppid()}


def _output(target: int, keep: Keep) -> Output:
    if _is_file_of_its_own(target):
        return _ReadBack(target, keep)
    info = os.fstat(target)
    if stat.S_ISCHR(info.st_mode) and not os.isatty(target):
        os.write(target, b"")  # /dev/full refuses even this
    elif stat.S_ISREG(info.st_mode) and (disk := os.fstatvfs(target)).f_blocks and not disk.f_bfree:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    return _Relay(target, keep)


def outputs_of_command(keep: Keep) -> dict[int, Output]:
    """By descriptor. Two that lead to the same place share one, which keeps their lines in order."""
    outputs: dict[int, Output] = {}
    for target, stream in (1, sys.stdout), (2, sys.stderr):
        try:
            if stream:  # else it was closed from the start
                is_same = 1 in outputs and os.path.sameopenfile(1, 2)
                outputs[target] = outputs[1] if is_same else _output(target, keep)
        except (OSError, termios.error) as error:
            say(f"the command's {stream.name} is left alone, and is not stored: {error}")
    return outputs
