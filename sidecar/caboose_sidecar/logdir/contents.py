"""Which `init`s and streams have written to a directory, on this host or another, with no index.

Each byte is read once at most, however many streams ask.
"""

from __future__ import annotations

import contextlib
import math
import os
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import BinaryIO

from google.protobuf.message import DecodeError as ProtobufError
from tensorboard.compat.proto.event_pb2 import Event

from caboose._shared.records import Hello, Role
from caboose_sidecar.events import event_metadata, framing, hidden_events
from caboose_sidecar.events.event_metadata import EventMetadata, Origin
from caboose_sidecar.events.notes import Episodes
from caboose_sidecar.events.start_over import BEFORE_ALL_STEPS
from caboose_sidecar.logdir import layout, recovery

_STRIDE = 1 << 20
_TAIL_BYTES = 16 << 10
_OVERLAP = event_metadata.FIELD_BYTES + framing.FOOTER_BYTES  # metadata can straddle the end of a read
_CLOCKS_APART_SECONDS = 3600  # those of the file server and of a trainer whose offset is not known
_RECENT_FILES = 4
_METADATA = re.compile(
    re.escape(event_metadata.METADATA_KEY)
    + rb".{8}(?P<origin>.{16})(?P<shape>.{8}).{9}(?P<version>.)"
    + event_metadata.MAGIC,
    re.DOTALL,
)
_ORIGIN = struct.Struct("<Qq")


@dataclass
class FoundOpening:
    """One `init` of the directory's rank."""

    started: float  # by the directory's clock
    has_trainer: bool = False
    resume_step: int | None = None  # before all steps, if it starts over
    highest_steps: dict[str, int] = field(default_factory=dict)  # by tag, as TensorBoard has them


@dataclass
class _File:
    read_to: int = 0
    glanced_to: int = 0
    latest_start: float = -math.inf  # among the `init`s that glances at its end have shown


class Contents:
    def __init__(self, path: str) -> None:
        self.path = path
        self._files: dict[str, _File] = {}
        self._openings: dict[int, FoundOpening] = {}
        self._streams: set[int] = set()
        self._has_searched_in_vain = False

    def stored_offset(self, origin: Origin) -> int:
        """The stream's cursor. The search for a stream that is not there reads every file."""
        if self._has_searched_in_vain:
            for entry in layout.event_files(self.path):
                with contextlib.suppress(FileNotFoundError):
                    self._read_on(entry)
            if origin.stream not in self._streams:
                return 0
        offset = recovery.stored_offset(self.path, origin)
        self._has_searched_in_vain |= not offset
        return offset

    def last_notes(self) -> dict[int, Episodes]:
        """By `opened`, of those that wrote last to the newest files."""
        notes: dict[int, Episodes] = {}
        for entry in self._own_files()[-_RECENT_FILES:]:
            with contextlib.suppress(FileNotFoundError, PermissionError), open(entry.path, "rb", 0) as file:
                ends = {each["origin"]: end for end, each in _tail(file, 0, entry.stat().st_size)}
                for origin, end in ends.items():
                    stream, opened = _ORIGIN.unpack(origin)
                    if note := recovery.episodes_near(file, end, stream, opened):
                        notes[opened] = note
        return notes

    def look_for_later(self, opened: int, started: float, thoroughly: bool) -> None:
        """Unless `thoroughly`, a file whose end shows no trace of a later `init` is taken to have none."""
        self._openings.setdefault(opened, FoundOpening(started))
        for entry in self._own_files():
            with contextlib.suppress(FileNotFoundError, PermissionError):
                is_recent = entry.stat().st_mtime > started - _CLOCKS_APART_SECONDS
                if is_recent and self._glance(entry, thoroughly) > started:
                    self._read_on(entry)

    def note_start_over(self, opened: int) -> None:
        if found := self._openings.get(opened):
            found.has_trainer, found.resume_step = True, BEFORE_ALL_STEPS

    def later_than(self, started: float) -> dict[int, FoundOpening]:
        return {opened: each for opened, each in self._openings.items() if each.started > started}

    def _own_files(self) -> list[os.DirEntry[str]]:
        return [entry for entry in layout.event_files(self.path) if layout.is_caboose_file(entry.name)]

    def _state(self, entry: os.DirEntry[str]) -> _File:
        state = self._files.get(entry.name)
        if state is None or entry.stat().st_size < max(state.read_to, state.glanced_to):
            state = self._files[entry.name] = _File()
        return state

    def _glance(self, entry: os.DirEntry[str], thoroughly: bool) -> float:
        """The latest start of an `init` in the file, as far as its end tells."""
        state, size = self._state(entry), entry.stat().st_size
        if size > state.glanced_to:
            start, state.glanced_to = max(state.glanced_to - _OVERLAP, 0), size
            with open(entry.path, "rb", 0) as file:
                last = list(_tail(file, start, size))
                hides = any(hidden_events.is_hidden(each["version"][0]) for _, each in last)
                if thoroughly or hides or (not last and size - start > _TAIL_BYTES):
                    return math.inf
                for end, each in last:
                    found = self._opening(file, end, *_ORIGIN.unpack(each["origin"]))
                    state.latest_start = max(state.latest_start, found.started)
        return state.latest_start

    def _opening(self, file: BinaryIO, end: int, stream: int, opened: int) -> FoundOpening:
        if opened not in self._openings:
            note = recovery.episodes_near(file, end, stream, opened)
            self._openings[opened] = FoundOpening(opened / 1e9 + (note.order_offset if note else 0.0))
        return self._openings[opened]

    def _read_on(self, entry: os.DirEntry[str]) -> None:
        state, size = self._state(entry), entry.stat().st_size
        if size == state.read_to:
            return
        with open(entry.path, "rb", 0) as file:
            for position in range(max(state.read_to - _OVERLAP, 0), size, _STRIDE):
                data = os.pread(file.fileno(), _STRIDE + _OVERLAP, position)
                # Of scalars with the same tags, the last tells all that is needed.
                distinct = {
                    each.group("origin", "shape") if each["shape"][0] & 1 else each.end(): each
                    for each in _METADATA.finditer(data)
                }
                for each in distinct.values():
                    stream, opened = _ORIGIN.unpack(each["origin"])
                    self._streams.add(stream)
                    if event := recovery.event_ending_at(file, end := position + each.end()):
                        _take(self._opening(file, end, stream, opened), *event)
        state.read_to = size


def _tail(file: BinaryIO, start: int, end: int) -> Iterator[tuple[int, re.Match[bytes]]]:
    """The metadata in the last bytes of that range, each with the place where it ends."""
    start = max(start, end - _TAIL_BYTES)
    for each in _METADATA.finditer(os.pread(file.fileno(), end - start, start)):
        yield start + each.end(), each


def _take(found: FoundOpening, metadata: EventMetadata, payload: bytes) -> None:
    found.has_trainer |= metadata.role is Role.TRAINER
    with contextlib.suppress(ProtobufError, UnicodeDecodeError):
        event = Event.FromString(payload)
        for value in event.summary.value:
            found.highest_steps[value.tag] = max(found.highest_steps.get(value.tag, event.step), event.step)
    hello = recovery.record_of(metadata, payload)
    if isinstance(hello, Hello) and found.resume_step is None:
        starts_over = hello.resume is False or metadata.role is Role.INHERITED
        found.resume_step = BEFORE_ALL_STEPS if starts_over else hello.resume_step
