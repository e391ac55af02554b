"""The keys by which runs are filtered, grouped and sorted: settings, labels and a few facts."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from caboose_sidecar.errors import BadQuestion
from caboose_sidecar.query.catalog import NotFound
from caboose_sidecar.query.listed_runs import ListedRun
from caboose_sidecar.query.matching import flattened

FACTS = "state", "step", "bytes"
_WORDS = {"true": True, "false": False, "none": None, "null": None}
_EXPONENT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d{1,2}")  # which YAML leaves as text
_ADDED_ENDING = re.compile(r"-[0-9a-f]{6}$")  # by an adapter, to the name of its output directory


def meaning(value: Any) -> Hashable:
    """Equal for all forms of one setting, such as 1e-4 as a float, as a float32 and as text."""
    if isinstance(value, str):
        return _meaning_of_text(value)
    if isinstance(value, float) and 1e-37 < abs(value) < 1 << 24 and float(np.float32(value)) == value:
        return float(str(np.float32(value)))
    if isinstance(value, list):
        return tuple(map(meaning, value))
    if isinstance(value, dict):
        return tuple((key, meaning(value[key])) for key in sorted(value))
    return value  # type: ignore[no-any-return]


def _meaning_of_text(text: str) -> Hashable:
    """`1.10` and `007` stay text, as they may be another version or id than `1.1` and `7`."""
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            if (str(number := kind(text)) == text or _EXPONENT.fullmatch(text)) and abs(number) < math.inf:
                return meaning(number)
    return _WORDS.get(text.lower(), text)


def place_in_order(value: Any) -> tuple[int, Any]:
    """Numbers, then the rest as text, then what is missing."""
    if value is ...:
        return 2, 0
    return (0, meant) if isinstance(meant := meaning(value), int | float) else (1, str(meant))


def whole_key(typed: str, known: Iterable[str], what: str) -> str:
    """The end of a nested key is enough if only one fits."""
    keys = dict.fromkeys(known)
    fitting = [typed] if typed in keys else [key for key in keys if key.endswith(f".{typed}")]
    if not fitting:
        raise NotFound(what, typed, keys, " in any of these runs")
    if fitting[1:]:
        raise BadQuestion(f"{typed!r} could be {' or '.join(map(repr, fitting[:5]))}: give more of it")
    return fitting[0]


class RunKeys:
    """Of some runs. Each list that it gives has an item for each run, and `...` where that lacks the key."""

    def __init__(self, runs: Sequence[ListedRun]) -> None:
        self._runs = runs

    @cached_property
    def _sections(self) -> dict[str, list[Mapping[str, Any]]]:
        return {
            "config": [dict(flattened(run.config)) for run in self._runs],
            "labels": [dict(flattened(run.labels)) for run in self._runs],
        }

    def _keys_in(self, section: str) -> list[str]:
        keys: dict[str, Any] = {}
        for each in self._sections[section]:
            keys.update(each)
        return list(keys)

    @cached_property
    def known(self) -> list[str]:
        return list(dict.fromkeys([*self._keys_in("config"), *self._keys_in("labels")]))

    def all_values(self, typed: str) -> list[list[Any]]:
        """A list for the label and one for the setting. `config.` or `labels.` before a key picks one."""
        if typed in FACTS:
            return [[... if (value := getattr(run, typed)) is None else value for run in self._runs]]
        section, _, rest = typed.partition(".")
        if section in self._sections and typed not in self.known:
            key, sections = whole_key(rest, self._keys_in(section), "key"), [section]
        else:
            key, sections = whole_key(typed, [*self.known, *FACTS], "setting or label"), ["labels", "config"]
        return [[each.get(key, ...) for each in self._sections[section]] for section in sections]

    def values(self, typed: str) -> list[Any]:
        """A label stands over a setting of the same name."""
        return [
            next((value for value in own if value is not ...), ...)
            for own in zip(*self.all_values(typed), strict=True)
        ]

    def differing(self) -> dict[str, list[Any]]:
        """The settings and labels that differ between the runs that have them, the commonest first."""
        found = {}
        for section, of_runs in self._sections.items():
            for key in self._keys_in(section):
                values = [each.get(key, ...) for each in of_runs]
                is_name = (section, key) == ("labels", "name")
                if _differ(values) and not is_name and not self._only_name_the_runs(values):
                    is_taken = key in FACTS or (section == "config" and key in self._keys_in("labels"))
                    found[f"{section}.{key}" if is_taken else key] = values
        return dict(sorted(found.items(), key=lambda item: item[1].count(...)))

    def _only_name_the_runs(self, values: list[Any]) -> bool:
        """Such as an output directory, which differs without being part of the experiment."""
        names = (run.name.rpartition("/")[2] for run in self._runs)
        return all(
            isinstance(value, str)
            and "/" in value
            and {name, _ADDED_ENDING.sub("", name)} & {*value.split("/")}
            for name, value in zip(names, values, strict=True)
            if value is not ...
        )


def _differ(values: list[Any]) -> bool:
    first = next(value for value in values if value is not ...)
    return any(meaning(value) != meaning(first) for value in values if value != first and value is not ...)
