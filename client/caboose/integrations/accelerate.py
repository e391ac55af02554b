"""Accelerate: `Accelerator(log_with=CabooseTracker())`."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Mapping
from typing import Any

import torch
from accelerate.state import GradientState, PartialState
from accelerate.tracking import GeneralTracker

from caboose._run import Run
from caboose._shared.guard import never_raises
from caboose._shared.numbers import to_step
from caboose._shared.records import Level
from caboose.integrations._adapter import Adapter
from caboose.integrations._callers import local_on_stack
from caboose.integrations._guards import guarded, optional

__all__ = ["CabooseTracker"]

# The latest tracker, at key 0. Ranks other than the first are never told that theirs has finished.
_listening: weakref.WeakValueDictionary[int, CabooseTracker] = weakref.WeakValueDictionary()
_step_counting = optional("the counting of optimizer steps")


class CabooseTracker(Adapter, GeneralTracker):
    """Logs what `accelerator.log` is given, and each rank's progress in optimizer steps."""

    name = "caboose"
    requires_logging_directory = False
    main_process_only = False
    _engine_step: tuple[int, int] | None = None  # which DeepSpeed engine stepped last, and from what count

    def _set_up(self) -> None:
        self._reporter.script_owns_loop = True
        self._steps_by_optimizer: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._steps_done = 0
        self._highest_logged = 0
        self._resume_step: int | None = None
        self._steps_in_loader = False
        _listening[0] = self
        self._count_steps()

    @_step_counting
    def _count_steps(self) -> None:
        _listen_to_optimizers()

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_steps_by_optimizer"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = {**state, "_steps_by_optimizer": weakref.WeakKeyDictionary()}
        self._reporter.script_owns_loop = True
        self._count_steps()  # this may be another process

    @property
    def run(self) -> Run:
        """The run, for whatever Accelerate has no call for. Reading this opens it if need be."""
        self._learn_rank()
        if self._reporter.run is None and self._reporter.is_training:
            self._reporter.begin_training()
        return self._reporter.active()

    tracker = run

    @optional("the reading of Accelerate's rank")
    def _learn_rank(self) -> None:
        # Making the state, rather than reading it, would choose the device before the script has.
        if self._reporter.rank is None and PartialState._shared_state:
            state = PartialState()
            self._reporter.rank, self._reporter.world_size = state.process_index, state.num_processes

    @guarded
    def start(self) -> None:
        _listening[0] = self
        self._learn_rank()
        if self._resume_step is None:  # a further training counts from 0, unless its optimizer goes on
            self._steps_done = self._highest_logged = 0
        self._reporter.is_training = True
        if self._reporter.run_name:  # or else it opens later, as a checkpoint may yet name it
            self._reporter.begin_training()

    @guarded
    def store_init_configuration(self, values: Any) -> None:
        self._reporter.configure(values)

    @guarded
    def log(
        self, values: Mapping[str, Any], step: int | None = None, level: Level | None = None, **kwargs: Any
    ) -> None:
        """With no `step`, the optimizer's count is used. `level` comes through `log_kwargs`."""
        run = self.run
        if level is None:
            between_epochs = self._steps_in_loader and not GradientState().in_dataloader
            level = Level.EPOCH if between_epochs else Level.BATCH
        self._reporter.log_once(values, step, level)
        if self._steps_done and (at := run.step if step is None else to_step(step)) is not None:
            self._log_global_step(at)

    def _log_global_step(self, step: int) -> None:
        if step > self._highest_logged:  # once, however many calls share the step
            self._highest_logged = step
            self._reporter.log_position(step, global_step=self._steps_done)

    @guarded
    def finish(self) -> None:
        if _listening.get(0) is self:
            del _listening[0]
        error = self._reporter.error_in_flight()
        self._reporter.active()
        self._reporter.end_training(error)
        self._reporter.release()

    @never_raises(dict[str, Any]())
    def state_dict(self) -> dict[str, Any]:
        """For `accelerator.register_for_checkpointing(tracker)`."""
        name = self._reporter.run_name
        return {"name": name, "steps_done": self._steps_done, "highest_logged": self._highest_logged}

    @guarded
    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._learn_rank()
        self._steps_by_optimizer.clear()
        self._steps_done, self._highest_logged = state["steps_done"], state["highest_logged"]
        self._reporter.note_checkpoint(state["name"], name_is_made_up=True)
        # Only a further step shows that this is a resume: scripts also load their best state to evaluate it.
        self._resume_step = max(self._steps_done, self._highest_logged)

    def _optimizer_stepped(self, optimizer: Any) -> None:
        if self._count_step(optimizer):
            if self._resume_step is not None:
                step, self._resume_step = self._resume_step, None
                self._reporter.begin_training(step)
            self.run.progress(self._steps_done)

    @_step_counting
    def _count_step(self, optimizer: Any) -> bool:
        """Whether this call of an optimizer begins a further step."""
        # In one step, DeepSpeed's ZeRO calls the optimizer once for each group of parameters.
        # Only its engine can tell those calls apart, and a tracker is never handed that.
        engine = local_on_stack("_take_model_step", "self") if "deepspeed" in sys.modules else None
        if engine is not None:
            before, self._engine_step = self._engine_step, (id(engine), engine.global_steps)
            if before == self._engine_step:
                return False
        counts = self._steps_by_optimizer
        if optimizer in counts:
            counts[optimizer] += 1
        elif (
            counts and self._steps_done
        ):  # a second one, such as a discriminator's, joins the step in progress
            counts[optimizer] = self._steps_done
        elif self._steps_done:
            counts[optimizer] = self._steps_done + 1
        else:
            own = _own_count(optimizer) if engine is None else engine.global_steps + 1
            # After `resume=True` or `fork=`, the run's counter knows how far training had come.
            counts[optimizer] = own if own > 1 else max(self.run._handle.settings.counter, 1)
        if counts[optimizer] <= self._steps_done:
            return False  # another optimizer has counted this step
        self._steps_done = counts[optimizer]
        self._steps_in_loader = GradientState().in_dataloader
        return True


def _own_count(optimizer: Any) -> int:
    """Adam and its kin keep a count, which a checkpoint has restored. Read at the first step only."""
    state: Mapping[str, Any] = next(iter(optimizer.state.values()), {})
    return max(to_step(state.get("step")) or 1, 1)


@functools.cache
def _listen_to_optimizers() -> None:
    """Accelerate calls a tracker on the first rank alone, so progress comes from torch."""
    from torch.optim.optimizer import register_optimizer_step_post_hook

    register_optimizer_step_post_hook(torch.compiler.disable(_after_optimizer_step))


@guarded
def _after_optimizer_step(optimizer: Any, args: Any, kwargs: Any) -> None:
    if tracker := _listening.get(0):
        tracker._optimizer_stepped(optimizer)
