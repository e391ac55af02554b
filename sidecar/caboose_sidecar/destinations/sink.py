"""What each kind of destination implements. Cursors, retries and threads are the follower's."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import NamedTuple

from caboose_sidecar.destinations import records
from caboose_sidecar.destinations.records import Record, Type
from caboose_sidecar.destinations.specs import Spec
from caboose_sidecar.destinations.tail import Piece


class Rejected(Exception):
    """The other side works, and will never take this record."""


class RetryLater(ConnectionError):
    """The other side has said how long to wait. Nothing is sent to it before then."""

    def __init__(self, message: str, seconds: float) -> None:
        super().__init__(message)
        self.seconds = seconds


class Setup(NamedTuple):
    spec: Spec
    logdir: str
    since: float  # when the destination was first used
    bookmark: int  # the sink's own, as it was last saved


class Sink(ABC):
    types: Collection[Type] = ("metrics", "text", "table", "config", "alert", "start", "end")
    bookmark = 0  # saved with the cursors

    def is_due(self, directory: str) -> bool:
        """False lets a directory's records gather while it is being written."""
        return True

    def piece_bytes(self, directory: str) -> int:
        return 256 << 10

    def records(self, piece: Piece, spec: Spec) -> list[Record]:
        return records.decode(piece, spec.level, self.types, spec.extras)

    @abstractmethod
    def send(self, record: Record) -> None: ...

    def flush(self) -> None:
        """The cursors are saved once this returns. If it raises, it is called again before any `send`."""
        return

    def rest(self) -> None:
        """Called about once a second while there is nothing to send."""
        return

    def close(self) -> None:
        return
