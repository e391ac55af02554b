"""The spool from outside: other processes' journals, alive or dead."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from msgspec import DecodeError, json

from caboose._shared import spool
from caboose._shared.limits import Reason
from caboose._shared.places import is_local, pid_space
from caboose._shared.posix_support import pid_exists
from caboose._shared.protocol import StreamInfo, Versioned
from caboose._shared.records import FORMAT
from caboose._shared.spool import Description
from caboose_sidecar.logdir.layout import is_run_name
from caboose_sidecar.spool.segments import TORN_BYTES, SpooledSegments

_ABANDONED_SECONDS = 3600
_MOST_DROPS = 1 << 48  # more than any process lives to count


def check(info: StreamInfo) -> None:
    """Raises ValueError for what no client sends, such as a path out of the log directory."""
    if not is_run_name(info.run):
        raise ValueError(f"{info.run[:200]!r} cannot name a run")
    if not (re.fullmatch("[0-9a-f]{16}", info.id) and 0 <= info.rank < 1 << 62 and 0 < info.opened < 1 << 63):
        raise ValueError("the stream's id, rank or attempt is out of range")
    if not 0 <= info.pid < 1 << 31:
        raise ValueError("the stream's pid is out of range")
    if parent := info.parent:
        is_named = is_run_name(parent.run) or _is_path(parent.run.encode())
        if not (is_named and 0 <= parent.step < 1 << 63):
            raise ValueError("the stream's parent is no run's name and step")


def _is_path(path: bytes) -> bool:
    return path.startswith(b"/") and b"\0" not in path


@dataclass(frozen=True)
class SpooledJournal:
    path: Path
    info: StreamInfo
    named_logdir: str  # the one that the client had, which counts only if it had no address
    address: str | None
    format: int

    @cached_property
    def order(self) -> tuple[int, bool]:
        """The oldest attempt is delivered first, and of its journals the one that has its hello."""
        return self.info.opened, not self.info.is_trainer

    @property
    def alive(self) -> bool:
        if (lock := self.path / "lock").exists():
            return spool.is_locked(str(lock))
        # Someone deleted the lock alone. Adopting a journal that is still written to would lose the rest.
        return self.path.exists() and self.info.pid_space == pid_space() and pid_exists(self.info.pid)

    @property
    def logdir(self) -> str | None:
        """Where its records belong. None while no daemon at its address has answered."""
        if self.address is None:
            return self.named_logdir
        try:
            noted = (self.path / "logdir").read_bytes()
        except OSError:
            return None
        return os.fsdecode(noted) if _is_path(noted) else None

    def is_for(self, logdir: str, address: str | None) -> bool:
        """Whether it belongs to this host's daemon with those settings."""
        if address and self.address in (address, address.replace("//0.0.0.0:", "//127.0.0.1:")):
            return True
        if self.address is None or is_local(self.address):
            return self.logdir == logdir
        # Another host's log directory need not be the one of that name here. But a daemon that listens on
        # all interfaces is also reached by this host's name.
        same_port = address is not None and address.rpartition(":")[2] == self.address.rpartition(":")[2]
        return same_port and self.logdir == logdir

    @cached_property
    def _segments(self) -> SpooledSegments:
        return SpooledSegments(self.path)

    def dropped(self) -> dict[str, int]:
        """Its owner's counts, and the damage that `ranges` does not show. Only once the owner is gone."""
        try:
            counters = (self.path / "dropped").read_bytes()
        except FileNotFoundError:
            if not self.path.exists():
                raise
            counters = b""
        counts = spool.DROPPED.unpack_from(counters.ljust(spool.DROPPED.size, b"\0"))
        damaged = len(counters) != spool.DROPPED.size or max(counts) >= _MOST_DROPS
        damaged |= any(counts[len(Reason) :])
        counts = tuple(count if count < _MOST_DROPS else 0 for count in counts)
        totals = {
            **spool.dropped_by_reason(spool.DROPPED.pack(*counts)),
            "damaged_files": self._segments.damaged_headers + damaged,
            TORN_BYTES: self._segments.torn_bytes,
        }
        return {reason: count for reason, count in totals.items() if count}

    def ranges(self) -> Iterator[tuple[int, bytes]]:
        """Each segment's offset and frames, in order. Only once the owner is gone."""
        try:
            yield from self._segments.ranges()
        except OSError:
            vars(self).pop("_segments", None)  # the next try looks afresh
            raise

    def delete(self) -> None:
        spool.delete_stream(str(self.path))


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
        return sorted(self._read.values(), key=lambda journal: journal.order)

    def _describe(self, name: str) -> None:
        path = self.path / name
        try:
            text = (path / "stream.json").read_bytes()
            if (version := json.decode(text, type=Versioned).version) > FORMAT:
                raise ValueError(f"it has format {version}, and this Caboose reads up to {FORMAT}")
            found = json.decode(text, type=Description)
            check(found.stream)
            if found.stream.id != name or not _is_path(found.logdir) or b"\0" in (found.address or b""):
                raise ValueError("its stream.json is damaged")
        except FileNotFoundError:
            if path.exists():
                self._refuse(name, "it has no stream.json")
            return
        except OSError:  # another user's
            return
        except (ValueError, DecodeError, RecursionError) as error:
            self._refuse(name, error)
            return
        address = os.fsdecode(found.address) if found.address else None
        self._read[name] = SpooledJournal(path, found.stream, os.fsdecode(found.logdir), address, version)

    def _refuse(self, name: str, why: object) -> None:
        self.refused = {**self.refused, name: f"the journal {self.path / name} is left alone: {why}"}

    @staticmethod
    def _clear_if_abandoned(path: Path) -> None:
        """Its process died while making or deleting it."""
        with contextlib.suppress(OSError):
            if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(path)
