"""A run's settings, as items and as attributes."""

from __future__ import annotations

import datetime
import enum
import importlib
import math
import os
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, MutableMapping, Sequence, Set
from typing import Any

from caboose._recording.values import CONFIG_KINDS, as_mapping, fields_of, items_of, to_json
from caboose._shared.guard import reraise_if_from_signal_handler, warn_once
from caboose._shared.numbers import python_number
from caboose._shared.text import to_text
from caboose.integrations.wandb._not_stored import NotStored

_DEFAULTS_FILE = "config-defaults.yaml"
_DEPTH = 32
_LONGEST_LIST = 100_000
_LONGEST_ARRAY = 32  # wandb keeps a longer one as text


def in_notebook() -> bool:
    return "ipykernel" in sys.modules


def default_settings() -> dict[Any, Any]:
    return parse_config(_DEFAULTS_FILE) if os.path.exists(_DEFAULTS_FILE) else {}


def parse_config(params: Any, exclude: Any = None, include: Any = None) -> dict[Any, Any]:
    """The settings of whatever wandb takes for a config. `--lr` and `lr` are one key."""
    excluded, included = _keys(exclude), _keys(include)
    return {
        key: value
        for key, value in ((_key(key), value) for key, value in items_of(_mapping_of(params)))
        if key not in excluded and (key in included or not included)
    }


def _key(key: Any) -> Any:
    return key.strip("-") if isinstance(key, str) else key


def _keys(given: Any) -> set[Any]:
    return set(map(_key, [given] if isinstance(given, str) else given or ()))


def _mapping_of(config: Any) -> Mapping[Any, Any]:
    if config is None:
        return {}
    if isinstance(config, Config):
        return config._items
    if isinstance(config, (str, os.PathLike)):
        return _settings_in_file(config)
    if (mapping := as_mapping(config)) is not None:
        return mapping
    if hasattr(config, "__dict__"):  # any object, a class or a module
        return {name: value for name, value in vars(config).items() if not name.startswith("__")}
    warn_once("wandb config", f"skipping a config: expected {CONFIG_KINDS}, got {type(config).__name__}")
    return {}


def _settings_in_file(path: str | os.PathLike[str]) -> dict[Any, Any]:
    """wandb's YAML has each setting under `value`."""
    try:
        with open(path, "rb") as file:
            entries = importlib.import_module("yaml").safe_load(file) or {}
        return {key: entry["value"] for key, entry in entries.items() if key != "wandb_version"}
    except Exception as error:
        reraise_if_from_signal_handler(error)
        warn_once(("wandb config", str(path)), f"skipping the config {os.fspath(path)}: {error!r}")
        return {}


def _plain(value: Any, seen: dict[int, tuple[Any, Any]], depth: int = 0) -> Any:
    """A setting as a script reads it back from wandb. Unlike what is stored, it is never cut or redacted."""
    if value is None or type(value) in (bool, int, float, str) or depth > _DEPTH:
        return value
    if id(value) not in seen:  # which also holds the value, lest its id be used again
        seen[id(value)] = value, "<cycle>"
        seen[id(value)] = value, _converted(value, lambda part: _plain(part, seen, depth + 1))
    return seen[id(value)][1]


def _converted(value: Any, plain: Callable[[Any], Any]) -> Any:
    if isinstance(value, NotStored):
        return None
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, (str, bytes)):
        return value if isinstance(value, str) else value.decode(errors="replace")
    if isinstance(value, (Sequence, Set)):
        if len(value) > _LONGEST_LIST:  # such as a range, or a data set
            return value
        return list(map(plain, sorted(value, key=str) if isinstance(value, Set) else value))
    if (fields := fields_of(value)) is not None:
        return {key: plain(part) for key, part in items_of(fields)}
    if (number := python_number(value)) is not None:
        return float(number) if isinstance(number, float) else number
    if callable(value) and hasattr(value, "__qualname__"):
        return f"{getattr(value, '__module__', None) or 'builtins'}.{value.__qualname__}"
    if hasattr(value, "tolist") and math.prod(getattr(value, "shape", ())) <= _LONGEST_ARRAY:
        return plain(value.tolist())
    return to_text(value)


def _plain_settings(settings: dict[Any, Any]) -> dict[Any, Any]:
    """A lazy setting can fail when it is read. It stays as it is, and the run says so where it stores it."""
    plain = {}
    for key, value in settings.items():
        try:
            plain[key] = _plain(value, {})
        except Exception as error:
            reraise_if_from_signal_handler(error)
            plain[key] = value
    return plain


class Config(MutableMapping[str, Any]):
    """As in wandb, a key that starts with `_` is kept, and is not listed."""

    _items: dict[str, Any]
    _store: Callable[[dict[str, Any]], None] | None
    _changeable: Collection[str]

    def __init__(
        self,
        values: dict[str, Any] | None = None,
        store: Callable[[dict[str, Any]], None] | None = None,
        changeable: Collection[str] = (),
    ) -> None:
        vars(self).update(_items=_plain_settings(values or {}), _store=store, _changeable=changeable)

    def update(self, d: Any = None, allow_val_change: bool | None = None, **more: Any) -> None:  # type: ignore[override]
        """As in wandb, a change to an existing value refuses the whole update, unless it is allowed."""
        new = _plain_settings(parse_config(d) | more)
        for key in () if allow_val_change or in_notebook() else new.keys() & self._items.keys():
            if key not in self._changeable and to_json(new[key], _DEPTH) != to_json(self._items[key], _DEPTH):
                warn_once(
                    ("wandb config", key),
                    f"wandb.config keeps its {key!r}: to change that, call update with allow_val_change=True",
                )
                return
        self._items.update(new)
        if new and self._store:
            self._store(new)

    def setdefaults(self, d: Any) -> None:
        self.update(parse_config(d, exclude=self._items))

    def as_dict(self) -> dict[str, Any]:
        return dict(self)

    def _as_dict(self) -> dict[str, Any]:
        return dict(self._items)

    def persist(self) -> None:
        """Stores a change that was made inside a nested setting."""
        self.update(self._items)

    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self.update({key: value})

    def __delitem__(self, key: str) -> None:
        warn_once("wandb config deletion", "a setting cannot be deleted from wandb.config")

    def __iter__(self) -> Iterator[str]:
        return (key for key in self._items if not (isinstance(key, str) and key.startswith("_")))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["_items"][name]
        except KeyError:
            raise AttributeError(f"wandb.config has no {name!r}") from None

    __setattr__ = __setitem__

    def __reduce__(self) -> tuple[Any, ...]:
        return Config, (self._as_dict(),)

    def __repr__(self) -> str:
        return repr(self.as_dict())
