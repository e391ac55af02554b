"""What a diagnosis says of one cause."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any, NamedTuple


@dataclass
class Finding:
    kind: str
    rank: int | None  # None if the evidence names none
    step: int | None  # at which it began
    message: str  # what is wrong, and on further lines the figures that show it
    evidence: dict[str, Any]  # the same figures by name, and the user's own `line`
    advice: str


class RuledOut(NamedTuple):
    """A cause of slowness that would have been seen, and was not."""

    kind: str
    words: str  # they follow "It is not held up by"


def at_line(line: str | None) -> str:
    return f" ({os.path.basename(line)})" if line else ""


def sentences(*parts: object) -> str:
    """A line for each part that is there."""
    return "\n".join(f"{part}." for part in parts if part)


def listed(parts: list[str], last_joint: str = "and") -> str:
    return f" {last_joint} ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def named_ranks(ranks: list[int]) -> str:
    if len(ranks) == 1:
        return f"rank {ranks[0]}"
    more = [f"{len(ranks) - 4} more"] if len(ranks) > 4 else []
    return f"ranks {listed([*map(str, ranks[:4]), *more])}"
