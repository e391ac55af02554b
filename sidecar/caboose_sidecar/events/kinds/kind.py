"""What a kind of record declares: its type, its event, its place in the index, and what destinations get."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from tensorboard.compat.proto import types_pb2

from caboose._shared.records import Base

R = TypeVar("R", bound=Base)


class SeriesValue(NamedTuple):
    """A value that the index keeps as JSON, at its record's step."""

    series_kind: str
    tag: str
    value: Any


class Offer(NamedTuple):
    """A record as the destinations see it."""

    type: str
    step: int | None
    fields: dict[str, Any]
    owner_only: bool = False  # it is offered only from a trainer's stream
    on_request: str | None = None  # only a destination whose `with=` names this gets it


@dataclass(frozen=True)
class RecordKind(Generic[R]):
    type: type[R]
    # Fills in the `Event` that TensorBoard reads. It raises ValueError for a record that no client makes,
    # and may return a smaller record to store, without what the event now holds.
    to_event: Callable[[R, Any], R | None] = lambda record, event: None
    # Gives back what such a smaller record lacks, for `to_series` and `to_offer`.
    from_event: Callable[[R, Any], R] | None = None
    to_series: Callable[[R], SeriesValue] | None = None
    to_offer: Callable[[R], Offer | None] = lambda record: None
    # By tag, a number that is finite only if all those in the record are. It is asked after `to_event`.
    extremes: Callable[[R], dict[str, float]] = lambda record: {}
    is_compressed: bool = False  # in its event
    has_media: bool = False  # the index takes media from its event
    reaches_step: bool = False  # its step tells how far its stream has come
    shows_life: bool = True  # its stream's process was alive at its time


def add_string(event: Any, tag: str, plugin: str, content: bytes) -> None:
    """Adds a summary of one string, for that plugin of TensorBoard."""
    value = event.summary.value.add(tag=tag)
    value.metadata.plugin_data.plugin_name = plugin
    value.tensor.dtype = types_pb2.DT_STRING
    value.tensor.string_val.append(content)
