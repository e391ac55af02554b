"""Reports a framework's training to a run. Pickled adapters name this module, so it cannot move."""

from __future__ import annotations

import sys
import threading
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

from caboose._lifecycle.outcome import UNFINISHED_TRAINING, error_id, outcome_of
from caboose._recording.values import as_mapping, items_of
from caboose._run import Run
from caboose._shared.records import Level
from caboose.integrations._guards import guarded
from caboose.integrations._optuna import outcome_of_trial, running_trial
from caboose.integrations._run_choice import RunChoice, has_trained

_FINISHED = outcome_of(None)


class Reporter(RunChoice):
    level = Level.BATCH
    is_training = False
    script_owns_loop = False  # then the framework tells neither where training begins, nor always its end
    _is_released = False
    _handled_at_start: object = None

    @cached_property
    def waiting_config(self) -> dict[Any, Any]:
        """The settings of a training whose attempt is not open yet."""
        return {}

    def active(self) -> Run:
        run = self.run or self.open()
        if self.waiting_config:
            waiting, self.waiting_config = self.waiting_config, {}
            if self.is_first_rank(run):
                run.update_config(waiting)
        return run

    def is_first_rank(self, run: Run) -> bool:
        return (run.rank if self.rank is None else self.rank) == 0

    def prepare_training(self, goes_on: bool = False) -> Run:
        """Opens the attempt that the coming training belongs to. Repeatable until that begins."""
        waiting, self.waiting_config, earlier = self.waiting_config, {}, self.run
        run = self.open_for_training(goes_on)
        if earlier and earlier is not run and not has_trained(earlier):
            waiting = {**earlier._recorder.config, **waiting}
        self.waiting_config = waiting
        return self.active()

    def begin_training(self, resume_step: int | None = None, goes_on: bool = False) -> Run:
        """`resume_step` is the last step whose points still hold, if training begins from a checkpoint."""
        self.resume_step = resume_step
        if resume_step is None and not self.script_owns_loop:
            self.forget_checkpoint(keep_name=False)  # training anew must not replace the saved run
        run = self.prepare_training(goes_on)
        if resume_step is not None:
            self.forget_checkpoint(keep_name=True)
        self.is_training, self._is_released, self._handled_at_start = True, False, _mark_in_flight()
        # Frameworks skip their last hook after an error, and a script may catch it and exit quietly.
        run._outcome = _FINISHED if self.script_owns_loop else UNFINISHED_TRAINING
        run._before_close = partial(self._before_close, run, running_trial())
        run._steps.ended_at = None
        # Progress at step 0 then says that the run starts over, which hides nothing until it logs a point.
        run._steps.training_begins = not (run._handle.settings.resume or run._handle.settings.parent)
        return run

    def begin_evaluation(self, may_exist: bool = False) -> Run:
        self.open_for_evaluation(may_exist)
        return self.active()

    def end_training(self, error: BaseException | None = None) -> None:
        """The run stays open, as evaluations follow. Its `close`, or the exit, records this outcome."""
        self.is_training = False
        if self.run:
            self.run._outcome = outcome_of(error)
            self.run._steps.ended_at = self.run.step
        self.flush()

    @guarded
    def _before_close(self, run: Run, trial: Any) -> None:
        if run is self.run:
            self.active()  # no training has come for the settings that wait
        if run._steps.ended_at is None and run._outcome in (UNFINISHED_TRAINING, _FINISHED):
            cause = (trial and outcome_of_trial(trial)) or outcome_of(self.error_in_flight())
            if cause != _FINISHED:
                run._outcome = cause

    def error_in_flight(self) -> BaseException | None:
        """For a hook that runs in a `finally`. An error that training is the retry of does not count."""
        return None if _mark_in_flight() == self._handled_at_start else sys.exc_info()[1]

    def configure(self, config: object) -> None:
        if (mapping := as_mapping(config)) is None:
            self.active().update_config(config)  # which counts and explains the refusal
            return
        self.waiting_config.update(items_of(mapping))
        if run := self.run:
            # After a training they may be those of the next fold, so they wait for what comes next.
            may_train_again = has_trained(run) and (run._handle.is_open or self._is_released)
            if self.is_training or not may_train_again:
                self.active()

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
        # Frameworks also say so as the process ends, and only its exit can tell what cut a training short.
        if self.run and self.made_run and not self.is_training and threading.main_thread().is_alive():
            self.run.close(0)
        else:
            self.flush()
        self.is_training, self._is_released = False, True


def _mark_in_flight() -> object:
    error = sys.exc_info()[1]
    return None if error is None else error_id(error)
