"""Lightning's `logger.experiment`, which code that was written for its own logger takes for a writer."""

from __future__ import annotations

from functools import partial
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

from caboose._run import Run
from caboose.integrations._guards import optional
from caboose.integrations._reporter import Reporter
from caboose.integrations._run_choice import directory_of

_FILE_WRITER_CALLS = ("add_event", "add_graph", "add_onnx_graph", "add_summary", "flush")


class Experiment:
    """Has the calls of the logger's run, and a `SummaryWriter`'s, which do nothing on ranks but the first."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._writer: Any = None  # made late: torch's is slow to import, and needs the tensorboard package

    def __reduce__(self) -> tuple[Any, ...]:
        return Experiment, (self._reporter,)

    def __getattr__(self, name: str) -> Any:
        if hasattr(Run, name) and not name.startswith("_"):
            return getattr(self._reporter.active(), name)
        if name.startswith("add_"):
            return partial(self._write, name)
        raise AttributeError(f"neither a run nor a SummaryWriter has {name!r}")

    def get_logdir(self) -> str:
        return directory_of(self._reporter.active())

    def _get_file_writer(self) -> SimpleNamespace:
        calls = {name: partial(self._write, f"file_writer.{name}") for name in _FILE_WRITER_CALLS}
        return SimpleNamespace(**calls, get_logdir=self.get_logdir)

    log_dir = property(get_logdir)
    file_writer = property(_get_file_writer)

    def close(self, timeout: float | None = 5.0, **outcome: Any) -> bool:
        """Callbacks close a writer to flush it. In the middle of a fit, that does not end the run."""
        run = self._reporter.active()
        return (
            run.flush(timeout)
            if self._reporter.is_training and not outcome
            else run.close(timeout, **outcome)
        )

    @optional("logger.experiment's TensorBoard writer")
    def _write(self, call: str, /, *args: Any, **kwargs: Any) -> None:
        run = self._reporter.active()
        if run._enabled and self._reporter.is_first_rank(run):
            if self._writer is None or self._writer.file_writer.run is not run:
                from caboose.integrations.tensorboard import _WriterOfRun

                self.release_writer()
                self._writer = _WriterOfRun(run)
            attrgetter(call)(self._writer)(*args, **kwargs)

    def release_writer(self) -> None:
        """Closes what `add_scalars` opened, which a sweep would otherwise pile up."""
        writer, self._writer = self._writer, None
        if writer:
            writer.close_subdirectories()
