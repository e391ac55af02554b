"""Places an `init` in time among the others of its directory, whose hosts' clocks may disagree.

The directory's clock is that of its file system, which all hosts see in the files' times. When its first
stream arrives, two offsets are noted, in seconds to add to its own times:

- `clock_offset` gives the directory's time.
- `order_offset` is the same, unless it found one whose times lie in the future. It then goes after
  that one, since whatever was found was there first.

Stored times are never changed. Where the clocks agree, both offsets are exactly 0.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from caboose_sidecar.events.notes import LONGEST_OFFSET, Episodes

_TOLERANCE_SECONDS = 1.5  # some file systems count whole seconds
_FRESH_SECONDS = 10.0
_MOMENT = 0.001


class Offsets(NamedTuple):
    clock: float
    order: float


def likeliest(least: float, most: float, known: Sequence[float] = (0.0,)) -> float:
    """An offset that was measured to lie in this range. One that is known already adds no noise."""
    near = (each for each in known if least - _TOLERANCE_SECONDS < each < most + _TOLERANCE_SECONDS)
    return next(near, _within_range((least + most) / 2))


def _within_range(seconds: float) -> float:
    return min(max(seconds, -LONGEST_OFFSET), LONGEST_OFFSET)


def place(
    started: float, now: float, measured: tuple[float, float], found: Sequence[Episodes], is_live: bool
) -> Offsets:
    """`started` and `now` are by the trainer's clock. `found` has the last notes of other `init`s."""
    clock = likeliest(*measured, [0.0, *(note.clock_offset or 0.0 for note in found)])
    latest = max((note.time + note.order_offset for note in found), default=float("-inf"))
    if latest <= now + clock + _TOLERANCE_SECONDS:
        return Offsets(clock, clock)
    # One that has only just started comes after all that it found. An older one keeps its age.
    is_fresh = is_live and now - started < _FRESH_SECONDS
    return Offsets(clock, _within_range(latest + _MOMENT - (started if is_fresh else now)))
