"""The stated limits, and the reasons for which something can be dropped."""

from __future__ import annotations

import enum
import os
import re

from caboose._shared.guard import warn_once
from caboose._shared.protocol import MAX_RECORD_BYTES

_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+")


class Reason(enum.IntEnum):
    """A value is its counter's place in a stream's `dropped` file: only ever add to the end."""

    UNSUPPORTED_VALUE = 0
    SPOOL_FULL = 1
    RECORD_TOO_LARGE = 2
    TEXT_CUT = 3
    TAG_TOO_LONG = 4
    NESTED_TOO_DEEP = 5
    TOO_MANY_TAGS = 6
    LEFT_ON_ACCELERATOR = 7
    TOO_MUCH_OUTPUT = 8


def _amount(text: str, least: int, most: int) -> int:
    match = re.fullmatch(r"(\d[\d,]{0,30})(\.\d+)?\s*([kmgt]?)i?b?", text.lower().replace("_", ""))
    if match and "," in match[1] and not _THOUSANDS.fullmatch(match[1]):
        raise ValueError("has a comma that does not separate thousands: write a fraction with a point")
    value = int(float(match[1].replace(",", "") + (match[2] or "")) * _UNITS[match[3]]) if match else 0
    if not least <= value <= most:
        raise ValueError(f"is not a number from {least} to {most}")
    return value


class Limit:
    """One limit, read from its environment variable. It prints as a user should see it in a warning."""

    def __init__(self, variable: str, default: int, least: int = 1, most: int = 1 << 60) -> None:
        self.variable = variable
        self.value = default
        if text := os.environ.get(variable, "").strip():
            try:
                self.value = _amount(text, least, most)
            except ValueError as problem:
                warn_once(variable, f"{variable}={text!r} {problem}; using {default}")

    def __str__(self) -> str:
        return f"{self.variable}={self.value}"


class Limits:
    def __init__(self) -> None:
        self.spool = Limit("CABOOSE_SPOOL_LIMIT", 1 << 30, least=16 << 10)  # room for a few segments
        self.record = Limit("CABOOSE_RECORD_LIMIT", 16 << 20, most=MAX_RECORD_BYTES)
        self.text = Limit("CABOOSE_TEXT_LIMIT", 1 << 20)
        self.tag = Limit("CABOOSE_TAG_LIMIT", 1 << 10)
        self.nesting = Limit("CABOOSE_NESTING_LIMIT", 16, most=100)
        self.repeats = Limit("CABOOSE_REPEAT_LIMIT", 20_000)
        self.tag_count = Limit("CABOOSE_TAG_COUNT_LIMIT", 100_000)
