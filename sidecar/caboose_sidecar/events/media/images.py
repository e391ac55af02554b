"""Images. Caboose's own become PNGs here."""

from __future__ import annotations

import io
import re
from dataclasses import dataclass
from typing import Any

from caboose._shared.media.image import Image
from caboose_sidecar.events.media.kind import Item, MediaKind

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
# Only raster formats are served: an SVG could run a script.
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    "image/bmp": rb"BM....\0\0\0\0",
}


@dataclass
class ImageLink:
    url: str
    caption: str
    width: int
    height: int


def _fill(image: Image, value: Any) -> None:
    import PIL.Image  # only now, as most daemons never see an image

    channels, rest = divmod(len(image.content), max(image.width * image.height, 1))
    if rest or channels not in _MODES or min(image.width, image.height) < 1:
        raise ValueError("the pixels do not match the size")
    picture = PIL.Image.frombytes(_MODES[channels], (image.width, image.height), image.content)
    picture.save(png := io.BytesIO(), "PNG", compress_level=1)
    shown = value.image
    shown.width, shown.height, shown.colorspace = image.width, image.height, channels
    shown.encoded_image_string, image.content = png.getvalue(), b""


def _read(value: Any) -> list[Item]:
    strings = value.tensor.string_val
    if value.HasField("image"):
        contents, width, height = [value.image.encoded_image_string], value.image.width, value.image.height
    elif len(strings) > 2 and all(each.isdigit() and len(each) < 10 for each in strings[:2]):
        contents, width, height = strings[2:], int(strings[0]), int(strings[1])
    else:
        return []
    return [
        Item({"caption": "", "width": width, "height": height}, content, media_type)
        for content in contents
        for media_type, signature in _SIGNATURES.items()
        if re.match(signature, content, re.DOTALL)
    ]


IMAGES = MediaKind("images", Image, _fill, _read, ImageLink, field="image", file_route="image")
