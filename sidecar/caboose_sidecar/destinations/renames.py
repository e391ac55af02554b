"""The directory that an event file was in before `caboose mv`, by which destinations go on knowing it.

One file beside the cursors serves all hosts and destinations. A line is added before its event file moves,
and does no harm if that never happens.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterable
from pathlib import Path

from caboose._shared.places import HARDWARE_DIRECTORY

Place = tuple[str, str, float]  # an event file's directory, name and birth


class Renames:
    def __init__(self, logdir: str) -> None:
        self._path = Path(logdir, HARDWARE_DIRECTORY, ".destinations", "renames.jsonl")
        self._size = 0
        self._first: dict[Place, str] = {}

    def first_directory(self, place: Place) -> str:
        with contextlib.suppress(FileNotFoundError):
            if (size := self._path.stat().st_size) != self._size:
                for line in self._path.read_bytes().splitlines():
                    with contextlib.suppress(ValueError):  # torn by a crash
                        directory, name, born, first = json.loads(line)
                        self._first[directory, name, born] = first
                self._size = size
        return self._first.get(place, place[0])

    def add(self, renames: Iterable[tuple[Place, str]]) -> None:
        """Each is a file's new place, and its first directory."""
        lines = "".join(f"\n{json.dumps([*place, first])}" for place, first in renames)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("a") as file:
            file.write(lines)
            file.flush()
            os.fsync(file.fileno())
