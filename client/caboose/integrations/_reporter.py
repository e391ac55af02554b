"""Reports a framework's training to a run. Pickled adapters name this module, so it cannot move."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Mapping
from typing import Any

import caboose
from caboose._config.settings import resolve_settings
from caboose._lifecycle.outcome import error_id
from caboose._recording.values import as_mapping, items_of
from caboose._run import Run
from caboose._shared.places import run_name
from caboose._shared.records import Level
from caboose.integrations._run_choice import RunChoice, made_by_adapters


class Reporter(RunChoice):
    """Opens its run as late as it can, because only a checkpoint may tell the name and the step."""

    resume_step: int | None = None  # from a checkpoint, for a run that has to open before training begins

    def __init__(self, run: Run | None, name: str | None, logdir: str | os.PathLike[str] | None) -> None:
        super().__init__(run, name, logdir)
        # What the framework says. An adapter fills these in as it learns them.
        self.default_name: str | None = None
        self.default_logdir: str | None = None
        self.rank: int | None = None
        self.world_size: int | None = None
        self.level = Level.BATCH
        self.is_training = False
        self.waiting_config: dict[Any, Any] = {}
        self._pid = os.getpid()
        self._handled_at_start: str | None = None

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has no current run, so the script's travels with the adapter.
        return {**vars(self), "run": self.existing_run()}

    @property
    def in_worker(self) -> bool:
        """Whether the adapter was made in another process, which then spawned or forked this one."""
        return os.getpid() != self._pid

    @property
    def run_name(self) -> str | None:
        """The name that the run has or will have, without opening it."""
        run = self.existing_run()
        return run.name if run else self._chosen(self.default_name, None)[0]

    def existing_run(self) -> Run | None:
        forked = caboose.current() if self.in_worker and self.name is None else None
        inherited = None if forked is None or forked in made_by_adapters else forked
        return self.run or inherited or self._current(*self._chosen(self.default_name, self.default_logdir))

    def _current(self, name: str | None, logdir: str | None) -> Run | None:
        """Never another adapter's: to train under its name is a new attempt, as from a new process."""
        run = super()._current(name, logdir)
        return None if run is None or run in made_by_adapters else run

    def opened(self, resume_step: int | None = None, attach: bool = False) -> Run:
        self.run = self.existing_run()
        run = self.open(
            name=self.default_name,
            logdir=self.default_logdir,
            rank=self.rank if self.run is None or not self.run._is_copy else None,
            world_size=self.world_size,
            resume_step=resume_step,
            attach=attach,
        )
        waiting, self.waiting_config = self.waiting_config, {}
        if waiting and self.is_first_rank(run):
            run.update_config(waiting)
        return run

    def active(self) -> Run:
        return self.run or self.opened(self.resume_step)

    def is_first_rank(self, run: Run) -> bool:
        return (run.rank if self.rank is None else self.rank) == 0

    def begin_training(self, resume_step: int | None = None) -> None:
        """`resume_step` is the last step whose points still hold, if training continues from elsewhere."""
        self.run = self.existing_run()
        if self.run and self.run._is_copy and self.in_worker:
            self._take_own_rank(self.run, resume_step)
            resume_step = None
        elif self.run and self.made_run and self._is_provisional(self.run):
            self.waiting_config = {**self.run._recorder.config, **self.waiting_config}
            self.run = None
        self.opened(resume_step)
        self.is_training = True
        self._handled_at_start = _mark_in_flight()
        self.training_began()

    def _take_own_rank(self, copy: Run, resume_step: int | None) -> None:
        """A copy is a helper of its parent's rank: it could neither resume nor report for this rank."""
        settings = copy._handle.settings
        self.run = caboose.init(
            settings.name,
            logdir=settings.logdir,
            address=settings.address,
            rank=self.rank,
            world_size=self.world_size,
            resume_step=resume_step,
            log_every=settings.log_every,
        )

    def _is_provisional(self, run: Run) -> bool:
        """Whether it was opened for an evaluation, or before the framework knew the name."""
        name = self._chosen(self.default_name, None)[0]
        return not run._handle.settings.is_trainer or (name is not None and run_name(name) != run.name)

    def begin_evaluation(self, from_checkpoint: bool = False) -> Run:
        """Evaluating an earlier job's run must neither hide its points nor change its state."""
        name, logdir = self._chosen(self.default_name, self.default_logdir)
        self.run = self.run or super()._current(name, logdir)
        if self.run or name is None:
            return self.active()
        settings = resolve_settings(name, logdir, world_size=1)
        return self.opened(attach=from_checkpoint or os.path.isdir(f"{settings.logdir}/{settings.name}"))

    def end_training(self, error: BaseException | None = None) -> None:
        self.is_training = False
        self.training_ended(error)
        # Composer turns Ctrl-C and SIGTERM into the shell's exit codes, and Lightning has its own class.
        by_signal = isinstance(error, SystemExit) and (
            error.code in (130, 143) or type(error).__name__ == "SIGTERMException"
        )
        if by_signal and self.run:
            self.run._outcome = "interrupted", "stopped by a signal"
        self.flush()

    def error_in_flight(self) -> BaseException | None:
        """For a hook that runs in a `finally`. An error that training is the retry of does not count."""
        return None if _mark_in_flight() == self._handled_at_start else sys.exc_info()[1]

    def configure(self, config: object) -> None:
        if (mapping := as_mapping(config)) is None:
            self.active().update_config(config)  # which counts and explains the refusal
        elif self.run is None:
            self.waiting_config.update(items_of(mapping))
        elif mapping and self.is_first_rank(self.run):
            self.run.update_config(mapping)

    def log_once(self, metrics: Mapping[Any, Any], step: int | None, level: Level | None = None) -> None:
        """For metrics that are equal on all ranks."""
        if metrics and self.is_first_rank(run := self.active()):
            run.log(metrics, step, level=self.level if level is None else level)

    def log_position(self, step: int, **position: int | None) -> None:
        known = {f"trainer/{name}": value for name, value in position.items() if value is not None}
        self.log_once(known, step, Level.BATCH)

    def flush(self) -> None:
        """Hurries the daemon along without waiting for it. The process's exit does wait."""
        if self.run:
            self.run.flush(0)

    def release(self) -> None:
        """The framework is done. A run that the script opened is the script's to close."""
        # Frameworks also say so at exit, where only the run's own handler can see a fatal error.
        if self.run and self.made_run and threading.main_thread().is_alive():
            self.run.close(0)
        else:
            self.flush()


def _mark_in_flight() -> str | None:
    error = sys.exc_info()[1]
    return None if error is None else error_id(error)
