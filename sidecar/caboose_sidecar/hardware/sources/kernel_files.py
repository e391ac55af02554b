"""The kernel's small files. A driver may lack any of them, refuse to read it, or put words in it."""

from __future__ import annotations

import re
from pathlib import Path


def text_of(path: Path) -> str:
    """Empty if it cannot be read."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def number_in(path: Path, after: str = "^", unit: float = 1) -> float | None:
    """The first number that follows the pattern `after`, as a count of `unit`."""
    found = re.search(rf"{after}(\d+(?:\.\d+)?)", text_of(path))
    return float(found[1]) / unit if found else None
