"""Collects the loss terms of each forward, averages them over steps and ranks, and logs the components."""

from __future__ import annotations

from typing import Any

import torch

from caboose import Level, Run
from caboose._shared.guard import warn_once
from caboose.integrations._guards import optional
from caboose.integrations.transformers._device_sums import row_of
from caboose.integrations.transformers._loss_breakdown import LossBreakdown, Scaling, non_finite_loss
from caboose.integrations.transformers._loss_terms import Weights, added_terms, found_terms
from caboose.integrations.transformers._loss_totals import (
    MEAN,
    OTHER,
    EvaluationTotals,
    Totals,
    TrainingTotals,
    averages,
)
from caboose.integrations.transformers._rank_totals import RankTotals
from caboose.integrations.transformers._trl import method_of

_component_logging = optional("the logging of loss components")


class Losses:
    """For one `train()` and the evaluations in and after it, or for those before any."""

    def __init__(
        self, weights: Weights | None, args: Any, warning_key: object, router_weight: float | None
    ) -> None:
        self._router_weight, self._trl_method = router_weight, method_of(args)
        self.training = TrainingTotals()
        self._evaluation = EvaluationTotals()
        self._weights = weights
        self._warning_key = warning_key
        # Trainer's arguments work these out anew at each access.
        self._device, self._rank, self._world_size = args.device, args.process_index, args.world_size
        self._eval_batch_size = args.eval_batch_size
        self._averages_tokens = getattr(args, "average_tokens_across_devices", False)
        self._got_count = False
        self._missed_a_batch = False
        self._rank_totals = RankTotals()
        self._charted: set[str] = set()
        self._breakdowns: dict[str, LossBreakdown] = {}

    @_component_logging
    def see_training_forward(self, inputs: dict[str, Any], output: Any) -> None:
        self._got_count = inputs.get("num_items_in_batch") is not None
        if terms := found_terms(output, self._weights):
            self.training.found.append(row_of(terms, self._device))

    @_component_logging
    def see_evaluation_forward(self, inputs: dict[str, Any], output: Any) -> None:
        self._got_count = inputs.get("num_items_in_batch") is not None
        terms = found_terms(output, self._weights)
        device = next((each.device for each in inputs.values() if isinstance(each, torch.Tensor)), None)
        replica = device if device is not None and device.type != "cpu" else self._device
        self._evaluation.offer_found(replica.index or 0, row_of(terms, self._device) if terms else None)

    @_component_logging
    def add(self, losses: object, in_training: bool) -> None:
        if not (terms := added_terms(losses)):
            return
        if not in_training:
            self._evaluation.offer_added(row_of(terms, self._device))
        elif self.training.in_step:
            self.training.added.append(row_of(terms, self._device))

    def begin_evaluation(self, saw_first_batch: bool) -> None:
        self._evaluation.restart()
        self._missed_a_batch = not saw_first_batch

    @_component_logging
    def end_evaluation_batch(self, loader: Any) -> None:
        examples = self._eval_batch_size
        # Trainer cuts the ranks' last batches, laid end to end, to what was left of the data.
        if getattr(loader, "end_of_dataloader", False) and getattr(loader, "remainder", 0) > 0:
            examples = min(max(loader.remainder - self._rank * examples, 0), examples)
        self._evaluation.end_batch(examples)

    @_component_logging
    def log_training(self, run: Run, loss: float, step: int) -> None:
        steps = self.training.steps
        view = OTHER if self._got_count else MEAN
        self._log(run, "train", self.training.take(), view, loss, step, Level.BATCH, steps)

    @_component_logging
    def log_evaluation(self, run: Run, scope: str, loss: float, step: int) -> None:
        totals = self._evaluation.take()
        if self._missed_a_batch:
            warn_once(
                "late callback",
                f"this evaluation began before the callback met the model, so {scope}/loss has no "
                "components: pass the callback to Trainer(callbacks=...)",
            )
        else:
            self._log(run, scope, totals, MEAN, loss, step, Level.EPOCH, 1)

    @_component_logging
    def end_training(self, run: Run, step: int) -> None:
        """Trainer logs no loss for the steps after its last log, but a NaN among them must still show."""
        if self.training.steps and (loss := non_finite_loss(self.training.take().sums[MEAN])) is not None:
            run.log({"train/loss/total": loss}, step, level=Level.FIT)

    def _log(
        self, run: Run, scope: str, own: Totals, view: int, loss: float, step: int, level: Level, weight: int
    ) -> None:
        by_rank = self._rank_totals.gather(own, f"{scope} {step} {loss!r}", self._rank, self._world_size)
        if by_rank is None:
            return
        if scope not in self._breakdowns:
            self._breakdowns[scope] = LossBreakdown(
                scope, self._weights, self._warning_key, self._router_weight, self._trl_method
            )
        expected = Scaling(view, self._world_size if self._got_count and self._averages_tokens else 1)
        epsilon = max(totals.epsilon for totals in by_rank)
        components, total = self._breakdowns[scope].split(
            averages(by_rank), loss, expected, self._world_size, epsilon
        )
        # The run's window makes the chart, and averages what `log_every` skips. `log` is the quicker way.
        if scope in self._charted and run.is_log_step(1):
            values = {f"{scope}/loss/{name}": value for name, value in components.items()}
            run.log({**values, f"{scope}/loss/total": total}, step, level=level)
            return
        self._charted.add(scope)
        with run.name_scope(scope):
            run.add_losses(components, weight, total=total)
            run.log_losses(step, level=level)
