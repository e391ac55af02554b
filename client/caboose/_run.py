"""`Run`: the calls that a trainer makes."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from gc import get_referents, is_tracked
from math import inf
from time import monotonic, time
from types import TracebackType
from typing import TYPE_CHECKING, Any
from zlib import crc32

from msgspec import structs

from caboose._config.settings import Settings
from caboose._heartbeat import profiler
from caboose._heartbeat.gpus import allocator
from caboose._lifecycle.announcements import announce
from caboose._lifecycle.frameworks import HydraJob, at_end_of_click_command
from caboose._lifecycle.notebook import cells
from caboose._lifecycle.origin import OriginLookup
from caboose._lifecycle.outcome import STATES, UNFINISHED_TRAINING, Outcome, outcome_of
from caboose._lifecycle.process import COPY_EXIT_SECONDS, process
from caboose._recording.losses import windows_of
from caboose._recording.recorder import Recorder
from caboose._recording.shapes import gather, pack_time_and_step
from caboose._shared import places
from caboose._shared.guard import never_raises, reraise_if_from_signal_handler, warn_once
from caboose._shared.limits import Limits
from caboose._shared.media.audio import Audio
from caboose._shared.media.histogram import Histogram
from caboose._shared.media.image import Image
from caboose._shared.numbers import refuse_foreign, to_float, to_step
from caboose._shared.records import Level, Parent, Role
from caboose._shared.text import to_text
from caboose._transport.stream import Stream
from caboose._transport.stream_handle import StreamHandle

if TYPE_CHECKING:
    import logging

_BATCH, _BATCH_FLAGS = Level.BATCH, int(Level.BATCH)
# How long the state dict calls wait for values on a GPU. Saving the weights would wait for it too.
_STATE_SECONDS = 60.0
_ORIGIN_SECONDS = 0.5  # how long the end of a very short run waits for git
_LINK_SECONDS = 3.0

# Unpickled runs. All copies of one attempt share one Run, and so one journal.
_copies: dict[tuple[str, str, int, int], Run] = {}
_MAX_COPIES = 16  # a pool's worker may serve a whole sweep, and each open stream holds descriptors


class Run:
    """A run, as `caboose.init` returns it. No logging call raises, or waits for anything."""

    _wrapped_command: list[str] | None = None  # set on the run that `caboose run` opens for a command

    def __init__(self, settings: Settings, *, is_copy: bool = False) -> None:
        self._prefix: ContextVar[str] = ContextVar("caboose_name_scope", default="")
        self._logger: logging.Logger | None = None
        self._start(settings, is_copy)
        process.runs.add(self)

    def _start(self, settings: Settings, is_copy: bool) -> None:
        limits = Limits()
        self._handle = self._new_handle(settings, limits, self._stream_opened)
        self._recorder = Recorder(self._handle, limits)
        self._shapes = self._recorder.tags.shapes
        self._steps = self._recorder.steps
        self._log_every = settings.log_every
        self._enabled = not settings.disabled
        self._is_copy = is_copy
        self._origin: OriginLookup | None = None
        self._outcome: Outcome = outcome_of(None)
        self._job: HydraJob | None = None
        self._before_close: Callable[[], None] | None = None  # of an adapter that has trained in this attempt

    def _new_handle(
        self, settings: Settings, limits: Limits, on_open: Callable[[Stream], None]
    ) -> StreamHandle:
        return StreamHandle(settings, limits, on_open)

    @never_raises(None)
    def _open(self, config: object) -> None:
        if self._enabled:
            if self._handle.settings.is_trainer:
                process.go_on()
            self._handle.open(announce=True)
            if config is not None:
                self._recorder.update_config(config)
            self._job = HydraJob.current()
            at_end_of_click_command(self._command_ends)

    @never_raises(None)
    def _command_ends(self) -> None:
        if self._handle.is_open:
            process.suspect(self, sys.exc_info()[1])

    def _stream_opened(self, stream: Stream) -> None:
        stream.is_resting, stream.is_stepless = self._steps.is_resting, self._wrapped_command is not None
        if self._is_copy:
            stream.exit_patience = COPY_EXIT_SECONDS
        if stream.info.is_trainer and not stream.is_stepless and profiler.is_wanted():
            steps = self._steps
            stream.profiler = profiler.Profiler(lambda: steps.current, steps.is_resting)
        process.open_runs.add(self)
        process.watch_exit()
        cells.watch(stream)
        if stream.announce:
            announce(stream.settings, is_open=True)
            if self.rank == 0 and stream.info.is_trainer:
                self._origin = OriginLookup(stream, self._wrapped_command)

    @property
    def name(self) -> str:
        """The run's directory, relative to the log directory."""
        return self._handle.settings.name

    @property
    def rank(self) -> int:
        return self._handle.settings.rank

    @property
    def step(self) -> int:
        """The run's current step: that of `progress`, else the last one given, else the counter's."""
        return self._steps.current

    @property
    def url(self) -> str | None:
        """The run's page. None until a daemon has answered, which this does not wait for."""
        from urllib.parse import urlencode  # not at the top, for a quick start

        daemon = self._handle.daemon_url
        return daemon and f"{daemon}/?{urlencode({'run': self.name}, errors='backslashreplace')}"

    @property
    def logger(self) -> logging.Logger:
        """A standard logger, at level INFO. Its records print as usual, and are kept as the text `log`."""
        if self._logger is None:
            from caboose._recording.logger import logger_for

            self._logger = logger_for(self.name, self._keep_message)
        return self._logger

    @never_raises(None)
    def _keep_message(self, text: str) -> None:
        if self._enabled:
            self._recorder.message(text)

    def __repr__(self) -> str:
        return f"<caboose.Run {self.name!r}, rank {self.rank}>"

    def _repr_html_(self) -> str | None:
        """For a notebook, which shows the result of `init` before a daemon can have answered."""
        from html import escape

        if self.url is None and self._handle.is_open:
            self._handle.flush(_LINK_SECONDS)
        url = self.url
        return url and f'Caboose run <a href="{escape(url)}" target="_blank">{escape(self.name)}</a>'

    def log(self, values: Mapping[Any, Any], step: int | None = None, *, level: Level = Level.BATCH) -> None:
        """Log numbers, strings, PIL images and figures by tag. A nested mapping flattens with `/`."""
        # The fast way, for keys that were logged together before. Until it has a step, it changes nothing.
        try:
            if type(values) is dict and (level is _BATCH or type(level) is Level):
                known = self._shapes[self._prefix.get()]
                for first in values:  # noqa: B007 - the cheapest way to a dict's first key
                    break
                shape = known[first] or known.get(tuple(values))
                if shape and shape.plain_keys == len(values):
                    pick, pack, join = shape.calls
                    numbers = pick(values)
                    if is_tracked(values) and get_referents(*numbers):  # a container can be endless to check
                        raise TypeError
                    refuse_foreign(numbers)
                else:
                    shape = known[gather(values, numbers := [])]
                    pick, pack, join = shape.calls
                packed = pack(*numbers)
                flags = _BATCH_FLAGS if level is _BATCH else level._value_
                if type(step) is int:
                    rest = pack_time_and_step(time(), step) + packed
                    self._steps.last_given = step
                else:
                    step, flags = self._steps.choose(step, shape.tags, flags)
                    rest = pack_time_and_step(time(), step) + packed
                if self._log_every == 1 or level is not _BATCH or not step % self._log_every:
                    head, head_crc = shape.heads[flags] or shape.head_with(flags)
                    frame = join(head, rest, crc32(rest, head_crc))
                    try:
                        self._handle.journal.write(frame)
                    except ValueError as error:  # the segment is full, or the run was closed
                        reraise_if_from_signal_handler(error)
                        self._send(frame, len(numbers))
                return
        except Exception as error:  # new keys, or another kind of value
            if error.__traceback__ and error.__traceback__.tb_next:
                reraise_if_from_signal_handler(error)
        self._log(values, step, level)

    @never_raises(None)
    def _send(self, frame: bytes, points: int) -> None:
        self._handle.send(frame, points)

    @never_raises(None)
    def _log(self, values: object, step: object, level: object) -> None:
        if self._enabled:
            self._shapes = self._recorder.tags.shapes  # the sender takes them away to ask for a reading
            self._recorder.log(self._prefix.get(), values, step, level)
            allocator.read_if_requested()

    @never_raises(None)
    def log_text(
        self,
        tag: str,
        text: str,
        step: int | None = None,
        *,
        markdown: bool = False,
        level: Level = Level.BATCH,
    ) -> None:
        """Log text, shown verbatim unless `markdown` is set."""
        if self._enabled:
            self._recorder.text(self._prefix.get() + to_text(tag), text, step, level, bool(markdown))

    @never_raises(None)
    def log_table(
        self,
        tag: str,
        columns: Any,
        rows: Any = None,
        step: int | None = None,
        *,
        level: Level = Level.BATCH,
    ) -> None:
        """Log a table from rows, an array, a data frame or a mapping of columns.

        A row is a sequence or a mapping. A table that names its own columns may be given alone.
        """
        if self._enabled:
            self._recorder.table(self._prefix.get() + to_text(tag), columns, rows, step, level)

    @never_raises(None)
    def log_image(
        self,
        tag: str,
        image: Any,
        step: int | None = None,
        *,
        caption: str | None = None,
        level: Level = Level.BATCH,
    ) -> None:
        """Log an array or a tensor (HW, HWC or CHW), a PIL image or a matplotlib figure."""
        if self._enabled:
            self._recorder.media(Image, self._prefix.get() + to_text(tag), image, step, level, caption)

    @never_raises(None)
    def log_histogram(
        self, tag: str, values: Any, step: int | None = None, *, level: Level = Level.BATCH
    ) -> None:
        """Log how the finite numbers of an array or a tensor are distributed."""
        if self._enabled:
            self._recorder.media(Histogram, self._prefix.get() + to_text(tag), values, step, level)

    @never_raises(None)
    def log_audio(
        self,
        tag: str,
        samples: Any,
        step: int | None = None,
        *,
        rate: int = 44100,
        caption: str | None = None,
        level: Level = Level.BATCH,
    ) -> None:
        """Log a sound in one or two channels, with `rate` samples a second. Floats go from -1 to 1."""
        if self._enabled:
            tag = self._prefix.get() + to_text(tag)
            self._recorder.media(Audio, tag, samples, step, level, caption, rate=rate)

    def add_losses(self, losses: Mapping[str, Any], weight: Any = 1.0, *, total: Any = None) -> None:
        """Add one micro-batch's loss components to the window. Their sum is the total, unless given."""
        recorder, scope = self._recorder, self._prefix.get()
        try:
            # The fast way, for the names that were added last.
            if type(losses) is dict and total is None and type(weight) in (float, int) and 0 < weight < inf:
                names, floats = recorder.admitted_losses[scope]
                numbers: list[Any] = []
                if gather(losses, numbers) == names and not recorder.gpu_queue.waiting:
                    recorder.losses.add(scope, names, floats.unpack(floats.pack(*numbers)), weight)
                    return
        except Exception as error:  # new names, or a value that the slow way reports
            reraise_if_from_signal_handler(error)
        self._add_losses(losses, weight, total)

    @never_raises(None)
    def _add_losses(self, losses: object, weight: object, total: object) -> None:
        if self._enabled:
            self._recorder.add_losses(self._prefix.get(), losses, weight, total)

    @never_raises(None)
    def log_losses(self, step: int | None = None, *, total: Any = None, level: Level = Level.BATCH) -> None:
        """Log the window's weighted means as `loss/<name>` and `loss/total`, and start a new window."""
        if self._enabled:
            self._recorder.log_losses(self._prefix.get(), step, level, total)
            allocator.read_if_requested()

    @contextlib.contextmanager
    def name_scope(self, name: str) -> Iterator[None]:
        """Put `name/` before the tags that this thread or task logs inside the block."""
        outer = self._prefix.get()
        part = to_text(name).strip("/")
        self._prefix.set(f"{outer}{part}/" if part else outer)
        try:
            yield
        finally:
            self._prefix.set(outer)  # `reset` would raise if a generator ends in another context

    @never_raises(None)
    def progress(
        self,
        step: int,
        total: int | None = None,
        epoch: float | None = None,
        phase: str = "train",
        tokens: float | None = None,
        flops: float | None = None,
    ) -> None:
        """Report how far a phase has come. Outside evaluation this sets the run's current step.

        `tokens` are those seen so far, and `flops` the operations of one step. Both count the whole job.
        """
        if self._enabled:
            self._recorder.progress(step, total, epoch, phase, tokens, flops)
            allocator.read_if_requested()

    @never_raises(None)
    def update_config(self, config: Any) -> None:
        """Add to the run's config, from a mapping, a namespace or a dataclass. Secrets are redacted."""
        if self._enabled:
            self._recorder.update_config(config)

    @never_raises(None)
    def update_labels(self, labels: Mapping[str, Any]) -> None:
        """Set labels, which describe the run and are no settings. A value of None removes one."""
        if self._enabled:
            self._recorder.describe("labels", labels)

    @never_raises(False)
    def is_log_step(self, step: int | None = None) -> bool:
        """Whether `log_every` keeps BATCH scalars at this step."""
        number = to_step(step)
        return (self.step if number is None else number) % self._log_every == 0

    @never_raises(False)
    def flush(self, timeout: float | None = 5.0) -> bool:
        """Wait until the daemon has everything logged so far on disk. False if `timeout` passes first."""
        deadline = monotonic() + _seconds(timeout)
        self._recorder.publish_hparams()
        copied = self._recorder.gpu_queue.wait(deadline)
        return self._handle.flush(deadline - monotonic()) and copied

    @never_raises(False)
    def close(
        self, timeout: float | None = 5.0, *, state: str | None = None, reason: str | None = None
    ) -> bool:
        """End the run and flush it. `state` is `finished`, `failed`, `interrupted` or `killed`."""
        if self._before_close and self._handle.is_open:
            self._before_close()
        if state is not None:
            self._outcome = _named_outcome(state, reason)
            if not self._handle.is_open and self._enabled and self._handle.settings.is_trainer:
                self._handle.open()  # an outcome named after an earlier `close` still counts
        else:
            if self._job and self._job.error and self._handle.is_open:
                self._outcome = outcome_of(self._job.error)
            state_so_far, reason_so_far = cells.last_error(self._handle.first_stream) or self._outcome
            self._outcome = state_so_far, reason_so_far if reason is None else to_text(reason)
        if self._handle.is_open:
            process.suspect(self, sys.exc_info()[1] if state is None else None)  # as in a `finally`
            origin, self._origin = self._origin, None
            if origin:
                origin.finish(_ORIGIN_SECONDS if process.exited else min(_seconds(timeout), _ORIGIN_SECONDS))
            self._recorder.close(*self._outcome)
            announce(self._handle.settings, is_open=False)
            process.open_runs.discard(self)
        deadline = monotonic() + _seconds(timeout)
        copied = self._recorder.gpu_queue.wait(deadline)
        return copied and self._handle.wait_until_delivered(deadline - monotonic())

    def __enter__(self) -> Run:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        state, reason = self._outcome_of(error)
        self.close(state=None if state == "finished" else state, reason=reason)

    @property
    def _is_outcome_named(self) -> bool:
        return self._outcome[0] != "finished" and self._outcome != UNFINISHED_TRAINING

    def _outcome_of(self, error: BaseException | None) -> Outcome:
        # A SIGTERM handler names the outcome, and then exits with a code of its own.
        return outcome_of(None if self._is_outcome_named and isinstance(error, SystemExit) else error)

    def _end_with(self, error: BaseException | None) -> None:
        state, reason = self._outcome_of(error)
        if state == "finished":
            self.close(0)
        else:
            self.close(0, state=state, reason=reason)

    def _after_fork(self) -> None:
        self._handle.become_worker()
        steps = self._steps
        self._start(self._handle.settings, is_copy=True)
        self._steps = self._recorder.steps = steps

    def __reduce__(self) -> tuple[Any, ...]:
        settings = self._handle.settings.as_plain()
        return _unpickle, (settings, self._steps.given, self._steps.counter)

    def state_dict(self) -> dict[str, Any]:
        """The name, the step and the open loss windows, as plain values for a checkpoint."""
        self._recorder.gpu_queue.wait(monotonic() + _STATE_SECONDS)
        return {
            "name": self.name,
            "step": self.step,
            "counted": self._steps.given is None,
            "losses": self._recorder.losses.state(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue the saved run from the saved step. A run that was given another name forks it there."""
        try:
            name = places.run_name(state["name"])
            if (step := to_step(state["step"])) is None:
                raise TypeError("the step is no whole number")
            windows = windows_of(state["losses"])
            counted = bool(state["counted"])
        except (AttributeError, KeyError, OverflowError, TypeError) as error:
            raise ValueError(f"this is not what Run.state_dict returns: {error!r}") from None
        old = self._handle.settings
        if not old.is_trainer:
            settings = structs.replace(old, name=name)
        elif old.is_named and name != old.name:
            settings = old.beginning(max(step, 0), parent=Parent(name, max(step, 0)))
        else:
            settings = structs.replace(old, name=name).beginning(max(step, 0), parent=old.parent)
        self._begin_again(settings)
        self._steps.last_given, self._steps.counter = None if counted else step, step + 1
        self._recorder.losses.restore(windows)

    def _begin_again(self, settings: Settings) -> None:
        """Close the run, and open it anew with these settings and the same config and labels."""
        self._recorder.gpu_queue.wait(monotonic() + _STATE_SECONDS)
        config, labels, earlier = self._recorder.config, self._recorder.labels, self._handle
        if (stream := earlier.first_stream) and stream.info.is_trainer and not stream.info.parent:
            stream.wants_notices = False  # it would be asked to say what the next stream says
        self.close(0)
        self._start(settings.opened_now(), self._is_copy)
        self._handle.succeed(earlier)
        self._open(config or None)
        if labels:
            self.update_labels(labels)


def _seconds(timeout: object) -> float:
    if timeout is None:
        return float("inf")
    seconds = to_float(timeout)
    return seconds if seconds is not None and seconds > 0 else 0.0


def _named_outcome(state: object, reason: object) -> Outcome:
    name = to_text(state).strip().lower()
    why = None if reason is None else to_text(reason)
    if name in STATES:
        return name, why
    warn_once("state", f"state={name[:80]!r} is none of {', '.join(STATES)}; recording unknown")
    return "unknown", why or name


def _unpickle(fields: dict[str, Any], step: int | None, counter: int) -> Run:
    settings = Settings.from_plain(fields).in_role(Role.WORKER)
    key = (settings.logdir, settings.name, settings.rank, settings.opened)
    run = _copies.get(key) or _copies.setdefault(key, Run(settings, is_copy=True))
    for oldest in list(_copies)[:-_MAX_COPIES]:
        if retired := _copies.pop(oldest, None):
            retired.close(0)
    run._steps.last_given = step
    run._steps.counter = max(counter, run._steps.counter)
    return run
