"""TFRecord framing: u64 length, masked CRC32C of the length, payload, masked CRC32C of the payload."""

from __future__ import annotations

import os
import re
import struct
from dataclasses import dataclass, field
from typing import BinaryIO, TypeVar

import numpy as np
from google_crc32c import value as crc32c
from numpy.typing import NDArray

HEADER_BYTES = 12
FOOTER_BYTES = 4

_HEADER = struct.Struct("<QI")
_U32 = struct.Struct("<I")
_LENGTH_UNDER_4_GIB = re.compile(rb"(?=(?!\0{4})....\0{4})", re.DOTALL)

Checksums = TypeVar("Checksums", int, NDArray[np.uint32])


def mask(crc: Checksums) -> Checksums:
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF  # type: ignore[return-value]


def header(length: int) -> bytes:
    return _HEADER.pack(length, mask(crc32c(struct.pack("<Q", length))))


def frame(payload: bytes) -> bytes:
    return header(len(payload)) + payload + _U32.pack(mask(crc32c(payload)))


@dataclass
class Block:
    """Whole, valid records from one stretch of a file."""

    end: int  # where to read on from
    payloads: list[bytes] = field(default_factory=list)
    damaged_bytes: int = 0


def _length_at(data: bytes, position: int) -> int | None:
    length: int = _HEADER.unpack_from(data, position)[0]
    return length if header(length) == data[position : position + HEADER_BYTES] else None


def _next_header(data: bytes, position: int) -> int | None:
    for match in _LENGTH_UNDER_4_GIB.finditer(data, position):
        if match.start() + HEADER_BYTES <= len(data) and _length_at(data, match.start()) is not None:
            return match.start()
    return None


def read_block(file: BinaryIO, start: int, size: int) -> Block:
    """About `size` bytes of records. An unfinished record at the file's end is left for a later call."""
    file_bytes = os.fstat(file.fileno()).st_size
    data = os.pread(file.fileno(), min(size, max(file_bytes - start, 0)), start)
    block = Block(start)
    lengths: dict[bytes, int | None] = {}
    position = 0
    while position + HEADER_BYTES <= len(data):
        begin = position + HEADER_BYTES
        if (length := lengths.get(head := data[position:begin])) is None:
            length = lengths[head] = _length_at(data, position)
        if length is None:
            if (resume := _next_header(data, position + 1)) is None:
                if start + len(data) >= file_bytes:
                    break
                resume = len(data) - HEADER_BYTES + 1
            block.damaged_bytes += resume - position
            position = resume
            continue
        end = begin + length + FOOTER_BYTES
        if end > len(data):
            if position == 0 and size < end <= file_bytes - start:
                return read_block(file, start, end)
            break
        payload = data[begin : end - FOOTER_BYTES]
        if mask(crc32c(payload)) == _U32.unpack_from(data, end - FOOTER_BYTES)[0]:
            block.payloads.append(payload)
        elif start + end == file_bytes:
            break  # a network file system can show a file's new size before its new bytes
        else:
            block.damaged_bytes += end - position
        position = end
    block.end = start + position
    return block
