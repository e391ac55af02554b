"""Everything between a logging call and its frame, but for `Run.log`'s fast path."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from time import time
from typing import Any

from caboose import _records, _values
from caboose._guard import reraise_if_from_signal_handler, warn_of_tag, warn_once
from caboose._limits import Limits, Reason
from caboose._losses import TOTAL, LossWindows
from caboose._outlet import Outlet
from caboose._records import Level
from caboose._settings import Settings
from caboose._steps import Steps
from caboose._stream import Stream
from caboose._tags import Tags, quoted
from caboose._values import to_float, to_step, to_text

# These count their own batches, so their progress leaves the run's step alone.
_EVALUATION_PHASES = ("eval", "val", "test", "predict")


class Recorder:
    def __init__(self, settings: Settings, on_open: Callable[[Stream], None]) -> None:
        self.limits = Limits()
        self.outlet = Outlet(settings, self.limits, on_open)
        self.tags = Tags(self.outlet, self.limits)
        self.steps = Steps(0 if settings.resume_step is None else settings.resume_step + 1)
        self.losses = LossWindows()
        self.config: dict[str, Any] = {}
        self._log_every = settings.log_every
        self._hparams_due = False
        self._charted_scopes: list[str] = []
        self._thinned_since: dict[str, int] = {}  # tags that `log_every` has not yet let through

    def _skip(self, tag: str, value: object, expected: str = "one real number or text") -> None:
        got = value if isinstance(value, _values.Unreadable) else type(value).__name__
        why = f"expected {expected}, got {got}"
        self.outlet.drop(Reason.UNSUPPORTED_VALUE, quoted(tag), why)

    def _place(self, tags: Collection[str], step: object, level: object) -> tuple[int, int]:
        """A record's step and flags. A wrong step or level costs a warning, not the record."""
        if type(level) is not Level:
            named = to_text(level).strip().upper()
            if named not in Level.__members__:
                warn_once("level", f"level={named[:80]!r} is none of FIT, EPOCH and BATCH; using BATCH")
            level = Level.__members__.get(named, Level.BATCH)
        if step is not None:
            if (number := to_step(step)) is not None:
                self.steps.last_given = number
                return number, level
            warn_once("step", f"step={to_text(step)[:80]!r} is no whole number; using the run's current step")
        number, counted = self.steps.take(tags)
        return number, level | counted

    def _is_thinned(self, step: int, flags: int) -> bool:
        return step % self._log_every != 0 and flags & _records.LEVEL_BITS == Level.BATCH

    def log(self, prefix: str, values: object, step: object, level: object) -> None:
        if not isinstance(values, Mapping):
            self._skip("log()", values, "a mapping of tags to values")
            return
        leaves = list(self.tags.flatten(prefix, values))
        at, flags = self._place([tag for tag, _ in leaves], step, level)
        thinned = self._is_thinned(at, flags)
        tags, numbers = [], []
        for tag, value in leaves:
            if isinstance(value, str):
                self._send_text(tag, value, at, flags)
            elif thinned:
                self._note_thinned(tag, at)
            elif (number := value if type(value) is float else to_float(value)) is None:
                self._thinned_since.pop(tag, None)
                self._skip(tag, value)
            else:
                tags.append(tag)
                numbers.append(number)
        self._send_scalars(prefix, tags, numbers, at, flags)

    def _send_scalars(
        self, prefix: str, tags: list[str], numbers: list[float], step: int, flags: int
    ) -> None:
        if tags:
            self.publish_hparams()
            head, pack = self.tags.shape(prefix, tags)
            self.outlet.send(_records.checksummed(head + pack(flags, time(), step, *numbers)), len(tags))

    def _note_thinned(self, tag: str, step: int) -> None:
        if tag in self.tags.scalars:
            return
        if step - self._thinned_since.setdefault(tag, step) >= 10 * self._log_every:
            self._warn_never_kept(tag)

    def _warn_never_kept(self, tag: str) -> None:
        warn_of_tag(
            (self.outlet.settings.attempt, "thinned", tag),
            f"log_every={self._log_every} has let no value of {quoted(tag)} through: "
            f"log it at steps that are multiples of {self._log_every}, or with level=Level.EPOCH",
        )

    def _within_text_limit(self, tag: str, text: str) -> str:
        kept = _values.cut(text, self.limits.text.value)
        if kept is not text:
            self.outlet.drop(Reason.TEXT_CUT, quoted(tag), f"the text is too long ({self.limits.text})")
        return kept

    def _shown_as(self, tag: str) -> str | None:
        return f"{tag}/text" if tag in self.tags.scalars else None

    def _send_text(self, tag: str, text: object, step: int, flags: int, markdown: bool = False) -> None:
        kept = self._within_text_limit(tag, to_text(text))
        self.outlet.send_record(
            _records.Text(tag, kept, markdown, self._shown_as(tag), time=time(), step=step, flags=flags)
        )

    def text(self, tag: str, text: object, step: object, level: object, markdown: bool) -> None:
        if text is None:
            self._skip(tag, text, "text")
        elif self.tags.admit(tag):
            text = text.decode(errors="replace") if isinstance(text, bytes) else text
            self._send_text(tag, text, *self._place([tag], step, level), markdown)

    def table(self, tag: str, columns: Any, rows: Any, step: object, level: object) -> None:
        if not self.tags.admit(tag):
            return
        try:
            keys = [columns] if isinstance(columns, str) else list(columns)
            cells = self._cells(tag, keys, rows)
        except Exception as error:  # not iterable, or the caller's own generator failed
            reraise_if_from_signal_handler(error)
            self.outlet.drop(Reason.UNSUPPORTED_VALUE, quoted(tag), f"cannot read the table: {error!r}")
            return
        if cells is None:
            self.outlet.refuse_large(quoted(tag))
            return
        at, flags = self._place([tag], step, level)
        names = [to_text(key) for key in keys]
        self.outlet.send_record(
            _records.Table(tag, names, cells, self._shown_as(tag), time=time(), step=at, flags=flags)
        )

    def _cells(self, tag: str, keys: list[Any], rows: Iterable[Any]) -> list[list[Any]] | None:
        """None as soon as the table is known to be past the record limit."""
        table, least_bytes = [], 0
        for row in rows:
            if isinstance(row, Mapping):
                row = [row.get(key) for key in keys]
            elif isinstance(row, str) or not isinstance(row, Iterable):
                row = [row]
            cells = [_values.to_json(cell, self.limits.nesting.value) for cell in row]
            cells = [self._within_text_limit(tag, cell) if type(cell) is str else cell for cell in cells]
            least_bytes += 3 + sum(len(cell) + 2 if type(cell) is str else 1 for cell in cells)
            if least_bytes > self.limits.record.value:
                return None
            table.append(cells)
        return table

    def add_losses(self, prefix: str, components: object, weight: object, total: object) -> None:
        head = f"{prefix}loss/"
        if not isinstance(components, Mapping):
            self._skip("add_losses()", components, "a mapping of names to losses")
            return
        share = to_float(weight)
        if share is None or not 0 <= share < float("inf"):
            why = f"weight={to_text(weight)[:80]} is not a finite number of at least 0"
            self.outlet.drop(Reason.UNSUPPORTED_VALUE, "add_losses()", why, len(components))
            return
        numbers = {}
        leaves = list(self.tags.flatten(head, components))
        for tag, value in leaves if total is None else [*leaves, (head + TOTAL, total)]:
            if (number := to_float(value)) is None:
                self._skip(tag, value, "one real number")
            else:
                numbers[tag[len(head) :]] = number
        # A micro-batch of no tokens has a NaN mean, which must not spoil the window.
        if share and numbers:
            self.losses.add(prefix, numbers, share)
            self.outlet.stream()  # so that the process's exit emits the window

    def log_losses(
        self, prefix: str, step: object, level: object, total: object, force: bool = False
    ) -> None:
        at, flags = self._place([f"{prefix}loss/{TOTAL}"], step, level)
        if self._is_thinned(at, flags) and not force:
            if prefix in self.losses.open_scopes():
                self._note_thinned(f"{prefix}loss/{TOTAL}", at)
            return
        means = self.losses.take(prefix)
        if total is not None:
            if (number := to_float(total)) is None:
                self._skip(f"{prefix}loss/{TOTAL}", total, "one real number")
            else:
                means[TOTAL] = number
        kept = {tag: mean for name, mean in means.items() if self.tags.admit(tag := f"{prefix}loss/{name}")}
        self._send_scalars(prefix, list(kept), list(kept.values()), at, flags)
        # TensorBoard keeps only a run's last layout, so a helper's would replace the owner's.
        if kept and prefix not in self._charted_scopes and not self.outlet.settings.helper:
            self._charted_scopes.append(prefix)
            self.outlet.send_record(_records.LossCharts(self._charted_scopes, time=time()))

    def progress(self, step: object, total: object, epoch: object, phase: object) -> None:
        if (at := to_step(step)) is None:
            self._skip("progress()", step, "a whole number as the step")
            return
        name = to_text(phase)[: self.limits.tag.value]
        moves_step = not name.lower().startswith(_EVALUATION_PHASES)
        if moves_step:
            self.steps.of_progress = at
        epochs = None if epoch is None else to_float(epoch)
        self.outlet.send_record(
            _records.Progress(
                name, None if total is None else to_step(total), epochs, moves_step, time=time(), step=at
            )
        )

    def update_config(self, config: object) -> None:
        if (mapping := _values.as_mapping(config)) is None:
            self._skip("update_config()", config, "a mapping, a dataclass or a namespace")
            return
        values = _values.to_json(mapping, self.limits.nesting.value)
        self.config.update(values)
        self.outlet.send_record(_records.Config(values, time=time()))
        self._hparams_due = self.outlet.settings.rank == 0 and not self.outlet.settings.helper

    def publish_hparams(self) -> None:
        """TensorBoard shows only a run's first hparams, so they wait for updates until logging starts."""
        if self._hparams_due:
            self._hparams_due = False
            self.outlet.send_record(_records.Config(self.config, hparams=True, time=time()))

    def close(self, state: str, reason: str | None) -> None:
        for prefix in self.losses.open_scopes():
            self.log_losses(prefix, None, Level.BATCH, None, force=True)
        self.publish_hparams()
        for tag in self._thinned_since.keys() - self.tags.scalars:
            self._warn_never_kept(tag)
        reason = reason and _values.cut(reason, 1 << 20)
        self.outlet.close(_records.Goodbye(state, reason, time=time(), step=self.steps.current))
