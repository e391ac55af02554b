"""Groups the attempts of a run's ranks into launches. Each rank begins its attempt alone, at its own time."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from caboose_sidecar.query.attempts.openings import Attempt


@dataclass(eq=False)
class Launch:
    start: int
    attempts: dict[int, list[Attempt]] = field(default_factory=dict)  # by rank
    survivors: dict[int, Attempt] = field(default_factory=dict)  # an earlier launch's, alive at its start
    starts_over: bool = False

    @property
    def all_attempts(self) -> list[Attempt]:
        return [each for of_rank in self.attempts.values() for each in of_rank]

    @property
    def ranks(self) -> dict[int, Attempt]:
        """The attempt that speaks for each rank."""
        return dict(
            sorted({**self.survivors, **{rank: each[-1] for rank, each in self.attempts.items()}}.items())
        )

    @property
    def config(self) -> dict[str, Any]:
        """That of the lowest rank that has one."""
        attempts = (each for rank in sorted(self.attempts) for each in reversed(self.attempts[rank]))
        return next(filter(None, (each.config for each in attempts)), {})

    def about(self, key: str) -> dict[str, Any]:
        """The lowest rank's word counts."""
        attempts = (each for rank in sorted(self.attempts, reverse=True) for each in self.attempts[rank])
        parts = (stream.about.get(key, {}) for each in attempts for stream in each.streams.values())
        return {name: value for part in parts for name, value in part.items()}


def launches(owners: dict[int, list[Attempt]]) -> list[Launch]:
    found: list[Launch] = []
    seen: set[int] = set()
    highest = 0  # the highest rank of the last launch
    everyone = ((rank, attempt) for rank, of_rank in owners.items() for attempt in of_rank)
    for rank, attempt in sorted(everyone, key=lambda item: item[1].start):
        if not found or _begins_another(found[-1], highest, rank, attempt, rank in seen):
            before = found[-1].ranks if found else {}
            survivors = {other: each for other, each in before.items() if each.alive_at(attempt.start)}
            found.append(Launch(attempt.start, survivors=survivors))
            highest = 0
        found[-1].attempts.setdefault(rank, []).append(attempt)
        seen.add(rank)
        highest = max(highest, rank)
    return found


def _begins_another(launch: Launch, highest: int, rank: int, attempt: Attempt, is_seen: bool) -> bool:
    hello = attempt.hello
    if earlier := launch.attempts.get(rank):
        # `load_state_dict` makes a new attempt just after `init`.
        before = earlier[-1].hello
        is_same_process = bool(hello and before and hello.process and hello.process == before.process)
        return not (is_same_process and attempt.resume_step is not None and not earlier[-1].is_under_way)
    if hello and highest >= hello.world_size > 1:
        return True  # the world has shrunk
    first = next(iter(launch.attempts.values()))[0].hello
    is_outside = rank in launch.survivors or (is_seen and first is not None and rank >= first.world_size)
    return is_outside and not any(each.alive_at(attempt.start) for each in launch.ranks.values())
