"""Finds out where a run comes from, on a thread of its own: git can be slow, and so can its file system."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import time
from typing import Any

from caboose._shared import os_threads
from caboose._shared.guard import never_raises
from caboose._shared.records import About, frame_of
from caboose._shared.redaction import redact
from caboose._shared.text import to_text
from caboose._transport.stream import Stream

_FRAMEWORKS = (
    "accelerate caboose composer datasets deepspeed diffusers flax jax keras lightning numpy peft "
    "pytorch_lightning ray tensorflow timm torch torchvision transformers trl"
)
_JOB_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "AWS_BATCH_JOB_ID", "TORCHELASTIC_RUN_ID")
_GIT_STATUS = (
    "--no-optional-locks -c core.fsmonitor=false status --porcelain=v2 --branch --no-ahead-behind -uno"
)
_GIT_SECONDS = 5.0
_GIT_BYTES = 4096  # the commit, the branch and the first changed file are all that is needed
_FRESH_SECONDS = 2.0
_HEAD_START_SECONDS = 0.05  # for the trainer's first calls, which share the interpreter with this thread
_LONGEST_COMMAND = 64 << 10

# By directory, with the time: a sweep that opens runs by the hundred asks git once for many of them.
_known_git: dict[str, tuple[float, dict[str, Any] | None]] = {}


def _packages() -> dict[str, str]:
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in _FRAMEWORKS.split()}
    return {name: to_text(version) for name, version in versions.items() if isinstance(version, str)}


def _script_directory() -> str | None:
    """None for an installed program. The Python that it came with may itself lie in a repository."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    if not isinstance(script, str):
        return None
    installed = (f"{prefix}/{part}/" for prefix in (sys.prefix, sys.base_prefix) for part in ("bin", "lib"))
    return None if "-packages/" in script or script.startswith(tuple(installed)) else os.path.dirname(script)


def _is_in_repository(directory: str) -> bool:
    directory = os.path.realpath(directory)
    while not os.path.exists(f"{directory}/.git"):
        if directory == (directory := os.path.dirname(directory)):
            return False
    return True


def _git_status(directory: str) -> bytes:
    """Empty if git fails or takes too long."""
    import posix  # gevent and eventlet replace these calls in `os` with ones that need an event loop

    reader, writer = os.pipe()
    try:
        redirections = [(os.POSIX_SPAWN_OPEN, each, os.devnull, os.O_RDWR, 0) for each in (0, 2)]
        try:
            pid = posix.posix_spawnp(
                "git",
                ["git", "-C", directory, *_GIT_STATUS.split()],
                os.environ.copy(),
                file_actions=[(os.POSIX_SPAWN_DUP2, writer, 1), *redirections],
                setpgroup=0,
            )
        finally:
            posix.close(writer)
        os.set_blocking(reader, False)
        return _output_of(pid, reader)
    finally:
        posix.close(reader)


def _output_of(pid: int, reader: int) -> bytes:
    import posix

    output, deadline, pause = b"", time.monotonic() + _GIT_SECONDS, os_threads.new_lock()
    pause.acquire()
    while len(output) < _GIT_BYTES and time.monotonic() < deadline:
        pause.acquire(timeout=0.01)
        try:
            ended, status = posix.waitpid(pid, os.WNOHANG)
        except ChildProcessError:  # the trainer reaps all of its children
            ended, status = pid, 0
        with contextlib.suppress(BlockingIOError):
            output += posix.read(reader, _GIT_BYTES)
        if ended:
            return b"" if status else output
    with contextlib.suppress(OSError):
        os.killpg(pid, signal.SIGKILL)
        posix.waitpid(pid, 0)
    return output if len(output) >= _GIT_BYTES else b""


def _git(directory: str) -> dict[str, Any] | None:
    if (known := _known_git.get(directory)) and time.monotonic() - known[0] < _FRESH_SECONDS:
        return known[1]
    try:
        lines = _git_status(directory).decode(errors="replace").splitlines()
    except OSError:  # there is no git
        lines = []
    facts = {line.split(" ")[1]: line.split(" ")[-1] for line in lines if line.startswith("# ")}
    commit, branch = facts.get("branch.oid", "(initial)"), facts.get("branch.head")
    found = {"commit": commit, "branch": None if branch == "(detached)" else branch}
    git = None if commit == "(initial)" else {**found, "dirty": len(lines) > len(facts)}
    _known_git[directory] = time.monotonic(), git
    return git


class OriginLookup:
    def __init__(self, stream: Stream, wrapped: list[str] | None) -> None:
        """`wrapped` is the command of `caboose run`, whose Python and packages are not this process's."""
        self._stream = stream
        self._wrapped = wrapped
        try:
            self._directory: str | None = os.getcwd()
        except OSError:
            self._directory = None
        self._git: dict[str, Any] | None = None
        self._sent: dict[str, Any] | None = None
        self._hurry, self._done = os_threads.new_lock(), os_threads.new_lock()
        self._hurry.acquire()
        self._done.acquire()
        try:
            os_threads.start(self._look_up, "caboose-origin")
        except RuntimeError:  # out of threads
            self._done.release()

    @never_raises(None)
    def _look_up(self) -> None:
        try:
            self._hurry.acquire(timeout=_HEAD_START_SECONDS)
            places = filter(None, (None if self._wrapped else _script_directory(), self._directory))
            if (repository := next(filter(_is_in_repository, places), None)) is not None:
                self._git = _git(repository)
            self._send()
        finally:
            self._done.release()

    def _send(self) -> None:
        command = [to_text(each[:_LONGEST_COMMAND]) for each in self._wrapped or sys.orig_argv]
        jobs = (os.environ.get(name, "none") for name in _JOB_VARIABLES)
        origin = {
            "command": self._sent["command"] if self._sent else redact(command),
            "directory": self._directory and to_text(self._directory),
            "python": None if self._wrapped else sys.version.split()[0],
            "packages": {} if self._wrapped else _packages(),
            "git": self._git,
            "job_id": next((to_text(job) for job in jobs if job != "none"), None),
        }
        if origin != self._sent:
            self._sent = origin
            self._stream.append_aside(frame_of(About("origin", origin, time=time.time())))

    @never_raises(None)
    def finish(self, seconds: float) -> None:
        """Call it once, before the run ends. It adds the frameworks that were imported meanwhile."""
        self._hurry.release()
        self._done.acquire(timeout=seconds)
        self._send()
