"""`run.summary`: each key's last committed value, what was assigned to it, or its statistics."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from time import monotonic, time
from typing import Any

import caboose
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


class Summary(MutableMapping[str, Any]):
    """`_step`, `_timestamp` and `_runtime` can be read, and are not listed."""

    _run: caboose.Run
    _store: Callable[[tuple[str, ...], Any], None]
    _values: dict[str, Any]
    _wanted: dict[str, tuple[str, ...]]  # by the name or glob that `define_metric` was given
    _statistics: dict[str, _Statistics | None]  # by dotted key; None for one that keeps its last value
    _step: int
    _timestamp: float

    def __init__(
        self, run: caboose.Run, values: dict[str, Any], store: Callable[[tuple[str, ...], Any], None]
    ) -> None:
        vars(self).update(_run=run, _values=values, _store=store, _wanted={}, _statistics={}, _began=time())

    def _commit(self, row: dict[str, Any], step: int) -> None:
        if self._wanted:
            self._count(row, self._values, ())
        self._values.update(row)
        state = self.__dict__
        state["_step"], state["_timestamp"] = step, time()

    def _define(self, name: str, wanted: tuple[str, ...], overwrite: bool) -> None:
        key = _dotted((name,))
        wanted = self._wanted[key] = (*(() if overwrite else self._wanted.get(key, ())), *wanted)
        if statistics := self._statistics.get(key):
            statistics.wanted = wanted
        vars(self)["_statistics"] = {key: each for key, each in self._statistics.items() if each}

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

    def _shown(self, path: tuple[str, ...], value: Any) -> Any:
        if statistics := self._statistics.get(_dotted(path)):
            self._run._recorder.gpu_queue.wait(monotonic() + _GPU_SECONDS)
            if statistics.is_partial:
                warn_once(
                    ("wandb summary", path),
                    f"wandb.summary[{_dotted(path)!r}] covers only what this launch has logged since "
                    "define_metric; `caboose show` covers the whole run",
                )
            if found := {name: each for name, each in statistics.values.items() if name in statistics.wanted}:
                return _Part(found, self, path)
        if isinstance(value, Mapping) and len(path) < _DEPTH:
            return _Part({key: self._shown((*path, key), each) for key, each in value.items()}, self, path)
        return value if (number := python_number(value)) is None else number

    def _assign(self, path: tuple[str, ...], value: Any) -> None:
        self._store(path, value)
        self._values[path[0]] = _with(self._values.get(path[0]), path[1:], value)
        if self._wanted:
            self._statistics[_dotted(path)] = None

    def _is_listed(self, key: str) -> bool:
        statistics = self._statistics.get(_dotted((key,)))
        return not (statistics and "none" in statistics.wanted)

    def __getitem__(self, key: str) -> Any:
        if key in self._values and self._is_listed(key):
            return self._shown((key,), self._values[key])
        if key == "_runtime" and "_timestamp" in vars(self):
            return self._timestamp - self._began
        if key in ("_step", "_timestamp"):
            return vars(self)[key]
        raise KeyError(key)

    def __setitem__(self, key: str, value: Any) -> None:
        self._assign((key,), value)

    def __delitem__(self, key: str) -> None:
        warn_once("wandb summary deletion", "a key that is deleted from wandb.summary stays in the run")
        self._values.pop(key, None)

    def __iter__(self) -> Iterator[str]:
        return filter(self._is_listed, self._values)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getattr__(self, name: str) -> Any:
        if "_values" not in vars(self) or name not in self:
            raise AttributeError(f"wandb.summary has no {name!r}")
        return self[name]

    __setattr__ = __setitem__

    def _as_dict(self) -> dict[str, Any]:
        return dict(self) | {key: self[key] for key in ("_step", "_timestamp", "_runtime") if key in self}

    def __repr__(self) -> str:
        return repr(dict(self))
