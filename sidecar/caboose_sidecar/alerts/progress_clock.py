"""When a trainer last made progress, how long it usually pauses, and what counts as a stall."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from caboose._shared.profile import LONGEST_MOVING_SECONDS, Profile
from caboose._shared.records import Progress
from caboose_sidecar.alerts.evidence.places import RECENT_WINDOWS
from caboose_sidecar.awake_clock import awake
from caboose_sidecar.events.scalar_events import Rows

_LEAST_SECONDS = 300.0
_TIMES_THE_LONGEST_PAUSE = 5


def stall_limit(longest_pause: float, least: float = _LEAST_SECONDS) -> float:
    return max(least, _TIMES_THE_LONGEST_PAUSE * longest_pause)


def has_stalled(quiet: float, limit: float, is_moving: bool) -> bool:
    """A stack that moves may be in a long evaluation."""
    return quiet > limit and (quiet > LONGEST_MOVING_SECONDS or not is_moving)


class ProgressClock:
    """Progress is a scalar at another step than the one before, or a new count in any phase."""

    def __init__(self, step: int | None = None, longest_pause: float = 0.0) -> None:
        self.longest_pause = longest_pause
        # By the daemon's clock, so that a backlog is no stall. None until there is a first step.
        self.moved_at = None if step is None else awake.now()
        self._moving_until = 0.0
        self._step = step
        self._counts: dict[str, int] = {}
        self._record_time: float | None = None

    @property
    def limit(self) -> float:
        return stall_limit(self.longest_pause)

    @property
    def is_moving(self) -> bool:
        return awake.now() < self._moving_until

    def observe_stacks(self, profile: Profile) -> None:
        if profile.quiet >= profile.seconds / 2 and profile.is_moving():
            self._moving_until = awake.now() + RECENT_WINDOWS * profile.seconds

    def observe(self, scalars: Sequence[Rows], progress: Sequence[Progress]) -> bool:
        """Whether these records show progress."""
        times: Any = []
        for each in progress:
            if self._counts.get(each.phase) != each.step and len(self._counts) < 1000:
                times.append(each.time)
                self._counts[each.phase] = each.step
        if (
            len(scalars) == 1 == len(scalars[0].steps)
        ):  # the usual message of a slow run, too small for arrays
            times += [float(scalars[0].times[0])] if scalars[0].steps[0] != self._step else []
            self._step = int(scalars[0].steps[0])
        elif scalars:
            all_times = np.concatenate([rows.times for rows in scalars])
            order = np.argsort(all_times, kind="stable")
            steps = np.concatenate([rows.steps for rows in scalars])[order]
            changed = np.concatenate([[steps[0] != self._step], steps[1:] != steps[:-1]])
            times = np.concatenate([times, all_times[order][changed]])
            self._step = int(steps[-1])
        if not len(times):
            return False
        times.sort()
        pause = max(times[0] - (self._record_time or times[0]), np.diff(times).max() if len(times) > 1 else 0)
        # A stall that ends may have been a long evaluation. It widens the limit, but by one step only.
        self.longest_pause = max(self.longest_pause, min(float(pause), self.limit))
        self._record_time, self.moved_at = float(times[-1]), awake.now()
        return True
