"""What `init` was asked for, by its arguments, its `Settings` and wandb's variables."""

from __future__ import annotations

import os
from types import SimpleNamespace
from typing import Any

from msgspec import Struct

from caboose._shared.text import to_text
from caboose.integrations.wandb._not_stored import warn_of_arguments

_VARIABLES = {"id": "RUN_ID", "group": "RUN_GROUP"}
_FLAGS = {"true": True, "1": True, "false": False, "0": False}
_SETTINGS = {
    "root_dir": "dir",
    "run_group": "group",
    "run_id": "id",
    "run_job_type": "job_type",
    "run_name": "name",
    "run_notes": "notes",
    "run_tags": "tags",
    "tensorboard": "sync_tensorboard",
}
# These are about wandb's account, its own process or what it prints, so there is nothing to honour.
_ABOUT_THE_SERVICE = frozenset(
    {"anonymous", "api_key", "base_url", "force", "quiet", "silent", "start_method"}
    | {"init_timeout", "_service_wait", "__service_wait", "x_service_wait"}
)


class Settings(SimpleNamespace):
    """Takes any of wandb's settings. Those that are also arguments of `init` have their effect."""


class Choices(Struct):
    """The arguments of `init` that have an effect, other than those about the config."""

    project: Any = None
    entity: Any = None
    id: Any = None
    name: Any = None
    dir: Any = None
    resume: Any = None
    resume_from: Any = None
    fork_from: Any = None
    reinit: Any = None
    mode: Any = None
    group: Any = None
    job_type: Any = None
    tags: Any = None
    notes: Any = None
    sync_tensorboard: Any = None

    @classmethod
    def of(cls, arguments: dict[str, Any]) -> Choices:
        """As in wandb, a variable stands in for an argument that is missing."""
        given = {_SETTINGS.get(name, name): value for name, value in arguments.items()}
        choices = cls(**{name: given.pop(name, _variable(name)) for name in cls.__struct_fields__})
        warn_of_arguments("init", {name: given[name] for name in given if name not in _ABOUT_THE_SERVICE})
        tags = choices.tags.split(",") if isinstance(choices.tags, str) else choices.tags or ()
        choices.tags = tuple(to_text(tag).strip() for tag in tags)
        choices.project = choices.project or "uncategorized"
        choices.mode = "disabled" if _variable("disabled") is True else choices.mode or "online"
        return choices

    def as_settings(self) -> Settings:
        """Under wandb's names."""
        named = {setting: getattr(self, name) for setting, name in _SETTINGS.items()}
        return Settings(**{name: getattr(self, name) for name in self.__struct_fields__}, **named)


def _variable(name: str) -> str | bool | None:
    text = os.environ.get(f"WANDB_{_VARIABLES.get(name, name.upper())}", "").strip()
    if name in ("disabled", "reinit", "resume", "sync_tensorboard"):
        return _FLAGS.get(text.lower(), text or None)
    return text or None
