"""Which run an `init` means, and what that run already has."""

from __future__ import annotations

import contextlib
import os
from typing import Any

from msgspec import Struct, structs

from caboose._config import launchers, run_names
from caboose._config.settings import Settings, resolve_settings
from caboose._shared.guard import say
from caboose._shared.places import digest
from caboose._shared.protocol import Recap
from caboose._shared.text import to_text
from caboose._transport.recap import ask
from caboose.integrations._run_choice import safe_name

_AUTO_FILE = ".caboose-resume"
_OUTSIDE = "./"  # an id that starts with this is a whole name, from CABOOSE_RUN
_VARIABLES = {"id": "RUN_ID", "group": "RUN_GROUP"}


class Choices(Struct):
    """The arguments of `init` that have an effect."""

    project: Any = None
    entity: Any = None
    id: Any = None
    name: Any = None
    dir: Any = None
    resume: Any = None
    mode: Any = None
    group: Any = None
    job_type: Any = None
    tags: Any = None
    notes: Any = None

    @classmethod
    def of(cls, given: dict[str, Any]) -> Choices:
        """As in wandb, a variable stands in for an argument that is missing."""
        variables = {name: f"WANDB_{_VARIABLES.get(name, name.upper())}" for name in cls.__struct_fields__}
        found = {name: os.environ.get(variable, "").strip() or None for name, variable in variables.items()}
        choices = cls(**found | {name: given[name] for name in found if given.get(name) is not None})
        tags = choices.tags.split(",") if isinstance(choices.tags, str) else choices.tags or ()
        choices.tags = tuple(to_text(tag).strip() for tag in tags)
        choices.project = choices.project or "uncategorized"
        return choices


def generate_id(length: int = 8) -> str:
    return os.urandom(length).hex()[:length]


def _made_up_id(name: object) -> str:
    job = run_names.generated_name(launchers.rank_and_world_size()[1])
    ending = digest(f"{job} {os.environ.get('SLURM_RESTART_COUNT', '')}")[:8]
    return f"{safe_name(name)}-{ending}" if name else ending


def _first_id(choices: Choices) -> str:
    if choices.id is not None:
        return to_text(choices.id)
    if not (name := os.environ.get("CABOOSE_RUN", "").strip()):
        return _made_up_id(choices.name)
    inside = name.removeprefix(f"{choices.project}/")
    return _OUTSIDE + name if inside == name else inside


def _settings(choices: Choices, id: str) -> Settings:
    name = id if id.startswith(_OUTSIDE) else f"{safe_name(choices.project)}/{safe_name(id)}"
    is_chosen = choices.dir is None or os.environ.get("CABOOSE_LOGDIR", "").strip()
    logdir = None if is_chosen else os.path.join(choices.dir, "runs")
    settings = resolve_settings(safe_name(name), logdir, lenient=True)
    is_off = choices.mode == "disabled" or os.environ.get("WANDB_DISABLED", "").lower() in ("true", "1")
    return structs.replace(settings, disabled=settings.disabled or is_off)


def choose(choices: Choices) -> tuple[str, Settings, Recap | None]:
    """The run's id and settings, and what it has if it is continued."""
    resume = "auto" if choices.resume is True else choices.resume
    if resume != "auto" or choices.id is not None:
        return _choose(choices, _first_id(choices), resume)
    path, id = os.path.join(choices.dir or "", _AUTO_FILE), None
    with contextlib.suppress(OSError, UnicodeDecodeError), open(path, encoding="utf-8") as file:
        id = file.read().strip()
    chosen = _choose(choices, id, "unless finished") if id else _choose(choices, _first_id(choices), resume)
    if chosen[1].rank == 0 and not chosen[1].disabled:
        with contextlib.suppress(OSError), open(path, "w", encoding="utf-8") as file:
            file.write(chosen[0])
    return chosen


def _choose(choices: Choices, id: str, resume: object) -> tuple[str, Settings, Recap | None]:
    settings = _settings(choices, id)
    is_new = choices.id is None and resume != "unless finished" and not os.environ.get("CABOOSE_RUN")
    if not resume or is_new or settings.disabled:
        return id, settings, None
    recap = ask(settings)
    if recap and recap.state is None:
        if resume == "must":
            say(f"there is no run {settings.name} to resume, so it starts now")
        return id, settings, None
    if recap and resume != "never" and (resume, recap.state) != ("unless finished", "finished"):
        # Above 0, so that it cannot be taken for starting over.
        return id, settings.beginning(max(recap.step or 0, 1)), recap
    new = _settings(choices, id := _made_up_id(choices.name))
    if recap is None:
        say(f"no daemon has said where {settings.name} stands, so this launch logs to {new.name}")
    elif resume == "never":
        say(f"{settings.name} exists and resume is 'never', so this launch logs to {new.name}")
    return id, new, None
