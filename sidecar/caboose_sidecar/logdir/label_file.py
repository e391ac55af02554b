"""The labels that `caboose label` has given a run, as JSON Lines in the run's directory.

They are in no event file, since a second writer there would make TensorBoard leave the trainer's file.
The file is only appended to, so that commands need no lock.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path

from msgspec import DecodeError, Struct, json

from caboose_sidecar.logdir import layout

NAME = "caboose-labels.jsonl"


class Given(Struct):
    time: float  # by the directory's clock
    labels: dict[str, str | None]  # None removes one


def read(logdir: str, run: str) -> list[Given]:
    found = []
    with contextlib.suppress(FileNotFoundError):
        for line in Path(layout.path_of(logdir, run), NAME).read_bytes().splitlines():
            with contextlib.suppress(DecodeError, UnicodeDecodeError):  # torn by a crash or a full disk
                found.append(json.decode(line, type=Given))
    return found


def append(logdir: str, run: str, labels: Mapping[str, str | None]) -> None:
    with Path(layout.path_of(logdir, run), NAME).open("ab") as file:
        os.utime(file.fileno())
        stat = os.fstat(file.fileno())
        # The newline comes first, to end a line that was torn.
        file.write(b"\n" * bool(stat.st_size) + json.encode(Given(stat.st_mtime, dict(labels))))
        file.flush()
        os.fsync(file.fileno())
