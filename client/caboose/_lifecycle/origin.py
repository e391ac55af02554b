"""Records where a run comes from. The commit follows from a thread, as git can be slow."""

from __future__ import annotations

import os
import sys
import time
from typing import Any

from caboose._lifecycle import git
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
_HEAD_START_SECONDS = 0.05  # for the trainer's first calls, which share the interpreter with this thread
_LONGEST_COMMAND = 64 << 10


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


class OriginLookup:
    def __init__(self, stream: Stream, wrapped: list[str] | None) -> None:
        """`wrapped` is the command of `caboose run`, whose Python and packages are not this process's."""
        self._stream = stream
        self._wrapped = wrapped
        try:
            self._directory: str | None = os.getcwd()
        except OSError:
            self._directory = None
        self._git: git.Answer = None, "git had not answered yet"
        self._sent: dict[str, Any] | None = None
        self._hurry, self._done = os_threads.new_lock(), os_threads.new_lock()
        self._hurry.acquire()
        self._done.acquire()
        self._send()  # now, as the process may be gone before another thread has run
        try:
            os_threads.start(self._look_up)
        except RuntimeError:  # out of threads
            self._done.release()

    @never_raises(None)
    def _look_up(self) -> None:
        try:
            self._hurry.acquire(timeout=_HEAD_START_SECONDS)
            self._git = git.commit_of(None if self._wrapped else _script_directory(), self._directory)
            self._send()
        finally:
            self._done.release()

    @never_raises(None)
    def _send(self) -> None:
        command = [to_text(each[:_LONGEST_COMMAND]) for each in self._wrapped or sys.orig_argv]
        jobs = (os.environ.get(name, "none") for name in _JOB_VARIABLES)
        origin = {
            "command": self._sent["command"] if self._sent else redact(command),
            "directory": self._directory and to_text(self._directory),
            "python": None if self._wrapped else sys.version.split()[0],
            "packages": {} if self._wrapped else _packages(),
            "git": self._git[0],
            "why_no_git": self._git[1],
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
