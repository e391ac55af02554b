"""Shares of a rank's time, and since when one has been large."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from caboose._shared.profile import Activity, Profile, TimeSpent

LEAST_SECONDS = 15.0

Measure = Callable[[Profile], float]  # the seconds of a window that went to something
Weight = Callable[[TimeSpent], float]  # the same for one place


def in_activities(*activities: str) -> Measure:
    return lambda profile: sum(
        each.seconds - each.collecting for each in profile.places if each.activity in activities
    )


def collecting(profile: Profile) -> float:
    return sum(each.collecting for each in profile.places)


def waiting_for_a_core(profile: Profile) -> float:
    return min(profile.cpu_wait or 0.0, profile.seconds)


def asleep(profile: Profile) -> float:
    if profile.thread_cpu is None:
        return 0.0
    return max(profile.seconds - profile.thread_cpu - waiting_for_a_core(profile), 0)


def seconds_of(profiles: Sequence[Profile]) -> float:
    return sum(each.seconds for each in profiles)


def share_of(measure: Measure, profiles: Sequence[Profile]) -> float:
    return sum(map(measure, profiles)) / seconds_of(profiles) if profiles else 0.0


def _all_time(place: TimeSpent) -> float:
    return place.seconds


def lines_by(profiles: Sequence[Profile], weight: Weight = _all_time) -> dict[str, float]:
    """The user's lines with their shares, the largest first."""
    total, lines = seconds_of(profiles), Counter[str]()
    for place in (place for each in profiles for place in each.places if place.line):
        lines[place.line] += weight(place) / total  # type: ignore[assignment]
    return {line: share for line, share in lines.most_common() if share > 0}


def main_line(profiles: Sequence[Profile], weight: Weight = _all_time) -> str | None:
    return next(iter(lines_by(profiles, weight)), None)


def main_line_of(activity: Activity, profiles: Sequence[Profile]) -> str | None:
    return main_line(profiles, lambda place: place.seconds * (place.activity == activity))


def line_that_grew(
    profiles: Sequence[Profile], others: Sequence[Profile], scale: float = 1.0
) -> tuple[str | None, float]:
    """With the share that it has over its share in `others` times `scale`."""
    own, theirs = lines_by(profiles), lines_by(others)
    gains = {line: share - scale * theirs.get(line, 0) for line, share in own.items()}
    return max(gains.items(), key=lambda item: item[1], default=(None, 0.0))


class Period(NamedTuple):
    profiles: Sequence[Profile]
    share: float

    @property
    def start(self) -> float:
        return self.profiles[0].time - self.profiles[0].seconds


def large_since(measure: Measure, least: float, profiles: Sequence[Profile]) -> Period | None:
    """The period up to the present in which the share has been at least `least`, if there is one."""
    surplus = np.cumsum([measure(each) - 0.75 * least * each.seconds for each in reversed(profiles)])
    period = profiles[-1 - int(surplus.argmax()) :] if profiles else profiles
    share, lately = share_of(measure, period), share_of(measure, period[len(period) // 2 :])
    return (
        Period(period, share)
        if seconds_of(period) >= LEAST_SECONDS and share >= least <= 2 * lately
        else None
    )
