"""A Ray Train worker's rank, name, directory and end. Loaded only inside one, and Ray is never imported.

Ray has no public way to learn how the training function ended, so this leans on its internals.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from caboose._shared import places
from caboose._shared.guard import never_raises, warn_once

_NAMED_BY_RAY = re.compile(r"ray_train_run-[0-9_-]+")


class Worker:
    def __init__(self, context: Any) -> None:
        self.rank = int(context.get_world_rank())
        self.world_size = int(context.get_world_size())
        self.name = _run_name(context.get_experiment_name(), context.train_run_context.run_id)
        storage = context.get_storage()
        self._scratch = os.path.realpath(storage.local_working_directory)
        is_local = storage.storage_filesystem.type_name == "local"
        self._storage = str(storage.storage_fs_path) if is_local else "~/ray_results"
        self._runner = context.execution_context.training_thread_runner
        # Called with the training function's error, and whether that function was still running.
        self.on_shutdown: Callable[[BaseException | None, bool], None] | None = None
        core = sys.modules["ray._private.worker"].global_worker
        core.actors[core.actor_id]._callbacks.append(self)

    def resolve_logdir(self, logdir: str) -> str:
        """Ray moves its workers into a scratch directory of their node, where nobody would look."""
        with contextlib.suppress(OSError):  # the working directory was deleted
            if logdir.startswith(f"{self._scratch}/"):  # a framework has made its own directory absolute
                return self._storage + logdir.removeprefix(self._scratch)
            if logdir.strip() and "://" not in logdir and os.getcwd() == self._scratch:
                return os.path.join(self._storage, os.path.expanduser(logdir))
        return logdir

    @never_raises(None)
    def before_worker_shutdown(self) -> None:
        """Ray calls this, waits up to five seconds, and kills the process: no exit handler will run."""
        cut_short = self._runner.is_running()
        error = self._runner.get_error()
        if self.on_shutdown:
            self.on_shutdown(getattr(error, "_base_exc", error), cut_short)


def _run_name(name: str, job: str) -> str:
    if _NAMED_BY_RAY.fullmatch(name):  # named after the time to the second, which two jobs can share
        return f"{name}-{job[:6]}"
    try:
        return places.run_name(name)
    except ValueError as error:
        stand_in = f"ray-{places.digest(ascii(name))[:8]}"
        warn_once("ray name", f"{error}; {stand_in} stands in for it")
        return stand_in


@functools.cache
def worker(context_module: ModuleType) -> Worker | None:
    """There is one per process, because Ray Train starts new workers for every job and retry."""
    try:
        return Worker(context_module._train_context)
    except (AttributeError, KeyError, TypeError) as error:
        warn_once("ray", f"this release of Ray Train is not understood ({error!r}): name and close the run")
        return None
