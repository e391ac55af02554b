"""Groups the openings of a run's ranks into launches. Each rank calls `init` alone, at its own time."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from caboose._shared.records import Hello
from caboose_sidecar.index.stream_summary import StreamSummary
from caboose_sidecar.index.tracks import Track
from caboose_sidecar.query.attempts.openings import Opening

TracksOfRank = Callable[[int], Mapping[str, list[tuple[str, Track]]]]  # by stream, each with its tag


@dataclass(eq=False)
class Launch:
    start: int
    world_size: int = 1
    openings: dict[int, list[Opening]] = field(default_factory=dict)  # by rank
    survivors: dict[int, Opening] = field(default_factory=dict)  # the launch before's, alive at its start

    @property
    def all_openings(self) -> list[Opening]:
        return [each for of_rank in self.openings.values() for each in of_rank]

    @property
    def streams(self) -> list[StreamSummary]:
        return [stream for each in self.all_openings for stream in each.streams.values()]

    def ranks_so_far(self) -> Iterator[tuple[int, Opening]]:
        """The opening that speaks for each rank."""
        yield from ((rank, each) for rank, each in self.survivors.items() if rank not in self.openings)
        yield from ((rank, each[-1]) for rank, each in self.openings.items())

    @cached_property
    def ranks(self) -> dict[int, Opening]:
        """The same in order, once the launch is whole and has been judged."""
        return dict(sorted(self.ranks_so_far()))

    @property
    def hellos(self) -> list[Hello]:
        """The lowest rank's come first, and of those the latest."""
        openings = (each for rank in sorted(self.openings) for each in reversed(self.openings[rank]))
        return [each.hello for each in openings if each.hello]

    @property
    def has_logged(self) -> bool:
        return any(each.has_logged for each in self.all_openings)

    @property
    def config(self) -> dict[str, Any]:
        """That of the lowest rank that has one."""
        openings = (each for rank in sorted(self.openings) for each in reversed(self.openings[rank]))
        return next(filter(None, (each.config for each in openings)), {})

    @property
    def from_start(self) -> bool:
        """Whether its framework began to train with no step done."""
        return any(each.from_start for each in self.streams)

    @property
    def says_resume(self) -> bool:
        return any(each.resume or (each.resume_step or 0) > 0 for each in self.hellos)

    def tracks(self, tracks_of: TracksOfRank) -> dict[str, Track]:
        """By tag, of the ranks up to the first that has a curve. All ranks start over together."""
        found: dict[str, Track] = {}
        for rank, of_rank in sorted(self.openings.items()):
            streams = (stream for each in of_rank for stream in (*each.streams, each.inherited) if stream)
            own = (each for stream in streams for each in tracks_of(rank).get(stream, ()))
            found = dict(sorted(own, key=lambda each: (each[1].is_curve, -each[1].first_time))) | found
            if any(each.is_curve for each in found.values()):
                break
        return found

    def about(self, key: str) -> dict[str, Any]:
        """The lowest rank's word counts."""
        openings = (each for rank in sorted(self.openings, reverse=True) for each in self.openings[rank])
        parts = (stream.about.get(key, {}) for each in openings for stream in each.streams.values())
        return {name: value for part in parts for name, value in part.items()}


def launches(openings: dict[int, list[Opening]]) -> list[Launch]:
    found: list[Launch] = []
    seen: set[int] = set()
    job: Launch | None = None  # the last launch, unless that is of another size and runs beside this one
    everyone = ((rank, opening) for rank, of_rank in openings.items() for opening in of_rank)
    for rank, opening in sorted(everyone, key=lambda item: item[1].start):
        size = opening.world_size
        launch = found[-1] if found and found[-1].world_size == size else job
        if (
            launch is None
            or _begins_another(launch, rank, opening, rank in seen)
            or (size != launch.world_size and _has_nearer_first_rank(launch, opening, openings.get(0, [])))
        ):
            before = job.ranks_so_far() if job else ()
            survivors = {other: each for other, each in before if each.alive_at(opening.start)}
            found.append(launch := Launch(opening.start, size, survivors=survivors))
            job = job if job and rank in survivors and size != job.world_size else launch
        launch.openings.setdefault(rank, []).append(opening)
        seen.add(rank)
    return found


def _has_nearer_first_rank(launch: Launch, opening: Opening, firsts: list[Opening]) -> bool:
    """Sizes alone do not tell two jobs apart, since a rank that is opened early may not know its own."""
    place = bisect.bisect(firsts, opening.start, key=lambda each: each.start)
    return any(
        each.world_size == opening.world_size and each.start - opening.start < opening.start - launch.start
        for each in firsts[place : place + 1]
    )


def _begins_another(launch: Launch, rank: int, opening: Opening, is_seen: bool) -> bool:
    hello = opening.hello
    if earlier := launch.openings.get(rank):
        # `load_state_dict` opens the run again just after `init`.
        before = earlier[-1].hello
        is_same_process = bool(hello and before and hello.process and hello.process == before.process)
        return not (is_same_process and opening.says_how_it_begins and not earlier[-1].is_under_way)
    if hello and launch.world_size > hello.world_size > 1 and max(launch.openings) >= hello.world_size:
        return True  # the world has shrunk
    is_outside = rank in launch.survivors or (is_seen and rank >= launch.world_size)
    return is_outside and not any(each.alive_at(opening.start) for _, each in launch.ranks_so_far())
