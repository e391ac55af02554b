"""Asks Optuna how a trial ended.

Pruning raises an exception out of the training loop, and Optuna catches it. Keras, Composer and the
transformers Trainer call no hook on its way, so only the study knows that the training did not fail.
"""

from __future__ import annotations

import sys
from typing import Any

from caboose._lifecycle.outcome import UNFINISHED_TRAINING, Outcome
from caboose.integrations._callers import local_on_stack
from caboose.integrations._guards import guarded

_OUTCOMES: dict[str, Outcome] = {"PRUNED": ("finished", "pruned"), "FAIL": UNFINISHED_TRAINING}


@guarded
def running_trial() -> Any:
    """That of `study.optimize`, or else the script's own from `study.ask`."""
    if optuna := sys.modules.get("optuna"):
        kind = optuna.Trial
        return local_on_stack("_run_trial", "trial", kind) or local_on_stack(None, "trial", kind)
    return None


def outcome_of_trial(trial: Any) -> Outcome | None:
    """None unless the trial was cut short."""
    return _OUTCOMES.get(trial.study.get_trials(deepcopy=False)[trial.number].state.name)
