"""Moves a set of files within a log directory, all of them or none.

The plan is stored before the first file moves. If the process is killed, the next command, `Reader` or
daemon finishes it. After an error, the files go back. Paths are relative to the log directory.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

from caboose._shared.guard import warn_once
from caboose_sidecar.errors import Refusal
from caboose_sidecar.logdir import directory_lock
from caboose_sidecar.logdir.layout import TRASH
from caboose_sidecar.logdir.writer import fsync_path

Move = tuple[str, str]  # from, to

DELETED = f"{TRASH}/deleted"  # what is moved here is deleted, once all has moved
_PLAN = f"{TRASH}/plan.json"
_FINISHED = f"{TRASH}/finished.json"
_LOCK_SECONDS = 60.0


@contextlib.contextmanager
def locked(logdir: str) -> Iterator[None]:
    """No other command of this host moves files meanwhile, and no plan is unfinished."""
    refusal = f"another `caboose mv` or `caboose rm` is still at work in {logdir}"
    with directory_lock.held(os.path.join(logdir, TRASH), refusal, _LOCK_SECONDS):
        if (plan := Path(logdir, _PLAN)).exists():
            try:
                moves = [(source, target) for source, target in json.loads(plan.read_bytes())]
                check(logdir, moves)
            except (ValueError, TypeError, Refusal) as error:
                raise Refusal(f"cannot follow {plan}: {error}") from None
            _follow(logdir, moves)
        yield


def finish_interrupted(logdir: str) -> None:
    try:
        if os.path.exists(os.path.join(logdir, _PLAN)):
            with locked(logdir):
                pass
    except (OSError, Refusal) as error:
        warn_once(_PLAN, f"an interrupted `caboose mv` or `caboose rm` could not be finished: {error}")


def last_finished(logdir: str) -> int | None:
    """A number that changes whenever files have been moved."""
    with contextlib.suppress(OSError):
        return os.stat(os.path.join(logdir, _FINISHED)).st_mtime_ns
    return None


def check(logdir: str, moves: Sequence[Move]) -> None:
    """What lies behind a link may belong to another log directory, or to another name in this one."""
    for name in (name for move in moves for name in move):
        if (real := os.path.realpath(path := f"{logdir}/{name}")) != path:
            raise Refusal(f"{path} is really {real}, and Caboose moves nothing through a symbolic link")


def carry_out(logdir: str, moves: Sequence[Move]) -> None:
    """Call it while `locked`."""
    check(logdir, moves)
    for _, target in moves:
        if os.path.lexists(path := os.path.join(logdir, target)):
            raise Refusal(f"{path} exists")
    (draft := Path(logdir, f"{_PLAN}.draft")).write_text(json.dumps(moves))
    fsync_path(str(draft))
    draft.replace(Path(logdir, _PLAN))
    _sync(logdir, TRASH)
    _follow(logdir, moves)


def _follow(logdir: str, moves: Sequence[Move]) -> None:
    try:
        _move_all(logdir, moves)
    except OSError:
        _move_all(logdir, [(target, source) for source, target in moves])
        _end(logdir)
        raise
    except KeyboardInterrupt:  # the rest takes a moment, and TensorBoard would show half a run until then
        _move_all(logdir, moves)
    _end(logdir)


def _end(logdir: str) -> None:
    shutil.rmtree(os.path.join(logdir, DELETED), ignore_errors=True)
    os.replace(os.path.join(logdir, _PLAN), os.path.join(logdir, _FINISHED))


def _move_all(logdir: str, moves: Sequence[Move]) -> None:
    """It can be repeated from any point."""
    for source, target in moves:
        old, new = os.path.join(logdir, source), os.path.join(logdir, target)
        if os.path.lexists(old) and not os.path.lexists(new):
            _make_directory(logdir, os.path.dirname(target), like=os.path.dirname(source))
            os.rename(old, new)
    for directory in sorted({each for _, target in moves for each in PurePath(target).parents}):
        _sync(logdir, directory)
    for directory in sorted({each for source, _ in moves for each in PurePath(source).parents}, reverse=True):
        with contextlib.suppress(OSError):  # it holds something else
            os.rmdir(os.path.join(logdir, directory))


def _make_directory(logdir: str, name: str, like: str) -> None:
    """With the other's permissions, so that a private run stays private."""
    if not os.path.isdir(path := os.path.join(logdir, name)):
        _make_directory(logdir, os.path.dirname(name), os.path.dirname(like))
        os.mkdir(path, stat.S_IMODE(os.stat(os.path.join(logdir, like)).st_mode) | stat.S_IRWXU)


def _sync(logdir: str, directory: str | PurePath) -> None:
    with contextlib.suppress(OSError):  # some network and FUSE file systems cannot
        fsync_path(os.path.join(logdir, directory))
