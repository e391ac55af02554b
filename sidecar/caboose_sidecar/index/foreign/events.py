"""The series and restarts in a block of another logger's events. A row is an event's number in it."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from caboose._shared.redaction import redact
from caboose_sidecar.events.media.table import MEDIA
from caboose_sidecar.index.foreign import values as foreign_values
from caboose_sidecar.index.foreign.layouts import Layout, Table, layout_of
from caboose_sidecar.index.points import POINT, Points
from caboose_sidecar.index.series_ids import Kind

_FEWEST_FOR_ARRAYS = 16
_LONGEST_FOR_ARRAYS = 2048
_LAYOUTS_A_LENGTH = 24  # each costs a pass over the events of that length


class ForeignText(NamedTuple):
    row: int
    tag: str
    step: int
    time: float
    value: str | dict[str, Any]


class ForeignMedia(NamedTuple):
    row: int
    kind: Kind
    tag: str
    step: int
    time: float
    value: Any  # the summary's


class Restart(NamedTuple):
    """A `SessionLog.START`, which is what `purge_step` writes."""

    row: int
    step: int
    time: float


class _Columns(NamedTuple):
    rows: NDArray[Any]
    codes: NDArray[Any]  # of their tags
    declared: NDArray[Any]  # whether the event itself says that it is a scalar
    steps: NDArray[Any]
    times: NDArray[Any]
    values: NDArray[Any]


class _Codes(dict[bytes, int]):
    def __missing__(self, tag: bytes) -> int:
        self[tag] = len(self)
        return self[tag]


def parsed(payload: bytes) -> Any:
    """None if it is no event."""
    with contextlib.suppress(DecodeError, UnicodeDecodeError):
        return Event.FromString(payload)
    return None


def is_plain_event(payload: bytes) -> bool:
    """Whether it has only TensorBoard's own fields: a value's bytes can end as the metadata does."""
    if (event := parsed(payload)) is None:
        return False
    event.DiscardUnknownFields()
    return bool(event.ByteSize() == len(payload))


def time_of(event: Any) -> float:
    return float(event.wall_time) if event is not None and math.isfinite(event.wall_time) else 0.0


class Decoded:
    """`has_series` says whether an earlier block has made a tag one of "scalars" or of "text"."""

    def __init__(self, payloads: list[bytes], has_series: Callable[[Kind, str], bool]) -> None:
        self.texts: list[ForeignText] = []
        self.media: list[ForeignMedia] = []
        self.restarts: list[Restart] = []
        self.hparams: dict[str, Any] = {}
        self.unreadable_bytes = 0
        self.refusal: str | None = None
        self._payloads = payloads
        self._has_series = has_series
        self._codes = _Codes()
        self._columns: list[_Columns] = []
        self._single: list[tuple[int, int, bool, int, float, float]] = []
        self._declared: set[tuple[Kind, str]] = set()
        with np.errstate(all="ignore"):  # a signalling NaN warns when it is widened
            for row in self._take_arrays():
                self._take_one(row)
        if self._single:
            self._columns.append(_Columns(*map(np.array, zip(*self._single, strict=True))))

    def scalars(self) -> Iterator[tuple[str, NDArray[Any], Points]]:
        """Each tag, with its points and their rows in the file's order. For one use."""
        if not self._columns:
            return
        columns = _Columns(*map(np.concatenate, zip(*self._columns, strict=True)))
        order = np.argsort(columns.codes * len(self._payloads) + columns.rows, kind="stable")
        points = np.empty(len(order), POINT)
        points["step"], points["value"] = columns.steps[order], columns.values[order]
        points["time"] = np.where(np.isfinite(columns.times), columns.times, 0)[order]
        rows, declared = columns.rows[order], columns.declared[order]
        edges = [0, *np.cumsum(np.bincount(columns.codes)).tolist()]
        for name, begin, end in zip(self._codes, edges, edges[1:], strict=False):
            try:
                tag = name.decode()
            except UnicodeDecodeError:  # for which protobuf refuses the whole event
                self.unreadable_bytes += sum(len(self._payloads[row]) for row in rows[begin:end])
                continue
            if not (declared[begin] or self._has_series("scalars", tag)):
                begin += int(np.append(declared[begin:end], True).argmax())
            if begin < end:
                yield tag, rows[begin:end], points[begin:end]

    def _take_arrays(self) -> list[int]:
        """Returns the rows that are left, in order."""
        left = np.ones(len(self._payloads), np.bool_)
        lengths = np.fromiter(map(len, self._payloads), np.int64, len(left))
        counts = np.bincount(np.minimum(lengths, _LONGEST_FOR_ARRAYS))[:_LONGEST_FOR_ARRAYS]
        if common := np.flatnonzero(counts >= _FEWEST_FOR_ARRAYS).tolist():
            data, starts = np.frombuffer(b"".join(self._payloads), np.uint8), np.cumsum(lengths) - lengths
            for length in filter(None, common):
                rows = np.flatnonzero(lengths == length)
                for taken in self._take_alike(rows, sliding_window_view(data, length)[starts[rows]]):
                    left[taken] = False
        return list(np.flatnonzero(left).tolist())

    def _take_alike(self, rows: NDArray[Any], table: Table) -> Iterator[NDArray[Any]]:
        """Events of one length. Yields the rows that it takes."""
        for _ in range(_LAYOUTS_A_LENGTH):
            if len(rows) < _FEWEST_FOR_ARRAYS:
                return
            if (found := _scalar_layout(self._payloads[rows[0]])) is None:
                rows, table = rows[1:], table[1:]
                continue
            layout, declared = found
            fits = layout.fits(table)
            taken = table if fits.all() else table[fits]
            codes = np.fromiter(map(self._codes.__getitem__, layout.tags(taken)), np.int64, len(taken))
            point = layout.steps(taken), layout.times(taken), layout.values(taken).astype(np.float64)
            self._columns.append(_Columns(rows[fits], codes, np.full(len(taken), declared), *point))
            yield rows[fits]
            rows, table = rows[~fits], table[~fits]

    def _take_one(self, row: int) -> None:
        if (event := parsed(self._payloads[row])) is None:
            self.unreadable_bytes += len(self._payloads[row])
            return
        step, time = event.step, time_of(event)
        if event.session_log.status == SessionLog.START:
            self.restarts.append(Restart(row, step, time))
        for value in event.summary.value:
            tag, plugin = value.tag or value.node_name, foreign_values.plugin_of(value)
            if plugin in ("scalars", "") and (number := foreign_values.number_of(value)) is not None:
                self._single.append((row, self._codes[tag.encode()], bool(plugin), step, time, number))
            elif self._is("text", tag, plugin) and (text := foreign_values.text_of(value)) is not None:
                self._declared.add(("text", tag))
                self.texts.append(ForeignText(row, tag, step, time, text))
            elif kind := next((each for each in MEDIA if self._is(each, tag, plugin)), None):
                self._declared.add((kind, tag))
                self.media.append(ForeignMedia(row, kind, tag, step, time, value))
            elif plugin == "hparams":
                self.hparams |= redact(foreign_values.hparams_of(value))
            elif plugin in ("scalars", "text"):
                wanted = "one number" if plugin == "scalars" else "text"
                self.refusal = f"a value of {tag[:200]!r} is not {wanted}"

    def _is(self, kind: Kind, tag: str, plugin: str) -> bool:
        """Each kind of series has the name of its plugin."""
        return plugin == kind if plugin else (kind, tag) in self._declared or self._has_series(kind, tag)


def _scalar_layout(payload: bytes) -> tuple[Layout, bool] | None:
    """With whether the event declares its plugin."""
    if (event := parsed(payload)) is None or len(event.summary.value) != 1:
        return None
    value = event.summary.value[0]
    plugin, dtype = foreign_values.plugin_of(value), foreign_values.float_type(value)
    if plugin not in ("scalars", "") or dtype is None or foreign_values.number_of(value) is None:
        return None
    layout = layout_of(payload, dtype)
    return (layout, bool(plugin)) if layout else None
