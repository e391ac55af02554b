"""Tells the `caboose run` around this process, if there is one, which runs it opens and closes."""

from __future__ import annotations

import contextlib
import os

from caboose._config.settings import Settings
from caboose._shared.records import Role

VARIABLE = "CABOOSE_WRAPPER"  # names a file, to which each announcement adds a Python literal on a line


def announce(settings: Settings, is_open: bool) -> None:
    if (path := os.environ.get(VARIABLE)) and settings.role in (Role.TRAINER, Role.ATTACHED):
        line = f"{(settings.as_plain(), os.getpid(), is_open)!a}\n"
        # The variable may have travelled to another host, where there is no such file.
        with contextlib.suppress(OSError), open(os.open(path, os.O_WRONLY | os.O_APPEND), "wb") as file:
            file.write(line.encode())
