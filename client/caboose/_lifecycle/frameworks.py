"""Hydra and click catch the error of the function that they run, and then exit with a bare status."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from caboose._lifecycle.exit_status import call_of


class HydraJob:
    """Hydra's public hook for a job's end has to be in its config, so this reads the job's `JobReturn`."""

    def __init__(self, result: Any) -> None:
        self._result = result

    @staticmethod
    def current() -> HydraJob | None:
        hydra = sys.modules.get("hydra.core.utils")
        if hydra and (call := call_of(hydra.run_job)):
            results = (each for each in call.f_locals.values() if isinstance(each, hydra.JobReturn))
            return next(map(HydraJob, results), None)
        return None

    @property
    def has_ended(self) -> bool:
        return self._result.status.name in ("COMPLETED", "FAILED")

    @property
    def error(self) -> BaseException | None:
        # The public `return_value` would print a message, and raise the error.
        return vars(self._result).get("_return_value") if self._result.status.name == "FAILED" else None


def at_end_of_click_command(callback: Callable[[], None]) -> None:
    """click calls it while the command's error, if there is one, is in flight."""
    click = sys.modules.get("click.globals")
    if click and (context := click.get_current_context(silent=True)):
        context.call_on_close(callback)
