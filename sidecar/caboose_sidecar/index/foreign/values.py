"""What one value of another logger's summary means, by TensorBoard's rules."""

from __future__ import annotations

import contextlib
import re
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from msgspec import json
from tensorboard.compat.proto import types_pb2 as types
from tensorboard.plugins.hparams import plugin_data_pb2

from caboose._shared.numbers import json_number
from caboose._shared.redaction import redact
from caboose_sidecar.events.kinds.config import check_depth
from caboose_sidecar.events.media.table import MEDIA

_PLUGINS = {"simple_value": "scalars", **{kind.field: kind.name for kind in MEDIA.values() if kind.field}}
# The texts in which transformers' TensorBoard callback writes its settings, each with its key in the config.
_SETTINGS_TEXTS = {"args": None, "model_config": "model_config"}
_NON_FINITE = re.compile(r"(?<= )(NaN|-?Infinity)(?=,?$)", re.MULTILINE)  # as Python writes them
# The type of `tensor_content`, and the field that holds the numbers otherwise.
_NUMBERS = {
    types.DT_FLOAT: ("<f4", "float_val"),
    types.DT_DOUBLE: ("<f8", "double_val"),
    types.DT_HALF: ("<f2", "half_val"),
    types.DT_BFLOAT16: ("<u2", "half_val"),
    types.DT_BOOL: ("?", "bool_val"),
    types.DT_INT8: ("i1", "int_val"),
    types.DT_INT16: ("<i2", "int_val"),
    types.DT_INT32: ("<i4", "int_val"),
    types.DT_INT64: ("<i8", "int64_val"),
    types.DT_UINT8: ("u1", "int_val"),
    types.DT_UINT16: ("<u2", "int_val"),
    types.DT_UINT32: ("<u4", "uint32_val"),
    types.DT_UINT64: ("<u8", "uint64_val"),
}


def plugin_of(value: Any) -> str:
    """Empty if the value does not say, and so is of the same plugin as its tag's earlier ones."""
    return _PLUGINS.get(value.WhichOneof("value")) or str(value.metadata.plugin_data.plugin_name)


def float_type(value: Any) -> str | None:
    if value.HasField("simple_value"):
        return "<f4"
    return (
        _NUMBERS[value.tensor.dtype][0] if value.tensor.dtype in (types.DT_FLOAT, types.DT_DOUBLE) else None
    )


def number_of(value: Any) -> float | None:
    """None unless it is one real number."""
    if value.HasField("simple_value"):
        return float(value.simple_value)
    tensor = value.tensor
    if tensor.dtype not in _NUMBERS or any(each.size != 1 for each in tensor.tensor_shape.dim):
        return None
    dtype, field = _NUMBERS[tensor.dtype]
    content, listed = tensor.tensor_content, getattr(tensor, field)
    if not content:
        number = listed[0] if listed else 0  # a tensor may leave out its trailing zeros
        if field != "half_val":
            return float(number) if len(listed) <= 1 else None
        content = (number & 0xFFFF).to_bytes(2, "little")
    if tensor.dtype == types.DT_BFLOAT16:  # the upper half of a float32
        content, dtype = bytes(2) + content, "<f4"
    return float(np.frombuffer(content, dtype)[0]) if len(content) == np.dtype(dtype).itemsize else None


def text_of(value: Any) -> str | dict[str, Any] | None:
    """A string, or a table with unnamed columns for a tensor of several. None unless it is strings."""
    tensor = value.tensor
    if tensor.dtype != types.DT_STRING:
        return None
    cells = [cell.decode(errors="replace") for cell in tensor.string_val]
    shape = [each.size for each in tensor.tensor_shape.dim]
    if len(cells) == 1 or not (cells or shape):
        return "".join(cells)
    width = shape[-1] if cells and len(shape) > 1 and shape[-1] > 0 and not len(cells) % shape[-1] else 1
    return {"columns": [""] * width, "rows": [cells[at : at + width] for at in range(0, len(cells), width)]}


def hparams_of(value: Any) -> dict[str, Any]:
    try:
        data = plugin_data_pb2.HParamsPluginData.FromString(value.metadata.plugin_data.content)
    except (DecodeError, UnicodeDecodeError):
        return {}
    settings = {}
    for name, each in sorted(data.session_start_info.hparams.items()):
        if (kind := each.WhichOneof("kind")) in ("number_value", "string_value", "bool_value"):
            setting = getattr(each, kind)
            settings[name] = json_number(setting) if kind == "number_value" else setting
    return settings


def config_of(tag: str, text: object) -> dict[str, Any]:
    """Empty unless this is one of the texts in which a Trainer writes its settings."""
    if (name := tag.removesuffix("/text_summary")) in _SETTINGS_TEXTS and isinstance(text, str):
        with contextlib.suppress(ValueError, RecursionError):
            settings = json.decode(_NON_FINITE.sub(r'"\1"', text), type=dict[str, Any])
            check_depth(settings)
            return {key: redact(settings)} if (key := _SETTINGS_TEXTS[name]) else dict(redact(settings))
    return {}
