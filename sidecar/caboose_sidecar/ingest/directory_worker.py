"""One directory's work, in turns. `_receive` is the way of a batch, from the message to its answer."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from caboose._shared.protocol import VERSION, Ack, StreamInfo
from caboose._shared.text import to_text
from caboose_sidecar.awake_clock import awake
from caboose_sidecar.hardware.monitor import HardwareMonitor
from caboose_sidecar.hardware.namespaces import Namespaces
from caboose_sidecar.ingest import forks
from caboose_sidecar.ingest.adoption import adopt
from caboose_sidecar.ingest.arrivals import Arrivals
from caboose_sidecar.ingest.encoding import EncodedBatch
from caboose_sidecar.ingest.messages import Received, refusal
from caboose_sidecar.ingest.pool import Pool
from caboose_sidecar.ingest.questions import Questions
from caboose_sidecar.ingest.recorders.run_alerts import RunAlerts
from caboose_sidecar.ingest.recorders.run_hardware import RunHardwareLog
from caboose_sidecar.ingest.recorders.stream_notes import StreamNotes
from caboose_sidecar.ingest.streams import Directory, ReceivedStream, Sender
from caboose_sidecar.logdir.layout import rank_directory
from caboose_sidecar.settings import DaemonSettings
from caboose_sidecar.spool.journals import SpooledJournal

SILENT_SECONDS = 5.0
_SYNC_SECONDS = 1.0  # between fsyncs that nobody waits for
_SYNC_EARLY_SECONDS = 0.3  # a worker that is awake anyway need not wake again for one
_RETRY_SECONDS = 1.0
_SOON_SECONDS = 0.01
_LARGE_BYTES = 64 << 10  # the sender of a message this large may be waiting for room in its window

Work = Received | Callable[[], None] | None


@dataclass
class Services:
    """What all the workers share."""

    settings: DaemonSettings
    pool: Pool
    notes: StreamNotes
    monitor: HardwareMonitor
    namespaces: Namespaces
    run_alerts: RunAlerts
    questions: Questions
    workers: Mapping[str, DirectoryWorker]
    url: str
    send: Callable[[bytes, Ack], None]
    spooled: Sequence[StreamInfo] = ()  # the live journals at the last look, which may not have spoken yet
    adopted: int = 0
    adopted_at: float = 0.0  # when a dead trainer's records were last stored
    is_finishing: bool = False  # so everything is synced at once


class DirectoryWorker:
    def __init__(self, directory: str, services: Services) -> None:
        self.directory = directory
        self.due_at = math.inf  # when it needs a turn even if nothing is posted
        self.orphans: dict[str, SpooledJournal] = {}  # dead processes' journals; any thread may add one
        self.undeletable: set[str] = set()  # delivered journals in a read-only spool
        self._services = services
        self._notes, self._intake = services.notes, services.notes.intake
        self._inbox: deque[tuple[float, Work]] = deque()
        self._has_turn = threading.Lock()  # held from asking for a turn until its end
        self._busy_since: float | None = None
        self._hardware = RunHardwareLog(
            self._intake, services.monitor, services.namespaces, services.settings.record_interval
        )
        self._arrivals = Arrivals(self._intake, services.questions, self.post, self._acknowledge)
        self._retry_at = 0.0
        self._sync_at = 0.0

    # The way of a batch

    def _receive(self, received: Received) -> None:
        intake, message = self._intake, received.message
        if (stream := self._admit(received)) is None:
            return
        with contextlib.suppress(OSError):  # the intake has noted it, and the answer names it
            if (frames := intake.check(stream, message.offset, received.data, message.floor)) is not None:
                batch = intake.encode(stream, frames)
                intake.append(stream, batch)
                self._observe(stream, batch, received)
                stream.sender = Sender(received.route, message, is_accepted=True)
        # The `_sync` that ends this turn answers too, and one answer is enough for a sender that has room.
        if not stream.accepted or len(received.data) > _LARGE_BYTES:
            self._acknowledge(stream)

    def _admit(self, received: Received) -> ReceivedStream | None:
        """TensorBoard goes by the order in the file, so the journals of dead processes go in first."""
        message, info = received.message, received.message.stream
        self._adopt_orphans()
        first = self.directory if self.orphans else self._awaited_parent(info)
        if first or received.sent_at <= self._intake.retired_at.get(info.id, 0):
            problem = self._intake.problems.get(first or "")
            self._services.send(received.route, refusal(info.id, message.round, problem))
            return None
        stream = self._intake.stream(info, never_sent=message.first)
        stream.sender, stream.is_live = Sender(received.route, message, is_accepted=False), not message.orphan
        stream.clock_lead, stream.received_at = message.time - received.sent_at, awake.now()
        self._hardware.hear(stream, received)
        return stream

    def _observe(self, stream: ReceivedStream, batch: EncodedBatch, received: Received) -> None:
        """Write the daemon's own records that follow from the batch."""
        message = received.message
        self._notes.observe(stream, batch)
        if message.stacks is not None:
            stream.stacks_asked, stream.stacks = 0, message.stacks
        if stream.is_live:
            self._notes.alive(stream, message.time)
            self._notes.profile(stream, message.profile)
            self._hardware.observe(stream, batch, received)
            self._arrivals.observe(stream, batch, message)

    def _acknowledge(self, stream: ReceivedStream) -> None:
        """Unless its sender has been told all this already."""
        if (sender := stream.sender) is None:
            return
        problem = None if sender.is_accepted else self._intake.problems.get(self.directory)
        ack = Ack(
            version=VERSION,
            stream=stream.info.id,
            round=sender.message.round,
            accepted=sender.is_accepted,
            received=stream.cursor or 0,
            durable=stream.durable,
            flush=stream.flushed,
            complete=sender.is_complete,
            error=problem and to_text(problem),
            logdir=to_text(self._intake.logdir),
            url=self._services.url,
            stacks=stream.stacks_asked,
            notices=list(stream.notices),
            notice_follows=stream.notice_follows,
        )
        if ack != sender.told:
            sender.told = ack
            self._services.send(sender.route, ack)

    def _sync(self, directory: Directory) -> None:
        """One fsync confirms all the directory's flushes, and the streams that have ended."""
        streams, ending = list(directory.streams.values()), []
        is_due = time.monotonic() >= self._sync_at - _SYNC_EARLY_SECONDS or self._services.is_finishing
        is_awaited = any(each.waits_for_sync for each in streams)
        with contextlib.suppress(OSError):  # the intake has noted it, and voided what it had accepted
            for stream in (each for each in streams if each.health):
                self._notes.write(stream)  # what the rules about its run have found
                if (is_due or is_awaited) and (message := stream.accepted):
                    self._notes.drops(stream, message.dropped)
                    if message.last and (self._hardware.is_ready(stream) or self._services.is_finishing):
                        if message.orphan:
                            self._notes.killed(stream)
                        self._hardware.finish(stream)
                        ending.append(stream)
        if is_awaited or (is_due and directory.writer.dirty):
            with contextlib.suppress(OSError):
                self._intake.sync(directory)
            self._sync_at = time.monotonic() + _SYNC_SECONDS if is_due else self._sync_at
        for stream in streams:
            if (sender := stream.sender) and sender.is_accepted:
                stream.flushed = max(stream.flushed, sender.message.flush)
                sender.is_complete = stream in ending
            self._acknowledge(stream)
            if sender and sender.is_complete:
                self._intake.release(stream, retired=True)

    # Its turns

    def post(self, work: Work = None) -> None:
        """For any thread, as the properties are."""
        self._inbox.append((awake.now(), work))
        self._ask_for_turn()

    def _ask_for_turn(self) -> None:
        if self._inbox and self._has_turn.acquire(blocking=False):
            self._services.pool.submit(self._take_turn)

    @property
    def lag(self) -> float:
        """For how long the work in hand has waited."""
        return 0.0 if (since := self._busy_since) is None else awake.now() - since

    @property
    def is_caught_up(self) -> bool:
        return not (self._inbox or self._has_turn.locked() or self._arrivals.is_asking)

    @property
    def is_failing(self) -> bool:
        return self.directory in self._intake.problems

    @property
    def is_unused(self) -> bool:
        is_open = self.directory in self._intake.directories
        return self.is_caught_up and not (is_open or self.orphans or self.undeletable)

    def _take_turn(self) -> None:
        posted = [self._inbox.popleft() for _ in range(len(self._inbox))]
        self._busy_since = posted[0][0] if posted else None
        self.handle([work for _, work in posted])
        self._busy_since, self.due_at = None, time.monotonic() + self._pause()
        self._has_turn.release()
        self._ask_for_turn()

    def handle(self, posted: list[Work]) -> None:
        for work in _with_messages_joined(posted):
            if isinstance(work, Received):
                self._receive(work)
            elif work:
                work()
        self._adopt_orphans()
        if directory := self._intake.directories.get(self.directory):
            self._hardware.record_due()
            self._services.run_alerts.check(self.directory)
            self._sync(directory)
            self._let_go_of_silent_streams(directory)
            self._arrivals.follow_up(directory)
            if not (directory.streams or directory.undecided):
                self._intake.forget(directory)

    def _pause(self) -> float:
        directory = self._intake.directories.get(self.directory)
        if directory and any(each.waits_for_sync for each in directory.streams.values()):
            return _SOON_SECONDS
        if self.orphans:
            return self._retry_at - time.monotonic()
        until_sync = self._sync_at - time.monotonic() if directory and directory.writer.dirty else math.inf
        return max(min(until_sync, self._hardware.pause(), self._services.run_alerts.pause), 0.001)

    # Streams that do not speak

    def note_alive(self, journal: SpooledJournal, at_once: bool) -> None:
        """A journal's lock speaks for a trainer that is frozen, or that holds the GIL for minutes."""
        if journal.info.id not in self._intake.retired_at:
            stream = self._intake.stream(journal.info)
            if at_once:
                stream.alive_note_due = 0.0
            with contextlib.suppress(OSError):  # the intake has noted it
                self._notes.alive(stream, stream.trainer_time())

    def _adopt_orphans(self) -> None:
        while self.orphans and time.monotonic() >= self._retry_at:
            journal = min(self.orphans.copy().values(), key=lambda each: each.order)
            if self._awaited_parent(journal.info):
                self._retry_at = time.monotonic() + _RETRY_SECONDS / 10
                return
            try:
                if journal.path.exists():  # else its owner deleted it on leaving, or `caboose sync` did
                    self._adopt(journal)
            except OSError as error:
                if journal.path.exists():
                    self._intake.problems.setdefault(
                        self.directory, f"cannot deliver {journal.path}: {error}"
                    )
                    self._retry_at = time.monotonic() + _RETRY_SECONDS
                    return
            del self.orphans[journal.info.id]

    def _adopt(self, journal: SpooledJournal) -> None:
        for _ in adopt(self._notes, journal, self._hardware.finish):
            self._services.adopted_at = time.monotonic()
            self._busy_since = awake.now()  # it is getting on, however long the journal is
        self._services.adopted += 1
        if journal.path.exists():
            self.undeletable.add(journal.info.id)

    def _awaited_parent(self, info: StreamInfo) -> str | None:
        """A directory of a new fork's parent that has yet to get records from before the fork."""
        stream = self._intake.streams.get(info.id)
        names = set() if stream and stream.sender else forks.parent_directories(info)
        for each in self._streams_with_backlog() if names else ():
            if each.opened < info.opened and (name := rank_directory(each.run, each.rank)) in names:
                return name
        return None

    def _streams_with_backlog(self) -> Iterator[StreamInfo]:
        for worker in list(self._services.workers.values()):
            yield from (each.info for each in worker.orphans.copy().values())
        known = self._intake.streams.copy()
        yield from (each.info for each in known.values() if each.is_behind)
        for each in self._services.spooled:
            if each.id not in known and each.id not in self._intake.retired_at:
                yield each

    def _let_go_of_silent_streams(self, directory: Directory) -> None:
        """Their files say `lost` by now. If they return, their cursors are read again."""
        limit = max(self._services.settings.lost_after, 2 * SILENT_SECONDS)
        for stream in list(directory.streams.values()) if not (self.orphans or self._inbox) else ():
            if awake.now() - max(stream.heard_at, stream.received_at) > limit:
                self._intake.release(stream, retired=False)
                self._hardware.forget(stream)


def _with_messages_joined(posted: list[Work]) -> list[Work]:
    works: list[Work] = []
    for work in filter(None, posted):
        last = works[-1] if works else None
        if isinstance(work, Received) and isinstance(last, Received) and (both := last.joined_with(work)):
            works[-1] = both
        else:
            works.append(work)
    return works
