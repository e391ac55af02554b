"""How far one stream has got on its way to the daemon. Only the sender's thread uses this.

Nothing is resent blindly. Every message, a heartbeat too, says where it starts. A daemon that lacks what
comes before refuses it and names its own cursor, and sending starts again from there.
"""

from __future__ import annotations

import os
import time

from msgspec import Raw, json

from caboose._heartbeat.process_stats import stats_reader
from caboose._heartbeat.stacks import stacks
from caboose._shared.guard import say, warn_once
from caboose._shared.process_stats import HeartbeatStats
from caboose._shared.protocol import VERSION, Ack, GpuView, Message
from caboose._transport.stream import Stream

BATCH_SECONDS = 0.1
HEARTBEAT_SECONDS = 1.0
# After records, or a trainer that logs once a second would send each heartbeat just before its next ones.
_FIRST_HEARTBEAT_SECONDS = 1.25
WINDOW_BYTES = 8 << 20  # sent and not yet received: bounds both sides' queues
_URGENT_SECONDS = 0.02
_QUIET_SECONDS = 0.5  # each waking costs a third of a millisecond, with cold caches
_RETRY_SECONDS = 0.25
_NOTICE_SECONDS = 3.0  # for which a delivered stream waits for a notice that the daemon has promised
_TOUCH_SECONDS = 3600.0


class Delivery:
    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.sent = 0
        self.received = 0
        self.durable = 0
        self.follows: dict[
            str, int
        ] = {}  # a fork's parent's streams, each with the offset it must reach first
        self._round = 0
        self._sent_at = self._data_sent_at = -_FIRST_HEARTBEAT_SECONDS
        self._ever_sent = False
        self._flush_sent = 0
        self._last_sent = False
        self._paused_until = 0.0
        self._touched_at = time.monotonic()
        self._logdir = ""
        self._stacks_asked = self._stacks_sent = 0
        self._stats_sent: HeartbeatStats | None = None

    @property
    def _heartbeat_at(self) -> float:
        return max(self._sent_at + HEARTBEAT_SECONDS, self._data_sent_at + _FIRST_HEARTBEAT_SECONDS)

    def pause(self) -> float:
        """How long the sender may sleep. A logging call does not wake it, but a flush and an answer do."""
        end, finished = self.stream.journal.end()
        unsent = self.stream.flush_asked > self._flush_sent or (finished and not self._last_sent)
        if unsent and self.sent == self.received:
            return _URGENT_SECONDS
        now = time.monotonic()
        if unsent or self.sent < end or now - self._data_sent_at < _FIRST_HEARTBEAT_SECONDS:
            return BATCH_SECONDS
        return min(max(self._heartbeat_at - now, BATCH_SECONDS), _QUIET_SECONDS)

    def tidy(self) -> None:
        had_directory = self.stream.directory is not None
        self.stream.tidy(self.durable)
        if self.stream.directory and not had_directory and self._logdir and self.stream.settings.address:
            self.stream.directory.note_logdir(self._logdir)
        if self.stream.directory and time.monotonic() - self._touched_at > _TOUCH_SECONDS:
            self._touched_at = time.monotonic()
            self.stream.directory.touch()

    def next_message(self, gpus: GpuView) -> tuple[Message, bytes] | None:
        now = time.monotonic()
        if now < self._paused_until or self.stream.delivered:
            return None
        # Read before the journal's end, so that the flush covers all that was logged before it.
        flush = self.stream.flush_asked
        end, finished = self.stream.journal.end()
        wants_stacks = self._stacks_asked not in (0, self._stacks_sent)
        pressing = wants_stacks or flush > self._flush_sent or (finished and not self._last_sent)
        waited = now - self._sent_at

        data = b""
        segment = self.stream.journal.segment_at(self.sent)
        has_room = self.sent - self.received < WINDOW_BYTES
        if segment and has_room and (pressing or segment.sealed or waited >= BATCH_SECONDS):
            try:
                data = segment.read(self.sent, segment.end)
            except OSError as error:
                if isinstance(error, FileNotFoundError) and self.durable == self.sent:
                    # The spool was wiped under this process. The daemon counts the gap.
                    self.sent = self.received = self.durable = segment.end
        reaches_end = self.sent + len(data) >= end
        if not (data or (pressing and reaches_end) or now >= self._heartbeat_at):
            return None

        message = Message(
            version=VERSION,
            stream=self.stream.info,
            offset=self.sent,
            floor=self.durable,
            time=time.time(),
            round=self._round,
            flush=flush if reaches_end else self._flush_sent,
            first=not self._ever_sent,
            last=finished and reaches_end,
            behind=not reaches_end,
            dropped=self.stream.dropped(),
            gpus=gpus,
            resting=self.stream.is_resting(),
            stepless=self.stream.is_stepless,
            monotonic=time.monotonic(),
        )
        if wants_stacks and reaches_end:
            message.stacks, self._stacks_sent = stacks(), self._stacks_asked
        if self.stream.info.is_trainer:  # the daemon records no hardware for those
            stats = stats_reader(self.stream.info.pid).stats(now, ending=message.last and not self._last_sent)
            if stats is not self._stats_sent:
                message.figures, self._stats_sent = Raw(json.encode(stats)), stats
        if reaches_end and (profiler := self.stream.profiler) and (profile := profiler.take(message.last)):
            message.profile = Raw(json.encode(profile))
        self.sent += len(data)
        self._sent_at, self._ever_sent = now, True
        if data:
            self._data_sent_at = now
        self._flush_sent, self._last_sent = message.flush, message.last
        message.last &= not self.stream.ends_later
        return message, data

    def acknowledge(self, ack: Ack) -> None:
        stream = self.stream
        if ack.error:  # said once for all of a run's streams
            key = stream.info.run, stream.info.opened, "refused"
            warn_once(key, f"the daemon cannot store {stream.info.run}: {ack.error}")
        stream.daemon_url = ack.url or stream.daemon_url
        if ack.logdir and ack.logdir != self._logdir:
            self._learn_logdir(ack)
        for notice in ack.notices if stream.wants_notices else ():
            warn_once((stream.info.opened, notice), notice)
        is_coming = ack.notice_follows and stream.wants_notices
        stream.notice_due = time.monotonic() + _NOTICE_SECONDS if is_coming else 0.0
        self._stacks_asked = ack.stacks
        self.durable = max(self.durable, ack.durable)
        # Even the refusal of an earlier round can confirm more, and what is confirmed is freed.
        self.sent, self.received = max(self.sent, self.durable), max(self.received, self.durable)
        stream.journal.tidy(self.durable)  # first, so that a full spool has room once a flush returns
        stream.flush_done = max(stream.flush_done, ack.flush)
        if ack.accepted:
            self.received = max(self.durable, ack.received)
            self.sent = max(self.sent, self.received)
        elif ack.round == self._round:
            self._round += 1
            self.sent = self.received = max(self.durable, ack.received)
            self._flush_sent, self._last_sent = 0, False
            self._paused_until = time.monotonic() + (HEARTBEAT_SECONDS if ack.error else _RETRY_SECONDS)
        if ack.complete and not stream.delivered:
            stream.delete()
            stream.delivered = True
        elif stream.ends_later and self._last_sent:
            stream.delivered |= self.durable >= stream.journal.end()[0]
        stream.wake_waiters()

    def _learn_logdir(self, ack: Ack) -> None:
        stream = self.stream
        if stream.announce and not self._logdir:
            rank = f" (rank {stream.info.rank})" if stream.info.rank else ""
            say(f"logging to {os.path.join(ack.logdir, stream.info.run)}{rank}, status at {ack.url}/status")
        self._logdir = ack.logdir
        if stream.settings.address and stream.directory:
            stream.directory.note_logdir(ack.logdir)
