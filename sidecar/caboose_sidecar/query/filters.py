"""The one parser of filters: `--where`, the API's `where=`, and the words in the page's box."""

from __future__ import annotations

import contextlib
import math
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from caboose_sidecar.errors import BadQuestion
from caboose_sidecar.query.catalog import NotFound
from caboose_sidecar.query.listed_runs import ListedRun
from caboose_sidecar.query.matching import fits_glob
from caboose_sidecar.query.run_keys import RunKeys, meaning
from caboose_sidecar.query.states import STATES

_LONGEST = 1024
_MOST_WORDS = 100
_ORDERS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_SIGN = re.compile(r"(!=|<=|>=|==|=|<|>)")
_WITH_UNIT = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)) ?([kmgt])(i?)b?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+")


def typed_number(text: str) -> float | None:
    """Also as in `10k`, `1.5GB`, `2GiB` and `10,000`. A whole number keeps all its digits."""
    if scaled := _WITH_UNIT.fullmatch(text := text.strip()):
        unit = (1024 if scaled[3] else 1000) ** ("kmgt".index(scaled[2].lower()) + 1)
        return float(Decimal(scaled[1]) * unit)
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            number = kind(text.replace(",", "") if _THOUSANDS.fullmatch(text) else text)
            return number if abs(number) < math.inf else None
    return None


class Condition(NamedTuple):
    key: str
    sign: str
    value: str

    @classmethod
    def of(cls, text: str) -> Condition:
        if len(text) > _LONGEST:
            raise BadQuestion(f"a filter has at most {_LONGEST} characters, and {text[:40]!r}... has more")
        parts = [part.strip() for part in _SIGN.split(text, maxsplit=1)]
        if len(parts) < 3 or not parts[0]:
            raise BadQuestion(
                f"the filter {text[:100]!r} is not KEY=VALUE, or the same with !=, <, <=, > or >="
            )
        key, sign, value = parts
        if sign in _ORDERS and typed_number(value) is None:
            raise BadQuestion(f"the filter {text[:100]!r} needs a number after {sign}")
        if key == "state" and not any(
            fits_glob(state, value := _unquoted(value).lower()) for state in STATES
        ):
            raise NotFound("state", value, [], f": the states are {', '.join(STATES)}")
        return cls(key, sign, value)

    def met_by(self, keys: RunKeys) -> list[bool]:
        """For each run. One that lacks the key meets no condition on it."""
        of_runs = [
            [value for value in own if value is not ...]
            for own in zip(*keys.all_values(self.key), strict=True)
        ]
        self._check([value for own in of_runs for value in own])
        if self.sign in _ORDERS:
            holds, limit = _ORDERS[self.sign], meaning(typed_number(self.value))
            numbers = ([each for each in map(_number_of, own) if each is not None] for own in of_runs)
            return [any(holds(each, limit) for each in own) for own in numbers]
        is_wanted = self.sign != "!="
        return [bool(own) and any(_equals(each, self.value) for each in own) == is_wanted for own in of_runs]

    def _check(self, values: list[Any]) -> None:
        """A condition that no value of this kind could meet is a slip, and an empty table would hide that."""
        if self.sign in _ORDERS and values and all(_number_of(each) is None for each in values):
            raise BadQuestion(
                f"{self.sign} needs numbers, and {self.key!r} is such as {repr(values[0])[:80]}"
            )
        is_text = isinstance(_typed_meaning(self.value), str) and not any(
            _equals(each, self.value) for each in values
        )
        if is_text and values and all(isinstance(meaning(each), int | float) for each in values):
            kind = "true or false" if isinstance(values[0], bool) else "a number"
            raise BadQuestion(f"{self.key!r} is {kind} in all of these runs, and {self.value[:100]!r} is not")


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _typed_meaning(text: str) -> Any:
    number = typed_number(text := _unquoted(text))
    return meaning(text if number is None else number)


def _number_of(value: Any) -> Any:
    meant = meaning(typed_number(value) if isinstance(value, str) else value)
    return meant if isinstance(meant, int | float) else None


def _items(text: str) -> list[str]:
    return [item for part in re.split(r"[\[\](),]", text) if (item := part.strip())]


def _leaves(value: Any) -> list[Any]:
    return [leaf for each in value for leaf in _leaves(each)] if isinstance(value, list) else [value]


def _equals(value: Any, typed: str) -> bool:
    if isinstance(value, str) and (value == typed or fits_glob(value, _unquoted(typed))):
        return True
    if isinstance(value, str) and value.startswith(("[", "(")) and typed.startswith(("[", "(")):
        value = _items(value)  # another logger stores a list as text
    if isinstance(value, list):
        leaves, items = _leaves(value), _items(typed)
        is_whole = len(leaves) == len(items) and all(map(_equals, leaves, items))
        return is_whole or (not typed.startswith(("[", "(")) and any(_equals(each, typed) for each in leaves))
    return typed == "{}" if isinstance(value, dict) else bool(meaning(value) == _typed_meaning(typed))


class Filter:
    """Conditions that must all hold. Each of `words` is one too, or else a state or a part of the name."""

    def __init__(self, conditions: Iterable[str] = (), words: str = "") -> None:
        joined = re.sub(r" ?([!<>=,]+) ?", r"\1", " ".join(words.split())).split()
        if len(joined) > _MOST_WORDS:
            raise BadQuestion(f"a filter has at most {_MOST_WORDS} words")
        self._conditions = [Condition.of(each) for each in (*conditions, *filter(_SIGN.search, joined))]
        self._words = [word.lower() for word in joined if not _SIGN.search(word)]

    def __bool__(self) -> bool:
        return bool(self._conditions or self._words)

    def kept(self, runs: Sequence[ListedRun]) -> list[ListedRun]:
        """Raises NotFound for a key that none of these runs has, and BadQuestion for a senseless value."""
        keys = RunKeys(runs)
        met = [each.met_by(keys) for each in self._conditions] if runs else []
        return [
            run
            for run, *own in zip(runs, *met, strict=True)
            if all(own) and all(word == run.state or word in run.name.lower() for word in self._words)
        ]
