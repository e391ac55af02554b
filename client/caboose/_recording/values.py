"""Turns configs and table cells into plain JSON, without importing any framework."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, MutableSequence
from typing import Any

from msgspec import json

from caboose._shared.guard import reraise_if_from_signal_handler, warn_once
from caboose._shared.limits import Limits
from caboose._shared.media.base import TooLarge
from caboose._shared.numbers import PLAIN_NUMBERS, json_number, python_number
from caboose._shared.text import to_text

CONFIG_KINDS = "a mapping, a namespace, or an object with fields such as a dataclass"


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    """The named parts of a mapping, a namespace, or an object whose class declares its fields."""
    if isinstance(value, Mapping):
        return value
    kind = type(value)
    if kind in (int, float, str, list) or isinstance(value, type):
        return None
    if hasattr(kind, "__attrs_attrs__"):
        names = [field.name for field in kind.__attrs_attrs__]
    else:
        names = getattr(kind, "__dataclass_fields__", None) or getattr(kind, "__struct_fields__", [])
    if names:
        return {name: getattr(value, name) for name in names if hasattr(value, name)}
    if any(base.__name__ in ("Namespace", "SimpleNamespace") for base in kind.__mro__):
        return dict(vars(value))
    if hasattr(kind, "model_dump") or hasattr(kind, "__fields_set__"):  # pydantic 2 and 1
        return dict(value)
    # What `dict` takes for a mapping, such as a ConfigDict, but not a whole data frame.
    if hasattr(kind, "keys") and hasattr(kind, "__getitem__") and not hasattr(kind, "columns"):
        return dict(items_of(value))
    return None


def as_mapping(config: Any) -> Mapping[Any, Any] | None:
    """A config's settings. Only a whole config is asked to convert itself: a setting might be a data set."""
    try:
        if (fields := fields_of(config)) is not None:
            return fields
        for method in ("_asdict", "to_dict", "as_dict", "flag_values_dict"):
            if hasattr(type(config), method) and isinstance(fields := getattr(config, method)(), Mapping):
                return fields
    except Exception as error:
        reraise_if_from_signal_handler(error)
    return None


class Unreadable:
    """Stands for a value that its mapping would not give."""

    def __init__(self, error: Exception) -> None:
        reraise_if_from_signal_handler(error)
        self._kind = type(error).__name__

    def __str__(self) -> str:
        return f"<unreadable: {self._kind}>"


def items_of(mapping: Mapping[Any, Any]) -> list[tuple[Any, Any]]:
    """A lazy mapping, such as a config with a missing setting, can fail for one key alone."""
    if type(mapping) is dict:
        return list(mapping.items())
    return [(key, _item(mapping, key)) for key in list(mapping.keys())]


def _item(container: Any, key: object) -> Any:
    try:
        return container[key]
    except Exception as error:
        return Unreadable(error)


class Nesting:
    """Decides which mappings and lists inside one value are read.

    A value that holds one dict twice at each level is small in memory, and doubles with each level when it is
    written out. So what is met again counts against a limit.
    """

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._seen: dict[int, object] = {}  # it keeps them alive, so that no id is used again
        self._repeated = 0

    def problem(self, container: object, items: int, depth: int) -> tuple[str, str] | None:
        """What is wrong with reading it, and the limit that says so."""
        if depth >= self._limits.nesting.value:
            return "nested too deep", str(self._limits.nesting)
        if items and id(container) in self._seen:
            if self._repeated >= self._limits.repeats.value:
                return "repeated too often", str(self._limits.repeats)
            self._repeated += items
        self._seen[id(container)] = container
        return None


class JsonWalk:
    """Makes plain JSON of the values of one record. What JSON has no form for becomes its `str`.

    `on_cut` is told why, the first time that a part is replaced by a note.
    """

    def __init__(self, limits: Limits, on_cut: Callable[[str], None], room: float) -> None:
        self._limits = limits
        self._on_cut = on_cut
        self._has_cut = False
        self._room = room

    def spend(self, size: int) -> None:
        """Count bytes that the encoded record will have. Raises TooLarge."""
        self._room -= size
        if self._room < 0:
            raise TooLarge

    def plain(self, value: Any, nesting: Nesting | None = None, parents: tuple[int, ...] = ()) -> Any:
        """Raises TooLarge."""
        if type(value) in PLAIN_NUMBERS or value is None or isinstance(value, (str, bytes)):
            return self._single(value)
        try:
            mapping = fields_of(value)
        except Exception as error:
            return self._single(Unreadable(error))
        if mapping is None and not isinstance(value, (MutableSequence, tuple, set, frozenset)):
            return self._single(value)
        if id(value) in parents:
            return self._single("<cycle>")
        nesting, size = nesting or Nesting(self._limits), len(value if mapping is None else mapping)
        if problem := nesting.problem(value, size, len(parents)):
            return self._note_of_cut(*problem)
        if 2 * size > self._room:  # each item takes a character and a comma at least
            raise TooLarge
        self.spend(size + 1)
        parents = (*parents, id(value))
        if mapping is not None:
            return {self._text(key): self.plain(item, nesting, parents) for key, item in items_of(mapping)}
        is_lazy = isinstance(value, MutableSequence) and type(value) is not list  # as OmegaConf's are
        items = (_item(value, index) for index in range(size)) if is_lazy else value
        plain = [self.plain(item, nesting, parents) for item in items]
        # A set's order differs from one process to the next, and must not pass for a change of settings.
        return sorted(plain, key=str) if isinstance(value, (set, frozenset)) else plain

    def _note_of_cut(self, problem: str, limit: str) -> str:
        if not self._has_cut:
            self._has_cut = True
            self._on_cut(f"it is {problem} ({limit})")
        return self._text(f"<{problem}>")

    def _single(self, value: Any) -> Any:
        if value is None or type(value).__name__ == "NAType":  # pandas' missing value
            return None
        number = python_number(value)
        if isinstance(number, float):
            number = json_number(float(number))
        elif not isinstance(number, int) or number.bit_length() >= 1024:
            return self._text(value)
        elif not isinstance(number, bool):
            number = int(number)
        self.spend(len(json.encode(number)))
        return number

    def _text(self, value: object) -> str:
        if isinstance(value, (str, bytes)) and len(value) > self._room:  # before it is copied
            raise TooLarge
        self.spend(len(text := to_text(value)) + 2)
        return text


def to_json(value: Any, depth: int) -> Any:
    """For an adapter that needs settings as plain JSON before it records them."""
    limits = Limits()
    limits.nesting.value = depth
    return JsonWalk(
        limits, lambda why: warn_once(why, f"skipping a part of a config: {why}"), math.inf
    ).plain(value)
