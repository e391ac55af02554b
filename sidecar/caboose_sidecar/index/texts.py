"""How the index holds a value that is no scalar: as JSON, which is compressed if it is of a long string."""

from __future__ import annotations

import zlib
from typing import Any

from msgspec import json

_LONG_STRING = 100
_COMPRESSED = b"x"  # how what zlib makes begins, and no JSON does


def packed(value: Any) -> bytes:
    encoded = json.encode(value)
    return zlib.compress(encoded) if isinstance(value, str) and len(value) > _LONG_STRING else encoded


def as_json(stored: bytes) -> bytes:
    return zlib.decompress(stored) if stored.startswith(_COMPRESSED) else stored
