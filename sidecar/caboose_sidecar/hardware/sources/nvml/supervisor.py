"""Starts, questions, abandons and replaces the NVML child."""

from __future__ import annotations

import contextlib
import json
import math
import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any, cast

from caboose_sidecar.hardware.report import State
from caboose_sidecar.hardware.sources.nvml.messages import Answer, NvmlRefusal

# Without persistence mode, the driver takes a second or two to bring up each GPU.
FIRST_ANSWER_SECONDS = 60.0
ANSWER_SECONDS = 30.0
FIRST_BACKOFF_SECONDS = 1.0
LAST_BACKOFF_SECONDS = 300.0
EXIT_SECONDS = 1.0
# A process in uninterruptible sleep outlives SIGKILL. With this many of them, no other is started.
MAX_UNKILLABLE = 2

_BOOTSTRAP = (
    "import sys; sys.path += sys.argv[2:]; "
    "from caboose_sidecar.hardware.sources.nvml.child import main; main(int(sys.argv[1]))"
)


class NvmlUnavailable(Exception):
    def __init__(self, state: State, detail: str) -> None:
        super().__init__(detail)
        self.state: State = state
        self.detail = detail


class Supervisor:
    """One thread calls `ask`, and the child dies with that thread. Any thread may call `close`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()  # so that no child is started behind `close`
        self._closed = False
        self._child: _Child | None = None
        self._killed: list[subprocess.Popen[bytes]] = []
        self._failure: tuple[State, str] = ("starting", "")
        self._retry_at = 0.0
        self._backoff = FIRST_BACKOFF_SECONDS

    def ask(self) -> Answer:
        """Read every GPU once, or raise `NvmlUnavailable`."""
        with self._lock:
            self._killed = [process for process in self._killed if process.poll() is None]
        if time.monotonic() < self._retry_at:
            raise NvmlUnavailable(*self._failure)
        try:
            child = self._running_child()
            answer = self._checked(child.ask())
        except NvmlUnavailable as error:
            self._abandon()
            self._failure = error.state, error.detail
            self._retry_at = max(self._retry_at, time.monotonic() + self._backoff)
            self._backoff = min(2 * self._backoff, LAST_BACKOFF_SECONDS)
            raise
        # One good answer is not enough, or a child that always crashes on its second would never back off.
        if time.monotonic() - child.started_at > LAST_BACKOFF_SECONDS:
            self._backoff = FIRST_BACKOFF_SECONDS
        return answer

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self._abandon()

    def _running_child(self) -> _Child:
        with self._lock:
            if self._closed:
                raise NvmlUnavailable("absent", "Sampling has stopped.")
            if self._child is None:
                if len(self._killed) >= MAX_UNKILLABLE:
                    detail = "NVML's processes are stuck in the driver. No other is started until one ends."
                    raise NvmlUnavailable("hung", detail)
                self._child = _Child()
            return self._child

    def _checked(self, message: Any) -> Answer:
        if "refusal" in message:
            refusal = cast(NvmlRefusal, message)
            if refusal["final"]:
                self._retry_at = math.inf
            raise NvmlUnavailable("absent" if refusal["absent"] else "failed", refusal["refusal"])
        answer = cast(Answer, message)
        # While any reading arrives the child is worth keeping. With none, a fresh start may help.
        if not any(answer["values"].values()):
            if max(answer["late"].values(), default=0.0) >= ANSWER_SECONDS:
                raise NvmlUnavailable("hung", f"NVML gave no reading for {ANSWER_SECONDS:g} s.")
            if answer["faults"]:
                raise NvmlUnavailable("failed", f"{'; '.join(answer['faults'])}.")
        return answer

    def _abandon(self) -> None:
        with self._lock:
            child, self._child = self._child, None
            if child is not None:
                self._killed.append(child.process)
                child.kill()


class _Child:
    def __init__(self) -> None:
        self.started_at = time.monotonic()
        self._patience = FIRST_ANSWER_SECONDS
        # -I keeps the user's files from shadowing a module, and -S skips the imports that .pth files make.
        command = [sys.executable, "-I", "-S", "-c", _BOOTSTRAP, str(os.getpid()), *_import_path()]
        self._socket, theirs = socket.socketpair()
        with theirs:
            try:
                self.process = subprocess.Popen(
                    command,
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    cwd="/",
                    start_new_session=True,  # Ctrl-C is for the daemon
                )
            except OSError as error:
                self._socket.close()
                raise NvmlUnavailable("failed", f"Cannot start a process for NVML: {error}.") from error

    def ask(self) -> Any:
        line = b""
        try:
            self._socket.settimeout(self._patience)
            self._socket.sendall(b"\n")
            while not line.endswith(b"\n") and (chunk := self._socket.recv(1 << 16)):
                line += chunk
            message = json.loads(line)
        except TimeoutError:
            raise NvmlUnavailable("hung", f"NVML did not answer within {self._patience:g} s.") from None
        except (OSError, ValueError):
            raise NvmlUnavailable("failed", f"NVML's process ended with status {self._wait()}.") from None
        self._patience = ANSWER_SECONDS
        return message

    def kill(self) -> None:
        self.process.kill()
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # wakes `ask` even if the process cannot die
        self._wait()
        self._socket.close()

    def _wait(self) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(EXIT_SECONDS)
        return self.process.returncode


def _import_path() -> list[str]:
    """Where the daemon finds its packages, less the working directory, which is the user's."""
    paths = [entry for entry in sys.path if os.path.isabs(entry)]
    with contextlib.suppress(OSError):  # the directory may have been deleted
        paths = [entry for entry in paths if entry != os.getcwd()]
    return [str(Path(__file__).absolute().parents[3]), *paths]
