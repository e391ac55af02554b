"""A run's settings, which TensorBoard shows as hparams, and what else describes it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import json
from tensorboard.compat.proto import types_pb2
from tensorboard.plugins.hparams import plugin_data_pb2

from caboose._shared.records import About, Config
from caboose_sidecar.events.kinds.kind import Offer, RecordKind

_LONGEST_HPARAM_PREFIX = 1024  # it is repeated for each key below it
_VALUE_FIELDS = {bool: "bool_value", float: "number_value", str: "string_value"}
_DEEPEST_CONFIG = 128  # no client nests as deep, and at twice that the API cannot write it


def check_depth(*settings: Any) -> None:
    level = list(settings)
    for _ in range(_DEEPEST_CONFIG):
        members = (each.values() if isinstance(each, dict) else each for each in level)
        level = [member for each in members for member in each if isinstance(member, (dict, list))]
    if level:
        raise ValueError("the config is nested too deep")


def _to_event(config: Config, event: Any) -> None:
    check_depth(config.values)
    if config.hparams:
        _add_hparams(event, config)


def _flattened(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, dict) and value and len(prefix + key) <= _LONGEST_HPARAM_PREFIX:
            yield from _flattened(value, f"{prefix}{key}/")
        else:
            yield prefix + key, value


def hparams_of(config: Mapping[str, Any]) -> Iterator[tuple[str, bool | float | str]]:
    """As the three types that TensorBoard has."""
    for name, setting in _flattened(config):
        if isinstance(setting, (bool, float, str)):
            yield name, setting
        elif isinstance(setting, int) and abs(setting) <= 1 << 53:
            yield name, float(setting)
        else:
            yield name, json.encode(setting).decode()


def _add_hparams(event: Any, config: Config) -> None:
    data = plugin_data_pb2.HParamsPluginData()
    session = data.session_start_info
    session.start_time_secs = config.time
    for name, setting in hparams_of(config.values):
        setattr(session.hparams[name], _VALUE_FIELDS[type(setting)], setting)
    add_hparams_data(event, "_hparams_/session_start_info", data)


def add_hparams_data(event: Any, tag: str, data: Any) -> None:
    value = event.summary.value.add(tag=tag)
    value.metadata.plugin_data.plugin_name = "hparams"
    value.metadata.plugin_data.content = data.SerializeToString()
    value.tensor.dtype = types_pb2.DT_FLOAT
    value.tensor.float_val.append(0)


def _to_offer(config: Config) -> Offer | None:
    """The hparams only repeat what the other configs said."""
    return None if config.hparams else Offer("config", None, {"config": config.values})


def _origin_offer(about: About) -> Offer | None:
    if about.part != "origin":
        return None
    return Offer(
        "text", 0, {"tag": "origin", "text": json.encode(about.values).decode()}, on_request="origin"
    )


CONFIG = RecordKind(Config, to_event=_to_event, to_offer=_to_offer)
ABOUT = RecordKind(About, to_event=lambda about, _: check_depth(about.values), to_offer=_origin_offer)
