"""How event files and journals of formats 1 and 2 differ from today's. They are read for ever.

Two more differences need no code here: `Role.WORKER` stands for every role but a trainer's, and a journal's
description says that with `StreamInfo.helper`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from msgspec import Raw, Struct, json

from caboose._shared.records import About, Base, Config, Summary

HIDDEN_VERSION = 2  # these formats' events have the version 1, or this if they are hidden from TensorBoard


class _OldFields(Struct):
    wrapped: Raw = Raw()  # a kind that format 2 added was stored inside a `summary`
    about: dict[str, dict[str, Any]] = {}  # one part of an `about` was stored inside an empty `config`


def unwrapped(record: Base, body: bytes, decode: Callable[[bytes], Base]) -> Base:
    """The record that `body` really holds, given what it has decoded as."""
    if isinstance(record, (Summary, Config)):
        old = json.decode(body, type=_OldFields)
        if old.wrapped:
            return decode(bytes(old.wrapped))
        for part, values in old.about.items():
            return About(part, values, time=record.time)
    return record
