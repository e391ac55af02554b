"""Choosing runs and tags by globs."""

from __future__ import annotations

import fnmatch
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from caboose_sidecar.errors import BadQuestion
from caboose_sidecar.readings import DAEMON_TAGS

_LONGEST_GLOB = 1024  # as long as a run's name can be. Compiling one takes time with the square of this.
_LONGEST_PREFIX = 1024


def _checked(glob: str) -> str:
    if len(glob) > _LONGEST_GLOB:
        raise BadQuestion(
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
    """With dots between nested keys. What is under a huge key stays whole, or each item would repeat it."""
    for key, value in settings.items():
        if isinstance(value, dict) and value and len(prefix) + len(key) <= _LONGEST_PREFIX:
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def fits_glob(text: str, glob: str) -> bool:
    return text == glob or fnmatch.fnmatchcase(text, _checked(glob))


def said_of(tag: str, said: Mapping[str, Any]) -> Any:
    """What a run has said of this tag, or else of the narrowest fitting pattern like `train/*`."""
    fitting = (each for each in said if each.endswith("*") and tag.startswith(each[:-1]))
    return said.get(tag if tag in said else max(fitting, key=len, default=tag))


def axes_of(tags: Sequence[str], wanted: Mapping[str, Any]) -> dict[str, str]:
    """Each tag's axis, of those that a run wants and has logged."""
    logged = {pattern: axis for pattern, axis in wanted.items() if axis in tags}
    axes = ((tag, said_of(tag, logged)) for tag in tags if logged and not tag.startswith(DAEMON_TAGS))
    return {tag: axis for tag, axis in axes if axis not in (None, tag)}
