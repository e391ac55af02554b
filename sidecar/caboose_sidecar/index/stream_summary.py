"""What one stream's events say of it, apart from its series. The index keeps one of these per stream."""

from __future__ import annotations

import math
import statistics
from typing import Any

from msgspec import Struct, field

from caboose._shared.profile import Profile
from caboose._shared.records import (
    COUNTED,
    TIME_GIVEN,
    TRAINING_PHASE,
    About,
    Config,
    Exit,
    Goodbye,
    Hello,
    Progress,
    Role,
    UnfinishedLines,
)
from caboose_sidecar.events.kinds.table import kind_of
from caboose_sidecar.events.notes import AnyRecord, Dropped, Episodes, Killed, Missing
from caboose_sidecar.index.step_times import StepTimes


class Position(Struct):
    """How far a stream has come. The highest step counts, so a late result for an old one moves nothing."""

    of_progress: int | None = None
    given: int | None = None
    counted: int | None = None
    given_at: float = 0.0
    progress_holds_until: float | None = None  # another phase's count gives way to a step given after it

    @property
    def step(self) -> int | None:
        if self.progress_holds_until is not None and self.given_at > self.progress_holds_until:
            return self.given
        return next((s for s in (self.of_progress, self.given, self.counted) if s is not None), None)

    def reach(self, step: int, flags: int, time: float = 0.0) -> None:
        if flags & COUNTED:
            self.counted = step if self.counted is None else max(step, self.counted)
        else:
            self.given = step if self.given is None else max(step, self.given)
            self.given_at = max(self.given_at, time)

    def follow(self, progress: Progress) -> None:
        self.of_progress = progress.step
        self.progress_holds_until = None if progress.phase == TRAINING_PHASE else progress.time


class RecentPace(Struct, omit_defaults=True):
    latest: list[float] = []
    time: float = 0.0
    seconds: float = 0.0  # these two sums fade over ten minutes
    steps: float = 0.0

    def take(self, time: float, step_seconds: float) -> None:
        if not 1e-12 < step_seconds < 1e12:
            return
        if self.latest and time > self.time:  # the first point has the warm-up
            span = time - self.time
            kept = math.exp(-span / 600)
            self.seconds, self.steps = kept * self.seconds + span, kept * self.steps + span / step_seconds
        self.latest, self.time = [*self.latest[-4:], step_seconds], time

    @property
    def step_seconds(self) -> float | None:
        """The median of five points, which one evaluation does not move."""
        return statistics.median_low(self.latest) if self.latest else None

    def seconds_for(self, steps: int) -> float | None:
        """Evaluations and checkpoints will come again, so this counts them."""
        if (usual := self.step_seconds) is None:
            return None
        return steps * max(usual, self.seconds / self.steps if self.steps else 0)


class StreamSummary(Struct):
    opened: int
    role: Role
    first_seen: float = 1e18
    last_seen: float = 0.0
    hello: Hello | None = None
    goodbye: Goodbye | None = None
    killed_at: float | None = None
    stalled: bool = False
    has_curve: bool = False  # a scalar at two steps or more
    from_start: bool = False  # its framework began to train with no step done
    clock_offset: float | None = None  # `logdir.clocks` explains these two
    order_offset: float = 0.0
    position: Position = field(default_factory=Position)
    pace: RecentPace = field(default_factory=RecentPace)
    step_times: dict[str, StepTimes] = {}  # by `progress`, `given` and `counted`
    saves: int = 0  # the checkpoints that its stacks have shown, and their time
    save_seconds: float = 0.0
    progress: dict[str, Progress] = {}
    config: dict[str, Any] = {}
    about: dict[str, dict[str, Any]] = {}
    labels: dict[str, tuple[float, Any]] = {}  # each with the time at which it was set
    exit: Exit | None = None
    unfinished_lines: UnfinishedLines | None = None
    dropped: dict[str, int] = {}
    hardware: dict[str, float] = {}
    hardware_time: float = 0.0
    foreign: bool = False  # another logger's: one file, or its part from one restart to the next
    purge_step: int | None = None  # of that restart

    def lived(self, first: float, last: float, flags: int) -> None:
        if not flags & TIME_GIVEN:
            self.first_seen = min(self.first_seen, first)
            self.last_seen = max(self.last_seen, last)

    def take_readings(self, time: float, readings: dict[str, float], is_partial: bool) -> None:
        if time >= self.hardware_time:
            readings = self.hardware | readings if is_partial else readings
            self.hardware = {tag: value for tag, value in readings.items() if math.isfinite(value)}
            self.hardware_time = time

    def take(self, record: AnyRecord) -> None:
        match record:
            case Hello():
                self.hello = record
            case Goodbye():
                self.goodbye = record
                self.role = Role.WRAPPER if record.withdrawn else self.role
            case Exit():
                self.exit = record
            case UnfinishedLines():
                self.unfinished_lines = record
            case Progress():
                self.progress[record.phase] = record
                if record.moves_step:
                    self.position.follow(record)
                self.from_start |= record.from_start
            case Profile():
                self.saves += record.occasions.get("checkpoint", 0)
                self.save_seconds += sum(at.seconds for at in record.places if at.activity == "checkpoint")
            case Config():
                self.config.update(record.values)
            case About(part="labels"):
                self.labels.update({key: (record.time, value) for key, value in record.values.items()})
            case About():
                self.about[record.part] = self.about.get(record.part, {}) | record.values
            case Episodes():
                self.stalled = "stalled" in record.open
                self.clock_offset, self.order_offset = record.clock_offset, record.order_offset
            case Killed():
                self.killed_at = record.time
            case Dropped():
                self.dropped.update(record.totals)
            case Missing():
                self.dropped[record.reason] = self.dropped.get(record.reason, 0) + record.count
        kind = kind_of(record)
        if kind.reaches_step:
            self.position.reach(record.step, record.flags, record.time)
        if kind.shows_life:
            self.lived(record.time, record.time, record.flags)
