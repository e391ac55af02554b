"""Images. The trainer turns the pixels into bytes, and the daemon makes a PNG of them."""

from __future__ import annotations

import importlib
import math
from functools import partial
from typing import Any

from caboose._shared.media import base
from caboose._shared.media.base import OVERSHOOT, Fields, Media, Source, TooLarge, is_a

_CHANNELS = (1, 3, 4)
_DARKEST_BYTES = 32  # an image that stays below this is rather a mask of classes
_FEWEST_FOR_A_STRAY = 4  # pixels


class Image(Media, tag="image"):
    """The content is a byte for each channel of each pixel, row by row."""

    width: int = 0
    height: int = 0

    @classmethod
    def take(cls, value: Any, most_bytes: int, **options: Any) -> Source | Fields:
        if is_a(value, "PIL.Image", "Image"):
            mode = _mode_of(value)
            _check_size((*value.size, len(mode)), most_bytes)
            if value.width and value.height and not value.mode.startswith(("I", "F")):
                content = (value if value.mode == mode else value.convert(mode)).tobytes()
                return {"content": content, "width": value.width, "height": value.height}
        elif is_figure(value):
            _check_size((*map(int, value.bbox.size), 4), most_bytes)
            value = drawn(value)
        shape = base.shape_of(value)
        channels_first = _has_channels_first(shape, is_a(value, "torch", "Tensor"))
        _check_size(shape, most_bytes)
        return Source(value, partial(fields_of, channels_first))

    def plain(self) -> Fields:
        return {"pixels": self.content, "caption": self.caption, "width": self.width, "height": self.height}


def is_figure(value: object) -> bool:
    return is_a(value, "matplotlib.figure", "Figure")


def is_picture(value: object) -> bool:
    """Whether it can only be meant as an image, which is not so for an array."""
    return is_a(value, "PIL.Image", "Image") or is_figure(value)


def drawn(figure: Any) -> Any:
    own_canvas = figure.canvas
    try:
        canvas = importlib.import_module("matplotlib.backends.backend_agg").FigureCanvasAgg(figure)
        canvas.draw()
        return canvas.buffer_rgba()
    finally:
        figure.set_canvas(own_canvas)


def _mode_of(picture: Any) -> str:
    if picture.mode in ("1", "L") or picture.mode.startswith(("I", "F")):
        return "L"
    return "RGBA" if "A" in picture.mode or "transparency" in picture.info else "RGB"


def _check_size(shape: tuple[int, ...], most_bytes: int) -> None:
    if math.prod(shape) > most_bytes:
        raise TooLarge


def _has_channels_first(shape: tuple[int, ...], is_tensor: bool) -> bool:
    if all(shape) and len(shape) == 3 and shape[0] in _CHANNELS and (is_tensor or shape[2] not in _CHANNELS):
        return True
    if all(shape) and (len(shape) == 2 or (len(shape) == 3 and shape[2] in _CHANNELS)):
        return False
    raise ValueError(f"its shape {shape} is none of HW, HWC and CHW with 1, 3 or 4 channels")


def fields_of(channels_first: bool, array: Any) -> Fields:
    pixels = array.transpose(1, 2, 0) if channels_first else base.numpy().atleast_3d(array)
    if pixels.dtype != "u1":
        black, white = _black_and_white(pixels)
        pixels = base.quantized(pixels, black, 255 / (white - black), "u1")
    return {"content": base.interleaved(pixels), "width": pixels.shape[1], "height": pixels.shape[0]}


def _black_and_white(pixels: Any) -> tuple[float, float]:
    """Values from 0 to 1 and from 0 to 255 keep their brightness. Any other range is stretched to fit."""
    if pixels.dtype.kind == "f":
        least, low, high, most = _range_with_and_without_strays(pixels)
    else:
        least, most = low, high = float(pixels.min()), float(pixels.max())
    if low >= (1 - OVERSHOOT) * high and high <= OVERSHOOT:
        return 0, 1
    if low >= (1 - OVERSHOOT) * high and _DARKEST_BYTES < high <= 255 * OVERSHOOT:
        return 0, 255
    if spread := high - low:  # the rest of a heat map's peak is kept, and a far stray is clipped
        least, most = max(least, low - spread), min(most, high + spread)
    return (least, most) if least < most else (min(least, 0), max(most, 0))


def _range_with_and_without_strays(pixels: Any) -> tuple[float, float, float, float]:
    """One pixel in a hundred may stray. Among whole numbers only one may, as a mask has small objects."""
    sample, one_pixel = base.sample_of(pixels), pixels.shape[2]
    strays = one_pixel if (sample == sample.round()).all() else max(len(sample) // 100, one_pixel)
    if len(sample) < _FEWEST_FOR_A_STRAY * one_pixel:
        strays = 0
    return float(sample[0]), float(sample[strays]), float(sample[-1 - strays]), float(sample[-1])
