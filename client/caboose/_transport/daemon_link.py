"""The connection to one daemon, and the streams that use it. Only the sender's thread uses this."""

from __future__ import annotations

import time

from msgspec import DecodeError, json

from caboose._config.settings import Settings
from caboose._shared import places
from caboose._shared.connection import Connection, Context
from caboose._shared.guard import warn_once
from caboose._shared.protocol import Ack, GpuView
from caboose._transport.delivery import Delivery
from caboose._transport.launch import Launcher
from caboose._transport.stream import most_streams

_SILENCE_SECONDS = 3.0
_START_SECONDS = 10.0
_MESSAGES_AT_ONCE = 4


def address_of(settings: Settings) -> str:
    return settings.address or places.derived_address(settings.logdir)


class DaemonLink:
    def __init__(self, context: Context, settings: Settings) -> None:
        self.connection = Connection(context, address_of(settings))
        self.deliveries: dict[str, Delivery] = {}
        self._launcher = None if settings.address else Launcher(settings)
        self._silence_limit = _START_SECONDS if self._launcher else _SILENCE_SECONDS
        self._unanswered_since: float | None = None

    def admit(self, delivery: Delivery) -> None:
        if names := delivery.stream.info.parent_names:
            streams = (each.stream for each in self.deliveries.values())
            delivery.follows = {
                each.info.id: each.journal.end()[0] for each in streams if each.info.run in names
            }
        self.deliveries[delivery.stream.info.id] = delivery

    def exchange(self, gpus: GpuView) -> bool:
        """Take the replies that have come and send what is due. True if more is ready to send."""
        self._receive()
        self.deliveries = {key: each for key, each in self.deliveries.items() if not each.stream.is_over}
        self._warn_of_silence()
        self._leave_surplus_behind()
        more = False
        earlier: set[tuple[str, int]] = set()
        for delivery in self.deliveries.values():
            info = delivery.stream.info
            # TensorBoard goes by the order in the file, so a closed attempt gets there before the next.
            if (info.run, info.rank) not in earlier and not self._awaits_parent(delivery):
                more |= self._send(delivery, gpus)
            end, finished = delivery.stream.journal.end()
            if finished and delivery.received < end:
                earlier.add((info.run, info.rank))
        return more

    def _awaits_parent(self, delivery: Delivery) -> bool:
        """The daemon copies a fork's parent as it finds it."""
        follows = delivery.follows.items()
        return any(key in self.deliveries and self.deliveries[key].received < end for key, end in follows)

    def _leave_surplus_behind(self) -> None:
        """A sweep with no daemon closes one run after another."""
        if len(self.deliveries) > (most := most_streams()):
            streams = (each.stream for each in self.deliveries.values())
            closed = [each for each in streams if each.journal.end()[1] and not each.delivered]
            for stream in closed[:-most]:
                stream.leave_behind()
                if stream.left_behind:
                    del self.deliveries[stream.info.id]
                    warn_once(
                        "left behind", f"too many closed runs are undelivered; {stream.where_records_wait()}"
                    )

    def _receive(self) -> None:
        while (reply := self.connection.receive()) is not None:
            try:
                ack = json.decode(reply, type=Ack)
            except DecodeError:  # not a Caboose daemon, which counts as silence
                continue
            self._unanswered_since, self._silence_limit = None, _SILENCE_SECONDS
            if self._launcher:
                self._launcher.answered()
            if delivery := self.deliveries.get(ack.stream):
                delivery.acknowledge(ack)

    def _send(self, delivery: Delivery, gpus: GpuView) -> bool:
        for _ in range(_MESSAGES_AT_ONCE):
            if not self.connection.is_writable():
                self._unanswered_since = self._unanswered_since or time.monotonic()
                if self._launcher:
                    self._launcher.ensure_daemon()
                return False
            if (due := delivery.next_message(gpus)) is None:
                return False
            self._unanswered_since = self._unanswered_since or time.monotonic()
            self.connection.send(json.encode(due[0]), due[1])
        return True

    def _patience(self) -> float:
        """A fork's first answer follows the copy of its parent."""
        is_forking = any(each.stream.info.parent and not each.received for each in self.deliveries.values())
        return _START_SECONDS if is_forking else self._silence_limit

    def _warn_of_silence(self) -> None:
        address = self.connection.address
        if refusal := self.connection.refusal:
            warn_once(
                (address, refusal),
                f"cannot use the daemon at {address}: {refusal}. "
                "Training goes on, and records wait in the spool",
            )
        elif self._launcher and self._launcher.failure:
            warn_once(
                (address, "silent"),
                f"nothing is stored yet, as {self._launcher.failure}. Training goes on, "
                "and records wait in the spool for the next daemon or for `caboose sync`",
            )
        elif self._unanswered_since and time.monotonic() - self._unanswered_since > self._patience():
            warn_once(
                (address, "silent"),
                f"no answer from a daemon at {address}; training goes on, and records wait in the spool",
            )
