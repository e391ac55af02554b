"""Sounds. The trainer turns the samples into 16-bit integers, and the daemon makes a WAV file of them."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from caboose._shared.media import base
from caboose._shared.media.base import OVERSHOOT, Fields, Media, Source, TooLarge
from caboose._shared.numbers import to_step

HIGHEST_RATE = 1_000_000
SAMPLE_BYTES = 2
_FULL_SCALE = 1 << 15


class Audio(Media, tag="audio"):
    """The content is a little-endian 16-bit integer for each channel of each frame."""

    rate: int = 0
    channels: int = 0

    @classmethod
    def take(cls, value: Any, most_bytes: int, **options: Any) -> Source | Fields:
        if (rate := to_step(options["rate"])) is None or not 0 < rate <= HIGHEST_RATE:
            raise ValueError(f"its rate is no whole number from 1 to {HIGHEST_RATE}")
        shape = base.shape_of(value)
        axes = [size for size in shape if size != 1]
        if not all(shape) or len(axes) > 2 or (len(axes) == 2 and 2 not in axes):
            raise ValueError(f"its shape {shape} is not that of samples in one or two channels")
        if SAMPLE_BYTES * math.prod(shape) > most_bytes:
            raise TooLarge
        return Source(value, partial(_fields, rate))

    def plain(self) -> Fields:
        return {
            "samples": self.content,
            "caption": self.caption,
            "rate": self.rate,
            "channels": self.channels,
        }


def _fields(rate: int, array: Any) -> Fields:
    frames = array.squeeze()
    frames = frames.reshape(-1, 1) if frames.ndim < 2 else frames if frames.shape[1] == 2 else frames.T
    if frames.dtype != "<i2":
        frames = base.quantized(frames, *_silence_and_gain(frames), "<i2")
    return {"content": base.interleaved(frames), "rate": rate, "channels": frames.shape[1]}


def _silence_and_gain(frames: Any) -> tuple[float, float]:
    """Floats span -1 to 1, and integers their type's range, or that of 16 bits if they fit it."""
    if frames.dtype.kind in "fb":
        loudness = base.numpy().sort(abs(base.sample_of(frames).astype("f8")))
        usual = float(loudness[-1 - max(len(loudness) // 100, len(loudness) > 2)])  # without a few clicks
        return 0, (_FULL_SCALE - 1) / (1 if usual <= OVERSHOOT else min(float(loudness[-1]), 2 * usual))
    bits = min(8 * frames.itemsize, 32)
    if bits == 32 and max(-int(frames.min()), int(frames.max())) <= _FULL_SCALE:
        return 0, 1
    half = 1 << (bits - 1)
    return half if frames.dtype.kind == "u" else 0, _FULL_SCALE / half
