"""Takes host names and directories out of answers, such as those in a traceback or a config."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

# A directory can have spaces only where its end is plain: in quotes, or as a whole value.
_DIRECTORY = re.compile(
    r"""(?:^|(?<=["']))~?/[^"'\n]+(?=/[^/\s])|(?<![\w.:/<>*)\]-])~?/[^\s"',:]+(?=/[^/\s])"""
)


class Anonymous:
    """Each gets a number, so that settings that differed still do. The `names` stay whole."""

    def __init__(self, hosts: Collection[str], names: Collection[str]) -> None:
        longest_first = map(re.escape, sorted(hosts, key=len, reverse=True))
        self._host = re.compile(rf"\b(?:{'|'.join(longest_first)})\b" if hosts else "(?!)")
        self._names = names
        self._numbers: dict[str, dict[str, int]] = {"host": {}, "dir": {}}

    def of(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._without_directories(key): self.of(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self.of, value))
        if not isinstance(value, str) or value in self._names:
            return value
        return self._host.sub(
            lambda found: self._numbered("host", found[0]), self._without_directories(value)
        )

    def _without_directories(self, key: Any) -> Any:
        """All that is done to a key, since a host can be called `rank` or `data`."""
        if not isinstance(key, str) or key in self._names:
            return key
        return _DIRECTORY.sub(lambda found: self._numbered("dir", found[0]), key)

    def _numbered(self, kind: str, text: str) -> str:
        numbers = self._numbers[kind]
        return f"<{kind} {numbers.setdefault(text, len(numbers) + 1)}>"
