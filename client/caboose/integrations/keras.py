"""Keras 3: `model.fit(..., callbacks=[CabooseCallback()])`."""

from __future__ import annotations

import contextlib
import weakref
from typing import Any

import keras

from caboose._run import Run
from caboose._shared.records import Level
from caboose.integrations._adapter import Adapter
from caboose.integrations._callers import local_on_stack
from caboose.integrations._guards import guarded, optional
from caboose.integrations._run_choice import name_for_directory

__all__ = ["CabooseCallback"]

_last_trained: weakref.WeakKeyDictionary[Run, weakref.ref[Any]] = weakref.WeakKeyDictionary()


class CabooseCallback(Adapter, keras.callbacks.Callback):
    """Logs the metrics, config, progress and outcome of `fit` and `evaluate`. A step is a batch."""

    # Otherwise Keras waits for the accelerator after every batch, to turn the logs into floats.
    # The `*_batch_end` hooks then run on pool threads, in any order, so they change no state.
    async_safe = True

    def _set_up(self) -> None:
        self._in_fit = False
        self._is_first_epoch = False
        self._epoch = 0
        self._next_epoch: int | None = None  # known only between epochs
        self._epochs = 0
        self._steps_per_epoch: int | None = None
        self._steps_per_execution = 1
        self._epoch_start = 0  # the step before this epoch's first batch
        self._total: int | None = None
        self._step = 0  # that of the latest batch to begin
        self._step_is_reported = True
        self._batch_loss: _BatchLoss | None = None

    @guarded
    def set_model(self, model: Any) -> None:
        super().set_model(model)
        self._in_fit = False  # a `fit` that raised had no hook to say so; its validation does not come here
        # Keras shows a callback neither the others nor where a backup came from.
        siblings = local_on_stack("set_model", "self", keras.callbacks.CallbackList)
        for sibling in siblings.callbacks if siblings else ():
            if isinstance(sibling, keras.callbacks.BackupAndRestore):
                self._reporter.default_name = name_for_directory(sibling.backup_dir, shared_logdir=True)

    @guarded
    def on_train_begin(self, logs: Any = None) -> None:
        self._in_fit = self._is_first_epoch = self._step_is_reported = True
        model, params = self.model, self.params or {}
        self._epochs, self._steps_per_epoch = params.get("epochs", 0), params.get("steps")
        self._steps_per_execution = model.steps_per_execution
        self._batch_loss = None
        self._find_batch_loss()

    @optional("the logging of the optimizer's config")
    def _log_optimizer(self) -> None:
        with contextlib.suppress(AttributeError, NotImplementedError):  # no optimizer; a bare schedule
            self._reporter.configure({"optimizer": self.model.optimizer.get_config()})

    @optional("trainer/loss")
    def _find_batch_loss(self) -> None:
        self._batch_loss = _BatchLoss.of(self.model)

    def _begin_training(self, epoch: int) -> None:
        """Not in `on_train_begin`, which knows no `initial_epoch` and may precede a backup's restoring."""
        model, steps, run = self.model, self._steps_per_epoch, self._reporter.existing_run()
        # A further `fit` of the same model carries the curve on, unless it goes back to an earlier epoch.
        is_same_model = run is None or run not in _last_trained or _last_trained[run]() is model
        if run and run._steps.given and is_same_model and epoch in (0, self._next_epoch):
            self._step = run.step
            run = self._reporter.begin_training(goes_on=True)
        else:
            done = epoch * (steps or 0) or _batches_trained(model.optimizer)
            run = self._reporter.begin_training(done or None)
            self._step = done or max(run._handle.settings.counter - 1, 0)  # after `resume=True` or `fork=`
        _last_trained[run] = weakref.ref(model)
        self._reporter.configure({"model": model.name, "epochs": self._epochs, "steps_per_epoch": steps})
        self._log_optimizer()
        self._total = self._step + (self._epochs - epoch) * steps if steps else None
        run.progress(self._step, self._total, epoch)

    @guarded
    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self._is_first_epoch:
            self._is_first_epoch = False
            self._begin_training(epoch)
        self._epoch, self._next_epoch, self._epoch_start = epoch, None, self._step
        if self._batch_loss:
            self._batch_loss.reset()

    def _step_after(self, batches: int) -> int:
        """`batch` restarts each epoch, and overshoots in a short last execution."""
        return self._epoch_start + min(batches, self._steps_per_epoch or batches)

    @guarded
    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._report_step()
        self._step = self._step_after(batch + self._steps_per_execution)
        self._step_is_reported = False

    def _report_step(self) -> None:
        """Of the batch that has ended, from the next hook that is sure to be on the training thread."""
        if self._step_is_reported:
            return
        self._step_is_reported = True
        step = self._step
        if self._batch_loss and (loss := self._batch_loss.take()) is not None:
            self.run.log({"trainer/loss": loss}, step)
        batch_index = step - self._epoch_start - 1
        self._reporter.log_position(step, epoch=self._epoch, global_step=step, batch_index=batch_index)
        self.run.progress(step, self._total, self._epoch)

    @guarded
    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        means = {name: value for name, value in (logs or {}).items() if not _is_by_class(value)}
        self._reporter.log_once({"running_mean": means} if means else {}, self._step_after(batch + 1))

    @guarded
    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._report_step()
        self._next_epoch = epoch + 1
        self._reporter.log_once(_results(logs), self._step, Level.EPOCH)

    @guarded
    def on_train_end(self, logs: Any = None) -> None:
        self._in_fit = False
        if self._reporter.is_training:
            self._reporter.end_training()

    @guarded
    def on_test_begin(self, logs: Any = None) -> None:
        if self._in_fit:
            self._report_step()  # validation is about to reset the loss
        else:
            self._reporter.begin_evaluation()

    @guarded
    def on_test_batch_begin(self, batch: int, logs: Any = None) -> None:
        if self._in_fit:
            self.run.progress(batch, phase="validation")
        else:
            self.run.progress(batch, self.params.get("steps"), phase="eval")

    @guarded
    def on_test_end(self, logs: Any = None) -> None:
        if self._in_fit:
            return  # these come again in `on_epoch_end`, as `val_*`
        if steps := self.params.get("steps"):
            self.run.progress(steps, steps, phase="eval")
        step = self.run.step or _batches_trained(self.model.optimizer)
        self._reporter.log_once({"eval": _results(logs)}, step, Level.FIT)
        self._reporter.flush()


class _BatchLoss:
    """One batch's own loss: how far the epoch's running sum has moved, over how far its count has."""

    def __init__(self, tracker: Any, most_writes: int) -> None:
        self._tracker = tracker
        self._most_writes = most_writes
        self._read_sums()

    @classmethod
    def of(cls, model: Any) -> _BatchLoss | None:
        # Other backends keep the sums inside a compiled step, and a custom step may not feed them.
        if keras.backend.backend() != "torch" or type(model).train_step is not keras.Model.train_step:
            return None
        writes = model.steps_per_execution * (2 if model.jit_compile else 1)  # compiled, one may count twice
        return next((cls(metric, writes) for metric in model.metrics if metric.name == "loss"), None)

    @optional("trainer/loss")
    def reset(self) -> None:
        self._read_sums()

    def _read_sums(self) -> None:
        total, count = self._tracker.total.value, self._tracker.count.value
        self._total, self._count = total.detach().clone(), count.detach().clone()
        self._writes = count._version  # which torch keeps on the host

    @optional("trainer/loss")
    def take(self) -> Any:
        """None if more than the batch has written to the sums, as another callback's `evaluate` does."""
        total, count, writes = self._total, self._count, self._writes
        self._read_sums()
        if not 0 < self._writes - writes <= self._most_writes:
            return None
        return (self._total - total) / (self._count - count)


def _is_by_class(value: Any) -> bool:
    return len(getattr(value, "shape", ())) == 1 and value.shape[0] > 1


def _results(logs: Any) -> dict[str, Any]:
    """A metric such as `F1Score()` has a value for each class, and each becomes a tag."""
    return {
        name: {str(index): each for index, each in enumerate(keras.ops.convert_to_numpy(value))}
        if _is_by_class(value)
        else value
        for name, value in (logs or {}).items()
    }


def _batches_trained(optimizer: Any) -> int:
    """Read once, before the first batch or after the last, when waiting for the device costs nothing."""
    if optimizer is None:
        return 0
    updates = int(keras.ops.convert_to_numpy(optimizer.iterations))
    return updates * (getattr(optimizer, "gradient_accumulation_steps", None) or 1)
