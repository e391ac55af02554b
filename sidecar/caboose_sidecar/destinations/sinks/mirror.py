"""`s3://`, `gs://` and `az://`: a copy of the event files in an object store.

An object cannot be appended to, so each file becomes a series of parts, each of whole records and sent
once. A part's name is its file's, the file's birth and the part's offset: parts sort in TensorBoard's
order, and one that is sent again after a crash replaces itself.
"""

from __future__ import annotations

import posixpath
import time
from collections import Counter

import obstore
from obstore.store import from_url

from caboose._shared.records import Level
from caboose_sidecar.destinations.records import Record, passes
from caboose_sidecar.destinations.sink import Setup, Sink
from caboose_sidecar.destinations.specs import Spec
from caboose_sidecar.destinations.tail import Piece
from caboose_sidecar.events import framing
from caboose_sidecar.events.event_metadata import metadata_of

_PART_BYTES = 4 << 20
# Each part of a live run waits longer than the last: a new run shows soon, and a long one has few objects.
_PAUSE_GROWTH_SECONDS = 2.0
_LONGEST_PAUSE_SECONDS = 300.0


class Mirror(Sink):
    def __init__(self, setup: Setup) -> None:
        # The follower does the retrying, where the status shows it.
        self._store = from_url(f"{setup.spec.kind}:{setup.spec.target}", retry_config={"max_retries": 0})
        self._parts: Counter[str] = Counter()
        self._due: dict[str, float] = {}
        self._unconfirmed_bytes: dict[str, int] = {}

    def is_due(self, directory: str) -> bool:
        return time.monotonic() >= self._due.get(directory, 0.0)

    def piece_bytes(self, directory: str) -> int:
        """A put that timed out can still land, after its retry. So the retry has the same bytes."""
        return self._unconfirmed_bytes.get(directory, _PART_BYTES)

    def records(self, piece: Piece, spec: Spec) -> list[Record]:
        kept = piece.payloads
        if spec.level < Level.BATCH:
            kept = [
                payload
                for payload in kept
                if (metadata := metadata_of(payload)) is None or passes(metadata, spec.level)
            ]
        fields = {"start": piece.start, "data": b"".join(map(framing.frame, kept))}
        return [Record(piece.file, piece.end, "part", piece.file.born, None, fields)] if kept else []

    def send(self, record: Record) -> None:
        file, start = record.file, record.fields["start"]
        name = f"{file.directory}/{file.name}.{file.born * 1e6:017.0f}.{start:015}"
        self._unconfirmed_bytes[file.directory] = record.end - start
        obstore.put(self._store, posixpath.normpath(name), record.fields["data"], use_multipart=False)
        del self._unconfirmed_bytes[file.directory]
        if record.end >= file.size:
            self._parts[file.directory] += 1
            pause = min(self._parts[file.directory] * _PAUSE_GROWTH_SECONDS, _LONGEST_PAUSE_SECONDS)
            self._due[file.directory] = time.monotonic() + pause
