"""Reads a WAV file. The standard library's `wave` refuses floats, which torchaudio saves by default."""

from __future__ import annotations

import importlib
import struct
from typing import IO, Any

_INTEGERS, _FLOATS, _EXTENSIBLE = 1, 3, 0xFFFE


def read_wav(file: IO[bytes], most_bytes: int) -> tuple[Any, int]:
    """The samples, a row for each frame, and their rate. Raises ValueError with the cause."""
    start = file.read(12)
    if (start[:4], start[8:]) != (b"RIFF", b"WAVE"):
        raise ValueError("it is no WAV file")
    content = memoryview(file.read(most_bytes + 1))
    if len(content) > most_bytes:
        raise ValueError(f"it is over {most_bytes >> 20} MiB")
    try:
        layout, data = _chunk(content, b"fmt "), _chunk(content, b"data")
        encoding, channels, rate, _, frame_bytes = struct.unpack_from("<HHIIH", layout)
        if encoding == _EXTENSIBLE:
            (encoding,) = struct.unpack_from("<H", layout, 24)
        width, frames = frame_bytes // channels, len(data) // frame_bytes
    except (struct.error, ZeroDivisionError):
        raise ValueError("its header is damaged") from None
    numpy = importlib.import_module("numpy")
    samples = numpy.frombuffer(data, "u1", frames * frame_bytes).reshape(frames, channels, width)
    if encoding == _FLOATS and width in (4, 8):
        return samples.view(f"<f{width}")[..., 0], rate
    if encoding != _INTEGERS:
        raise ValueError("it is compressed")
    return (samples if width == 1 else samples[..., -2:].copy().view("<i2"))[..., 0], rate  # the top 16 bits


def _chunk(content: memoryview, wanted: bytes) -> memoryview:
    at = 0
    for _ in range(100):
        name, size = struct.unpack_from("<4sI", content, at)
        if name == wanted:
            return content[at + 8 : at + 8 + size]
        at += 8 + size + size % 2
    raise ValueError("its header is damaged")
