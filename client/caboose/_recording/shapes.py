"""The fast way from a logging call to its frame.

A *shape* is the keys of a call that has been seen before. It keeps all that its frames have in common, so a
further call only has to pack its numbers. `gather` reduces nested dicts, tensors and the like to that case.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from operator import itemgetter
from struct import Struct
from typing import Any
from zlib import crc32

from caboose._shared.numbers import PLAIN_NUMBERS
from caboose._shared.records import COUNTED, Level

_LITTLE_ENDIAN = "@" if sys.byteorder == "little" else "<"  # the native form packs faster
pack_time_and_step = Struct(f"{_LITTLE_ENDIAN}dq").pack

Keys = tuple[Any, ...]  # a dict's keys, and after them the `Keys` of each dict inside it with its place
_MOST_DEPTH = 100  # no limit on nesting can be set higher, so a dict that contains itself ends here
_MOST_NUMBERS = 100_000  # and one that holds another twice at every level ends here


class Shape:
    __slots__ = ("_head", "calls", "heads", "plain_keys", "tags")

    def __init__(self, head: bytes, tags: Sequence[str], keys: Keys) -> None:
        self.tags = frozenset(tags)
        self.plain_keys = 0  # their number, if its last values were plain numbers that need no `gather`
        values = Struct(f"{_LITTLE_ENDIAN}{len(tags)}d")
        # They pick plain numbers from a dict, pack them, and join a head, the rest and the checksum.
        self.calls: tuple[Callable[..., Any], ...] = (
            itemgetter(*keys) if len(keys) > 1 else lambda given: (given[keys[0]],),
            values.pack,
            Struct(f"<{len(head) + 1}s{16 + values.size}sI").pack,
        )
        self.heads: list[tuple[bytes, int] | None] = [None] * ((Level.BATCH | COUNTED) + 1)  # by flags
        self._head = head

    def head_with(self, flags: int) -> tuple[bytes, int]:
        """The frame up to its flags, and the checksum of that."""
        head = self._head + bytes([flags])
        self.heads[flags] = found = head, crc32(head)
        return found


def gather(values: dict[Any, Any], numbers: list[Any], depth: int = 0) -> Keys | None:
    """Append the dict's numbers in the order of their tags. None if some value needs a closer look."""
    inside: list[Any] = []
    for value in values.values():
        kind = type(value)
        if kind in PLAIN_NUMBERS:
            numbers.append(value)
        elif kind in _TENSORS:
            if not value.is_cpu:  # reading it would wait for its device
                return None
            numbers.append(value.item())
        elif kind is dict and depth < _MOST_DEPTH and (start := len(numbers)) < _MOST_NUMBERS:
            if not (inner := gather(value, numbers, depth + 1)):
                return None
            inside += (_INSIDE, start, inner)
        else:
            return None
    return (*values, *inside) if inside else tuple(values)


_INSIDE = object()  # no caller's key equals it
_TENSORS: set[type] = set()


def learn_tensor_type() -> None:
    """A subclass may compute its item, so it is left to the slow way."""
    if (
        not _TENSORS
        and (tensor := getattr(sys.modules.get("torch"), "Tensor", None))
        and hasattr(tensor, "is_cpu")
    ):
        _TENSORS.add(tensor)


def has_only_text_keys(values: dict[Any, Any]) -> bool:
    """Other keys can be equal and yet give different tags, as 1 and 1.0 do."""
    return all(
        type(key) is str and (type(value) is not dict or has_only_text_keys(value))
        for key, value in values.items()
    )
