"""torch's `SummaryWriter`, writing through Caboose. Change the import and nothing else."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import tempfile
import time
from collections.abc import Callable
from types import TracebackType
from typing import Any

import numpy
from msgspec import structs
from tensorboard.compat.proto.event_pb2 import Event
from torch.utils import tensorboard as torch_board
from torch.utils.tensorboard._utils import convert_to_HWC

from caboose._config.settings import Settings, resolve_settings
from caboose._lifecycle.outcome import outcome_of
from caboose._recording.values import as_mapping, to_json
from caboose._run import Run
from caboose._shared import places
from caboose._shared.guard import reraise_if_from_signal_handler, warn_once
from caboose._shared.limits import Reason
from caboose._shared.media.base import Fields, Media, Source, as_array, is_real_gpu_tensor
from caboose._shared.media.histogram import Histogram
from caboose._shared.media.image import Image, fields_of
from caboose._shared.numbers import to_step
from caboose._shared.records import Level, Role
from caboose._shared.redaction import redact
from caboose._shared.text import to_text
from caboose.integrations import _hparams
from caboose.integrations._run_choice import directory_of
from caboose.integrations._synced_run import synced

__all__ = ["SummaryWriter"]

# Some callers flush at every step, so all of a writer's flushes share an allowance of waiting.
_FLUSH_SECONDS = 3.0
_FLUSH_SHARE = 0.005
_CLOSE_SECONDS = 5.0
_GRID_COLUMNS = 8
_FIXED_TAGS = ("_hparams_/", "custom_scalars__")  # TensorBoard looks for these by name


def _settings_for(log_dir: str, purge_step: object) -> Settings:
    """torch's writer knows no ranks: whichever process makes one, its files land in `log_dir`."""
    usual = resolve_settings("unnamed", rank=0, world_size=1)
    logdir, name = _logdir_and_name(places.real_path(log_dir), usual)
    if purge_step is not None:
        if (step := to_step(purge_step)) is None:
            raise ValueError(f"purge_step must be a whole number, not {purge_step!r}")
        usual = usual.beginning(step - 1, resume=True) if step > 0 else usual.beginning(resume=False)
    brief = logdir != usual.logdir  # a sweep may have such a log directory, and a daemon, for each trial
    settings = structs.replace(usual, logdir=logdir, name=name, brief_daemon=brief, summary_writer=True)
    return settings.opened_now()


def _logdir_and_name(path: str, usual: Settings) -> tuple[str, str]:
    """Writers share a daemon where they can, but `_hardware` must not land in a directory of other uses."""
    parent = os.path.dirname(path)
    general = {os.path.realpath(each) for each in (".", "/", os.path.expanduser("~"), tempfile.gettempdir())}
    candidates = [usual.logdir] if path.startswith(f"{usual.logdir}/") else []
    if usual.address or (
        parent not in general and (os.access(parent, os.W_OK) or not os.path.exists(parent))
    ):
        candidates.append(parent)
    for logdir in candidates:
        with contextlib.suppress(ValueError):
            if places.run_name(name := os.path.relpath(path, logdir)) == name:
                return logdir, name
    return path, places.ROOT_RUN


def _whole(step: Any) -> int | None:
    """torch cuts a fractional step, such as `epoch + batch / len(loader)`, to a whole one."""
    return None if step is None else int(step)


class _TorchImage(Image, tag="image"):
    """Laid out and scaled as torch's writer does it."""

    @classmethod
    def take(cls, value: Any, most_bytes: int, **options: Any) -> Source | Fields:
        def to_fields(array: Any) -> Fields:
            pixels = convert_to_HWC(array, options["axes"])
            if pixels.dtype != "u1":
                pixels = numpy.nan_to_num(pixels.astype("f4") * 255).clip(0, 255).astype("u1")
            return fields_of(False, pixels)

        return Source(value, to_fields)


def _is_plain_image(shape: tuple[int, ...], axes: str, most_bytes: int) -> bool:
    """Torch's own code names what is wrong with another, or compresses it so that it may fit a record."""
    sizes = dict(zip(axes.upper(), shape, strict=False))
    if not (len(shape) == len(axes) and "".join(sorted(sizes)) in ("HW", "CHW", "CHNW")):
        return False
    count, channels = sizes.get("N", 1), sizes.get("C", 1)
    tiles = count if count <= _GRID_COLUMNS else math.ceil(count / _GRID_COLUMNS) * _GRID_COLUMNS
    fits = 0 < tiles * sizes["H"] * sizes["W"] * max(channels, 3) < most_bytes
    return fits and channels in ((1, 3) if "N" in sizes else (1, 3, 4))


class _FileWriter(torch_board.FileWriter):
    """Where torch's own methods hand over what they have built."""

    prefix = ""  # of every tag

    def __init__(self, log_dir: str, run: Run) -> None:
        self._log_dir = log_dir
        self._path = os.path.abspath(log_dir)
        self.run = run

    def get_logdir(self) -> str:
        return self._log_dir

    def beneath(self, directory: str) -> _FileWriter:
        """A worker, so that a directory of one curve gets no hardware of its own."""
        own = self.run._handle.settings
        inside = os.path.relpath(os.path.join(self._path, directory), self._path)  # it may be absolute
        name = os.path.normpath(f"{own.name}/{inside}")
        if name == own.name:
            return self
        name = places.run_name(name)
        settings = structs.replace(own.in_role(Role.WORKER), name=name)
        return _FileWriter(os.path.join(self._log_dir, directory), Run(settings))

    def for_curve(self, directory: str) -> _FileWriter:
        return self.beneath(directory)

    def add_scalar(self, tag: str, value: Any, step: int | None, walltime: float | None) -> None:
        if isinstance(value, (str, dict)):  # `log` would take these for text and for a scope
            raise TypeError(f"expected one real number, got {type(value).__name__}")
        tag, step = self.prefix + to_text(tag), step if type(step) is int else _whole(step)
        if walltime is None:
            self.run.log({tag: value}, step)
        elif self.run._enabled:
            self.run._recorder.log("", {tag: value}, step, Level.BATCH, walltime)

    def add_media(
        self, kind: type[Media], tag: str, value: Any, step: int | None, when: float | None, **options: object
    ) -> None:
        if self.run._enabled:
            tag = self.prefix + to_text(tag)
            self.run._recorder.media(kind, tag, value, _whole(step), Level.BATCH, None, when, **options)

    def add_event(self, event: Any, step: int | None = None, walltime: float | None = None) -> None:
        step = (event.step or None) if step is None else _whole(step)
        others = []
        for value in event.summary.value:
            if value.HasField("simple_value"):
                self.add_scalar(value.tag, value.simple_value, step, walltime)
            else:
                if settings := _hparams.extract_settings(value):
                    self.configure(settings)
                if self.prefix and not value.tag.startswith(_FIXED_TAGS):
                    value.tag = self.prefix + value.tag
                others.append(value)
        if event.HasField("summary"):
            event = Event(summary={"value": others}) if others else None
        if event and self.run._enabled:
            self.run._recorder.summary(
                [each.tag for each in others], event.SerializeToString(), step, walltime
            )

    def configure(self, settings: dict[str, Any]) -> None:
        """Adds to the config alone, as the caller writes the summaries for TensorBoard."""
        recorder = self.run._recorder
        was_due = recorder._hparams_due
        self.run.update_config(settings)
        recorder._hparams_due = was_due

    def flush(self) -> None:
        self.run.flush()

    def close(self, timeout: float = _CLOSE_SECONDS) -> None:
        self.run.close(timeout)

    def note_outcome(self, error: BaseException | None) -> None:
        self.run._outcome = outcome_of(error)

    def reopen(self) -> None:
        """A run reopens when it is next logged to."""


class _SyncedFileWriter(_FileWriter):
    """Writes to the run of `wandb.init(sync_tensorboard=True)`, which outlasts it."""

    def __init__(self, log_dir: str, run: Run, prefix: str) -> None:
        super().__init__(log_dir, run)
        self.prefix = prefix

    def for_curve(self, directory: str) -> _FileWriter:
        return _SyncedFileWriter(
            os.path.join(self._log_dir, directory), self.run, f"{self.prefix}{directory}/"
        )

    def close(self, timeout: float = _CLOSE_SECONDS) -> None:
        self.run.flush(timeout)

    def note_outcome(self, error: BaseException | None) -> None:
        """The script may handle the error, and go on with the run."""


def _never_raising(method: Callable[..., None], name: str) -> Callable[..., None]:
    @functools.wraps(method)
    def guarded(self: SummaryWriter, *args: Any, **kwargs: Any) -> None:
        try:
            method(self, *args, **kwargs)
        except Exception as error:  # what torch would have raised into the training loop
            reraise_if_from_signal_handler(error)
            if self.run._enabled:
                tag = args[0] if args and isinstance(args[0], str) else kwargs.get("tag", "")
                call = f"{name}({to_text(tag)[:80]!r})"
                self.run._handle.drop(Reason.UNSUPPORTED_VALUE, call, to_text(repr(error))[:300])

    return guarded


class SummaryWriter(torch_board.SummaryWriter):
    """`max_queue`, `flush_secs` and `filename_suffix` are accepted, and have no effect."""

    file_writer: _FileWriter | None  # None after `close`, as in torch
    all_writers: dict[str, _FileWriter]
    _closed_writer: _FileWriter | None = None
    _flush_allowance = _FLUSH_SECONDS
    _flushed_at = 0.0

    def _get_file_writer(self) -> _FileWriter:
        """torch's constructor opens a file through this private method, and no argument can prevent that."""
        if self.file_writer is None:
            self.file_writer = self._closed_writer or self._new_file_writer(os.fspath(self.log_dir))
            self.all_writers = {self.file_writer.get_logdir(): self.file_writer}
        return self.file_writer

    def _new_file_writer(self, log_dir: str) -> _FileWriter:
        settings = _settings_for(log_dir, self.purge_step)
        if not settings.disabled:
            with contextlib.suppress(OSError):  # scripts save checkpoints there, counting on this
                os.makedirs(os.path.expanduser(log_dir), exist_ok=True)
        if synced.run:
            if self.purge_step:
                warn_once(
                    "purge_step", "purge_step is ignored under sync_tensorboard: give wandb.init resume_from"
                )
            return _SyncedFileWriter(log_dir, synced.run, synced.prefix_for(log_dir))
        run = Run(settings)
        run._open(None)
        return _FileWriter(log_dir, run)

    @property
    def run(self) -> Run:
        """The run that this writer logs to."""
        return (self._closed_writer or self._get_file_writer()).run

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        new_style: bool = False,
        double_precision: bool = False,
    ) -> None:
        writer = self.file_writer
        if (
            writer
            and type(scalar_value) is float
            and type(global_step) is int
            and type(tag) is str
            and walltime is None
        ):
            writer.run.log({writer.prefix + tag: scalar_value}, global_step)  # which needs no guard around it
        else:
            self._add_any_scalar(tag, scalar_value, global_step, walltime)

    def _add_any_scalar(self, tag: str, value: Any, step: int | None, walltime: float | None) -> None:
        (self.file_writer or self._get_file_writer()).add_scalar(tag, value, step, walltime)

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: dict[str, Any],
        global_step: int | None = None,
        walltime: float | None = None,
    ) -> None:
        main = self._get_file_writer()
        step = self.run._steps.given if global_step is None else global_step
        for tag, value in tag_scalar_dict.items():
            directory = f"{main_tag.replace('/', '_')}_{tag}"
            if (path := os.path.join(self.log_dir, directory)) not in self.all_writers:
                self.all_writers[path] = main.for_curve(directory)
            self.all_writers[path].add_scalar(main_tag, value, step, walltime)

    def add_text(
        self, tag: str, text_string: str, global_step: int | None = None, walltime: float | None = None
    ) -> None:
        if self.run._enabled:
            tag = to_text(f"{self._get_file_writer().prefix}{tag}/text_summary")
            self.run._recorder.text(tag, text_string, _whole(global_step), Level.BATCH, True, walltime)

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: int | None = None,
        bins: Any = "tensorflow",
        walltime: float | None = None,
        max_bins: int | None = None,
    ) -> None:
        if not (is_real_gpu_tensor(values) and isinstance(bins, str)):
            try:
                super().add_histogram(tag, values, global_step, bins, walltime, max_bins)
                return
            except ValueError:  # torch finds no bins for NaNs, which are to raise an alert
                if numpy.isfinite(values := as_array(values)).all():
                    raise
        self._get_file_writer().add_media(Histogram, tag, values, global_step, walltime)

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        dataformats: str = "CHW",
    ) -> None:
        if _is_plain_image(numpy.shape(img_tensor), dataformats, self.run._recorder.limits.record.value):
            writer = self._get_file_writer()
            writer.add_media(_TorchImage, tag, img_tensor, global_step, walltime, axes=dataformats)
        else:
            super().add_image(tag, img_tensor, global_step, walltime, dataformats)

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        dataformats: str = "NCHW",
    ) -> None:
        self.add_image(tag, img_tensor, global_step, walltime, dataformats)

    def add_hparams(
        self,
        hparam_dict: dict[str, Any],
        metric_dict: dict[str, Any],
        hparam_domain_discrete: dict[str, list[Any]] | None = None,
        run_name: str | None = None,
        global_step: int | None = None,
    ) -> None:
        if (given := as_mapping(hparam_dict)) is None:
            raise TypeError(f"expected the hparams as a mapping, got {type(hparam_dict).__name__}")
        settings = redact(to_json(given, self.run._recorder.limits.nesting.value))
        parts = _hparams.summaries_of(settings, metric_dict, hparam_domain_discrete)
        trial = self._get_file_writer().beneath(run_name or str(time.time()))
        for part in parts:
            trial.add_summary(part, global_step)
        trial.configure(settings)  # the summaries hold every number as a float, and a list as text
        for tag, value in metric_dict.items():
            trial.add_scalar(tag, value, global_step, None)
        if trial is not self.file_writer:
            trial.run.close(0)
            self.all_writers[trial.get_logdir()] = trial

    def flush(self) -> None:
        """Wait for the daemon's fsync: three seconds at most, and over time 0.5% of the run at most."""
        if self.file_writer is None:
            return
        now = time.monotonic()
        allowance = min(self._flush_allowance + (now - self._flushed_at) * _FLUSH_SHARE, _FLUSH_SECONDS)
        if allowance >= _FLUSH_SECONDS / 10:  # any less would rarely be enough
            for writer in list(self.all_writers.values()):
                writer.run.flush(now + allowance - time.monotonic())
        self._flushed_at = time.monotonic()
        self._flush_allowance = allowance - (self._flushed_at - now)

    def close(self) -> None:
        deadline = time.monotonic() + _CLOSE_SECONDS
        self._closed_writer = self._get_file_writer()
        writers = list(self.all_writers.values())
        self.file_writer, self.all_writers = None, {}
        for writer in writers:
            writer.close(0)
        for writer in writers:
            writer.close(deadline - time.monotonic())

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._get_file_writer().note_outcome(error)
        self.close()


class _WriterOfRun(SummaryWriter):
    """Writes to a run that something else opened, and will close."""

    def __init__(self, run: Run) -> None:
        self._given_run = run
        super().__init__(directory_of(run))

    def _new_file_writer(self, log_dir: str) -> _FileWriter:
        return _FileWriter(log_dir, self._given_run)

    def close_subdirectories(self) -> None:
        for writer in list(self.all_writers.values()):
            if writer is not self.file_writer:
                writer.run.close(0)


for _name in dir(SummaryWriter):
    if _name.startswith("add_"):
        _guarded = "_add_any_scalar" if _name == "add_scalar" else _name
        setattr(SummaryWriter, _guarded, _never_raising(getattr(SummaryWriter, _guarded), _name))
