"""`_hardware/<host>`: the whole host's readings by sample number, and the alerts about it."""

from __future__ import annotations

import os
import threading
import time

from caboose._shared.text import to_text
from caboose_sidecar.alerts.episodes import EpisodeBook
from caboose_sidecar.alerts.rule import HostSample
from caboose_sidecar.alerts.table import HOST_RULES
from caboose_sidecar.awake_clock import awake
from caboose_sidecar.events import other_events
from caboose_sidecar.events.event_metadata import Origin
from caboose_sidecar.events.notes import Episodes, Note
from caboose_sidecar.hardware.monitor import HardwareMonitor
from caboose_sidecar.hardware.namespaces import Namespaces
from caboose_sidecar.ingest.intake import Intake
from caboose_sidecar.ingest.recorders.run_hardware import readings_event
from caboose_sidecar.ingest.recorders.steady_readings import Readings, SteadyReadings
from caboose_sidecar.logdir import clocks, layout, recovery
from caboose_sidecar.logdir.directory_lock import DirectoryLock
from caboose_sidecar.logdir.writer import EventWriter
from caboose_sidecar.settings import DaemonSettings

_HOST = Origin(stream=int.from_bytes(b"hardware", "little"), opened=1, flags=0)


class HostLog(threading.Thread):
    """Its events' offset is the sample number, so a restart finds that as it finds any cursor."""

    def __init__(self, intake: Intake, monitor: HardwareMonitor, settings: DaemonSettings) -> None:
        super().__init__(name="host log", daemon=True)
        self.directory = layout.host_directory()
        self._intake = intake
        self._monitor = monitor
        self._namespaces = Namespaces()
        self._interval = settings.record_interval
        self._rules = [make() for make in HOST_RULES]
        self._places = to_text(settings.logdir), to_text(settings.spool)
        self._pause = min(settings.sample_interval, settings.record_interval, 0.5)
        self._stopping = threading.Event()
        self._busy_since: float | None = None
        self._writer = EventWriter(os.path.join(intake.logdir, self.directory))
        self._lock = DirectoryLock(self._writer.path)
        self._has_waited = False
        self._book: EpisodeBook | None = None  # None until it has been read from the files
        self._earlier_samples: int | None = None
        self._checked_samples = 0
        self._recorded_samples = 0
        self._steady = SteadyReadings()
        self._due = time.monotonic() + min(self._interval, 1.0)

    @property
    def lag(self) -> float:
        return 0.0 if (since := self._busy_since) is None else awake.now() - since

    def run(self) -> None:
        while not self._stopping.wait(self._pause):
            if due := time.monotonic() >= self._due:
                self._due = time.monotonic() + self._interval
            self._busy_since = awake.now()
            self._write(with_readings=due)
            self._busy_since = None
        self._write(with_readings=True)
        self._writer.close()
        self._lock.release()

    def stop(self) -> None:
        self._stopping.set()
        self.join(1.0)

    def _write(self, with_readings: bool) -> None:
        samples = self._monitor.samples
        with_readings &= samples > self._recorded_samples
        # An idle daemon must not bring back a log directory that its user has deleted.
        if not (with_readings or samples > self._checked_samples) or not os.path.isdir(self._intake.logdir):
            return
        self._checked_samples = samples
        try:
            with_readings = with_readings and self._holds_lock()
            if self._earlier_samples is None:
                self._earlier_samples = recovery.stored_offset(self._writer.path, _HOST)
            number = self._earlier_samples + samples
            events = b"".join(other_events.encode(note, _HOST, number) for note in self._notes(number))
            if with_readings and (readings := self._monitor.take_host_window()):
                points = self._steady.take(Readings(readings, time.time(), number))
                points += self._steady.flush() if self._stopping.is_set() else []
                events += b"".join(readings_event(each, 0, number, _HOST) for each in points)
                self._recorded_samples = samples
            if events:
                if self._intake.clock_offset is None:
                    self._intake.clock_offset = clocks.likeliest(*self._writer.clock_offset())
                self._writer.append(events)
                self._writer.sync()
                self._intake.problems.pop(self.directory, None)
        except OSError as error:
            self._book = None
            if error.strerror:
                self._intake.problems[self.directory] = f"cannot write {self._writer.path}: {error.strerror}"

    def _holds_lock(self) -> bool:
        """Jobs that share a node may each have a daemon. All write their alerts, and one the readings."""
        if not self._lock.take():
            self._monitor.take_host_window()
            self._has_waited = True
        elif self._has_waited:
            self._has_waited, self._earlier_samples = False, None  # go on from the other's number
        return not self._has_waited

    def _notes(self, number: int) -> list[Note]:
        if self._book is None:
            saved = recovery.stored_episodes(self._writer.path, _HOST)
            self._book = EpisodeBook(saved.open if saved else ())
            self._book.changed = True  # a note in every file keeps the next search short
        sample = HostSample(self._monitor.report(), number, *self._places)
        for rule in self._rules:
            rule.check(sample, self._book)
        notes: list[Note] = []
        for alert in self._book.take_alerts():
            alert.step = number  # for TensorBoard, which keeps one text a step
            alert.message += self._running_here()
            notes.append(alert)
        if self._book.changed:
            self._book.changed = False
            notes.append(Episodes(sorted(self._book.open), time=time.time()))
        return notes

    def _running_here(self) -> str:
        live = (stream.info for stream in self._intake.streams.copy().values() if not stream.ended)
        runs = sorted({info.run for info in live if self._namespaces.shares_host(info)})
        return f"\nRunning here: {', '.join(runs[:20])}" if runs else ""
