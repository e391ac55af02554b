"""What a diagnosis says of one cause."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any


@dataclass
class Finding:
    kind: str
    rank: int | None
    step: int | None  # at which it began
    message: str  # what is wrong, and on further lines the figures that show it
    evidence: dict[str, Any]  # the same figures by name, and the user's own `line`
    advice: str


def at_line(line: str | None) -> str:
    return f" ({os.path.basename(line)})" if line else ""


def sentences(*parts: object) -> str:
    """A line for each part that is there."""
    return "\n".join(f"{part}." for part in parts if part)


def listed(parts: list[str], last_joint: str = "and") -> str:
    return f" {last_joint} ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
