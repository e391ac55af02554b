"""As of which step runs are judged, and over how many steps a mean is taken."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Literal, NamedTuple, cast

Statistic = Literal["last", "min", "max", "mean"]


class Asked(NamedTuple):
    """`TAG[:STATISTIC]`."""

    tag: str
    statistic: Statistic | None

    @classmethod
    def of(cls, text: str) -> Asked:
        tag, _, ending = text.strip().rpartition(":")
        if tag and (ending := ending.strip().lower()) in ("last", "min", "max", "mean"):
            return cls(tag.strip(), cast(Statistic, ending))
        return cls(text.strip(), None)


class Judging(NamedTuple):
    window_steps: int | None = None
    window_percent: float = 10.0  # unless there is `window_steps`
    at: int | Asked | dict[str, int] | None = None  # a step, where a tag is best, or a step for each tag

    def window(self, first_step: int, last_step: int) -> int:
        share = Fraction(str(self.window_percent)) / 100
        return self.window_steps or math.ceil((last_step - first_step + 1) * share)
