"""Gives a run the calls of a `SummaryWriter`, which code that was written for Lightning expects of it."""

from __future__ import annotations

from functools import cached_property, partial
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

from caboose._run import Run
from caboose.integrations._guards import optional
from caboose.integrations._run_choice import directory_of

# Listed here because torch's writer is slow to import, and needs the tensorboard package.
_CALLS = (
    "add_audio add_custom_scalars add_custom_scalars_marginchart add_custom_scalars_multilinechart "
    "add_embedding add_figure add_graph add_histogram add_histogram_raw add_hparams add_image "
    "add_image_with_boxes add_images add_mesh add_onnx_graph add_pr_curve add_pr_curve_raw add_scalar "
    "add_scalars add_tensor add_text add_video"
)
_FILE_WRITER_CALLS = "add_event add_graph add_onnx_graph add_summary flush"


class _LazyWriter:
    def __init__(self, run: Run) -> None:
        self._run = run
        self.is_first_rank = True

    @cached_property
    def _writer(self) -> Any:
        from caboose.integrations.tensorboard import _WriterOfRun

        return _WriterOfRun(self._run)

    @optional("logger.experiment's TensorBoard writer")
    def call(self, name: str, /, *args: Any, **kwargs: Any) -> None:
        if self.is_first_rank and self._run._enabled:
            attrgetter(name)(self._writer)(*args, **kwargs)

    def release(self) -> None:
        if writer := vars(self).get("_writer"):
            writer.close_subdirectories()


def add_writer_calls(run: Run, is_first_rank: bool) -> None:
    """As with Lightning's own logger, they do nothing on the other ranks.

    They go on the run itself, so that `logger.experiment` is the same object as `logger.run`.
    """
    attributes = vars(run)
    if "_lazy_writer" not in attributes:
        writer = attributes["_lazy_writer"] = _LazyWriter(run)
        attributes |= {name: partial(writer.call, name) for name in _CALLS.split()}
        calls = {name: partial(writer.call, f"file_writer.{name}") for name in _FILE_WRITER_CALLS.split()}
        file_writer = attributes["file_writer"] = SimpleNamespace(**calls)
        attributes["_get_file_writer"] = lambda: file_writer
        attributes["get_logdir"] = file_writer.get_logdir = partial(directory_of, run)
    attributes["log_dir"] = directory_of(run)
    attributes["_lazy_writer"].is_first_rank = is_first_rank


def release_writer(run: Run) -> None:
    """Closes what `add_scalars` opened, which a sweep would otherwise pile up."""
    if writer := vars(run).get("_lazy_writer"):
        writer.release()
