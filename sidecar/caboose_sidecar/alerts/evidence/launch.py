"""Reads what the latest launch of a run has left: its profiles, its pace, its readings and its alerts."""

from __future__ import annotations

import math
import sys
from collections import deque
from functools import cached_property

import numpy as np
from msgspec import json

from caboose._shared.profile import LONGEST_WINDOW_SECONDS, Profile
from caboose_sidecar.alerts.evidence.evaluations import Evaluations
from caboose_sidecar.alerts.evidence.places import Place
from caboose_sidecar.alerts.evidence.shares import LEAST_SECONDS, Period, seconds_of
from caboose_sidecar.alerts.finding import Finding
from caboose_sidecar.alerts.step_timer import PacePoint
from caboose_sidecar.events.kinds.daemon_notes import PROFILE_TAG
from caboose_sidecar.index.points import POINT, Points
from caboose_sidecar.query.catalog import RunView
from caboose_sidecar.query.runs import RankReport
from caboose_sidecar.query.states import Liveness
from caboose_sidecar.query.visibility import Selection
from caboose_sidecar.readings import PACE_TAG, Reading

_RECENT_SECONDS = 24 * 3600.0
# These bound the time that an answer takes.
_MOST_PROFILES, _MOST_OF_A_RANK, _LEAST_OF_A_RANK = 8000, 1000, 16
_MOST_POINTS = 200_000
_MOST_ALERTS = 1000
_BUSY_GPU_PERCENT = 80
_LEAST_SHARE_BESIDE_AN_UNSEEN_GPU = 0.6
_decode = json.Decoder(Profile).decode


class RankEvidence:
    """Its times are by the trainer's clock."""

    def __init__(self, view: RunView, report: RankReport, tags: list[str], most_profiles: int) -> None:
        self.report, self.rank = report, report.rank
        self.steady: list[Profile] = []  # from the run's first steps to its last
        self._view, self._tags = view, tags
        assert view.history.latest
        self._attempt = view.history.latest.number
        stream = view.history.latest.launch.ranks[self.rank].latest
        self.last_seen, self.clock_offset = stream.last_seen, stream.clock_offset or 0.0
        self._first_step_at = min((each.marks[0][0] for each in stream.step_times.values()), default=math.inf)
        self.profiles = self.profiles_until(math.inf, most_profiles)
        self.is_dead = report.state in ("failed", "killed")
        # By the clock that all ranks share. It died between these two, since a kill is noticed only later.
        self.last_sign = (
            max([self.last_seen, *(each.time for each in self.profiles[-1:])]) + self.clock_offset
        )
        self.dead_by = max(self.last_sign, (stream.killed_at or 0) + self.clock_offset)

    @property
    def name(self) -> str:
        return f"rank {self.rank}" if len(self._view.directories) > 1 else "the trainer"

    def profiles_until(self, time: float, most: int) -> list[Profile]:
        since = min(time, self.last_seen) - max(most * LONGEST_WINDOW_SECONDS, 3600)
        selection = Selection(since=since, attempt=self._attempt)
        series = self._view.series("profiles", PROFILE_TAG, self.rank, selection)
        places = sorted((at, key) for _, at, key in series.text_places() if at <= time)
        return [_decode(series.text(key)) for _, key in places[-most:]]

    def points(self, tag: str, **only: float) -> Points:
        """The last of them, by step."""
        selection = Selection(attempt=self._attempt, **only)  # type: ignore[arg-type]
        blocks: deque[Points] = deque([np.empty(0, POINT)])
        count = 0
        for block in self._view.series("scalars", tag, self.rank, selection).points():
            blocks.append(block)
            count += len(block)
            while count - len(blocks[0]) > _MOST_POINTS:
                count -= len(blocks.popleft())
        return np.concatenate(blocks)

    def recent(self, tag: str) -> Points:
        return self.points(tag, since=self.last_seen - _RECENT_SECONDS)

    def mean(self, reading: Reading, since: float, gpu: int | None = None) -> float | None:
        """Each point stands for the time since the one before, which is longer while it is steady."""
        tag = reading.tag if gpu is None else reading.on_gpu(gpu)
        if not len(points := self.points(tag, since=since)):
            return self.report.hardware.get(tag)
        seconds = np.diff(points["time"], prepend=since).clip(0.001)
        return float(np.average(points["value"], weights=seconds))

    @property
    def gpus(self) -> list[int]:
        return self.profiles[-1].gpus if self.profiles else []

    @property
    def is_on_gpu(self) -> bool:
        return bool(self.gpus) or any(each.has_cuda for each in self.profiles[-1:])

    def gpu_percent(self, since: float) -> float | None:
        """How busy the busiest of its GPUs has been."""
        uses = (self.mean(Reading.GPU_UTILIZATION, since, gpu) for gpu in self.gpus)
        return max((use for use in uses if use is not None), default=None)

    def is_held_up(self, period: Period, trusts_stacks: bool = False) -> bool:
        """A thread runs ahead of its GPU, so its own delays cost nothing while the GPU has work."""
        if (percent := self.gpu_percent(period.start)) is not None:
            return percent < _BUSY_GPU_PERCENT
        return trusts_stacks or not self.is_on_gpu or period.share >= _LEAST_SHARE_BESIDE_AN_UNSEEN_GPU

    @cached_property
    def evaluations(self) -> Evaluations:
        return Evaluations(self.steady, self._tags, self.points)

    @cached_property
    def paces(self) -> list[PacePoint]:
        return [PacePoint(*each) for each in self.recent(PACE_TAG).tolist() if 0 < each[2] < sys.maxsize]

    def mean_pace(self) -> float | None:
        """Each point of the pace stands for the time since the point before."""
        if not self.paces:
            return None
        _, times, values = np.array(self.paces).T
        # The first point has none before it, and stands for the time since the first step.
        seconds = np.diff(times, prepend=max(self._first_step_at, self.last_seen - _RECENT_SECONDS)).clip(0)
        return float(seconds.sum() / (seconds / values).sum()) if seconds.any() else None


class Evidence:
    def __init__(self, view: RunView, liveness: Liveness) -> None:
        self.report, self.tags = view.report(liveness), view.tags("scalars")
        self.findings: list[Finding] = []  # of the rules that have been applied so far
        self.places: list[Place] = []  # which the rule about standing still fills in
        most = min(max(_MOST_PROFILES // max(len(self.report.ranks), 1), _LEAST_OF_A_RANK), _MOST_OF_A_RANK)
        self.ranks = [RankEvidence(view, each, self.tags, most) for each in self.report.ranks]
        attempt = view.history.latest.number if view.history.latest else None
        self.streams = view.history.latest.launch.streams if view.history.latest else []
        self.liveness = liveness
        self.alerts = [
            each for each in view.latest_alerts(_MOST_ALERTS)[::-1] if attempt and each.attempt == attempt
        ]
        # Often only one rank logs, so its steps say for all when training began and ended.
        self.lead = max(self.ranks, key=lambda rank: any(each.moves for each in rank.profiles), default=None)
        if self.lead and (moving := [each for each in self.lead.profiles if each.moves]):
            start, end = moving[0].time - moving[0].seconds, moving[-1].time
            for rank in self.ranks:
                shift = rank.clock_offset - self.lead.clock_offset
                rank.steady = [
                    each for each in rank.profiles if start < each.time + shift - each.seconds / 2 < end
                ]

    @property
    def shows_speed(self) -> bool:
        return self.lead is not None and seconds_of(self.lead.steady) >= LEAST_SECONDS

    def step_at(self, rank: RankEvidence, time: float) -> int | None:
        """The run's step at that time of the rank's clock."""
        if self.lead is None or not self.lead.profiles:
            return None
        time += rank.clock_offset - self.lead.clock_offset + 0.5
        return next((each.first_step for each in self.lead.profiles if each.time > time), self.report.step)
