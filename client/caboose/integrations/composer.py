"""Composer: `Trainer(loggers=[CabooseLogger()])`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from composer.loggers import LoggerDestination
from composer.utils import dist

from caboose._shared.guard import never_raises
from caboose._shared.records import Level
from caboose.integrations._adapter import Adapter
from caboose.integrations._guards import guarded
from caboose.integrations._run_choice import safe_name

__all__ = ["CabooseLogger"]

# What Composer makes up when it is given no `run_name`, anew for a resumed job.
_MADE_UP_NAME = re.compile(r"[0-9]{10}(-[a-z]+){2,}")

# The level of whatever is logged after an event. Loggers hear of an event after the other callbacks.
_LEVEL_AFTER = {
    "init": Level.FIT,
    "epoch_start": Level.EPOCH,
    "after_dataloader": Level.BATCH,
    "batch_checkpoint": Level.EPOCH,  # the epoch's metrics precede its `epoch_end`
    "fit_end": Level.FIT,
}


class CabooseLogger(Adapter, LoggerDestination):
    """Logs a Trainer's metrics, tables, images, hyperparameters, algorithms, progress and outcome."""

    _name_goes_in_checkpoint = _name_is_made_up = False

    @guarded
    def run_event(self, event: Any, state: Any, logger: Any) -> None:
        self._reporter.level = _LEVEL_AFTER.get(event.value, self._reporter.level)
        super().run_event(event, state, logger)

    def init(self, state: Any, logger: Any) -> None:
        reporter = self._reporter
        reporter.rank, reporter.world_size = dist.get_global_rank(), dist.get_world_size()
        reporter.default_name = safe_name(state.run_name)
        self._name_is_made_up = bool(_MADE_UP_NAME.fullmatch(state.run_name))
        # A sharded checkpoint fails to load if it lacks a key that a callback expects.
        self._name_goes_in_checkpoint = not state.fsdp_sharded_state_dict_enabled

    @never_raises(dict[str, Any]())
    def state_dict(self) -> dict[str, Any]:
        return {"name": self._reporter.run_name} if self._name_goes_in_checkpoint else {}

    @guarded
    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._reporter.note_checkpoint(state.get("name"), self._name_is_made_up)

    def fit_start(self, state: Any, logger: Any) -> None:
        step, run = state.timestamp.batch.value, self._reporter.existing_run()
        goes_on = run is not None and run.step == step > 0 and state.load_path is None
        self._reporter.begin_training(None if goes_on else step or None, goes_on)
        self._reporter.configure({"algorithms": [type(each).__name__ for each in state.algorithms]})
        self.batch_end(state, logger)

    def batch_end(self, state: Any, logger: Any) -> None:
        at = state.timestamp
        self.run.progress(
            at.batch.value, _total_batches(state), at.epoch.value, tokens=at.token.value or None
        )

    def fit_end(self, state: Any, logger: Any) -> None:
        self._reporter.end_training()

    def eval_start(self, state: Any, logger: Any) -> None:
        self._reporter.level = Level.EPOCH if self._reporter.is_training else Level.FIT
        self._reporter.begin_evaluation(may_exist=state.timestamp.batch.value > 0)

    predict_start = eval_start

    def eval_batch_end(self, state: Any, logger: Any) -> None:
        self.run.progress(state.eval_timestamp.batch.value, _loader_length(state), phase="eval")

    def predict_batch_end(self, state: Any, logger: Any) -> None:
        self.run.progress(state.predict_timestamp.batch.value, _loader_length(state), phase="predict")

    @guarded
    def log_hyperparameters(self, hyperparameters: Mapping[str, Any]) -> None:
        self._reporter.configure(hyperparameters)

    @guarded
    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        self._reporter.log_once(metrics, step)

    @guarded
    def log_table(
        self, columns: list[str], rows: list[list[Any]], name: str = "Table", step: int | None = None
    ) -> None:
        if not self._reporter.rank:
            self.run.log_table(name, columns, rows, step, level=self._reporter.level)

    @guarded
    def log_images(
        self,
        images: Any,
        name: str = "Images",
        channels_last: bool = False,
        step: int | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        if not self._reporter.rank:
            for image in [images] if getattr(images, "ndim", 4) < 4 else images:
                self.run.log_image(name, image, step, level=self._reporter.level)

    @guarded
    def close(self, state: Any, logger: Any) -> None:
        if self._reporter.is_training and (error := self._reporter.error_in_flight()):
            self._reporter.end_training(error)
        self._reporter.release()


def _loader_length(state: Any) -> int | None:
    return None if state.dataloader_len is None else int(state.dataloader_len)


def _total_batches(state: Any) -> int | None:
    """None for a duration in samples, tokens or seconds."""
    duration = state.max_duration
    batches_per_unit = {"ba": 1, "ep": _loader_length(state)}.get(duration.unit.value)
    return duration.value * batches_per_unit if batches_per_unit else None
