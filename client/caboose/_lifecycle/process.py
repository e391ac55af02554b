"""What happens to this process's runs when it forks and when it exits."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import time
import weakref
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from caboose._config.launchers import ray_worker
from caboose._heartbeat.gpus import allocator
from caboose._lifecycle.exit_status import UNSEEN_EXIT, ExitWatcher
from caboose._lifecycle.frameworks import HydraJob
from caboose._lifecycle.outcome import Outcome, cause_of, error_id, outcome_of, without_status
from caboose._shared import spool
from caboose._shared.guard import never_raises
from caboose._transport import journal, pending_work, stream_handle
from caboose._transport.stream import Stream, arrivals

if TYPE_CHECKING:
    from caboose._lifecycle.late_goodbyes import LateGoodbyes

# A data loader's worker must not hold up training, and the daemon adopts what it leaves behind.
COPY_EXIT_SECONDS = 0.5
_GPU_EXIT_SECONDS = 5.0


class TrackedRun(Protocol):
    _handle: stream_handle.StreamHandle
    _job: HydraJob | None
    _outcome: Outcome
    _shapes: Any

    @property
    def step(self) -> int: ...
    @property
    def _is_outcome_named(self) -> bool: ...
    def _end_with(self, error: BaseException | None) -> None: ...
    def _after_fork(self) -> None: ...


class _Suspicion(NamedTuple):
    """An error that a run has seen in flight. Only the exit can tell whether it was fatal."""

    error_id: str
    outcome: Outcome


class Process:
    def __init__(self) -> None:
        self.runs: weakref.WeakSet[TrackedRun] = weakref.WeakSet()
        self.open_runs: set[TrackedRun] = set()  # kept alive, as their exit still has something to write
        self.exited = False
        self._suspicions: dict[TrackedRun, _Suspicion] = {}
        self._watcher = ExitWatcher()
        self._is_watching_worker = False

    def watch_exit(self) -> None:
        if worker := ray_worker():
            worker.on_shutdown = self._at_ray_shutdown
        # Workers of `multiprocessing` skip `atexit`, and run these instead.
        util = sys.modules.get("multiprocessing.util")
        if util and not self._is_watching_worker and sys.modules["multiprocessing.process"].parent_process():
            self._is_watching_worker = True
            self._watcher.watch_worker()
            util.Finalize(None, self.exit_handler, exitpriority=-100)

    def suspect(self, run: TrackedRun, error: BaseException | None) -> None:
        self._suspicions.pop(run, None)
        if error is not None and (outcome := outcome_of(error))[0] != "finished":
            self._suspicions[run] = _Suspicion(error_id(error), outcome)

    def go_on(self) -> None:
        """Another training begins, so the errors seen so far have ended no more than a Hydra job."""
        suspicions, self._suspicions = self._suspicions, {}
        for run in list(suspicions):
            if run._job and run._job.error:
                run._end_with(run._job.error)

    def divert_logging(self) -> None:
        """For the sender's thread. Each run's next `log` finds no shape, and so takes the slow way."""
        for run in list(self.open_runs):
            run._shapes = {}

    @never_raises(None)
    def after_fork(self) -> None:
        for lock in list(spool.held_locks):
            lock.close()  # or this child would hide its parent's death
        for stream in stream_handle.undelivered.values():
            if stream.directory:
                stream.directory.let_go()
        stream_handle.undelivered.clear()
        arrivals.clear()
        pending_work.busy.clear()
        journal.held.clear()
        self.open_runs.clear()
        self._suspicions.clear()
        self.exited = self._is_watching_worker = False
        for run in list(self.runs):
            run._after_fork()

    def _at_ray_shutdown(self, error: BaseException | None, cut_short: bool) -> None:
        for run in list(self.open_runs) if cut_short and error is None else ():
            run._outcome = "interrupted", "Ray Train stopped this worker while it trained"
        self._end_runs(error)

    @never_raises(None)
    def at_exit(self) -> None:
        """For a process that has no error to report, and will run no exit handlers."""
        self._end_runs(None)

    @never_raises(None)
    def exit_handler(self) -> None:
        self._end_runs(self._watcher.fatal_error())

    def _error_of(self, run: TrackedRun, fatal: BaseException | None) -> BaseException | None:
        """The error that ends this run, given the one that ends the process."""
        suspicion = self._suspicions.get(run)
        if not (run._handle.is_open or suspicion):
            return None
        if run._job and run._job.has_ended:
            return run._job.error
        if suspicion and not run._handle.is_open and fatal is not None and fatal is not UNSEEN_EXIT:
            causes = fatal, fatal.__context__ or fatal, cause_of(fatal)
            return fatal if suspicion.error_id in map(error_id, causes) else None
        return fatal

    def _end_runs(self, fatal: BaseException | None) -> None:
        self.exited = True
        deadline = time.monotonic() + _GPU_EXIT_SECONDS
        for waiting in list(pending_work.busy):
            if not waiting.wait(deadline):  # the device may be the very thing that failed
                waiting.do_ready(give_up=True)
        errors = {run: self._error_of(run, fatal) for run in list(self.runs)}
        suspected = {run: suspicion.outcome for run, suspicion in list(self._suspicions.items())}
        undecided = _streams_that_await_status([run for run in errors if errors[run] is UNSEEN_EXIT])
        late = _start_late_goodbyes() if undecided else None
        for run, stream in undecided.items():
            stream.ends_later = late is not None
            if late is None:
                run._outcome = without_status(run._outcome, suspected.get(run))
        for run, error in errors.items():
            run._end_with(error)
            run._handle.become_worker()  # nothing is left to close a stream that opens after this
        self._suspicions.clear()  # through a job's error, these would keep the program's globals alive
        try:
            _wait_for_daemons()
        finally:  # Ctrl-C may cut the wait short
            for run, stream in undecided.items():
                if late:
                    late.hand_over(stream, run.step, run._outcome, suspected.get(run))


def _streams_that_await_status(runs: list[TrackedRun]) -> dict[TrackedRun, Stream]:
    """A run that was closed while an error was in flight is reopened for this."""
    undecided = [run for run in runs if run._handle.settings.is_trainer and not run._is_outcome_named]
    for run in undecided:
        run._handle.open()
    return {run: stream for run in undecided if (stream := run._handle.first_stream)}


def _start_late_goodbyes() -> LateGoodbyes | None:
    with contextlib.suppress(Exception):  # there is no glibc or no `ctypes`, or no process can be started
        from caboose._lifecycle.late_goodbyes import LateGoodbyes

        return LateGoodbyes()
    return None


def _wait_for_daemons() -> None:
    start = time.monotonic()
    for stream in list(stream_handle.undelivered.values()):
        timeout = stream.exit_patience
        if not stream.wait(None, start + timeout - time.monotonic()) and timeout > COPY_EXIT_SECONDS:
            stream_handle.give_up_on(stream)


process = Process()
allocator.on_request = process.divert_logging
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=process.after_fork)
# Registered at import, so that it runs after the exit handlers that the trainer registers later.
atexit.register(process.exit_handler)
