"""What a kind of media declares. The index and the API know media only through this."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from caboose._shared.media.base import Media

M = TypeVar("M", bound=Media)


class Item(NamedTuple):
    """One picture, sound or histogram. A summary's value can hold several."""

    details: dict[str, Any]  # what the API lists
    content: bytes = b""  # its file, if it has one
    media_type: str = ""

    @property
    def id(self) -> str:
        return hashlib.blake2b(self.content, digest_size=8).hexdigest()


@dataclass(frozen=True)
class MediaKind(Generic[M]):
    name: str  # of its series, its route and its plugin in TensorBoard
    record: type[M]
    # Fills in a summary's value, and takes from the record what the value now holds. It raises ValueError
    # for a record that no client makes.
    fill: Callable[[M, Any], None]
    read: Callable[[Any], list[Item]]  # from a summary's value
    model: type  # of a listed item, for the API's description
    field: str | None = None  # of a summary's value, if it has one for this kind besides `tensor`
    file_route: str | None = None  # where an item's file is served, if items have one
    own_details: Callable[[M], dict[str, Any]] = lambda record: {"caption": record.caption}
    extremes: Callable[[M], dict[str, float]] = lambda record: {}  # as a `RecordKind` has it
