"""Which run a Trainer logs to, and when that run starts a new attempt."""

from __future__ import annotations

import os
from typing import Any

from caboose import Run
from caboose._shared.places import digest
from caboose.integrations._reporter import Reporter
from caboose.integrations._run_choice import name_for_directory, safe_name

# Trainer saves `stateful_callbacks` with each checkpoint. As an `ExportableState`, the callback would make
# it fail to save after a resume from a checkpoint that has no entry for it.
_CHECKPOINT_KEY = "caboose"


class TrainerRun:
    def __init__(self, *choice: Any) -> None:
        """Takes the arguments of a `Reporter`."""
        self._choice = choice
        self._reporter = Reporter(*choice)
        self._unfinished_batch_size = 0  # that of a training which has not reached its end

    def _reporter_for(self, args: Any, state: Any) -> Reporter:
        """Another output directory, or another trial, is another run."""
        if args.run_name and args.run_name != args.output_dir:
            name = safe_name(args.run_name)
        else:
            name = name_for_directory(args.output_dir, self._reporter.logdir_is_chosen)
        if state.is_hyper_param_search:
            name = safe_name(f"{name}/{state.trial_name or f'trial-{digest(repr(state.trial_params))[:6]}'}")
        place = name, os.path.join(args.output_dir, "runs")
        if place != (self._reporter.default_name, self._reporter.default_logdir):
            self._reporter = Reporter(*self._choice)
            self._reporter.default_name, self._reporter.default_logdir = place
        self._reporter.rank, self._reporter.world_size = args.process_index, args.world_size
        return self._reporter

    def begin_training(self, args: Any, state: Any, batch_size: int) -> Run:
        reporter, step = self._reporter_for(args, state), state.global_step
        is_retry = args.auto_find_batch_size and batch_size < self._unfinished_batch_size
        self._unfinished_batch_size, goes_on = batch_size, False
        if is_retry and (run := reporter.run):
            goes_on = run.step == step  # the usual case: memory ran out in the first step
            run._outcome = "interrupted", "memory ran out, so Trainer tried a smaller batch size"
        saved = state.stateful_callbacks.get(_CHECKPOINT_KEY, {})
        reporter.note_checkpoint(saved.get("name"), name_is_made_up=False, logdir=saved.get("logdir"))
        run = reporter.begin_training(step or None, goes_on)
        state.stateful_callbacks[_CHECKPOINT_KEY] = {"name": run.name, "logdir": run._handle.settings.logdir}
        return run

    def end_training(self) -> None:
        self._unfinished_batch_size = 0
        self._reporter.end_training()

    def begin_evaluation(self, args: Any, state: Any) -> Run:
        """With no training before it."""
        is_remote = bool(os.environ.get("CABOOSE_ADDRESS", "").strip())
        return self._reporter_for(args, state).begin_evaluation(may_exist=is_remote)
