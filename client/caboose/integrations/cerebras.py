"""The Cerebras Model Zoo: `Trainer(loggers=[CabooseLogger()])`."""

from __future__ import annotations

import contextlib
import os
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from cerebras.modelzoo.trainer.loggers import Logger

from caboose._shared.records import Level
from caboose.integrations._adapter import Adapter
from caboose.integrations._guards import guarded
from caboose.integrations._run_choice import name_for_directory

__all__ = ["CabooseLogger"]

_LOOP_SETTINGS = (
    "num_steps",
    "max_steps",
    "num_epochs",
    "steps_per_epoch",
    "eval_frequency",
    "grad_accum_steps",
)


class CabooseLogger(Adapter, Logger):
    """Logs a Trainer's metrics, params, progress and outcome. No hook here touches a traced tensor."""

    def _set_up(self) -> None:
        self._trainer: Callable[[], Any] = type(None)
        self._is_validating = False
        self._step: int | None = None
        self._total: int | None = None
        self._steps_per_epoch: int | None = None
        self._validation_loop: Any = None

    @guarded
    def setup(self, trainer: Any) -> None:
        reporter = self._reporter
        self._trainer = weakref.ref(trainer)  # `finalize` comes when the Trainer is collected
        reporter.level, self._step = Level.FIT, None
        reporter.default_name = name_for_directory(trainer.model_dir, reporter.logdir_is_chosen)
        reporter.default_logdir = os.path.join(trainer.model_dir, "runs")
        for callback in trainer.all_callbacks:
            if type(callback).__name__ == "ModelZooParamsMetadata":  # holds the YAML file's content
                reporter.configure(callback.params)

    @guarded
    def on_enter_fit(self, trainer: Any, stack: contextlib.ExitStack, *args: Any) -> None:
        stack.push(self._fit_exited)  # `on_fit_exception` misses Ctrl-C

    @guarded
    def _fit_exited(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._reporter.active()
        self._reporter.level = Level.FIT
        self._reporter.end_training(error)

    @guarded
    def on_fit_start(self, trainer: Any, train_dataloader: Any, val_dataloader: Any, loop: Any) -> None:
        goes_on, self._step = trainer.global_step == self._step != 0, trainer.global_step
        self._reporter.begin_training(None if goes_on else trainer.global_step or None, goes_on)
        settings = {name: getattr(loop, name, None) for name in _LOOP_SETTINGS}
        self._reporter.configure({name: value for name, value in settings.items() if value is not None})
        self._total = trainer.global_step + loop.total_steps
        self._steps_per_epoch = settings["steps_per_epoch"]
        self.run.progress(trainer.global_step, self._total)

    def on_train_start(self, *args: Any) -> None:
        self._is_validating = False
        self._reporter.level = Level.BATCH

    @guarded
    def on_train_batch_end(self, trainer: Any, model: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if (step := trainer.global_step) == self._step:
            return  # gradients are still accumulating
        self._step = step
        epoch = (step - 1) // self._steps_per_epoch if self._steps_per_epoch else None
        if trainer.is_log_step:
            self._reporter.log_position(step, epoch=epoch, global_step=step, batch_index=batch_idx)
        self.run.progress(step, self._total, epoch)

    def on_train_end(self, *args: Any) -> None:
        self._reporter.level = Level.EPOCH

    @guarded
    def on_validate_start(self, trainer: Any, model: Any, val_dataloader: Any, loop: Any) -> None:
        self._is_validating = True
        self._reporter.begin_evaluation(may_exist=trainer.global_step > 0)
        self._validation_loop = loop  # which hears of the start after the loggers, and only then counts

    @guarded
    def on_validate_batch_end(
        self, trainer: Any, model: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self.run.progress(batch_idx + 1, self._validation_loop.eval_steps, phase="validation")

    def on_validate_end(self, *args: Any) -> None:
        self._is_validating, self._validation_loop = False, None

    def _level_of(self, tag: str) -> Level:
        """A validation's results come with its last batch, beside that batch's own `val_loss`."""
        trainer = self._trainer() if self._is_validating else None
        if trainer and trainer.executor and (not trainer.is_final_iteration or tag.endswith("/val_loss")):
            return Level.BATCH
        return self._reporter.level

    @guarded
    def log_metrics(self, metrics: Mapping[str, Any], step: int) -> None:
        """The Trainer has already applied its name scopes and `log_steps`."""
        for tag, value in metrics.items():
            level = self._level_of(tag)
            if hasattr(value, "itertuples"):  # evaluation harnesses report a pandas table
                self.run.log_table(tag, value.columns, value.itertuples(index=False), step, level=level)
            else:
                self._reporter.log_once({tag: value}, step, level)

    @guarded
    def flush(self) -> None:
        self._reporter.flush()

    @guarded
    def finalize(self) -> None:
        self._reporter.release()
