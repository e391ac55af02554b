"""Lightning: `Trainer(logger=CabooseLogger())`, from `lightning.pytorch` or `pytorch_lightning`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cached_property
from numbers import Real
from typing import Any

from caboose._config.run_names import generated_name
from caboose._shared.records import Level
from caboose.integrations._adapter import Adapter
from caboose.integrations._callers import local_on_stack
from caboose.integrations._experiment import Experiment
from caboose.integrations._guards import guarded, optional
from caboose.integrations._reporter import Reporter
from caboose.integrations._run_choice import has_trained

# A Trainer of either package takes the other's loggers and callbacks.
try:
    from lightning.pytorch import Callback
    from lightning.pytorch.loggers import Logger
except ModuleNotFoundError:
    from pytorch_lightning import Callback
    from pytorch_lightning.loggers import Logger

__all__ = ["CabooseLogger"]

# What Lightning's Tuner sets, as an attribute too.
_TUNED = ("lr", "learning_rate", "batch_size")


class CabooseLogger(Adapter, Logger):
    """Logs a Trainer's metrics, hyperparameters, progress and outcome. Also a logger for Fabric."""

    def _set_up(self) -> None:
        self._reporter.default_name = generated_name(1)  # now, so that spawned workers share it
        self._watcher = _LoopWatcher(self._reporter)

    # Checkpoints go to <save_dir>/<name>/<version>: their usual place, and never the log directory.
    @property
    def save_dir(self) -> str:
        return self._watcher.root_dir or os.getcwd()

    @property
    def name(self) -> str:
        return "lightning_logs"

    @property
    @guarded
    def version(self) -> str | None:
        return self._reporter.run_name

    @cached_property
    def _experiment(self) -> Experiment:
        return Experiment(self._reporter)

    @property
    @guarded
    def experiment(self) -> Experiment:
        # A logger is never handed its Trainer, but the Trainer reads this just before its `setup` hooks.
        trainer = local_on_stack("_call_setup_hook", "trainer")
        if trainer and self in trainer.loggers:
            self._watcher.join(trainer)
        return self._experiment

    @guarded
    def log_hyperparams(
        self, params: Any, metrics: Any = None, step: int | None = None, *args: Any, **kwargs: Any
    ) -> None:
        if params is not None:
            self._reporter.configure(params)
        if metrics is not None:
            if self._watcher.root_dir is None:  # a resume may follow, whose earlier points must stay
                self._reporter.begin_evaluation()
            self.log_metrics(metrics if isinstance(metrics, Mapping) else {"hp_metric": metrics}, step)

    @guarded
    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        if step == 0 and self._reporter.level is Level.FIT and not self._reporter.is_training:
            step = max(self._watcher.steps_done - 1, 0)  # only `fit` restores Lightning's own count
        self._reporter.log_once(metrics, step)

    def save(self) -> None:
        """Follows every log call, and has nothing to do: a record is safe once it is logged."""

    @guarded
    def finalize(self, status: str) -> None:
        """Follows each fit and each test, so the run stays open."""
        reporter = self._reporter
        if status == "failed":
            reporter.active()
            reporter.end_training(reporter.error_in_flight() or RuntimeError("Lightning reported a failure"))
        elif reporter.waiting_config and self._watcher.root_dir is None:
            reporter.active()  # under Fabric, nothing else may have opened it
        self._experiment.release_writer()
        reporter.flush()


class _LoopWatcher(Callback):
    """What a logger is not told: the rank, the checkpoint, the loss, and where the loop is."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self.root_dir: str | None = None
        self.steps_done = 0
        self._from_checkpoint = False
        self._total: int | None = None
        self._losses: list[Any] = []
        self._batches_evaluated = 0

    @guarded
    def join(self, trainer: Any) -> None:
        reporter = self._reporter
        if self.root_dir is None and trainer.world_size > 1 and not reporter.in_worker:
            reporter.default_name = generated_name(trainer.world_size)  # each rank made its own logger
        self.root_dir = trainer.default_root_dir
        self._from_checkpoint, reporter.resume_step = False, None
        reporter.rank, reporter.world_size = trainer.global_rank, trainer.world_size
        reporter.level = Level.FIT
        if trainer.state.fn == "fit":
            self.steps_done = _logging_step(trainer)
        if self not in trainer.callbacks:
            trainer.callbacks.insert(0, self)  # before any callback that logs or saves

    # Not `state_dict`, for which Lightning warns whoever loads the checkpoint without this logger.
    @guarded
    def on_save_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["caboose"] = {"name": self._reporter.run_name, "steps_done": self.steps_done}

    @guarded
    def on_load_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        self._from_checkpoint = True
        saved = checkpoint.get("caboose")
        if saved and (trainer.state.fn == "fit" or self._reporter.run is None):
            self._reporter.note_checkpoint(saved["name"], name_is_made_up=True)
            self.steps_done = saved["steps_done"]
            if trainer.state.fn == "fit" and self.steps_done:
                self._reporter.resume_step = self.steps_done - 1  # for what `on_fit_start` may log

    @guarded
    def on_fit_start(self, trainer: Any, module: Any) -> None:
        """The hyperparameters come next, and must not land in the attempt of an earlier fit."""
        run, may_yet_load = self._reporter.run, trainer.strategy.restore_checkpoint_after_setup
        if run and has_trained(run) and not may_yet_load and (self._from_checkpoint or not self.steps_done):
            self._reporter.prepare_training()

    @optional("the reading of tuned hyperparameters")
    def _log_tuned_values(self, trainer: Any) -> None:
        """The Trainer logs the values that the module was made with, even after `lr_find` changed one."""
        logged = self._reporter.active()._recorder.config
        for owner in (trainer.lightning_module, trainer.datamodule):
            attributes = {name: getattr(owner, name, None) for name in _TUNED}
            for name, value in [*getattr(owner, "hparams", {}).items(), *attributes.items()]:
                first = getattr(owner, "hparams_initial", {}).get(name, value)
                is_changed = isinstance(value, Real) and not (isinstance(first, Real) and value == first)
                if is_changed and name in logged:
                    self._reporter.active().update_config({name: value})

    @guarded
    def on_train_start(self, trainer: Any, module: Any) -> None:
        # Lightning's count is one short in a checkpoint that was saved in the middle of an epoch.
        self.steps_done = max(_logging_step(trainer), self.steps_done if self._from_checkpoint else 0)
        self._losses = []
        resumed = self._from_checkpoint and self.steps_done
        goes_on = self.steps_done > 0 and not resumed
        run = self._reporter.begin_training(self.steps_done - 1 if resumed else None, goes_on)
        self._log_tuned_values(trainer)
        if resumed and run._enabled:
            # A module that logs at its `global_step`, as at an epoch's end, is one ahead of Lightning's logs.
            run._recorder.describe("resume", {"kept_step": self.steps_done})
        total = trainer.estimated_stepping_batches
        self._total = int(total) if 0 <= total < float("inf") else None
        self._report_progress(trainer)

    def _report_progress(self, trainer: Any) -> None:
        self._reporter.active().progress(self.steps_done, self._total, trainer.current_epoch)

    def on_train_batch_start(self, *args: Any, **kwargs: Any) -> None:
        self._reporter.level = Level.BATCH

    @guarded
    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        step, every = _logging_step(trainer), trainer.log_every_n_steps
        is_log_step = every and (step + 1) % every == 0
        if is_log_step:
            self._keep_loss(outputs)
        if trainer.fit_loop._should_accumulate():
            return
        if is_log_step:
            self._reporter.log_position(
                step, epoch=trainer.current_epoch, global_step=trainer.global_step, batch_index=batch_idx
            )
        self._log_loss(trainer, step)
        self.steps_done = step + 1
        self._report_progress(trainer)

    @optional("trainer/loss")
    def _keep_loss(self, outputs: Any) -> None:
        loss: Any = outputs.get("loss") if isinstance(outputs, Mapping) else outputs
        # Under manual optimization, a step may return anything.
        if hasattr(loss, "detach") and loss.numel() == 1:
            self._losses.append(loss.detach().float())

    @optional("trainer/loss")
    def _log_loss(self, trainer: Any, step: int) -> None:
        if losses := self._losses:
            self._losses = []
            # Lightning has divided each by the full count of micro-batches, even in a short last step.
            mean = sum(losses) * (trainer.accumulate_grad_batches / len(losses))
            self._reporter.active().log({"trainer/loss": mean}, step)

    def on_train_epoch_start(self, *args: Any) -> None:
        self._reporter.level = Level.EPOCH

    on_train_epoch_end = on_train_epoch_start

    @guarded
    def on_train_end(self, *args: Any) -> None:
        self._reporter.level = Level.FIT
        self._reporter.end_training()

    @guarded
    def on_validation_start(self, trainer: Any, module: Any) -> None:
        self._batches_evaluated = 0
        if trainer.state.fn != "fit":
            self._reporter.begin_evaluation(self._from_checkpoint and self.steps_done > 0)
            self._log_tuned_values(trainer)

    on_test_start = on_predict_start = on_validation_start

    def on_validation_batch_start(self, *args: Any, **kwargs: Any) -> None:
        self._reporter.level = Level.BATCH

    on_test_batch_start = on_predict_batch_start = on_validation_batch_start

    @guarded
    def on_validation_batch_end(self, trainer: Any, *args: Any, **kwargs: Any) -> None:
        if not trainer.sanity_checking:
            self._count_batch("validation", trainer.num_val_batches)

    @guarded
    def on_test_batch_end(self, trainer: Any, *args: Any, **kwargs: Any) -> None:
        self._count_batch("test", trainer.num_test_batches)

    @guarded
    def on_predict_batch_end(self, trainer: Any, *args: Any, **kwargs: Any) -> None:
        self._count_batch("predict", trainer.num_predict_batches)

    def _count_batch(self, phase: str, batches_by_loader: list[Any]) -> None:
        self._batches_evaluated += 1
        self._reporter.active().progress(self._batches_evaluated, sum(batches_by_loader), phase=phase)

    @guarded
    def on_validation_epoch_end(self, trainer: Any, module: Any) -> None:
        self._reporter.level = Level.EPOCH if trainer.state.fn == "fit" else Level.FIT

    on_test_epoch_end = on_predict_epoch_end = on_validation_epoch_end


def _logging_step(trainer: Any) -> int:
    """The step that Lightning gives its loggers. `global_step` runs ahead with several optimizers."""
    return int(trainer.fit_loop.epoch_loop._batches_that_stepped)
