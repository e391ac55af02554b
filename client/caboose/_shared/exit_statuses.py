"""What a command's exit status says of its run."""

from __future__ import annotations

import signal

# By the shell's convention, a program that stops for Ctrl-C or SIGTERM exits with one of these.
STOPPED_STATUSES = (128 + signal.SIGINT, 128 + signal.SIGTERM)


def outcome_of_status(status: int) -> tuple[str, str | None]:
    """The state and the reason. A negative status is that of a signal."""
    if status == 0:
        return "finished", None
    if status > 0:
        state = "interrupted" if status in STOPPED_STATUSES else "failed"
        return state, f"the command exited with status {status}"
    name = next((each.name for each in signal.Signals if each == -status), f"signal {-status}")
    return "interrupted" if name == "SIGINT" else "killed", f"the command was ended by {name}"
