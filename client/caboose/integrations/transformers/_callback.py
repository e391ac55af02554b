"""`CabooseCallback`: hands each of Trainer's events to the part that wants it."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from transformers import TrainerCallback
from transformers.trainer_utils import has_length

from caboose import Level, Run
from caboose._config.settings import _whole_number
from caboose._shared.guard import warn_once
from caboose._shared.numbers import to_float
from caboose.integrations._guards import guarded, optional
from caboose.integrations.transformers._config import batch_size_of, log_config
from caboose.integrations.transformers._decoding import tokenizer_for
from caboose.integrations.transformers._forward_hook import ForwardHook
from caboose.integrations.transformers._loss_terms import router_weight_of, weights_of
from caboose.integrations.transformers._losses import Losses
from caboose.integrations.transformers._predictions import Predictions
from caboose.integrations.transformers._samples import Samples
from caboose.integrations.transformers._tags import prefix_of, scope_of, stock_tags
from caboose.integrations.transformers._trainer_run import TrainerRun
from caboose.integrations.transformers._trl import Completions, method_of

_LIVE = ("_trainer_run", "_hook", "_run", "_losses", "_predictions", "_samples", "_evaluated", "_completions")
# What `report_to` has added to the latest Trainer, and that Trainer's first state.
_added_by_name: list[weakref.ref[Any]] = []


def _report_progress(run: Run, state: Any) -> None:
    # The count stays at 0 unless the Trainer is asked to keep it.
    run.progress(state.global_step, state.max_steps, state.epoch, tokens=state.num_input_tokens_seen or None)


class CabooseCallback(TrainerCallback):
    """Logs Trainer's metrics, the loss's components, predictions and samples. Give it to every rank.

    Args:
        name: For a new run. By default `CABOOSE_RUN`, `run_name`, or one made from `output_dir`.
        logdir: For a new run. By default `CABOOSE_LOGDIR`, or `runs` in `output_dir`.
        run: Where to log instead. By default the current run, if there is one.
        resume, fork: For a new run, as in `caboose.init`. By default the Trainer says how it begins.
        losses: The output keys that are loss components, or a mapping from each to its weight in the
            loss (None for one that is no summand). By default they are found.
        samples: Rows in `train/predictions` and `eval/samples`. 0 turns both off.
        samples_every: Log them at every Nth log step and every Nth evaluation, starting with the first.
        max_new_tokens: The most that is generated for one sample.
    """

    _gives_way = False  # to another on the same Trainer, since two would log every point twice

    def __init__(
        self,
        name: str | None = None,
        *,
        logdir: str | os.PathLike[str] | None = None,
        run: Run | None = None,
        resume: bool | None = None,
        fork: tuple[str, int] | None = None,
        losses: Iterable[str] | Mapping[str, float | None] | None = None,
        samples: int = 4,
        samples_every: int = 1,
        max_new_tokens: int = 64,
    ) -> None:
        self._choice = run, name, logdir, resume, fork
        self._weights = weights_of(losses)
        self._sample_count = _whole_number("samples", samples, 0)
        self._samples_every = _whole_number("samples_every", samples_every, 1)
        self._max_new_tokens = _whole_number("max_new_tokens", max_new_tokens, 1)
        self._start()

    def _start(self) -> None:
        self._trainer_run = TrainerRun(*self._choice)
        self._hook = ForwardHook(self._see_forward)
        self._warning_key = object()
        self._run: Run | None = None
        self._is_first_rank = False
        self._losses: Losses | None = None
        self._predictions: Predictions | None = None
        self._samples: dict[str, Samples] = {}
        self._evaluated: weakref.ref[Any] | None = None  # the loader of the evaluation under way
        self._evaluated_batches = 0
        self._completions = Completions(self._sample_count, self._samples_every)

    def __getstate__(self) -> dict[str, Any]:
        """A copy, such as a hyperparameter search makes, has the settings and nothing of the training."""
        return {**vars(self), **dict.fromkeys(_LIVE)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._start()

    @property
    def run(self) -> Run | None:
        """The run that it logs to, once training or an evaluation has begun."""
        return self._run

    @guarded
    def add_losses(self, losses: Mapping[str, Any]) -> None:
        """Call from `compute_loss` or `compute_loss_func`, with the terms of the loss that it returns."""
        if self._losses and self._hook.model is not None:
            self._losses.add(losses, in_training=self._hook.model.training)
        else:
            warn_once(
                "add_losses early", "add_losses is ignored, as no Trainer has begun to use this callback"
            )

    def _see_forward(self, module: Any, inputs: dict[str, Any], output: Any) -> None:
        if self._losses is None:
            return
        if not torch.is_grad_enabled():
            if not module.training:
                self._losses.see_evaluation_forward(inputs, output)
        elif self._losses.training.in_step:
            self._losses.see_training_forward(inputs, output)
            if self._predictions:
                self._predictions.see_forward(inputs, output)

    def _watch(self, args: Any, model: Any) -> None:
        weights = self._weights if self._hook.attach(model) else {}
        self._is_first_rank = args.process_index == 0
        self._losses = Losses(weights, args, self._warning_key, router_weight_of(model, args))
        self._samples = {}
        self._predictions = self._evaluated = None

    def _log_to(self, run: Run, args: Any, state: Any, model: Any, batch_size: int = 0) -> Run:
        self._run = run
        # An evaluation that attaches to a trained run must not pass its arguments off as that run's.
        if self._is_first_rank and run._handle.settings.is_trainer:
            self._log_config(run, args, state, model, batch_size)
        return run

    @optional("the logging of the Trainer's config")
    def _log_config(self, run: Run, args: Any, state: Any, model: Any, batch_size: int) -> None:
        log_config(run, args, state, model, batch_size)

    def _opened(self, args: Any, state: Any, model: Any) -> Run:
        if self._run is None:
            self._is_first_rank = args.process_index == 0
            return self._log_to(self._trainer_run.begin_evaluation(args, state), args, state, model)
        return self._run

    @optional("the logging of predictions and samples")
    def _tokenizer(self, run: Run, kwargs: dict[str, Any]) -> Any:
        """None where this process is to log no text."""
        if self._sample_count and self._is_first_rank and run._enabled:
            return tokenizer_for(kwargs["model"], kwargs.get("processing_class"))
        return None

    @guarded
    def on_init_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._gives_way:  # Trainer puts it before the callbacks that it was given
            _added_by_name[:] = weakref.ref(self), weakref.ref(state)
        elif _added_by_name and _added_by_name[1]() is state and (other := _added_by_name[0]()):
            _added_by_name.clear()
            vars(other).clear()
            other.__class__ = TrainerCallback  # a callback cannot take another off the Trainer's list
        # No event comes before the first batch of `evaluate()`, so the hook must be there already.
        self._run = None
        self._watch(args, kwargs["model"])

    @guarded
    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        model = kwargs["model"]
        self._watch(args, model)
        batch_size = batch_size_of(state, kwargs.get("train_dataloader"))
        run = self._trainer_run.begin_training(args, state, batch_size)
        _report_progress(run, state)
        self._log_to(run, args, state, model, batch_size)
        # TRL's other methods do not train on the next token, and its SFT often makes no logits.
        if (method := method_of(args)) in (None, "SFT") and (
            tokenizer := self._tokenizer(run, kwargs)
        ) is not None:
            limits = self._sample_count, self._samples_every
            self._predictions = Predictions(model, tokenizer, *limits, expects_logits=method is None)

    @guarded
    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._losses:
            self._losses.training.in_step = True
        if self._predictions:
            self._predictions.begin_step(args, state, kwargs.get("train_dataloader"))

    @guarded
    def on_substep_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._losses:
            self._losses.training.micro_batches += 1

    @guarded
    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._run:
            _report_progress(self._run, state)
        if self._losses:
            self._losses.training.end_step()

    @guarded
    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **kwargs: Any) -> None:
        run, step, logs = self._opened(args, state, kwargs.get("model")), state.global_step, logs or {}
        if self._is_first_rank:
            level = Level.FIT if "train_runtime" in logs and "total_flos" in logs else Level.BATCH
            run.log(stock_tags(logs), step, level=Level.EPOCH if self._evaluated else level)
            if self._sample_count and method_of(args) and (self._evaluated or "loss" in logs):
                self._completions.record(
                    run, step, scope_of(prefix_of(logs) or "eval") if self._evaluated else None
                )
        # Subclasses and other callbacks call `Trainer.log` too, at any time.
        loss = to_float(logs["loss"]) if "loss" in logs and "learning_rate" in logs else None
        losses = self._losses
        if loss is not None and losses and losses.training.steps and not losses.training.in_step:
            losses.log_training(run, loss, step)
            if self._predictions:
                self._predictions.log(run, step)

    @guarded
    def on_prediction_step(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        model, loader = kwargs["model"], kwargs["eval_dataloader"]
        was_watching = self._hook.model is model
        if not was_watching:
            self._watch(args, model)
        assert self._losses
        # An evaluation that raised has had no end.
        if self._evaluated is None or self._evaluated() is not loader:
            self._evaluated, self._evaluated_batches = weakref.ref(loader), 0
            self._losses.begin_evaluation(saw_first_batch=was_watching)
        self._evaluated_batches += 1
        self._losses.end_evaluation_batch(loader)
        total = len(loader) if has_length(loader) else None
        self._opened(args, state, model).progress(self._evaluated_batches, total, state.epoch, phase="eval")

    @guarded
    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: Any = None, **kwargs: Any) -> None:
        self._end_evaluation(args, state, metrics or {}, kwargs)

    @guarded
    def on_predict(self, args: Any, state: Any, control: Any, metrics: Any = None, **kwargs: Any) -> None:
        run = self._opened(args, state, kwargs["model"])
        if self._is_first_rank and metrics:  # which `predict` does not pass to `on_log`
            run.log(stock_tags(metrics), state.global_step, level=Level.EPOCH)
        self._end_evaluation(args, state, metrics or {}, kwargs)

    def _end_evaluation(self, args: Any, state: Any, metrics: Any, kwargs: dict[str, Any]) -> None:
        loader, self._evaluated = self._evaluated and self._evaluated(), None
        if loader is None or not (self._run and self._losses):
            return
        run, step, prefix = self._run, state.global_step, prefix_of(metrics) or "eval"
        scope = scope_of(prefix)
        if (loss := to_float(metrics.get(f"{prefix}_loss"))) is not None:
            self._losses.log_evaluation(run, scope, loss, step)
        if not self._completions.is_online and (tokenizer := self._tokenizer(run, kwargs)) is not None:
            if scope not in self._samples:
                limits = self._sample_count, self._samples_every, self._max_new_tokens
                self._samples[scope] = Samples(f"{scope}/samples", *limits)
            self._samples[scope].log(run, step, kwargs["model"], tokenizer, loader, args.device)

    @guarded
    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._trainer_run.end_training()
        if self._run and self._losses:
            self._losses.end_training(self._run, state.global_step)
