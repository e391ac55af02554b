"""Keeping an attempt's events out of TensorBoard where a later attempt got to the directory first.

TensorBoard goes by the order in the files, so it would take them for a restart and cut the later curve.
"""

from __future__ import annotations

from typing import Any

from tensorboard.compat.proto.event_pb2 import Event

from caboose_sidecar.events import event_metadata, framing, hidden_events
from caboose_sidecar.logdir.clocks import Offsets
from caboose_sidecar.logdir.contents import Contents, FoundOpening
from caboose_sidecar.logdir.writer import DirectoryWatch


class Screen:
    """For one `init` in one directory. Nearly always it has no successor, and its events pass unread."""

    def __init__(self, contents: Contents, opened: int, offsets: Offsets) -> None:
        self.outdated = False  # this daemon has written for a later attempt since the last look
        self.started = opened / 1e9 + offsets.order
        self.offsets = offsets
        self.has_inherited = False
        self._opened = opened
        self._contents = contents
        self._watch = DirectoryWatch(contents.path)
        self._overtaken_by: set[int] = set()
        self._beside: set[int] = set()  # later attempts that have proved to be evaluations or the like

    @property
    def overtaken(self) -> bool:
        return bool(self._overtaken_by)

    def is_late(self) -> bool:
        if self._watch.may_have_changed() or self.outdated or self._rivals():
            self._contents.look_for_later(self._opened, self.started, thoroughly=self.outdated)
            self.outdated = False
        return bool(self._rivals())

    def _rivals(self) -> dict[int, FoundOpening]:
        return {
            opened: each
            for opened, each in self._contents.later_than(self.started).items()
            if each.has_trainer and (each.resume_step is not None or opened not in self._beside)
        }

    def screened(self, events: bytes | memoryview) -> bytes | memoryview:
        if not self.is_late():
            return events
        rivals = self._rivals()
        return b"".join(
            framing.frame(hidden_events.hide(payload) if self._must_hide(payload, rivals) else payload)
            for payload in framing.payloads_of(bytes(events))
        )

    def _must_hide(self, payload: bytes, rivals: dict[int, FoundOpening]) -> bool:
        event = Event.FromString(payload)
        if event.WhichOneof("what") is None:
            return False
        if late_for := [opened for opened, rival in rivals.items() if self._harms(event, opened, rival)]:
            if not event.HasField("session_log"):
                self._overtaken_by.update(late_for)
            return True
        metadata = event_metadata.metadata_of(payload)
        if metadata and metadata.has_scalars and not metadata.flags & event_metadata.HARDWARE:
            # Its records are delivered up to the other's start, none of them was in the way, and it logs on.
            self._beside.update(
                opened
                for opened, rival in rivals.items()
                if rival.resume_step is None
                and event.wall_time + self.offsets.order >= rival.started
                and opened not in self._overtaken_by
            )
        return False

    def _harms(self, event: Any, opened: int, rival: FoundOpening) -> bool:
        if event.HasField("session_log"):  # a START drops all tags from its step on
            if rival.resume_step is not None:
                return True
            return any(step >= event.step for step in rival.highest_steps.values())
        shared = [
            rival.highest_steps[each.tag] for each in event.summary.value if each.tag in rival.highest_steps
        ]
        if rival.resume_step is not None:
            return bool(shared) or event.step > rival.resume_step
        if not shared:
            return False
        # With no `resume_step` the other may be an evaluation, which must not hide what this one logs next.
        return bool(
            event.wall_time + self.offsets.order < rival.started
            or (opened in self._overtaken_by and event.step <= max(shared))
        )
