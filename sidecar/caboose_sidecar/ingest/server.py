"""The thread that owns the socket. It hands each message to its directory's worker, and sends the answers."""

from __future__ import annotations

import contextlib
import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence

import zmq
from msgspec import json

from caboose._shared.protocol import RECAP_REQUEST, VERSION, Ack, Recap
from caboose._shared.secrets import INGEST_KEY
from caboose._shared.text import to_text
from caboose_sidecar.awake_clock import awake
from caboose_sidecar.hardware.monitor import HardwareMonitor
from caboose_sidecar.hardware.namespaces import Namespaces
from caboose_sidecar.index.database import Index
from caboose_sidecar.ingest import forks, messages
from caboose_sidecar.ingest.directory_worker import SILENT_SECONDS, DirectoryWorker, Services
from caboose_sidecar.ingest.intake import Intake
from caboose_sidecar.ingest.listener import Listener
from caboose_sidecar.ingest.messages import BadMessage, Received
from caboose_sidecar.ingest.pool import GROW_SECONDS, Pool
from caboose_sidecar.ingest.questions import Questions
from caboose_sidecar.ingest.recorders.host_hardware import HostLog
from caboose_sidecar.ingest.recorders.run_alerts import RunAlerts
from caboose_sidecar.ingest.recorders.stream_notes import StreamNotes
from caboose_sidecar.ingest.spool_watch import SpoolWatch
from caboose_sidecar.ingest.trainers import Trainers
from caboose_sidecar.logdir.layout import is_run_name, rank_directory
from caboose_sidecar.query.advances import Advance, Advances
from caboose_sidecar.query.recap import recap_of
from caboose_sidecar.query.states import Liveness
from caboose_sidecar.settings import DaemonSettings

LAG_SECONDS = 3.0  # a directory whose work has waited this long is reported
_WARNING_SECONDS = 10.0  # and after this long its trainers are told
_ROUND_SECONDS = 1.0  # between looks at the spool
_SLICE_SECONDS = 0.1
_SCAN_SECONDS_A_WORKER = (
    0.0002  # between looks for those that are due, so that looking costs no more with many
)
_SHORT_BACKLOG = 16
_RECAP_SECONDS = 5.0
_LAST_SYNCS_SECONDS = 3.0
_LAST_ADOPTIONS_SECONDS = 5.0
_RANKS_ALWAYS_READ = 4  # a run's pace and the verdict on its launch come from its first ranks


class IngestServer(threading.Thread):
    def __init__(
        self, settings: DaemonSettings, listener: Listener, monitor: HardwareMonitor, index: Index, url: str
    ) -> None:
        super().__init__(name="ingest", daemon=True)
        self._namespaces = Namespaces()
        self.intake = Intake(settings.logdir, index, is_private=settings.address is None)
        self.busy_at = time.monotonic()  # when there last was a live trainer or an undelivered journal
        self.trainer_at: float | None = None  # when a trainer's process last lived, between its runs too
        self.turned_at = time.monotonic()
        self.looked_at = 0.0  # when the latest finished look at the spool began
        self.refused_messages = 0
        self._workers: dict[str, DirectoryWorker] = {}
        self._heard_at: dict[str, float] = {}  # by stream, on the awake clock
        self.services = Services(
            settings,
            Pool(self.intake.lock),
            StreamNotes(self.intake, min(10.0, settings.lost_after / 4), monitor.last_minute),
            monitor,
            self._namespaces,
            RunAlerts(self.intake, monitor, self._namespaces, settings.stall_after, self._workers),
            Questions(index),
            self._workers,
            url,
            self._queue_answer,
        )
        self._settings = settings
        self._listener = listener
        self._spool_watch = SpoolWatch(settings, self._worker_for, self._workers, self._heard_at)
        self._host = None if settings.read_only else HostLog(self.intake, monitor, settings)
        self._trainers = Trainers()
        self._answers: deque[tuple[bytes, Ack | Recap]] = deque()
        self._wake_reader, self._wake_writer = os.pipe()
        self._is_woken = False
        self._last_refusal: str | None = None
        self._next_round = self._next_turns = self._next_scan = 0.0
        self._stopping = False

    # For any thread

    def problems(self) -> list[str]:
        refusals = [f"a message was refused: {self._last_refusal}"] if self._last_refusal else []
        if count := self._listener.refused_handshakes:
            refusals.append(f"{count} connections were refused: both ends need the same {INGEST_KEY}")
        lags = [self._lag_problem(name, lag) for name, lag in self.lags().items()]
        return [
            *self.intake.problems.copy().values(),
            *lags,
            *self._spool_watch.spool.refused.values(),
            *refusals,
        ]

    def lags(self) -> dict[str, float]:
        """The directories that are slow or hung, with the seconds for which their work has waited."""
        lags = {name: worker.lag for name, worker in self._workers.copy().items()}
        if self._host:
            lags[self._host.directory] = self._host.lag
        return {name: lag for name, lag in lags.items() if lag > LAG_SECONDS}

    def liveness(self) -> Liveness:
        lost_after, now = self._settings.lost_after, awake.now()

        def is_heard(stream: str) -> bool:
            return stream in self._spool_watch.live or now - self._heard_at.get(stream, -1e18) < lost_after

        return Liveness(lost_after, is_heard, self.intake.clock_offset)

    def written_at(self) -> dict[str, float]:
        """When each directory was last open, on the monotonic clock. Infinity for those that still are."""
        live = dict.fromkeys(self.intake.directories.copy(), math.inf)
        return self.intake.released_at.copy() | live

    def advances(self) -> Advances:
        found: dict[str, dict[str, Advance]] = {}
        for key, stream in self.intake.streams.copy().items():
            if stream.info.rank >= _RANKS_ALWAYS_READ:
                found.setdefault(stream.directory.name, {})[key] = stream.advance
        return found

    def look_soon(self) -> None:
        self._next_round = 0.0

    def stop(self) -> None:
        self._stopping = True

    def _lag_problem(self, directory: str, lag: float) -> str:
        path = os.path.join(self._settings.logdir, directory)
        return f"{path} is slow or hung: its records have waited for {lag:.0f} s"

    def _queue_answer(self, route: bytes, ack: Ack | Recap) -> None:
        self._answers.append((route, ack))
        # During a backlog the thread wakes every `GROW_SECONDS` anyway, and sends many answers at once.
        if not self._is_woken and self.services.pool.backlog < _SHORT_BACKLOG:
            self._is_woken = True
            os.write(self._wake_writer, b"!")

    # Its own thread

    def run(self) -> None:
        self.services.pool.grow_if_held_up()
        if self._host:
            self._host.start()
        self._poller = zmq.Poller()
        self._poller.register(self._listener.socket, zmq.POLLIN)
        self._poller.register(self._wake_reader, zmq.POLLIN)
        while not self._stopping:
            now = self.turned_at = time.monotonic()
            if now >= self._next_round:
                self._look_around(now)
            self._exchange(min(max(self._next_round - now, 0), 0.25))
        self._shut_down()

    def _exchange(self, wait: float) -> None:
        ready = dict(self._poller.poll(int(min(wait, self._give_turns()) * 1000) + 1))
        if self._wake_reader in ready:
            os.read(self._wake_reader, 4096)
            self._is_woken = False
        socket, deadline = self._listener.socket, time.monotonic() + _SLICE_SECONDS
        with contextlib.suppress(zmq.Again):
            while socket in ready and time.monotonic() < deadline and not self._stopping:
                self._take(self._listener.receive())
        while self._answers:
            route, ack = self._answers.popleft()
            socket.send(route, zmq.SNDMORE)
            socket.send(json.encode(ack))

    def _give_turns(self) -> float:
        """Wake the workers that are due. Returns how soon to do so again."""
        pool, now = self.services.pool, time.monotonic()
        if pool.error:
            raise RuntimeError("a thread that writes event files has failed")
        awake.now()
        if now >= self._next_turns:
            self._next_turns = now + GROW_SECONDS
            pool.grow_if_held_up()
            if now < self._next_scan:
                return GROW_SECONDS
            self._next_scan = now + len(self._workers) * _SCAN_SECONDS_A_WORKER
            for worker in [each for each in self._workers.values() if each.due_at <= now]:
                worker.due_at = math.inf
                worker.post()
            # While a worker has its turn, it is not known when it will next be due.
            dues = (each.due_at if each.is_caught_up else now for each in self._workers.values())
            return max(min(dues, default=math.inf) - now, GROW_SECONDS)
        return self._next_turns - now

    def _take(self, frames: Sequence[bytes]) -> None:
        if (
            len(frames) == 3
            and frames[1] == RECAP_REQUEST
            and is_run_name(run := frames[2].decode(errors="replace"))
        ):
            self._take_recap_request(frames[0], run)
            return
        try:
            received = messages.check(frames, self._namespaces)
        except BadMessage as error:
            self.refused_messages += 1
            self._last_refusal = str(error)
            if error.answer:
                self._answers.append((frames[0], error.answer))
            return
        message, info = received.message, received.message.stream
        directory = rank_directory(info.run, info.rank)
        if received.sent_at > self.intake.retired_at.get(info.id, 0):
            if info.id not in self._heard_at:
                self._spool_watch.look_before({directory, *forks.parent_directories(info)}, info.id)
            if not message.orphan:
                self._heard_at[info.id] = awake.now()
            self.busy_at = self.trainer_at = time.monotonic()
            self._trainers.hear(info)
        worker = self._worker_for(directory)
        if (lag := worker.lag) > LAG_SECONDS:
            self._put_off(received, directory, lag)
        else:
            worker.post(received)

    def _take_recap_request(self, route: bytes, run: str) -> None:
        """It is answered once all that the run left in the spool is stored. Who gets no answer asks again."""

        def recap(index: Index) -> Recap | None:
            deadline = time.monotonic() + _RECAP_SECONDS
            while (worker := self._workers.get(run)) and (worker.orphans or not worker.is_caught_up):
                if time.monotonic() > deadline:
                    return None
                time.sleep(0.01)
            return recap_of(index, run, self.liveness())

        def answer(found: Recap | None) -> None:
            if found:
                self._queue_answer(route, found)

        self.busy_at = time.monotonic()
        self._spool_watch.look_before([run])
        self.services.questions.ask((RECAP_REQUEST, run), recap, answer)

    def _put_off(self, received: Received, directory: str, lag: float) -> None:
        """The backlog stays in the trainer's spool. Once the worker finds the gap, it asks for the rest."""
        message = received.message
        problem = to_text(self._lag_problem(directory, lag)) if lag > _WARNING_SECONDS else None
        if not message.orphan:  # `caboose sync` would take this answer for a confirmation
            ack = Ack(VERSION, message.stream.id, message.round, accepted=True, error=problem)
            self._answers.append((received.route, ack))

    def _worker_for(self, directory: str) -> DirectoryWorker:
        if directory not in self._workers:
            self._workers[directory] = DirectoryWorker(directory, self.services)
        return self._workers[directory]

    def _look_around(self, now: float) -> None:
        self._trainers.forget_the_dead()
        if self._listener.count_connections() and self._trainers.any_may_live:
            self.trainer_at = now
        watch = self._spool_watch
        watch.look()
        self.services.spooled = [each.info for each in watch.spool.journals() if each.info.id in watch.live]
        self._dismiss_unused_workers()
        silences = {stream: awake.now() - at for stream, at in self._heard_at.items()}
        for stream, silence in silences.items():
            if silence > self._settings.lost_after and stream not in self.intake.streams:
                del self._heard_at[stream]
        is_talking = any(
            silences.get(each, SILENT_SECONDS) < SILENT_SECONDS for each in self.intake.streams.copy()
        )
        if watch.live or watch.has_dead or is_talking or self.services.questions.are_open:
            self.busy_at = now
        # A trainer may have gone before the daemon came.
        if watch.live or (watch.has_dead and self.trainer_at is None):
            self.trainer_at = now
        self.looked_at = now
        self._next_round = time.monotonic() + (_SLICE_SECONDS if watch.has_more else _ROUND_SECONDS)

    def _dismiss_unused_workers(self) -> None:
        for name, worker in list(self._workers.items()):
            if worker.is_unused:
                del self._workers[name]

    def _wait_for_workers(self, seconds: float, pause: Callable[[float], None]) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not all(
            worker.is_caught_up or worker.lag > LAG_SECONDS for worker in self._workers.values()
        ):
            self.services.pool.grow_if_held_up()
            pause(0.005)

    def _shut_down(self) -> None:
        deadline = time.monotonic() + _SLICE_SECONDS
        with contextlib.suppress(zmq.Again):
            while time.monotonic() < deadline:
                self._take(self._listener.receive())
        self.services.is_finishing = True
        self._poller.unregister(self._listener.socket)
        for worker in self._workers.values():
            worker.post()
        self._wait_for_workers(_LAST_SYNCS_SECONDS, self._exchange)
        self._exchange(0)
        # Unbind, then look again: whoever comes later finds no daemon, and starts one once this has gone.
        self._listener.close()
        deadline = time.monotonic() + _LAST_ADOPTIONS_SECONDS
        while True:
            self._spool_watch.look()
            self._wait_for_workers(deadline - time.monotonic(), time.sleep)
            if not self._spool_watch.has_more or time.monotonic() > deadline:
                break
        if self._host:
            self._host.stop()
        self.intake.has_stopped = True
