"""Asks git for a repository's commit. It can wait for seconds, so it is for a thread of Caboose's own."""

from __future__ import annotations

import contextlib
import functools
import os
import signal
import time
from typing import Any

from caboose._shared import os_threads

_STATUS = "--no-optional-locks -c core.fsmonitor=false status --porcelain=v2 --branch --no-ahead-behind -uno"
# git will not search another user's repository, whose config could make `status` run any program.
# This reads only refs, and may use no transport.
_HEAD = "--git-dir=.git rev-parse HEAD --symbolic-full-name HEAD"
_ENVIRONMENT = {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1"}
_SECONDS = 5.0
_BYTES = 4096  # the commit, the branch and the first changed file are all that is needed
_FRESH_SECONDS = 2.0

# What git says, or else the reason why it says nothing.
Answer = tuple[dict[str, Any] | None, str | None]


def commit_of(*directories: str | None) -> Answer:
    """Of the first that lies in a repository."""
    if root := next(filter(None, map(_root_of, filter(None, directories))), None):
        return _ask(root, time.monotonic() // _FRESH_SECONDS)
    return None, "there is no repository"


def _root_of(directory: str) -> str | None:
    directory = os.path.realpath(directory)
    while not os.path.exists(f"{directory}/.git"):
        if directory == (directory := os.path.dirname(directory)):
            return None
    return directory


@functools.lru_cache(1)
def _ask(root: str, period: float) -> Answer:
    """A sweep that opens runs by the hundred asks once in each `period`."""
    try:
        if lines := _output_of(root, _STATUS):
            facts = {line.split(" ")[1]: line.split(" ")[-1] for line in lines if line.startswith("# ")}
            commit, branch, dirty = facts["branch.oid"], facts.get("branch.head"), len(lines) > len(facts)
            if commit == "(initial)":
                return None, "the repository has no commit"
            return {
                "commit": commit,
                "branch": None if branch == "(detached)" else branch,
                "dirty": dirty,
            }, None
        if len(lines := _output_of(root, _HEAD)) == 2:
            branch = None if lines[1] == "HEAD" else lines[1].removeprefix("refs/heads/")
            return {"commit": lines[0], "branch": branch, "dirty": None}, None
    except FileNotFoundError:
        return None, "git is not installed"
    except Exception as error:  # it took too long, or an audit hook forbids it
        return None, f"git gave no answer: {error}"
    return None, "git cannot read the repository"


def _output_of(root: str, arguments: str) -> list[str]:
    """Empty if git fails."""
    import posix  # gevent and eventlet replace these calls in `os` with ones that need an event loop

    reader, writer = os.pipe()
    try:
        redirections = [(os.POSIX_SPAWN_OPEN, each, os.devnull, os.O_RDWR, 0) for each in (0, 2)]
        try:
            pid = posix.posix_spawnp(
                "git",
                ["git", "-C", root, *arguments.split()],
                os.environ.copy() | _ENVIRONMENT,
                file_actions=[(os.POSIX_SPAWN_DUP2, writer, 1), *redirections],
                setpgroup=0,
                setsigmask=(),
            )
        finally:
            posix.close(writer)
        os.set_blocking(reader, False)
        return _read_until_exit(pid, reader).decode(errors="replace").splitlines()
    finally:
        posix.close(reader)


def _read_until_exit(pid: int, reader: int) -> bytes:
    import posix

    output, deadline, pause = b"", time.monotonic() + _SECONDS, os_threads.new_lock()
    pause.acquire()
    while len(output) < _BYTES and time.monotonic() < deadline:
        pause.acquire(timeout=0.01)
        try:
            ended, status = posix.waitpid(pid, os.WNOHANG)
        except ChildProcessError:  # the trainer reaps all of its children
            ended, status = pid, 0
        with contextlib.suppress(BlockingIOError):
            output += posix.read(reader, _BYTES)
        if ended:
            return b"" if status else output
    with contextlib.suppress(OSError):
        os.killpg(pid, signal.SIGKILL)
        posix.waitpid(pid, 0)
    if len(output) < _BYTES:
        raise TimeoutError(f"it took over {_SECONDS:g} s")
    return output
