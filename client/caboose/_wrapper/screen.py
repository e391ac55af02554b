"""Turns what a command prints into the lines that a terminal would be left with.

pyte would do this 7 to 40 times as slowly, break lines at its width, and lose the text after some emoji.
"""

from __future__ import annotations

import codecs
import re
import time

_ESCAPED = r"\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|[()][0-~]|[0-Z\\^-~]"
# It begins with one set of characters, which `re` finds quickly.
_CONTROL = re.compile(rf"([\x00-\x08\x0b-\x1f\x7f](?:(?<=\x1b)(?:{_ESCAPED}))?)")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_UNFINISHED = re.compile(r"\x1b(\[[0-?]{0,40}|\][^\x07\x1b\n]{0,400}|[()])?\Z")
_HIDE_CURSOR, _SHOW_CURSOR = "\x1b[?25l", "\x1b[?25h"
_LONGEST_LINE = 64 << 10
_MOST_REDRAWN_LINES = 200
_REDRAW_SECONDS = 5.0  # a display that has been still for this long is taken to be finished


class Screen:
    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._unfinished = ""
        self._lines = [""]
        self._row = self._column = 0
        # The lines above the cursor that a display of several bars may come back to.
        self._redrawn_lines, self._redrawn_at = 0, 0.0
        self._first_frame = False  # a display has hidden the cursor, and has not yet shown how tall it is

    def feed(self, data: bytes) -> None:
        text = self._unfinished + self._decoder.decode(data)
        end = cut.start() if (cut := _UNFINISHED.search(text, max(len(text) - 500, 0))) else len(text)
        text, self._unfinished = text[:end], text[end:]
        for number, part in enumerate(_CONTROL.split(_COLOUR.sub("", text).replace("\r\n", "\n"))):
            if number % 2:
                self._obey(part)
            elif part:
                self._write_lines(part)

    def _write_lines(self, text: str) -> None:
        below = len(self._lines) - 1 - self._row
        first, *others = text.split("\n", below + 1)
        self._write(first)
        for line in others[:below]:
            self._obey("\n")
            self._write(line)
        for new in others[below:]:
            # For the sake of floods, the lines that the cursor cannot come back to stay together as one.
            self._lines += new.rsplit("\n", -1 if " \n" in new else _MOST_REDRAWN_LINES + 1)
            self._row, self._column = len(self._lines) - 1, len(self._lines[-1])

    def _write(self, text: str) -> None:
        if not text:
            return
        line, end = self._lines[self._row], self._column + len(text)
        self._lines[self._row] = line[: self._column].ljust(self._column) + text + line[end:]
        self._column = end
        if end > _LONGEST_LINE:
            self._obey("\n")

    def _obey(self, control: str) -> None:
        command = control[-1] if control.startswith("\x1b[") else control
        argument = control[2:-1][:4]
        count = max(int(argument), 1) if argument.isdecimal() else 1
        if control in (_HIDE_CURSOR, _SHOW_CURSOR):
            self._first_frame, self._redrawn_at = control == _HIDE_CURSOR, time.monotonic()
        elif command in ("\n", "B", "E"):
            self._row += min(count, _MOST_REDRAWN_LINES)
            self._lines += [""] * (self._row + 1 - len(self._lines))
        elif command in ("A", "F"):
            self._row = max(self._row - count, len(self._lines) - 1 - _MOST_REDRAWN_LINES, 0)
            self._redrawn_lines = min(
                max(self._redrawn_lines, len(self._lines) - 1 - self._row, count), _MOST_REDRAWN_LINES
            )
            self._first_frame, self._redrawn_at = False, time.monotonic()
        elif command in ("K", "J"):
            self._lines[self._row] = self._lines[self._row][: self._column] if argument in ("", "0") else ""
            if command == "J":
                del self._lines[self._row + 1 :]
        if command in ("\r", "\n", "E", "F"):
            self._column = 0
        elif command == "G":
            self._column = count - 1
        elif command == "\b":
            self._column = max(self._column - 1, 0)

    def take(self, is_end: bool = False) -> list[str]:
        """The lines that can no longer change."""
        if is_end:
            self._write(self._decoder.decode(b"", final=True))
            while self._lines and not self._lines[-1].strip():
                self._lines.pop()
        if time.monotonic() - self._redrawn_at > _REDRAW_SECONDS:
            self._redrawn_lines, self._first_frame = 0, False
        held = _MOST_REDRAWN_LINES if self._first_frame else self._redrawn_lines
        count = len(self._lines) if is_end else max(self._row - held, 0)
        lines, self._lines, self._row = self._lines[:count], self._lines[count:], self._row - count
        return [line.rstrip(" ") for line in lines]

    def unfinished(self) -> list[str]:
        """The lines that `take` has left."""
        return [line.rstrip(" ") for line in self._lines if line.strip()]

    def whole_lines(self) -> list[str]:
        """All that has not been taken, but for the line that is being printed."""
        return [line.rstrip(" ") for line in self._lines[:-1]]
