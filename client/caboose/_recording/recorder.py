"""Everything between a logging call and its frame, except for `Run.log`'s fast path."""

from __future__ import annotations

import math
import struct
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from time import time
from typing import Any

from caboose._recording import gpu_copies, shapes
from caboose._recording.gpu_queue import GpuQueue
from caboose._recording.losses import TOTAL, LossWindows
from caboose._recording.media import MediaSender
from caboose._recording.steps import Steps
from caboose._recording.tables import read_table
from caboose._recording.tags import TagRegistry, quoted
from caboose._recording.values import CONFIG_KINDS, JsonWalk, Unreadable, as_mapping
from caboose._shared import records
from caboose._shared.guard import reraise_if_from_signal_handler, warn_of_tag, warn_once
from caboose._shared.limits import Limits, Reason
from caboose._shared.media.base import Media, TooLarge
from caboose._shared.media.image import Image, is_picture
from caboose._shared.numbers import to_float, to_step
from caboose._shared.records import Level, Place
from caboose._shared.redaction import redact
from caboose._shared.text import cut, start_of, to_text
from caboose._transport.stream_handle import StreamHandle


class Recorder:
    def __init__(self, handle: StreamHandle, limits: Limits) -> None:
        settings = handle.settings
        self.limits = limits
        self.handle = handle
        self.tags = TagRegistry(self.handle, self.limits)
        self.steps = Steps(settings.counter)
        self.losses = LossWindows()
        self.gpu_queue = GpuQueue(self.handle)
        self._media = MediaSender(handle, self.gpu_queue, limits.record.value, self._shown_as)
        self._first_kinds: dict[str, str] = {}  # by tag, of those that are no scalars
        self.config: dict[str, Any] = {}
        self.labels: dict[str, Any] = {}
        self._log_every = settings.log_every
        self._hparams_due = False
        self.admitted_losses: dict[
            str, tuple[tuple[str, ...], struct.Struct]
        ] = {}  # by scope, those added last
        self._loss_templates: dict[
            str, tuple[tuple[str, ...], records.Template]
        ] = {}  # and those logged last
        self._charted_scopes: list[str] = []
        self._thinned_since: dict[str, int] = {}  # tags that `log_every` has not yet let through

    def _skip(self, tag: str, value: object, expected: str) -> None:
        got = value if isinstance(value, Unreadable) else type(value).__name__
        why = f"expected {expected}, got {got}"
        self.handle.drop(Reason.UNSUPPORTED_VALUE, quoted(tag), why)

    def _position(self, tags: Collection[str], step: object, level: object, when: object = None) -> Place:
        """A wrong step, level or time costs a warning, not the record."""
        if type(level) is not Level:
            named = to_text(level).strip().upper()
            if named not in Level.__members__:
                warn_once("level", f"level={named[:80]!r} is none of FIT, EPOCH and BATCH; using BATCH")
            level = Level.__members__.get(named, Level.BATCH)
        flags, moment = int(level), time()
        if when is not None:
            if (given := to_float(when)) is not None and math.isfinite(given):
                flags, moment = flags | records.TIME_GIVEN, given
            else:
                warn_once("time", f"{to_text(when)[:80]!r} is no Unix time; using the present")
        if step is not None:
            if (number := to_step(step)) is not None:
                self.steps.last_given = number
                return Place(flags, moment, number)
            warn_once("step", f"step={to_text(step)[:80]!r} is no whole number; using the run's current step")
        number, counted = self.steps.choose(None, frozenset(tags), 0)
        return Place(flags | counted, moment, number)

    def _is_thinned(self, position: Place) -> bool:
        return position.step % self._log_every != 0 and position.flags & records.LEVEL_BITS == Level.BATCH

    def _number(self, tag: str, value: object, expected: str = "one real number") -> Any:
        """A float, or a tensor that will give one. None if the value is skipped."""
        if type(value) is float or gpu_copies.can_copy(value):
            return value
        if (number := to_float(value)) is None:
            self._thinned_since.pop(tag, None)
            self._skip(tag, value, expected)
        return number

    def log(self, prefix: str, values: object, step: object, level: object, when: object = None) -> None:
        if not isinstance(values, Mapping):
            self._skip("log()", values, "a mapping of tags to values")
            return
        leaves = list(self.tags.flatten(prefix, values))
        position = self._position([tag for tag, _ in leaves], step, level, when)
        thinned = self._is_thinned(position)
        # Plain numbers do not wait for the call's GPU values, because in the journal they survive a kill.
        tags, numbers, gpu_tags, gpu_values = [], [], [], []
        for tag, value in leaves:
            if isinstance(value, str):
                self._send_text(tag, value, position)
            elif type(value) is not float and is_picture(value):
                self._media.send(Image, tag, value, "", position)
            elif thinned:
                self._note_thinned(tag, position.step)
            elif (number := self._number(tag, value, "one real number or text")) is None:
                continue
            elif type(number) is float and not self.gpu_queue.holds(tag):
                tags.append(tag)
                numbers.append(number)
            else:
                gpu_tags.append(tag)
                gpu_values.append(number)
        if tags and len(tags) == len(leaves) and type(values) is dict:
            self.tags.learn_shape(prefix, values, tags)
        self._send_scalars(tags, position, numbers)
        if gpu_tags:
            self.tags.keep_off_fast_path(gpu_tags)
            self.gpu_queue.submit(gpu_tags, gpu_values, partial(self._send_scalars, gpu_tags, position))

    def readings(self, values: Mapping[str, Any], unless: Any = None) -> None:
        """Log Caboose's own measurements without moving the step. A true `unless` discards them."""
        flags = Level.BATCH | (records.COUNTED if self.steps.given is None else 0)
        position, tags = Place(flags, time(), self.steps.current), list(filter(self.tags.admit, values))
        numbers = [0.0 if unless is None else unless, *(values[tag] for tag in tags)]
        self.gpu_queue.submit(
            tags,
            [each if gpu_copies.can_copy(each) else float(each) for each in numbers],
            lambda arrived: self._send_scalars([] if arrived[0] else tags, position, arrived[1:]),
        )

    def _send_scalars(self, tags: Sequence[str], position: Place, numbers: Sequence[float]) -> None:
        if tags:
            self.publish_hparams()
            head, pack = self.tags.template(tags)
            self.handle.send(records.checksummed(head + pack(*position, *numbers)), len(tags))

    def _note_thinned(self, tag: str, step: int) -> None:
        if tag in self.tags.scalars:
            return
        if step - self._thinned_since.setdefault(tag, step) >= 10 * self._log_every:
            self._warn_never_kept(tag)

    def _warn_never_kept(self, tag: str) -> None:
        warn_of_tag(
            (self.handle.settings.opened, "thinned", tag),
            f"log_every={self._log_every} has let no value of {quoted(tag)} through: "
            f"log it at steps that are multiples of {self._log_every}, or with level=Level.EPOCH",
        )

    def _within_text_limit(self, tag: str, text: str) -> str:
        kept = cut(text, self.limits.text.value)
        if kept is not text:
            self.handle.drop(Reason.TEXT_CUT, quoted(tag), f"the text is too long ({self.limits.text})")
        return kept

    def _shown_as(self, tag: str, kind: str = "text") -> str | None:
        """TensorBoard shows one kind of value under a tag."""
        is_taken = tag in self.tags.scalars or self._first_kinds.setdefault(tag, kind) != kind
        return f"{tag}/{kind}" if is_taken else None

    def _send_text(self, tag: str, text: object, position: Place, markdown: bool = False) -> None:
        kept = self._within_text_limit(tag, to_text(start_of(text, self.limits.text.value)))
        self.handle.send_record(records.Text(tag, kept, markdown, self._shown_as(tag), **position._asdict()))

    def text(
        self, tag: str, text: object, step: object, level: object, markdown: bool, when: object = None
    ) -> None:
        if text is None:
            self._skip(tag, text, "text")
        elif self.tags.admit(tag):
            if isinstance(text, bytes):
                text = text[: self.limits.text.value + 4].decode(errors="replace")
            self._send_text(tag, text, self._position([tag], step, level, when), markdown)

    def message(self, text: str) -> None:
        """Keep a line of `Run.logger`. It is flagged as counted, so it hides no earlier attempt's lines."""
        position = Place(Level.BATCH | records.COUNTED, time(), self.steps.current)
        self._send_text(records.MESSAGES_TAG, text, position)

    def summary(self, tags: list[str], event: bytes, step: object, when: object) -> None:
        if len(event) > self.limits.record.value:
            self.handle.refuse_large(quoted(tags[0]) if tags else "a summary")
        elif all(map(self.tags.admit, tags)):
            position = self._position(tags, step, Level.BATCH, when)
            # TensorBoard takes a run's first hparams and its last layout, so these keep their place.
            is_bulky = not any(tag.startswith(("_hparams_/", "custom_scalars__")) for tag in tags)
            self.handle.send_record(records.Summary(event, **position._asdict()), is_bulky)

    def _walk(self, what: str) -> JsonWalk:
        on_cut = partial(self.handle.drop, Reason.NESTED_TOO_DEEP, f"a part of {what}")
        return JsonWalk(self.limits, on_cut, self.limits.record.value)

    def _settings(self, what: str, values: Mapping[Any, Any]) -> dict[str, Any] | None:
        """Plain JSON without secrets, or None if it is too large. Every config passes here."""
        try:
            settings: dict[str, Any] = redact(self._walk(what).plain(values))
        except TooLarge:
            self.handle.refuse_large(what)
            return None
        return settings

    def table(self, tag: str, columns: Any, rows: Any, step: object, level: object) -> None:
        if not self.tags.admit(tag):
            return
        try:
            cut_text = partial(self._within_text_limit, tag)
            table = read_table(columns, rows, self.limits, self._walk(quoted(tag)), cut_text)
        except TooLarge:
            self.handle.refuse_large(quoted(tag))
            return
        except Exception as error:  # it is no table, or the caller's own generator failed
            reraise_if_from_signal_handler(error)
            self.handle.drop(Reason.UNSUPPORTED_VALUE, quoted(tag), f"cannot read the table: {error!r}"[:300])
            return
        position = self._position([tag], step, level)
        self.handle.send_record(records.Table(tag, *table, self._shown_as(tag), **position._asdict()))

    def media(
        self,
        kind: type[Media],
        tag: str,
        value: object,
        step: object,
        level: object,
        caption: object = None,
        when: object = None,
        **options: object,
    ) -> None:
        if self.tags.admit(tag):
            text = "" if caption is None else to_text(start_of(caption, self.limits.text.value))
            position = self._position([tag], step, level, when)
            self._media.send(kind, tag, value, self._within_text_limit(tag, text), position, **options)

    def describe(self, key: str, values: object) -> None:
        """Set one part of the run's `about`."""
        if not isinstance(values, Mapping):
            self._skip(f"the run's {key}", values, "a mapping")
        elif (plain := self._settings(f"the run's {key}", values)) is not None:
            if key == "labels":
                self.labels.update(plain)
            self.handle.send_record(records.About(key, plain, time=time()))

    def add_losses(self, prefix: str, components: object, weight: object, total: object) -> None:
        head = f"{prefix}loss/"
        if not isinstance(components, Mapping):
            self._skip("add_losses()", components, "a mapping of names to losses")
            return
        share = weight if gpu_copies.can_copy(weight) else to_float(weight)
        if share is None:
            self._refuse_weight(type(weight).__name__, len(components))
            return
        leaves = list(self.tags.flatten(head, components))
        numbers = {
            tag[len(head) :]: number
            for tag, value in (leaves if total is None else [*leaves, (head + TOTAL, total)])
            if (number := self._number(tag, value)) is not None
        }
        if numbers:
            add = partial(self._add_to_window, prefix, tuple(numbers))
            shapes.learn_tensor_type()
            self.admitted_losses[prefix] = tuple(numbers), struct.Struct(f"{len(numbers)}d")
            self.gpu_queue.submit([head + TOTAL], [share, *numbers.values()], add)

    def _refuse_weight(self, weight: object, count: int) -> None:
        why = f"the weight must be a finite number of at least 0, not {weight}"
        self.handle.drop(Reason.UNSUPPORTED_VALUE, "add_losses()", why, count)

    def _add_to_window(self, prefix: str, names: tuple[str, ...], numbers: list[float]) -> None:
        weight, *losses = numbers
        if not 0 <= weight < math.inf:
            self._refuse_weight(weight, len(losses))
        elif weight:  # a micro-batch of no tokens has a NaN mean, which must not spoil the window
            self.losses.add(prefix, names, losses, weight)
            self.handle.open()  # so that the process's exit emits the window

    def log_losses(self, prefix: str, step: Any, level: Any, total: object) -> None:
        is_kept = (
            type(step) is int and type(level) is Level and 0 <= step < 1 << 63 and not step % self._log_every
        )
        if is_kept and total is None and not self.gpu_queue.waiting:
            self.steps.last_given = step
            self._send_window(prefix, (level, time(), step), ())
            return
        tag = f"{prefix}loss/{TOTAL}"
        position = self._position([tag], step, level)
        if self._is_thinned(position):
            if prefix in self.losses.open_scopes() or self.gpu_queue.holds(tag):
                self._note_thinned(tag, position.step)
        else:
            given = None if total is None else self._number(tag, total)
            self.gpu_queue.submit(
                [tag], [] if given is None else [given], partial(self._send_window, prefix, position)
            )

    def _send_window(self, prefix: str, place: tuple[int, float, int], total: Sequence[float]) -> None:
        names, means = self.losses.take(prefix)
        if not total and (known := self._loss_templates.get(prefix)) and known[0] == names:
            head, pack = known[1]
            self.handle.send(records.checksummed(head + pack(*place, *means)), len(names))
            return
        position, by_name = Place(*place), dict(zip(names, means, strict=True))
        if total:
            by_name[TOTAL] = total[0]
        kept = {tag: mean for name, mean in by_name.items() if self.tags.admit(tag := f"{prefix}loss/{name}")}
        self._send_scalars(list(kept), position, list(kept.values()))
        if names and len(kept) == len(names):
            self._loss_templates[prefix] = names, self.tags.template(list(kept))
        # TensorBoard keeps only a run's last layout, so another stream's would replace the trainer's.
        if kept and prefix not in self._charted_scopes and self.handle.settings.is_trainer:
            self._charted_scopes.append(prefix)
            self.handle.send_record(records.LossCharts(self._charted_scopes, time=position.time))

    def progress(
        self, step: object, total: object, epoch: object, phase: object, tokens: object, flops: object
    ) -> None:
        if (at := to_step(step)) is None:
            self._skip("progress()", step, "a whole number as the step")
            return
        name = to_text(phase)[: self.limits.tag.value]
        moves_step = name == records.TRAINING_PHASE or not name.lower().startswith(records.EVALUATION_PHASES)
        from_start = False
        if name == records.TRAINING_PHASE:
            self.steps.of_progress = at
            from_start, self.steps.training_begins = self.steps.training_begins and at == 0, False
        elif moves_step:
            self.steps.of_progress, self.steps.last_given = None, at
        counts = None if total is None else to_step(total), None if epoch is None else to_float(epoch)
        record = records.Progress(name, *counts, moves_step, from_start, time=time(), step=at)
        if tokens is None and flops is None:
            self.handle.send_record(record)
            return
        given = {"tokens": tokens, "flops": flops}
        read = {
            key: self._number(f"progress({key}=)", each) for key, each in given.items() if each is not None
        }
        work = {key: each for key, each in read.items() if each is not None}
        self.gpu_queue.submit(["progress()"], [*work.values()], partial(self._send_work, record, [*work]))

    def _send_work(self, record: records.Progress, keys: list[str], numbers: list[float]) -> None:
        for key, number in zip(keys, numbers, strict=True):
            if 0 <= number < math.inf:
                setattr(record, key, number / self.handle.settings.world_size if key == "flops" else number)
            else:
                why = f"expected a finite number of at least 0, got {number}"
                self.handle.drop(Reason.UNSUPPORTED_VALUE, quoted(f"progress({key}=)"), why)
        self.handle.send_record(record)

    def update_config(self, config: object) -> None:
        if (mapping := as_mapping(config)) is None:
            self._skip("update_config()", config, CONFIG_KINDS)
            return
        if (values := self._settings("the config", mapping)) is None:
            return
        self.config.update(values)
        self.handle.send_record(records.Config(values, time=time()))
        self._hparams_due = self.handle.settings.rank == 0 and self.handle.settings.is_trainer

    def publish_hparams(self) -> None:
        """TensorBoard shows only a run's first hparams, so they wait for updates until logging starts."""
        if self._hparams_due:
            self._hparams_due = False
            self.handle.send_record(records.Config(self.config, hparams=True, time=time()))

    def close(self, state: str, reason: str | None) -> None:
        self.admitted_losses.clear()  # the slow way reopens the run, so that its exit logs the window
        reason = reason and cut(reason, 1 << 20)
        goodbye = records.Goodbye(state, reason, time=time(), step=self.steps.current)
        self.gpu_queue.after_all(partial(self._send_goodbye, goodbye))

    def _send_goodbye(self, goodbye: records.Goodbye) -> None:
        for prefix in self.losses.open_scopes():
            self._send_window(prefix, self._position([f"{prefix}loss/{TOTAL}"], None, Level.BATCH), [])
        self.publish_hparams()
        for tag in self._thinned_since.keys() - self.tags.scalars:
            self._warn_never_kept(tag)
        self.handle.close(goodbye)
