"""Choosing runs and tags by globs, and runs by their labels and settings."""

from __future__ import annotations

import fnmatch
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from msgspec import json

from caboose_sidecar.errors import Refusal
from caboose_sidecar.readings import DAEMON_TAGS

_LONGEST_GLOB = 1024  # as long as a run's name can be


class LongGlob(Refusal, ValueError):
    """The time to compile a glob can grow with the square of its length."""


def _checked(glob: str) -> str:
    if len(glob) > _LONGEST_GLOB:
        raise LongGlob(
            f"{glob[:40]!r}... is too long for a glob, which has at most {_LONGEST_GLOB} characters"
        )
    return glob


def matching(names: Collection[str], globs: Iterable[str]) -> list[str]:
    """In the order of `names`. With no glob, all of them."""
    wanted = list(globs)
    chosen = {name for glob in wanted for name in _matches(names, glob)}
    return [name for name in names if not wanted or name in chosen]


def _matches(names: Collection[str], glob: str) -> list[str]:
    """A name stands for itself whatever its letters, and a folder that is no name for all inside it."""
    if glob in names:
        return [glob]
    cleaned = _checked(glob).strip().removeprefix("./").rstrip("/")
    if cleaned in names:
        return [cleaned]
    found = [name for name in names if fnmatch.fnmatchcase(name, cleaned)]
    return found or [name for name in names if name.startswith(f"{cleaned}/")]


def flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """With dots between the keys of nested settings."""
    for key, value in settings.items():
        if isinstance(value, dict) and value:
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def condition(text: str) -> tuple[str, str]:
    key, sign, value = text.partition("=")
    if not (key and sign):
        raise ValueError(f"{text[:100]!r} is not KEY=VALUE")
    return key.strip(), _checked(value.strip())


def meets(labels: Mapping[str, Any], config: Mapping[str, Any], conditions: Collection[str]) -> bool:
    """Whether a label or a setting has each `KEY=VALUE`. A list has it if one of its items does."""
    facts = [*labels.items(), *flattened(config)] if conditions else []
    return all(
        any(name == key and _equals(value, wanted) for name, value in facts)
        for key, wanted in map(condition, conditions)
    )


def _equals(value: Any, wanted: str) -> bool:
    if isinstance(value, list):
        return any(_equals(each, wanted) for each in value)
    if isinstance(value, str):
        return value == wanted or fnmatch.fnmatchcase(value, wanted)
    if json.encode(value).decode() == wanted.lower().replace("none", "null"):
        return True
    try:
        return not isinstance(value, bool) and bool(value == float(wanted))
    except ValueError:
        return False


def axes_of(tags: Sequence[str], wanted: Mapping[str, Any]) -> dict[str, str]:
    """Each tag's axis, from those that a run wants for a tag or for all that begin like `train/*`."""
    axes: dict[str, str] = {}
    for pattern in sorted(wanted, key=lambda each: (not each.endswith("*"), len(each))):  # the narrowest last
        if (axis := wanted[pattern]) in tags:
            fits = (
                tag
                for tag in tags
                if tag == pattern or (pattern.endswith("*") and tag.startswith(pattern[:-1]))
            )
            axes |= {tag: axis for tag in fits if tag != axis and not tag.startswith(DAEMON_TAGS)}
    return axes
