"""Where each rank has been since the last step."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from caboose._shared.profile import Profile

RECENT_WINDOWS = 3


class Spot(NamedTuple):
    """The place at which a rank has spent most of its last windows."""

    activity: str
    line: str
    call: str
    is_moving: bool
    is_asleep: bool
    collectives: dict[str, int]  # begun so far, by process group


@dataclass
class Place:
    ranks: list[int]
    line: str | None  # the user's own, as `path:number`
    call: str | None


def spot_of(profiles: Sequence[Profile], quiet: float) -> Spot | None:
    """From the windows that began in their last `quiet` seconds. None if there is no such window."""
    recent = [
        each for each in profiles[-RECENT_WINDOWS:] if profiles[-1].time - each.time + each.seconds <= quiet
    ]
    places = Counter[tuple[str, str, str]]()
    for place in (place for each in recent for place in each.places):
        places[place.activity, place.line, place.function] += round(1000 * place.seconds)
    if not places:
        return None
    return Spot(
        *places.most_common(1)[0][0],
        is_moving=any(each.is_moving() for each in recent),
        is_asleep=all(each.is_asleep() for each in recent),
        collectives=recent[-1].groups,
    )


def grouped(spots: Mapping[int, Spot | None]) -> list[Place]:
    """The smallest group first, as its ranks are the likeliest to be waited for."""
    ranks: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for rank, spot in spots.items():
        ranks[(spot.line, spot.call) if spot else ("", "")].append(rank)
    places = (Place(own, line or None, call or None) for (line, call), own in ranks.items())
    return sorted(places, key=lambda place: (len(place.ranks), place.ranks))
