"""Writing each run's hardware readings and its pace into its event files, at its training step."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import time
from dataclasses import dataclass, field

from caboose._shared.records import COUNTED, Level
from caboose_sidecar.awake_clock import awake
from caboose_sidecar.events import scalar_events
from caboose_sidecar.events.event_metadata import HARDWARE, Origin
from caboose_sidecar.events.scalar_events import Template
from caboose_sidecar.hardware.heartbeat import FRESH_SECONDS
from caboose_sidecar.hardware.monitor import HardwareMonitor
from caboose_sidecar.hardware.namespaces import Namespaces
from caboose_sidecar.hardware.peaks import peak_tflops
from caboose_sidecar.index.stream_summary import Position
from caboose_sidecar.ingest.encoding import EncodedBatch, Mark
from caboose_sidecar.ingest.intake import Intake
from caboose_sidecar.ingest.messages import Received
from caboose_sidecar.ingest.recorders.steady_readings import Readings, SteadyReadings
from caboose_sidecar.ingest.recorders.throughput import Throughput
from caboose_sidecar.ingest.streams import ReceivedStream
from caboose_sidecar.logdir import recovery
from caboose_sidecar.readings import PACE_TAG, Reading

_RECENT_SECONDS = 10.0  # today's readings say nothing of a step that is older than this
_FIRST_SAMPLE_SECONDS = 1.0  # how long a short run's end may wait to be sampled
_STEPLESS_SECONDS = 300.0
_FIRST_PACE_SECONDS = 2.0  # between a young run's points; it grows to the interval of the readings
_MOST_PACES_A_SECOND = 50


_template = functools.lru_cache(64)(Template)


def readings_event(point: Readings, flags: int, offset: int, origin: Origin) -> bytes:
    template, values = _template(tuple(point.values), point.is_partial), list(point.values.values())
    return template.encode_one(point.time, point.step, values, offset, flags | HARDWARE | Level.BATCH, origin)


@dataclass
class _Watched:
    since: float = field(default_factory=awake.now)
    position: Position = field(default_factory=Position)
    first: Mark | None = None
    least_step: int | None = None
    recorded_step: int | None = None
    due: float = 0.0
    pace_step: int | None = None
    pace_due: float = 0.0
    throughput: Throughput = field(default_factory=Throughput)
    earlier_energy: float | None = 0.0  # None until it has been read from the files
    skips_last_readings: bool = False
    steady: SteadyReadings = field(default_factory=SteadyReadings)

    def take(self, mark: Mark) -> None:
        if self.least_step is not None and mark.step < self.least_step:
            return
        mark.move(self.position)
        # A resumed script often logs something with no step before its loop. That is not where it is.
        if self.first is None or (self.first.flags & COUNTED and not mark.flags & COUNTED):
            self.first = mark

    @property
    def counted(self) -> bool:
        return self.position.of_progress is None and self.position.given is None

    @property
    def has_step(self) -> bool:
        return self.first is not None and not (self.counted and self.position.step == self.first.step)


class RunHardwareLog:
    def __init__(
        self, intake: Intake, monitor: HardwareMonitor, namespaces: Namespaces, interval: float
    ) -> None:
        self._intake = intake
        self._monitor = monitor
        self._interval = interval
        self._namespaces = namespaces
        self._watched: dict[ReceivedStream, _Watched] = {}

    def hear(self, stream: ReceivedStream, received: Received) -> None:
        """Before its records are taken: a goodbye among them has the post-mortem written."""
        if time.time() - received.sent_at <= FRESH_SECONDS:  # a frozen daemon wakes to old messages
            self._monitor.hear(stream.info.id, received.message.figures)

    def observe(self, stream: ReceivedStream, batch: EncodedBatch, received: Received) -> None:
        if not stream.info.is_trainer or (stream.ended and not batch.goodbye and stream not in self._watched):
            return
        self._monitor.watch(stream.info.id, self._namespaces.trainer(stream.info, received.message.gpus))
        if stream not in self._watched:
            self._watched[stream] = _Watched(earlier_energy=0.0 if batch.hello else None)
            self.hear(stream, received)
        watched = self._watched[stream]
        if batch.hello:
            watched.least_step = batch.hello.resume_step
            stream.takes_over |= batch.hello.resume_step is not None
            inits = {each.info.opened for each in stream.directory.streams.values()}
            if watched.least_step is None and (len(inits) > 1 or not stream.directory.writer.began_directory):
                # A resumed script may log its size at step 0, and a point there would hide the whole curve.
                watched.least_step = 1
            if watched.least_step and received.message.stepless:
                # The command may yet open this run, and resume it.
                watched.due = awake.now() + _STEPLESS_SECONDS
        if received.message.stepless:
            watched.take(Mark(now := stream.trainer_time(), max(round(now - stream.info.opened / 1e9), 1)))
        for mark in sorted(batch.marks, key=lambda mark: mark.time):
            watched.take(mark)
        watched.throughput.observe(batch.tables, batch.progress)
        if batch.goodbye:
            is_old = stream.trainer_time() - batch.goodbye.time > _RECENT_SECONDS
            watched.skips_last_readings = is_old or batch.goodbye.withdrawn

    def pause(self) -> float:
        """How long its worker may sleep. One that waits for a first sample looks again soon."""
        live = (each for stream, each in self._watched.items() if each.has_step and not stream.ended)
        return max(min((each.due - awake.now() for each in live), default=60.0), min(self._interval, 0.1))

    def record_due(self) -> None:
        now = awake.now()
        for stream, watched in list(self._watched.items()):
            alive = now - stream.heard_at < _RECENT_SECONDS and not stream.ended
            if not alive:
                watched.due = now + 1
            elif now >= watched.due and watched.has_step and self._monitor.sampled(stream.info.id):
                watched.due = now + self._interval
                with contextlib.suppress(OSError):  # the intake has noted it
                    self._record(stream, watched, at_end=False)
            if alive and now >= watched.pace_due and watched.has_step:
                least = max(_FIRST_PACE_SECONDS, len(self._intake.streams) / _MOST_PACES_A_SECOND)
                watched.pace_due = now + min(max((now - watched.since) / 30, least), self._interval)
                with contextlib.suppress(OSError):
                    self._record_pace(stream, watched)

    def is_ready(self, stream: ReceivedStream) -> bool:
        watched = self._watched.get(stream)
        if watched is None or watched.first is None or self._monitor.sampled(stream.info.id):
            return True
        return awake.now() - watched.since > _FIRST_SAMPLE_SECONDS

    def finish(self, stream: ReceivedStream) -> None:
        try:
            if (watched := self._watched.get(stream)) and not watched.skips_last_readings:
                self._record_pace(stream, watched)
                self._record(stream, watched, at_end=True)
        finally:
            self.forget(stream)

    def forget(self, stream: ReceivedStream) -> None:
        if self._watched.pop(stream, None):
            self._monitor.forget(stream.info.id)

    def _owns_directory(self, stream: ReceivedStream) -> bool:
        """Two live trainers would cut each other's curves. It is the first, unless a later takes over."""
        now, directory = awake.now(), stream.directory
        rivals = [
            each
            for each in directory.streams.values()
            if each is stream or (each in self._watched and not each.ended and now - each.heard_at < 5)
        ]
        rivals.sort(key=lambda each: each.info.opened / 1e9 + (each.offsets.order if each.offsets else 0))
        taking_over = [each for each in rivals[1:] if each.takes_over]
        return stream is (taking_over[-1] if taking_over else rivals[0])

    def _record_pace(self, stream: ReceivedStream, watched: _Watched) -> None:
        if (step := watched.position.step) is None or stream.health is None:
            return
        step = step if watched.pace_step is None else max(step, watched.pace_step)
        with self._intake.lock:
            point = stream.health.step_timer.take(step)
        if point and self._owns_directory(stream):
            watched.pace_step = step
            flags, cursor = COUNTED if watched.counted else 0, self._intake.cursor(stream)
            rates = watched.throughput.take(functools.partial(self._gpus_of_a_rank, stream))
            for values in filter(None, ({PACE_TAG: point.step_seconds}, rates)):
                event = readings_event(Readings(values, point.time, step), flags, cursor, stream.origin)
                self._intake.write(stream, event, only_advances=True)

    def _gpus_of_a_rank(self, stream: ReceivedStream) -> tuple[float, float] | None:
        """Their number and peak, as the mean over the run's ranks on this host, which may share GPUs."""
        others = self._intake.streams.copy().values()
        ranks = {stream, *(each for each in others if each.info.run == stream.info.run and not each.ended)}
        of_ranks = {each.info.rank: own for each in ranks if (own := self._monitor.gpu_models(each.info.id))}
        peaks = {uuid: peak_tflops(model) for each in of_ranks.values() for uuid, model in each.items()}
        if stream.info.rank not in of_ranks or not all(peaks.values()):
            return None
        return len(peaks) / len(of_ranks), sum(filter(None, peaks.values())) / len(peaks)

    def _record(self, stream: ReceivedStream, watched: _Watched, at_end: bool) -> None:
        step, first = watched.position.step, watched.first
        if step is None or first is None or not self._owns_directory(stream):
            return
        if not (readings := self._monitor.take_window(stream.info.id)):
            self._write(stream, watched, watched.steady.flush())
            return
        if Reading.RUN_ENERGY.tag in readings:
            if watched.earlier_energy is None:
                watched.earlier_energy = self._recorded_energy(stream)
            readings[Reading.RUN_ENERGY.tag] += watched.earlier_energy

        # Never backwards: TensorBoard takes a lower step for a restart, and drops the curve from there.
        steps = [step if watched.recorded_step is None else max(step, watched.recorded_step)]
        if (
            watched.recorded_step is None
            and first.step < step
            and stream.trainer_time() - first.time < _RECENT_SECONDS
        ):
            steps = [first.step, step] if at_end else [first.step]
        windows = [Readings(readings, stream.trainer_time(), at) for at in steps]
        points = [*watched.steady.flush(), *windows] if at_end else watched.steady.take(windows[0])
        self._write(stream, watched, points)
        stream.advance.hardware = {tag: value for tag, value in readings.items() if math.isfinite(value)}
        watched.recorded_step = steps[-1]

    def _write(self, stream: ReceivedStream, watched: _Watched, points: list[Readings]) -> None:
        if points:
            flags, cursor = COUNTED if watched.counted else 0, self._intake.cursor(stream)
            events = b"".join(readings_event(each, flags, cursor, stream.origin) for each in points)
            self._intake.write(stream, events, only_advances=True)

    @staticmethod
    def _recorded_energy(stream: ReceivedStream) -> float:
        """What an earlier daemon counted, so that the run's energy does not fall back to nothing."""
        events = recovery.events_backwards(stream.directory.writer.path, stream.origin, HARDWARE)
        # The pace and partial readings lie between those that have it.
        for _, metadata, payload in itertools.islice(events, 100):
            tags, rows = scalar_events.decode([payload], metadata)
            if Reading.RUN_ENERGY.tag in tags:
                return float(rows.values[0, tags.index(Reading.RUN_ENERGY.tag)])
        return 0.0
