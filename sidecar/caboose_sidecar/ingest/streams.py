"""What ingest holds of each stream that it hears of, and of the directory that the stream writes to."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import Any

from msgspec import structs

from caboose._shared.protocol import StreamInfo
from caboose._shared.records import Config, Hello
from caboose_sidecar.alerts.stream_health import StreamHealth
from caboose_sidecar.awake_clock import awake
from caboose_sidecar.events.event_metadata import Origin
from caboose_sidecar.events.notes import AnyRecord
from caboose_sidecar.ingest.late_attempts import LateAttempt
from caboose_sidecar.logdir.clocks import Offsets
from caboose_sidecar.logdir.contents import Contents
from caboose_sidecar.logdir.writer import EventWriter


@dataclass(eq=False)
class Directory:
    name: str
    writer: EventWriter
    contents: Contents
    streams: dict[str, ReceivedStream] = field(default_factory=dict)
    resets: int = 0
    cut_bytes: int = 0  # found overwritten, and not counted yet
    attempts: dict[int, LateAttempt] = field(default_factory=dict)

    def append(self, attempt: int, offsets: Offsets, events: bytes | memoryview) -> None:
        if (own := self.attempts.get(attempt)) is None:
            own = self.attempts[attempt] = LateAttempt(self.writer.path, self.contents, attempt, offsets)
        events = own.screened(events)
        self.writer.append(events, for_tensorboard=not own.overtaken)
        for other in self.attempts.values():
            other.outdated |= other.started < own.started

    def remove(self, stream: ReceivedStream) -> None:
        del self.streams[stream.info.id]
        if all(other.info.opened != stream.info.opened for other in self.streams.values()):
            self.attempts.pop(stream.info.opened, None)


@dataclass(eq=False)
class ReceivedStream:
    info: StreamInfo
    directory: Directory
    cursor: int | None
    health: StreamHealth | None  # known when the cursor is
    durable: int = 0
    offsets: Offsets | None = None  # known from its first event on
    clock_lead: float = 0.0  # of its trainer's clock over the daemon's
    latest_time: float = 0.0  # that its trainer's clock has shown, even if it was set back since
    is_live: bool = False  # it speaks for itself, and is not delivered for a dead process
    heard_at: float = field(default_factory=awake.now)  # the last evidence that its owner lives
    received_at: float = 0.0  # its last message, which `caboose sync` may have sent for a dead owner
    alive_note_due: float = 0.0
    resting: bool = False
    noted_drops: dict[str, int] = field(default_factory=dict)
    hello: Hello | None = None
    config: dict[str, Any] = field(default_factory=dict)
    stacks_asked: int = 0
    stacks: str | None = None
    notices: list[str] = field(default_factory=list)  # for its trainer to print
    first_events: bytearray | None = None  # all that it has written, while it may yet start its run over

    def trainer_time(self) -> float:
        return time.time() + self.clock_lead

    def latest(self) -> float:
        self.latest_time = max(self.latest_time, self.trainer_time(), self.info.opened / 1e9)
        return self.latest_time

    def introduction(self) -> list[AnyRecord]:
        """For a directory that was deleted and is made anew."""
        records: list[AnyRecord] = [structs.replace(self.hello, resume_step=None)] if self.hello else []
        return (
            [*records, Config(self.config, time=self.hello.time)] if self.hello and self.config else records
        )

    @property
    def ended(self) -> bool:
        return self.health is not None and self.health.ended

    @property
    def origin(self) -> Origin:
        return Origin(int(self.info.id, 16), self.info.opened, self.info.role)
