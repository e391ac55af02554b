"""The base class of the adapters."""

from __future__ import annotations

import os

from caboose._run import Run
from caboose.integrations._reporter import Reporter


class Adapter:
    """The arguments and the `run` that all adapters have. It goes before the framework's base class."""

    def __init__(
        self,
        name: str | None = None,
        *,
        logdir: str | os.PathLike[str] | None = None,
        run: Run | None = None,
        resume: bool | None = None,
        fork: tuple[str, int] | None = None,
    ) -> None:
        """Log to `run`, else to the current run, else to a new one. The rest are as in `caboose.init`."""
        self._reporter = Reporter(run, name, logdir, resume, fork)
        super().__init__()
        self._set_up()

    def _set_up(self) -> None:
        """For an adapter's own attributes, so that it need not repeat the arguments."""

    @property
    def run(self) -> Run:
        """The run, for whatever the framework has no call for. Reading this opens it if need be."""
        return self._reporter.active()
