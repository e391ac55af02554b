"""The spool from outside: other processes' journals, alive or dead."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil
from msgspec import DecodeError, json

from caboose import _spool
from caboose._places import pid_space
from caboose._protocol import StreamInfo, Versioned
from caboose._spool import SEGMENT_HEADER, SEGMENT_MAGIC, Description
from caboose_sidecar.ingest.frames import spans
from caboose_sidecar.store.layout import is_run_name

_ABANDONED_SECONDS = 3600


def check(info: StreamInfo) -> None:
    """Raises ValueError for what no client sends, such as a path out of the log directory."""
    if not is_run_name(info.run):
        raise ValueError(f"{info.run[:200]!r} cannot name a run")
    if not (
        re.fullmatch("[0-9a-f]{16}", info.id) and 0 <= info.rank < 1 << 62 and 0 < info.attempt < 1 << 63
    ):
        raise ValueError("the stream's id, rank or attempt is out of range")


@dataclass(frozen=True)
class SpooledJournal:
    path: Path
    info: StreamInfo
    named_logdir: str  # the one that the client had, which counts only if it had no address
    address: str | None

    @property
    def alive(self) -> bool:
        if (lock := self.path / "lock").exists():
            return _spool.is_locked(str(lock))
        # Someone deleted the lock alone. Adopting a journal that is still written to would lose the rest.
        return self.path.exists() and self.info.pid_space == pid_space() and psutil.pid_exists(self.info.pid)

    @property
    def logdir(self) -> str | None:
        """Where its records belong. None while no daemon at its address has answered."""
        if self.address is None:
            return self.named_logdir
        try:
            return os.fsdecode((self.path / "logdir").read_bytes())
        except OSError:
            return None

    def dropped(self) -> dict[str, int]:
        return _spool.dropped_by_reason(
            (self.path / "dropped").read_bytes().ljust(_spool.DROPPED.size, b"\0")
        )

    def ranges(self) -> Iterator[tuple[int, bytes]]:
        """Each segment's offset and frames, in order. Only for a journal whose owner is gone."""
        segments = []
        for path in self.path.glob("*.segment"):
            with path.open("rb") as file:
                magic, base = SEGMENT_HEADER.unpack(file.read(SEGMENT_HEADER.size).ljust(SEGMENT_HEADER.size))
            if magic == SEGMENT_MAGIC:  # else a spare
                segments.append((base, path))
        for base, path in sorted(segments):
            data = path.read_bytes()[SEGMENT_HEADER.size :]
            # After the last whole frame come zeros, and perhaps half a frame whose call never returned.
            written = data[: len(data.rstrip(b"\0")) + 4]
            if end := max((end for _, end, whole in spans(written) if whole), default=0):
                yield base, data[:end]

    def delete(self) -> None:
        _spool.delete_stream(str(self.path))


class Spool:
    def __init__(self, path: str) -> None:
        self.path = Path(path)
        self.refused: dict[str, str] = {}  # journals that are left alone, and why
        self._read: dict[str, SpooledJournal] = {}

    def journals(self) -> list[SpooledJournal]:
        """The oldest attempt first."""
        try:
            names = set(os.listdir(self.path))
        except OSError:
            names = set()
        self._read = {name: each for name, each in self._read.items() if name in names}
        self.refused = {name: why for name, why in self.refused.items() if name in names}
        for name in names - self._read.keys() - self.refused.keys():
            if re.fullmatch(r"\.[0-9a-f]{16}", name):
                self._clear_if_abandoned(self.path / name)
            elif re.fullmatch("[0-9a-f]{16}", name):
                self._describe(name)
        return sorted(self._read.values(), key=lambda journal: journal.info.attempt)

    def _describe(self, name: str) -> None:
        path = self.path / name
        try:
            text = (path / "stream.json").read_bytes()
            if (version := json.decode(text, type=Versioned).version) > _spool.VERSION:
                raise ValueError(f"it has format {version}, and this Caboose reads up to {_spool.VERSION}")
            found = json.decode(text, type=Description)
            check(found.stream)
        except OSError:  # just delivered, or another user's
            return
        except (ValueError, DecodeError) as error:
            self.refused = {**self.refused, name: f"the journal {path} is left alone: {error}"}
            return
        address = os.fsdecode(found.address) if found.address else None
        self._read[name] = SpooledJournal(path, found.stream, os.fsdecode(found.logdir), address)

    @staticmethod
    def _clear_if_abandoned(path: Path) -> None:
        """Its process died while making or deleting it."""
        with contextlib.suppress(OSError):
            if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(path)
