"""The state and the reason that an exception gives a run."""

from __future__ import annotations

from caboose._shared.exit_statuses import STOPPED_STATUSES
from caboose._shared.redaction import redact_by_form
from caboose._shared.text import cut, to_text

STATES = ("finished", "failed", "interrupted", "killed")
# These end a training on purpose: Optuna's pruning, Lightning's tuner, and a generator that is left early.
_CONTROL_EXCEPTIONS = {"TrialPruned": "pruned", "_TunerExitException": None, "GeneratorExit": None}

Outcome = tuple[str, str | None]
UNFINISHED_TRAINING: Outcome = "failed", "training began and did not reach its end"
_STOPPED: Outcome = "interrupted", "stopped by a signal"


def outcome_of(error: BaseException | None) -> Outcome:
    if type(error).__name__ == "SIGTERMException":  # Lightning's exit has no status
        return _STOPPED
    if error is None or (isinstance(error, SystemExit) and error.code in (None, 0)):
        return "finished", None
    for kind in type(error).__mro__:
        if kind.__name__ == "Exit" and getattr(error, "exit_code", None) == 0:  # click's and Typer's
            return "finished", None
        if kind.__name__ in _CONTROL_EXCEPTIONS:
            return "finished", _CONTROL_EXCEPTIONS[kind.__name__]
    cause = cause_of(error)
    if isinstance(cause, KeyboardInterrupt):
        return "interrupted", "KeyboardInterrupt"
    if isinstance(error, SystemExit) and error.code in STOPPED_STATUSES:
        return _STOPPED
    import traceback  # only now, to keep the client's start short

    # An HTTP error quotes its URL. Names are no guide here, as `token=token` is only a line of code.
    return "failed", redact_by_form(cut(to_text("".join(traceback.format_exception(cause))), 1 << 20))


def cause_of(error: BaseException) -> BaseException:
    """Hydra, click and many scripts catch an error, print it, and exit with a status."""
    cause = (error.__context__ or error) if isinstance(error, SystemExit) else error
    # A library such as Typer first turns Ctrl-C into an exception of its own.
    return cause.__cause__ if isinstance(cause.__cause__, KeyboardInterrupt) else cause


def without_status(outcome: Outcome, suspected: Outcome | None) -> Outcome:
    """For a run whose process exits with a status that cannot be learnt."""
    if outcome == ("finished", None):
        outcome = "unknown", "the program exited, and its status is unknown"
    return suspected or outcome


def error_id(error: BaseException) -> str:
    """Unique only while the error lives. A reference would keep its tensors, and a mark would change it."""
    return f"{id(error)}-{id(type(error))}"
