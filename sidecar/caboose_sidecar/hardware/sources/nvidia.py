"""NVIDIA's GPUs: starts, questions, abandons and replaces the child process that asks NVML."""

from __future__ import annotations

import contextlib
import os
import pickle
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

from caboose_sidecar.hardware.source import Trainer
from caboose_sidecar.hardware.sources.cuda_order import trainer_gpus
from caboose_sidecar.hardware.sources.gpu_make import GpuMake, GpuPlacement
from caboose_sidecar.hardware.sources.nvml.messages import ANSWER_SECONDS, Answer

# Without persistence mode, the driver takes a second or two to bring up each GPU.
FIRST_ANSWER_SECONDS = 60.0
FIRST_BACKOFF_SECONDS = 1.0
LAST_BACKOFF_SECONDS = 300.0
EXIT_SECONDS = 1.0
# A process in uninterruptible sleep outlives SIGKILL. With this many of them, no other is started.
MAX_UNKILLABLE = 2

_BOOTSTRAP = (
    "import sys; sys.path += sys.argv[2:]; "
    "from caboose_sidecar.hardware.sources.nvml.child import main; main(int(sys.argv[1]))"
)


class Nvidia(GpuMake):
    """The child dies with the thread that calls `read`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()  # so that no child is started behind `close`
        self._closed = False
        self._child: _Child | None = None
        self._killed: list[subprocess.Popen[bytes]] = []
        self._answer = Answer("", "starting")  # the last
        self._retry_at = 0.0
        self._backoff = FIRST_BACKOFF_SECONDS

    def read(self) -> Answer:
        with self._lock:
            self._killed = [process for process in self._killed if process.poll() is None]
        if self._answer.is_final or time.monotonic() < self._retry_at:
            return self._answer
        self._answer = self._ask()
        if not self._answer.gpus:
            self._abandon()
            self._retry_at = time.monotonic() + self._backoff
            self._backoff = min(2 * self._backoff, LAST_BACKOFF_SECONDS)
        # One good answer is not enough, or a child that always crashes on its second would never back off.
        elif (child := self._child) and time.monotonic() - child.started_at > LAST_BACKOFF_SECONDS:
            self._backoff = FIRST_BACKOFF_SECONDS
        return self._answer

    def place(self, trainer: Trainer) -> list[GpuPlacement | None]:
        return trainer_gpus(trainer.gpus, self._answer.gpus, self._answer.instances, trainer.same_gpus)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self._abandon()

    def _ask(self) -> Answer:
        with self._lock:
            if self._closed:
                return Answer("Sampling has stopped.", "absent")
            if self._child is None and len(self._killed) >= MAX_UNKILLABLE:
                detail = "NVML's processes are stuck in the driver. No other is started until one ends."
                return Answer(detail, "hung")
            try:
                child = self._child = self._child or _Child()
            except OSError as error:
                return Answer(f"Cannot start a process for NVML: {error}.", "failed")
        return child.ask()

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
            except OSError:
                self._socket.close()
                raise

    def ask(self) -> Answer:
        try:
            self._socket.settimeout(self._patience)
            self._socket.sendall(b"\n")
            with self._socket.makefile("rb") as file:
                answer: Answer = pickle.load(file)
        except TimeoutError:
            return Answer(f"NVML did not answer within {self._patience:g} s.", "hung")
        except (OSError, EOFError, pickle.UnpicklingError):
            return Answer(f"NVML's process ended with status {self._wait()}.", "failed")
        self._patience = ANSWER_SECONDS
        return answer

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
    return [str(Path(__file__).absolute().parents[2]), *paths]
