"""`run.summary`: each key's last committed value, what was assigned to it, or its statistics."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from time import monotonic, time
from typing import Any

from caboose._recording import gpu_copies
from caboose._shared.guard import never_raises, warn_once
from caboose._shared.numbers import python_number, to_float

STATISTICS = ("min", "max", "mean", "first", "last", "none")
_GPU_SECONDS = 60.0  # how long reading a statistic waits for values that are on a GPU
_DEPTH = 16


class _Statistics:
    def __init__(self, wanted: tuple[str, ...], is_partial: bool) -> None:
        self.wanted, self.is_partial = wanted, is_partial
        self.values: dict[str, float] = {}
        self._count, self._total = 0, 0.0

    def add(self, numbers: list[float]) -> None:
        [number], values = numbers, self.values
        self._count, self._total = self._count + 1, self._total + number
        values["last"], values["mean"] = number, self._total / self._count
        values.setdefault("first", number)
        for name, best in (("min", min), ("max", max)):  # as in wandb, a NaN stays
            values[name] = number if math.isnan(number) else best(values.get(name, number), number)


class _Part(dict[str, Any]):
    """A nested value, which also has its items as attributes, and stores what is assigned to them."""

    def __init__(self, items: dict[str, Any], summary: Summary, path: tuple[str, ...]) -> None:
        super().__init__(items)
        vars(self).update(_summary=summary, _path=path)

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"wandb.summary has no {name!r}")
        return self[name]

    def __setitem__(self, key: str, value: Any) -> None:
        super().__setitem__(key, value)
        self._summary._assign((*self._path, key), value)

    __setattr__ = __setitem__

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _dotted(path: tuple[object, ...]) -> str:
    """wandb joins nested keys with dots and Caboose with slashes, and `define_metric` takes either."""
    return ".".join(map(str, path)).replace("/", ".")


def _with(values: object, path: tuple[str, ...], value: Any) -> Any:
    """A copy, because the dict that was logged is the script's."""
    if not path:
        return value
    old = values if isinstance(values, Mapping) else {}
    return {**old, path[0]: _with(old.get(path[0]), path[1:], value)}


class Rows:
    """The row that `log` is filling, and what the earlier ones have left."""

    def __init__(self, run: Any, last: dict[str, Any], step: int | None) -> None:
        self.open: dict[str, Any] = {}
        self.last = last
        self.step = step  # of the last row
        self.timestamp: float | None = None
        self.began = time()
        self._run = run  # whose GPU queue the statistics go through
        self._assigned_only: set[str] = set()
        self._wanted: dict[str, tuple[str, ...]] = {}  # by the name or glob that `define_metric` was given
        self._statistics: dict[str, _Statistics | None] = {}  # None for a key that keeps its last value

    def commit(self, step: int) -> None:
        row = self.open
        if self._wanted:
            self._count(row, self.last, ())
        if self._assigned_only:
            self._assigned_only.difference_update(row)
        self.last.update(row)
        row.clear()
        self.step, self.timestamp = step, time()

    def has_curve(self, key: str) -> bool:
        return key in self.open or (key in self.last and key not in self._assigned_only)

    def assign(self, path: tuple[str, ...], value: Any) -> None:
        if not self.has_curve(path[0]):
            self._assigned_only.add(path[0])
        self.last[path[0]] = _with(self.last.get(path[0]), path[1:], value)
        self._statistics[_dotted(path)] = None

    def define(self, name: str, wanted: tuple[str, ...], overwrite: bool) -> None:
        key = _dotted((name,))
        wanted = self._wanted[key] = (*(() if overwrite else self._wanted.get(key, ())), *wanted)
        if statistics := self._statistics.get(key):
            statistics.wanted = wanted
        self._statistics = {key: each for key, each in self._statistics.items() if each}

    @never_raises(None)
    def _count(self, row: Mapping[str, Any], before: object, path: tuple[str, ...]) -> None:
        earlier = before if isinstance(before, Mapping) else {}
        for name, value in row.items():
            key = _dotted((*path, name))
            if isinstance(value, Mapping) and len(path) < _DEPTH:
                self._count(value, earlier.get(name), (*path, name))
                continue
            if key not in self._statistics:
                globs = (each for each in self._wanted if each.endswith("*") and key.startswith(each[:-1]))
                wanted = self._wanted.get(key) or self._wanted.get(max(globs, key=len, default=""))
                self._statistics[key] = _Statistics(wanted, name in earlier) if wanted else None
            if statistics := self._statistics[key]:
                number = value if self._run._enabled and gpu_copies.can_copy(value) else to_float(value)
                if number is not None:
                    self._run._recorder.gpu_queue.submit([f"summary {key}"], [number], statistics.add)

    def is_listed(self, key: str) -> bool:
        statistics = self._statistics.get(_dotted((key,)))
        return not (statistics and "none" in statistics.wanted)

    def statistics_of(self, path: tuple[str, ...]) -> dict[str, float]:
        if not (statistics := self._statistics.get(_dotted(path))):
            return {}
        self._run._recorder.gpu_queue.wait(monotonic() + _GPU_SECONDS)
        if statistics.is_partial:
            warn_once(
                ("wandb summary", path),
                f"wandb.summary[{_dotted(path)!r}] covers only what this launch has logged since "
                "define_metric; `caboose show` covers the whole run",
            )
        return {name: each for name, each in statistics.values.items() if name in statistics.wanted}


class Summary(MutableMapping[str, Any]):
    """`_step`, `_timestamp` and `_runtime` can be read, and are not listed."""

    _rows: Rows
    _store: Callable[[tuple[str, ...], Any], None]

    def __init__(self, rows: Rows, store: Callable[[tuple[str, ...], Any], None]) -> None:
        vars(self).update(_rows=rows, _store=store)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Checkpoints of format 2 hold the last values, and no `Rows`."""
        rows = state.get("_rows") or Rows(None, state["_values"], None)
        vars(self).update(_rows=rows, _store=state["_store"])

    def _shown(self, path: tuple[str, ...], value: Any) -> Any:
        if statistics := self._rows.statistics_of(path):
            return _Part(statistics, self, path)
        if isinstance(value, Mapping) and len(path) < _DEPTH:
            return _Part({key: self._shown((*path, key), each) for key, each in value.items()}, self, path)
        return value if (number := python_number(value)) is None else number

    def _assign(self, path: tuple[str, ...], value: Any) -> None:
        self._store(path, value)
        self._rows.assign(path, value)

    def _unlisted(self) -> dict[str, Any]:
        rows = self._rows
        runtime = rows.timestamp and rows.timestamp - rows.began
        values = {"_step": rows.step, "_timestamp": rows.timestamp, "_runtime": runtime}
        return {key: value for key, value in values.items() if value is not None}

    def __getitem__(self, key: str) -> Any:
        if key in self._rows.last and self._rows.is_listed(key):
            return self._shown((key,), self._rows.last[key])
        return self._unlisted()[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self._assign((key,), value)

    def __delitem__(self, key: str) -> None:
        warn_once("wandb summary deletion", "a key that is deleted from wandb.summary stays in the run")
        self._rows.last.pop(key, None)

    def __iter__(self) -> Iterator[str]:
        return filter(self._rows.is_listed, self._rows.last)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getattr__(self, name: str) -> Any:
        if "_rows" not in vars(self) or name not in self:
            raise AttributeError(f"wandb.summary has no {name!r}")
        return self[name]

    __setattr__ = __setitem__

    def _as_dict(self) -> dict[str, Any]:
        return dict(self) | self._unlisted()

    def __repr__(self) -> str:
        return repr(dict(self))
