"""Summaries that a trainer made itself. They are checked, as one bad event can stop all of TensorBoard."""

from __future__ import annotations

import math
from typing import Any

from google.protobuf.message import DecodeError
from msgspec import structs
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.graph_pb2 import GraphDef

from caboose._shared.records import Summary
from caboose_sidecar.events.kinds.kind import RecordKind


class InvalidSummary(Exception):
    pass


def _to_event(summary: Summary, event: Any) -> Summary:
    """Only the content is taken: no step, no START that would hide points, no field like Caboose's own."""
    try:
        source = Event.FromString(summary.event)  # this also refuses a tag that is not UTF-8
        source.DiscardUnknownFields()
        kind = source.WhichOneof("what")
        if kind == "graph_def":
            GraphDef.FromString(source.graph_def)
    except (DecodeError, UnicodeDecodeError) as error:
        raise InvalidSummary from error
    if kind == "graph_def":
        event.graph_def = source.graph_def
    elif kind == "tagged_run_metadata":
        event.tagged_run_metadata.CopyFrom(source.tagged_run_metadata)
    elif kind == "summary" and source.summary.value and all(map(_is_sound, source.summary.value)):
        event.summary.CopyFrom(source.summary)
    else:
        raise InvalidSummary
    return structs.replace(summary, event=b"")


def _is_sound(value: Any) -> bool:
    match value.WhichOneof("value"):
        case "histo":
            return bool(value.tag) and len(value.histo.bucket) == len(value.histo.bucket_limit)
        case "image" | "audio" | "tensor":
            return bool(value.tag)
        case None:  # hparams are all metadata
            return bool(value.tag and value.metadata.plugin_data.plugin_name)
    return False  # a scalar has its own path, which keeps its float64


def _extremes(summary: Summary) -> dict[str, float]:
    values = (each for each in Event.FromString(summary.event).summary.value if each.HasField("histo"))
    return {each.tag: each.histo.min if math.isfinite(each.histo.max) else each.histo.max for each in values}


SUMMARY = RecordKind(Summary, to_event=_to_event, extremes=_extremes, reaches_step=True, has_media=True)
