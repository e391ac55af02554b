"""The time that a rank's evaluations take."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from caboose._shared.profile import Profile
from caboose_sidecar.alerts.evidence.shares import in_activities, share_of
from caboose_sidecar.index.points import Points
from caboose_sidecar.readings import DAEMON_TAGS
from caboose_sidecar.tag_roles import is_training_loss, of_evaluation

_ALL_THE_TIME = 0.97


class Evaluations:
    """Stacks show those that have a function of their own.

    Any other is the time from a step's training loss to the result of an evaluation at that step.
    """

    def __init__(self, steady: Sequence[Profile], tags: Sequence[str], points: Callable[..., Points]) -> None:
        self._in_stacks = in_activities("evaluation")
        # The function of a whole training can have such a name too.
        self._has_stacks = share_of(self._in_stacks, steady) < _ALL_THE_TIME
        self._starts = self._ends = np.empty(0)
        tags = [tag for tag in tags if not tag.startswith(DAEMON_TAGS)]
        loss, result = (next(filter(role, tags), None) for role in (is_training_loss, of_evaluation))
        if loss and result and steady and not any(map(self._in_stacks, steady)):
            since = steady[0].time - steady[0].seconds
            losses, results = points(loss, since=since), points(result, since=since)
            before = np.searchsorted(losses["time"], results["time"]) - 1
            before, results = before[before >= 0], results[before >= 0]
            is_at_once = losses["step"][before] == results["step"]
            self._starts, self._ends = losses["time"][before][is_at_once], results["time"][is_at_once]

    def seconds(self, profile: Profile) -> float:
        unnamed = np.minimum(self._ends, profile.time) - np.maximum(
            self._starts, profile.time - profile.seconds
        )
        return self._has_stacks * self._in_stacks(profile) + float(unnamed.clip(0).sum())

    def unnamed_count(self, since: float) -> int:
        return int((self._ends > since).sum())
