"""Collects a command's output as lines without secrets. Adding to it never waits for the storing."""

from __future__ import annotations

import os
import threading
import time
from collections import defaultdict, deque
from typing import NamedTuple

from caboose._shared.redaction import REDACTED, redact_by_form, secrets_in
from caboose._wrapper.screen import Screen

BACKLOG_BYTES = 32 << 20
END_BYTES = 1 << 20  # what is kept of the end of a flood
PORTION_BYTES = 1 << 20  # what one call of `take` deals with
_PIECE_CHARACTERS = 64 << 10
_SHORTEST_SECRET = 4  # masking a shorter one would spoil every number, and tell what it is


class Piece(NamedTuple):
    """Whole lines, or the mark that stands for some that are left out."""

    text: str
    time: float
    left_out: int = 0

    @classmethod
    def gap(cls, lines: int, time: float) -> Piece:
        return cls(f"[caboose: {lines:,} line{'s' * (lines != 1)} left out here]", time, lines)


class _Flood:
    """The end of what one stream has printed since the backlog was full."""

    def __init__(self) -> None:
        self.end = bytearray()
        self.has_gap = False
        self.left_out = 0  # line ends

    def add(self, data: bytes | bytearray) -> None:
        self.end += data
        if (excess := len(self.end) - END_BYTES) > 0:
            self.has_gap = True
            self.left_out += self.end.count(b"\n", 0, excess)
            del self.end[:excess]

    def add_before(self, data: bytes) -> None:
        if self.has_gap:
            self.left_out += data.count(b"\n")
        else:
            later, self.end = self.end, bytearray(data)
            self.add(later)


class ConsoleLines:
    def __init__(self, command: list[str]) -> None:
        secrets = secrets_in(command) | secrets_in([f"{name}={value}" for name, value in os.environ.items()])
        lines = {line.strip() for secret in secrets for line in secret.splitlines()}
        self._secrets = sorted(
            (each for each in lines if len(each) >= _SHORTEST_SECRET), key=len, reverse=True
        )
        self._screens: defaultdict[int, Screen] = defaultdict(Screen)
        self._lock = threading.Lock()  # for the fields below
        self._backlog: deque[tuple[int, bytes]] = deque()
        self._backlog_bytes = 0
        self._floods: defaultdict[int, _Flood] = defaultdict(_Flood)  # these come after the backlog
        self._fresh_bytes = 0

    @property
    def has_backlog(self) -> bool:
        return bool(self._backlog)

    def add(self, descriptor: int, data: bytes) -> None:
        with self._lock:
            self._fresh_bytes += len(data)
            if self._floods or self._backlog_bytes >= BACKLOG_BYTES:
                self._floods[descriptor].add(data)
            else:
                self._backlog.append((descriptor, data))
                self._backlog_bytes += len(data)

    def _next_portion(self, is_end: bool) -> tuple[list[tuple[int, bytes]], dict[int, _Flood]]:
        """With the floods, once the backlog is done and the command has slowed down, or else at the end."""
        portion: list[tuple[int, bytes]] = []
        with self._lock:
            floor = self._backlog_bytes - PORTION_BYTES
            while self._backlog and self._backlog_bytes > floor:
                portion.append(self._backlog.popleft())
                self._backlog_bytes -= len(portion[-1][1])
            is_calm, self._fresh_bytes = self._fresh_bytes < PORTION_BYTES, 0
            if not is_end and (self._backlog or not is_calm):
                return portion, {}
            while self._backlog:  # no time is left for it
                descriptor, data = self._backlog.pop()
                self._floods[descriptor].add_before(data)
            floods, self._floods = self._floods, defaultdict(_Flood)
        return portion, floods

    def take(self, is_end: bool) -> list[Piece]:
        portion, floods = self._next_portion(is_end)
        lines: list[str] = []
        for number, (descriptor, data) in enumerate(portion, 1):
            self._screens[descriptor].feed(data)
            # The lines of two streams keep their order. One stream's are left for a bar to come back to.
            if number == len(portion) or portion[number][0] != descriptor:
                lines += self._screens[descriptor].take()
        pieces = []
        for descriptor, flood in sorted(floods.items()):
            end = bytes(flood.end)
            if flood.has_gap:  # the lines that its two edges cut are left out too
                lines += self._screens.pop(descriptor, Screen()).whole_lines()
                edge = end.splitlines(keepends=True)[0]
                end = end.removeprefix(edge)
                left_out = max(flood.left_out + (not edge.endswith(b"\r")), 1)
                pieces += [*self._pieces(lines), Piece.gap(left_out, time.time())]
                lines = []
            self._screens[descriptor].feed(end)
            lines += self._screens[descriptor].take()
        for screen in self._screens.values():
            lines += screen.take(is_end)
        return pieces + self._pieces(lines)

    def unfinished(self) -> str:
        """What `take` has held back, such as a progress bar. It may stop in the middle of a secret."""
        texts = []
        for screen in self._screens.values():
            text = self._masked("\n".join(screen.unfinished()))
            begun = (
                secret[:size] for secret in self._secrets for size in range(_SHORTEST_SECRET, len(secret))
            )
            if text and (start := max(filter(text.endswith, begun), key=len, default="")):
                text = text.removesuffix(start) + REDACTED
            texts.append(text)
        return "\n".join(filter(None, texts))

    def _masked(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, REDACTED)
        return redact_by_form(text)

    def _pieces(self, lines: list[str]) -> list[Piece]:
        text, start, pieces = self._masked("\n".join(lines)), 0, []
        while lines and start <= len(text):
            end = found if (found := text.find("\n", start + _PIECE_CHARACTERS)) >= 0 else len(text)
            pieces.append(Piece(text[start:end], time.time()))
            start = end + 1
        return pieces
