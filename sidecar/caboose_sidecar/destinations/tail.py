"""Reading what lies beyond a destination's cursors, in the event files that this host wrote."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import struct
import threading
from collections.abc import Iterable
from typing import BinaryIO, NamedTuple

from caboose._shared.places import ROOT_RUN
from caboose_sidecar.destinations.cursors import Cursors
from caboose_sidecar.destinations.renames import Renames
from caboose_sidecar.events import framing
from caboose_sidecar.logdir import layout
from caboose_sidecar.logdir.moves import Move

_FIRST_EVENTS_TIME = struct.Struct(f"<{framing.HEADER_BYTES + 1}xd")
_NAME_WITHOUT_HOST = re.compile(r".*\.caboose-[0-9]{9}", re.DOTALL)


class EventFile(NamedTuple):
    directory: str
    name: str
    born: float  # a run that is deleted and made again can reuse a name, an inode and a size, but not this
    size: int
    first_directory: str = ""  # where it was written, which counts even after `caboose mv`

    @property
    def id(self) -> str:
        identity = os.fsencode(f"{self.first_directory or self.directory}/{self.name}/{self.born!r}")
        return hashlib.blake2b(identity, digest_size=8).hexdigest()


class Piece(NamedTuple):
    """Whole records from one stretch of a file."""

    file: EventFile
    start: int
    end: int
    payloads: list[bytes]
    ends: list[int]  # the position after each
    damaged_bytes: int


def _born(file: BinaryIO) -> float:
    head = os.pread(file.fileno(), _FIRST_EVENTS_TIME.size, 0)
    return float(_FIRST_EVENTS_TIME.unpack(head)[0]) if len(head) == _FIRST_EVENTS_TIME.size else 0.0


def _described(logdir: str, directory: str, name: str, renames: Renames) -> EventFile:
    with open(os.path.join(logdir, directory, name), "rb", buffering=0) as file:
        place = directory, name, _born(file)
        return EventFile(*place, os.fstat(file.fileno()).st_size, renames.first_directory(place))


def first_file(logdir: str, directory: str, renames: Renames) -> EventFile | None:
    """Whoever wrote it."""
    for entry in layout.event_files(os.path.join(logdir, directory)):
        with contextlib.suppress(FileNotFoundError):
            return _described(logdir, directory, entry.name, renames)
    return None


def note_moves(logdir: str, moves: Iterable[Move]) -> None:
    """Before they are made, so that the files keep their cursors."""
    renames, places = Renames(logdir), []
    for source, target in moves:
        directory, name = os.path.split(source)
        file = _described(logdir, directory or ROOT_RUN, name, renames)
        places.append(((os.path.dirname(target), name, file.born), file.first_directory))
    renames.add(places)


def _ends(file: BinaryIO, start: int, block: framing.Block) -> list[int]:
    data = os.pread(file.fileno(), block.end - start, start) if block.damaged_bytes else None
    ends, at = [], 0
    for payload in block.payloads:
        at = at if data is None else data.find(framing.frame(payload), at)
        at += framing.HEADER_BYTES + len(payload) + framing.FOOTER_BYTES
        ends.append(start + at)
    return ends


class Tail:
    def __init__(self, logdir: str, cursors: Cursors) -> None:
        self._logdir = logdir
        self._cursors = cursors
        self._renames = Renames(logdir)
        self._host = layout.host_name()
        self._own_name = re.compile(rf"events\.out\.tfevents\.\d+\.{re.escape(self._host)}\.\d+\.caboose")
        self._looking = threading.Lock()
        self._seen: dict[str, tuple[tuple[int, int, int], EventFile | None]] = {}
        self._torn: dict[str, int] = {}  # the sizes at which files ended in an unfinished record

    def unread(self, directory: str) -> list[EventFile]:
        """In TensorBoard's order. For any thread."""
        files = []
        with self._looking:
            for entry in layout.event_files(os.path.join(self._logdir, directory)):
                with contextlib.suppress(FileNotFoundError):
                    file = self._if_ours(directory, entry)
                    if file and self._cursors.position(file.id) < file.size != self._torn.get(file.id):
                        files.append(file)
        return files

    def read(self, file: EventFile, size: int) -> Piece | None:
        """None if there is no whole record to be had from it."""
        start = self._cursors.position(file.id)
        path = os.path.join(self._logdir, file.directory, file.name)
        with contextlib.suppress(FileNotFoundError), open(path, "rb", buffering=0) as opened:
            if _born(opened) != file.born:
                return None
            if (block := framing.read_block(opened, start, size)).end > start:
                ends = _ends(opened, start, block)
                return Piece(file, start, block.end, block.payloads, ends, block.damaged_bytes)
            self._torn[file.id] = file.size
        return None

    def _if_ours(self, directory: str, entry: os.DirEntry[str]) -> EventFile | None:
        named = self._own_name.fullmatch(entry.name)
        if not (named or _NAME_WITHOUT_HOST.fullmatch(entry.name)):
            return None
        stat = entry.stat()
        signature = stat.st_ino, stat.st_size, stat.st_mtime_ns
        if entry.path not in self._seen or self._seen[entry.path][0] != signature:
            file = _described(self._logdir, directory, entry.name, self._renames)
            self._seen[entry.path] = signature, file if named or self._claim(file) else None
        return self._seen[entry.path][1]

    def _claim(self, file: EventFile) -> bool:
        """A name that had to sort after another logger's names no host. The first host to ask takes it."""
        self._cursors.directory.mkdir(parents=True, exist_ok=True)
        claim = self._cursors.directory / f"{file.id}.claim"
        with contextlib.suppress(FileExistsError), claim.open("x") as new:
            new.write(self._host)
        return claim.read_text() in (self._host, "")  # left empty by a crash: better twice than never
