"""Applies the rules to a stream's records, and writes its alerts, its drops and its signs of life."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from msgspec import DecodeError, Raw, json

from caboose._shared.profile import Profile
from caboose._shared.records import TIME_GIVEN, Goodbye
from caboose_sidecar.alerts.stream_health import Ending, StreamHealth
from caboose_sidecar.awake_clock import awake
from caboose_sidecar.events.notes import MOST_COUNTED, Alive, AnyRecord, Dropped, Episodes, Killed
from caboose_sidecar.hardware.history import LastMinute
from caboose_sidecar.ingest.encoding import EncodedBatch
from caboose_sidecar.ingest.intake import Intake, remember
from caboose_sidecar.ingest.streams import ReceivedStream
from caboose_sidecar.spool.segments import TORN_BYTES

_MOST_REASONS = 64  # a stream's `dropped` file has no room for more, and each raises an alert
_YOUNG_SECONDS = 60.0
_SAVE_SECONDS = 120.0
_NEAR_BYTES = 64 << 10  # of its journal
_decode_profile: Callable[[Raw], Profile | None] = json.Decoder(Profile | None).decode


class StreamNotes:
    """Its methods raise OSError as the intake's do."""

    def __init__(
        self,
        intake: Intake,
        alive_interval: float = 10.0,
        last_minute: Callable[[str], LastMinute] = lambda _: LastMinute(),
    ) -> None:
        self.intake = intake
        self._alive_interval = alive_interval
        self._last_minute = last_minute
        # By directory and `opened`, so that a run that is reopened as it fails has one post-mortem.
        self._endings: dict[tuple[str, int], tuple[str, Ending, Ending]] = {}

    def observe(self, stream: ReceivedStream, batch: EncodedBatch) -> None:
        if not batch.records:
            return self.write(stream)
        health, speaker = self._health(stream), self._speaker(stream)
        speakers_health, advance = self._health(speaker), stream.advance
        with self.intake.lock:
            for mark in batch.marks:
                mark.move(health.position)
                if not mark.flags & TIME_GIVEN:
                    stream.latest_time = max(stream.latest_time, mark.time)
                    advance.last_seen = max(advance.last_seen, mark.time)
            advance.position = health.position
            if batch.progress:
                advance.progress = {**advance.progress, **{each.phase: each for each in batch.progress}}
            if stream.info.is_trainer and not any(mark.flags & TIME_GIVEN for mark in batch.marks):
                health.step_timer.observe(batch.tables, batch.progress)
            speakers_health.observe(batch.tables, batch.progress, batch.extremes, own=speaker is stream)
            speakers_health.dropped(batch.missing)
        if batch.goodbye:
            self._end(stream, batch.goodbye)
        if speaker is not stream:
            self.write(speaker)
        return self.write(stream, save_health=batch.hello is not None)

    def write(self, stream: ReceivedStream, *notes: AnyRecord, save_health: bool = False) -> None:
        """These notes, with whatever the stream's health has to add."""
        health = self._health(stream)
        if not (notes or save_health or health.book.changed):
            return
        offsets = self.intake.screen(stream).offsets
        with self.intake.lock:
            notes += tuple(health.book.take_alerts())
            only_advances = not health.book.changed and all(isinstance(each, Alive) for each in notes)
            if save_health or health.book.changed:
                stream.health_saved_at = awake.now(), stream.cursor or 0
                health.book.changed, step = False, health.position.step
                state = sorted(health.book.open), health.progress_clock.longest_pause, step is not None
                notes += (Episodes(*state, *offsets, time=stream.latest(), step=step or 0),)
        self.intake.note(stream, *notes, only_advances=only_advances)

    def drops(self, stream: ReceivedStream, totals: dict[str, int]) -> None:
        first = itertools.islice(totals.items(), _MOST_REASONS)
        totals = {reason[:100]: min(count, MOST_COUNTED) for reason, count in first if count > 0}
        if totals != stream.noted_drops:
            health = self._health(speaker := self._speaker(stream))
            # A call that a kill cut short is part of the kill, which has its own alert.
            with self.intake.lock:
                health.dropped({reason: n for reason, n in totals.items() if reason != TORN_BYTES})
            self.write(speaker)
            self.write(stream, Dropped(totals, time=stream.trainer_time()))
            stream.noted_drops = totals

    def alive(self, stream: ReceivedStream, when: float) -> None:
        """`when` is by the trainer's clock."""
        stream.heard_at = now = awake.now()
        interval = self._alive_interval
        stream.alive_at = when
        if now >= stream.alive_note_due and stream.info.is_trainer and not self._health(stream).ended:
            stream.latest_time = max(stream.latest_time, when)
            is_saved = self._is_saved_recently(stream)
            # Its own records show that it lives, if they come about as often.
            if is_saved and 0 < (left := stream.advance.last_seen + 1.5 * interval - when) <= 2 * interval:
                stream.alive_note_due = now + min(left, interval)
                return
            stream.advance.last_seen = max(stream.advance.last_seen, when)
            self.write(stream, Alive(time=when), save_health=not is_saved)
            # An old message, from the queue of a daemon that was frozen, is soon followed by a newer.
            stream.alive_note_due = now + interval - max(stream.trainer_time() - when, 0)

    def _is_saved_recently(self, stream: ReceivedStream) -> bool:
        """Readers look for its last `Episodes` note near the end of the file."""
        at, cursor = stream.health_saved_at
        is_young = stream.trainer_time() - stream.info.opened / 1e9 < _YOUNG_SECONDS
        is_near = self.intake.cursor(stream) - cursor < _NEAR_BYTES and awake.now() - at < _SAVE_SECONDS
        return bool(stream.alive_note_due) and is_near and not is_young

    def profile(self, stream: ReceivedStream, raw: Raw) -> None:
        """A malformed one is left out, and costs no record."""
        try:
            profile = _decode_profile(raw)
        except (DecodeError, RecursionError):
            return
        if profile and stream.info.is_trainer and -(1 << 63) <= profile.step < 1 << 63:
            health = self._health(stream)
            with self.intake.lock:
                health.observe_stacks(profile)
            self.intake.note(stream, profile, only_advances=True)

    def killed(self, stream: ReceivedStream) -> None:
        if stream.info.is_trainer and not self._health(stream).ended:
            self._end(stream, None)
            # The kill is found later, perhaps much later. The last heartbeat tells when it was.
            last_sign = [] if stream.alive_at is None else [Alive(time=stream.alive_at)]
            self.write(stream, *last_sign, Killed(time=max(stream.latest(), stream.alive_at or 0)))

    def _health(self, stream: ReceivedStream) -> StreamHealth:
        return self.intake.recovered(stream)[1]

    def _end(self, stream: ReceivedStream, goodbye: Goodbye | None) -> None:
        key, earlier = (stream.directory.name, stream.info.opened), Ending()
        if stream.info.is_trainer and (known := self._endings.get(key)):
            ended_stream, before_it, after_it = known
            # A stream ends twice only if its first end, with the alert, did not reach the files.
            earlier = before_it if ended_stream == stream.info.id else after_it
        health = self._health(stream)
        with self.intake.lock:
            ending = health.end(goodbye, self._last_minute(stream.info.id), earlier)
            if stream.info.is_trainer:
                remember(self._endings, key, (stream.info.id, earlier, ending))

    def _speaker(self, stream: ReceivedStream) -> ReceivedStream:
        """The stream whose health a record counts for. Workers come anew each epoch, and trainers last."""
        if stream.info.is_trainer:
            return stream
        others = (each for each in stream.directory.streams.values() if each.info.is_trainer)
        trainers = [each for each in others if self.intake.cursor(each) and not each.ended]
        speaker = max(trainers, key=lambda each: each.info.opened, default=stream)
        health, own = self._health(speaker), self._health(stream)
        with self.intake.lock:
            if speaker is not stream:
                health.take_over(own)
            elif stream.speakers_health:
                own.carry_on(stream.speakers_health)
        stream.speakers_health = None if speaker is stream else health
        return speaker
