"""Applies the rules about a whole run, which go by the clock and not by a record."""

from __future__ import annotations

import os
import time
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Protocol

from caboose_sidecar.alerts.rule import LiveRank, LiveRun, Rule
from caboose_sidecar.alerts.stream_health import StreamHealth
from caboose_sidecar.alerts.table import RUN_RULES
from caboose_sidecar.awake_clock import awake
from caboose_sidecar.hardware.monitor import HardwareMonitor
from caboose_sidecar.hardware.namespaces import Namespaces
from caboose_sidecar.ingest.intake import Intake
from caboose_sidecar.ingest.streams import ReceivedStream
from caboose_sidecar.logdir.last_progress import last_move
from caboose_sidecar.logdir.layout import rank_directory, run_and_rank

_CHECK_SECONDS = 1.0
_HEARD_SECONDS = 5.0
_HELD_UP_SECONDS = 1.0
_DISTANT_RANKS = 16  # it is the first ones that evaluate or save while the others wait

_Ranks = dict[ReceivedStream, StreamHealth]


class _Wakeable(Protocol):
    @property
    def lag(self) -> float: ...

    def wake(self) -> None: ...


class RunAlerts:
    """Whichever of a run's workers is awake checks it. Each writes the notes of its own directory."""

    def __init__(
        self,
        intake: Intake,
        monitor: HardwareMonitor,
        namespaces: Namespaces,
        stall_after: float | None,
        workers: Mapping[str, _Wakeable],
    ) -> None:
        self.pause = min(stall_after or 1.5, 1.5)  # the longest that a worker may sleep
        self._intake = intake
        self._monitor = monitor
        self._namespaces = namespaces
        self._stall_after = stall_after
        self._workers = workers
        self._rules: dict[str, list[Rule[LiveRun]]] = {}
        self._due: dict[str, _Ranks] = {}
        self._checking: set[str] = set()
        self._next_round = 0.0

    def check(self, directory: str) -> None:
        if time.monotonic() >= self._next_round:
            self._next_round = time.monotonic() + min(self.pause, _CHECK_SECONDS)
            self._due = self._live_runs()
            self._rules = {run: self._rules.get(run) or [make() for make in RUN_RULES] for run in self._due}
        run = run_and_rank(directory)[0]
        if run not in self._checking and (ranks := self._due.pop(run, None)):
            self._checking.add(run)  # the lock is given up while other hosts' files are read
            try:
                self._check(run, {stream: each for stream, each in ranks.items() if not each.ended})
            finally:
                self._checking.discard(run)

    def _live_runs(self) -> dict[str, _Ranks]:
        runs: defaultdict[str, _Ranks] = defaultdict(dict)
        for stream in sorted(self._intake.streams.values(), key=lambda stream: stream.info.rank):
            if stream.health and stream.info.is_trainer and not stream.ended:
                runs[stream.info.run][stream] = stream.health
        return runs

    def _check(self, run: str, ranks: _Ranks) -> None:
        if not ranks:
            return
        view = LiveRun(
            run,
            [self._live_rank(stream, health) for stream, health in ranks.items()],
            self._monitor.samples,
            self._stall_after,
            partial(self._ask_for_stacks, ranks),
            partial(self._last_move_elsewhere, run, ranks),
        )
        for rule in self._rules[run]:
            rule.check(view, view.ranks[0].episodes)
        for stream, health in ranks.items():
            if health.book.changed:
                self._wake(stream)

    def _live_rank(self, stream: ReceivedStream, health: StreamHealth) -> LiveRank:
        info, name = stream.info, stream.directory.name
        worker = self._workers.get(name)
        place = " in its container" if self._namespaces.shares_host(info) else " on its host"
        return LiveRank(
            rank=info.rank,
            pid=info.pid,
            place="" if self._namespaces.shares_pids(info) else place,
            step=health.position.step,
            progress_clock=health.progress_clock,
            step_timer=health.step_timer,
            episodes=health.book,
            readings=partial(self._monitor.latest, info.id),
            stacks=stream.stacks,
            is_heard=awake.now() - stream.heard_at <= _HEARD_SECONDS,
            is_resting=stream.resting,
            is_held_up=name in self._intake.problems or bool(worker and worker.lag > _HELD_UP_SECONDS),
        )

    def _wake(self, stream: ReceivedStream) -> None:
        if worker := self._workers.get(stream.directory.name):
            worker.wake()

    def _ask_for_stacks(self, ranks: _Ranks) -> None:
        for stream in ranks:
            stream.stacks_asked, stream.stacks = time.time_ns(), None  # a number that no earlier daemon used
            self._wake(stream)

    def _last_move_elsewhere(self, run: str, ranks: _Ranks) -> float:
        """Ranks on other hosts are known only by their files."""
        distant = set(range(_DISTANT_RANKS)) - {stream.info.rank for stream in ranks}
        paths = [os.path.join(self._intake.logdir, rank_directory(run, rank)) for rank in distant]
        with self._intake.unlocked():
            return max(filter(None, map(last_move, paths)), default=0.0)
