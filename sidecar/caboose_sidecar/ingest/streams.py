"""What ingest holds of each stream that it hears of, and of the directory that the stream writes to."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from caboose._shared.protocol import Ack, Message, StreamInfo
from caboose._shared.records import Hello
from caboose_sidecar.alerts.stream_health import StreamHealth
from caboose_sidecar.awake_clock import awake
from caboose_sidecar.events.event_metadata import Origin
from caboose_sidecar.ingest.late_attempts import Screen
from caboose_sidecar.logdir.clocks import Offsets
from caboose_sidecar.logdir.contents import Contents
from caboose_sidecar.logdir.writer import EventWriter, Place
from caboose_sidecar.query.advances import Advance


@dataclass(eq=False)
class Directory:
    name: str
    writer: EventWriter
    contents: Contents
    streams: dict[str, ReceivedStream] = field(default_factory=dict)
    screens: dict[int, Screen] = field(default_factory=dict)  # by the `opened` of those streams
    undecided: list[Undecided] = field(default_factory=list)  # in the order of their hellos
    cut_bytes: int = 0  # found overwritten, and not counted yet


@dataclass(eq=False)
class Undecided:
    """A trainer that has opened an existing run, and has not said whether it starts the run over."""

    stream: ReceivedStream
    place: Place | None  # of its hello. None if TensorBoard is to be left as it is.
    is_owed_a_notice: bool = False
    checks: int = 0
    next_check_at: float = 0.0
    cursor: int | None = None  # these two are the stream's at the last check
    flushed: int = 0
    steps: set[int] = field(default_factory=set)  # its first two


@dataclass
class Sender:
    """The latest message of a stream, and what has become of it."""

    route: bytes
    message: Message
    is_accepted: bool
    is_complete: bool = False
    told: Ack | None = None


@dataclass(eq=False)
class ReceivedStream:
    info: StreamInfo
    directory: Directory
    cursor: int | None = None
    health: StreamHealth | None = None  # known when the cursor is. Use it with `Intake.lock`.
    speakers_health: StreamHealth | None = None  # of the trainer that its last records counted for
    durable: int = 0
    flushed: int = 0
    sender: Sender | None = None
    offsets: Offsets | None = None  # known from its first event on
    clock_lead: float = 0.0  # of its trainer's clock over the daemon's
    latest_time: float = 0.0  # that its trainer's clock has shown, even if it was set back since
    is_live: bool = False  # it speaks for itself, and is not delivered for a dead process
    takes_over: bool = False  # from any trainer that still lives: it resumes the run, or starts it over
    heard_at: float = field(default_factory=awake.now)  # the last evidence that its owner lives
    received_at: float = 0.0  # its last message, which `caboose sync` may have sent for a dead owner
    alive_at: float | None = None  # by its trainer's clock; only a few of these are written
    alive_note_due: float = 0.0  # 0 asks for one whatever else was written
    health_saved_at: tuple[float, int] = 0.0, 0  # on the awake clock, and at which cursor
    noted_drops: dict[str, int] = field(default_factory=dict)
    hello: Hello | None = None
    config: dict[str, Any] = field(default_factory=dict)
    stacks_asked: int = 0
    stacks: str | None = None
    notices: list[str] = field(default_factory=list)  # for its trainer to print
    notice_follows: bool = False
    advance: Advance = field(default_factory=Advance)

    def trainer_time(self) -> float:
        return time.time() + self.clock_lead

    def latest(self) -> float:
        self.latest_time = max(self.latest_time, self.trainer_time(), self.info.opened / 1e9)
        return self.latest_time

    @property
    def accepted(self) -> Message | None:
        """Its latest message, unless that was refused or an error has voided it."""
        return self.sender.message if self.sender and self.sender.is_accepted else None

    @property
    def is_behind(self) -> bool:
        return self.sender is not None and (self.sender.message.behind or not self.sender.is_accepted)

    @property
    def waits_for_sync(self) -> bool:
        return (message := self.accepted) is not None and (message.last or message.flush > self.flushed)

    @property
    def ended(self) -> bool:
        return self.health is not None and self.health.ended

    @cached_property
    def origin(self) -> Origin:
        return Origin(int(self.info.id, 16), self.info.opened, self.info.role)
