"""Applies the rules about a whole run, which go by the clock and not by a record."""

from __future__ import annotations

import os
import time
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Protocol

from caboose_sidecar.alerts.rule import LiveRank, LiveRun, Watcher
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
_RANKS_A_SECOND = 200  # many are checked less often, so that checking costs no more
_HEARD_SECONDS = 5.0
_HELD_UP_SECONDS = 1.0
_DISTANT_RANKS = 16  # it is the first ones that evaluate or save while the others wait

_Ranks = dict[ReceivedStream, StreamHealth]


class _Wakeable(Protocol):
    @property
    def lag(self) -> float: ...

    def post(self) -> None: ...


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
        self._rules: dict[str, list[Watcher[LiveRun]]] = {}
        self._due: dict[str, _Ranks] = {}
        self._moves: dict[str, float] = {}  # by run, the last of its ranks on other hosts
        self._next_round = 0.0

    def check(self, directory: str) -> None:
        if not self._due and time.monotonic() < self._next_round:
            return
        run, is_wanted = run_and_rank(directory)[0], False
        with self._intake.lock:
            if time.monotonic() >= self._next_round:
                rest = max(min(self.pause, _CHECK_SECONDS), len(self._intake.streams) / _RANKS_A_SECOND)
                self._next_round = time.monotonic() + rest
                self._due = self._live_runs()
                self._rules = {
                    name: self._rules.get(name) or [make() for make in RUN_RULES] for name in self._due
                }
                self._moves = {name: at for name, at in self._moves.items() if name in self._due}
            if ranks := {stream: each for stream, each in self._due.pop(run, {}).items() if not each.ended}:
                is_wanted = self._check(run, ranks)
        if is_wanted:
            moved_at = self._last_move_elsewhere(run, ranks)
            with self._intake.lock:
                self._moves[run] = moved_at

    def _live_runs(self) -> dict[str, _Ranks]:
        runs: defaultdict[str, _Ranks] = defaultdict(dict)
        for stream in sorted(self._intake.streams.copy().values(), key=lambda stream: stream.info.rank):
            if stream.health and stream.info.is_trainer and not stream.ended:
                runs[stream.info.run][stream] = stream.health
        return runs

    def _check(self, run: str, ranks: _Ranks) -> bool:
        """Says whether a rule wants the last move elsewhere, which is read without the lock."""
        moved_at, is_wanted = self._moves.pop(run, None), False

        def last_move_elsewhere() -> float | None:
            nonlocal is_wanted
            is_wanted = moved_at is None
            return moved_at

        view = LiveRun(
            run,
            [self._live_rank(stream, health) for stream, health in ranks.items()],
            self._monitor.samples,
            self._stall_after,
            partial(self._ask_for_stacks, ranks),
            last_move_elsewhere,
        )
        for rule in self._rules[run]:
            rule.check(view, view.ranks[0].episodes)
        for stream, health in ranks.items():
            if health.book.changed:
                self._wake(stream)
        return is_wanted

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
            is_resting=bool(stream.sender and stream.sender.message.resting),
            is_held_up=name in self._intake.problems or bool(worker and worker.lag > _HELD_UP_SECONDS),
        )

    def _wake(self, stream: ReceivedStream) -> None:
        if worker := self._workers.get(stream.directory.name):
            worker.post()

    def _ask_for_stacks(self, ranks: _Ranks) -> None:
        for stream in ranks:
            stream.stacks_asked, stream.stacks = time.time_ns(), None  # a number that no earlier daemon used
            self._wake(stream)

    def _last_move_elsewhere(self, run: str, ranks: _Ranks) -> float:
        """Ranks on other hosts are known only by their files."""
        distant = set(range(_DISTANT_RANKS)) - {stream.info.rank for stream in ranks}
        paths = [os.path.join(self._intake.logdir, rank_directory(run, rank)) for rank in distant]
        return max(filter(None, map(last_move, paths)), default=0.0)
