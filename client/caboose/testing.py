"""A run that lives in memory, for your own tests and notebooks. It needs no daemon and writes no file."""

from __future__ import annotations

import functools
import operator
import struct
from collections import Counter
from collections.abc import Callable, Iterator
from types import TracebackType
from typing import Any

from msgspec import json, structs

from caboose import _current
from caboose._config.settings import Settings, resolve_settings
from caboose._run import Run
from caboose._shared import records
from caboose._shared.limits import Limits, Reason
from caboose._shared.media.base import Media
from caboose._shared.records import About, Config, Goodbye, Level, Progress, Table, Text
from caboose._transport.stream import Stream
from caboose._transport.stream_handle import StreamHandle

__all__ = ["MemoryRun"]


def _point(kind: str, tag: str, value: object, flags: int, time: float, step: int) -> dict[str, Any]:
    level = Level(flags & records.LEVEL_BITS).name.lower()
    return {"kind": kind, "tag": tag, "step": step, "value": value, "level": level, "time": time}


def _any_record() -> Any:
    types = {*records.RECORD_TYPES, *Media.__subclasses__()} - {records.WithContent}
    return functools.reduce(operator.or_, types)


def _as_dicts(frame: bytes) -> Iterator[dict[str, Any]]:
    _, kind, count = records.SCALARS_HEAD.unpack_from(frame)
    body = frame[: -records.U32.size]
    if kind == records.SCALARS:
        rest = struct.Struct(f"{records.POINT.format}{count}d")
        flags, time, step, *values = rest.unpack(body[-rest.size :])
        tags = json.decode(body[records.SCALARS_HEAD.size : -rest.size])
        yield from (
            _point("scalar", tag, value, flags, time, step) for tag, value in zip(tags, values, strict=True)
        )
        return
    text, content = records.split_content(body[records.U32.size + 1 :])
    match record := json.decode(text, type=_any_record()):
        case Media():
            record.content, kind = content, str(record.__struct_config__.tag)
            yield _point(kind, record.tag, record.plain(), record.flags, record.time, record.step)
        case Text():
            yield _point("text", record.tag, record.text, record.flags, record.time, record.step)
        case Table():
            table = {"columns": record.columns, "rows": record.rows}
            yield _point("table", record.tag, table, record.flags, record.time, record.step)
        case Progress():
            fields = ("phase", "step", "total", "epoch", "time")
            yield {"kind": "progress"} | {name: getattr(record, name) for name in fields}
        case Config(hparams=False):
            yield {"kind": "config", "value": record.values, "time": record.time}
        case About(part="labels"):
            yield {"kind": "labels", "value": record.values, "time": record.time}
        case Goodbye():
            yield {"kind": "end"} | {
                name: getattr(record, name) for name in ("state", "reason", "step", "time")
            }


class _MemoryHandle(StreamHandle):
    """Keeps the same frames that a journal would, so every call behaves as in a real run."""

    frames: list[bytes]
    drops: Counter[str]
    _is_open = False

    @property
    def is_open(self) -> bool:
        return self._is_open

    def open(self, announce: bool = False) -> None:
        self._is_open = True

    def _append(self, frame: bytes, is_bulky: bool) -> bool:
        self.open()
        self.frames.append(frame)
        return True

    def _count_drop(self, reason: Reason, count: int) -> None:
        self.drops[reason.name.lower()] += count

    def close(self, goodbye: Goodbye) -> None:
        self.send_record(goodbye)
        self._is_open = False


class MemoryRun(Run):
    """Has every call of a `Run`. Inside `with` it is the current run, so `caboose.log` goes to it."""

    def __init__(self, name: str = "test", *, config: Any = None, log_every: int = 1) -> None:
        self._frames: list[bytes] = []
        self._drops: Counter[str] = Counter()
        self._current_before: Run | None = None
        settings = resolve_settings(name, rank=0, world_size=1, log_every=log_every, lenient=True)
        super().__init__(structs.replace(settings, disabled=False).opened_now())
        self._open(config)

    def _new_handle(
        self, settings: Settings, limits: Limits, on_open: Callable[[Stream], None]
    ) -> StreamHandle:
        handle = _MemoryHandle(settings, limits, on_open)
        handle.frames, handle.drops = self._frames, self._drops
        return handle

    @property
    def records(self) -> list[dict[str, Any]]:
        """All that was logged, in order, with one dict for each scalar."""
        self._recorder.gpu_queue.wait(float("inf"))
        return [record for frame in self._frames for record in _as_dicts(frame)]

    @property
    def dropped(self) -> dict[str, int]:
        """What was skipped, by reason."""
        return dict(self._drops)

    def __enter__(self) -> MemoryRun:
        self._current_before = _current.current()
        _current.replace(self)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        _current.replace(self._current_before)
        super().__exit__(kind, error, traceback)

    def __reduce__(self) -> tuple[Any, ...]:
        return MemoryRun, (self.name,)  # never a real run, which would start a daemon
