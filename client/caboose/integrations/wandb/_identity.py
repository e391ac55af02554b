"""Which run an `init` means, and where that run stands."""

from __future__ import annotations

import contextlib
import os
import re

from msgspec import Struct, structs

from caboose._config import launchers, run_names
from caboose._config.settings import Settings, resolve_settings
from caboose._shared.guard import say
from caboose._shared.places import digest
from caboose._shared.protocol import Recap
from caboose._shared.records import Parent
from caboose._shared.text import to_text
from caboose._transport.recap import ask
from caboose.integrations._run_choice import safe_name
from caboose.integrations.wandb._arguments import Choices

_AUTO_FILE = ".caboose-resume"
_OUTSIDE = "./"  # an id that starts with this is a whole name, from CABOOSE_RUN


class Start(Struct):
    """The counter of `settings` is wandb's first step."""

    id: str
    settings: Settings
    recap: Recap | None = None  # of a run that is continued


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


def _name_of(choices: Choices, id: str) -> str:
    return safe_name(id if id.startswith(_OUTSIDE) else f"{safe_name(choices.project)}/{safe_name(id)}")


def _id_and_step(argument: str, text: object) -> tuple[str, int]:
    if not (match := re.fullmatch(r"(.+)\?_step=(\d{1,18})(?:\.0*)?", to_text(text).strip())):
        raise ValueError(
            f"{argument} must be a run's id and a step, as in 'abc?_step=100', not {text!r:.200}"
        )
    return match[1], int(match[2])


def _fresh(choices: Choices, id: str) -> Start:
    is_chosen = choices.dir is None or os.environ.get("CABOOSE_LOGDIR", "").strip()
    logdir = None if is_chosen else os.path.join(choices.dir, "runs")
    settings = resolve_settings(_name_of(choices, id), logdir, lenient=True)
    if choices.fork_from:
        parent, step = _id_and_step("fork_from", choices.fork_from)
        if _name_of(choices, parent) == settings.name:
            raise ValueError(f"the run {id!r} cannot be a fork of itself: pass resume_from to rewind it")
        settings = settings.beginning(parent=Parent(_name_of(choices, parent), step))
    return Start(id, structs.replace(settings, disabled=settings.disabled or choices.mode == "disabled"))


def choose(choices: Choices) -> Start:
    """Raises ValueError for a `fork_from` or `resume_from` that cannot be followed."""
    if choices.resume_from:
        return _rewound(choices)
    resume = "auto" if choices.resume is True else choices.resume
    if resume != "auto" or choices.id is not None:
        return _choose(choices, _first_id(choices), resume)
    path, id = os.path.join(choices.dir or "", _AUTO_FILE), None
    with contextlib.suppress(OSError, UnicodeDecodeError), open(path, encoding="utf-8") as file:
        id = file.read().strip()
    start = _choose(choices, id, "unless finished") if id else _choose(choices, _first_id(choices), resume)
    if start.settings.rank == 0 and not start.settings.disabled:
        with contextlib.suppress(OSError), open(path, "w", encoding="utf-8") as file:
            file.write(start.id)
    return start


def _rewound(choices: Choices) -> Start:
    id, step = _id_and_step("resume_from", choices.resume_from)
    if choices.fork_from or choices.id not in (None, id):
        raise ValueError(
            f"resume_from continues the run {id!r}, so it cannot go with fork_from or another id"
        )
    settings = _fresh(choices, id).settings.beginning(step, resume=True)
    if settings.disabled:
        return Start(id, settings)
    if (recap := ask(settings)) is None:
        say(f"no daemon has said where {settings.name} stands, so wandb.config lacks its earlier settings")
        return Start(id, settings, Recap(None))
    if recap.state is None:
        say(f"there is no run {settings.name} to resume, so it starts now")
        return Start(id, settings)
    # The last values of a run that went further belong to steps that are now hidden.
    return Start(id, settings, recap if recap.step == step else Recap(recap.state, step, recap.config))


def _choose(choices: Choices, id: str, resume: object) -> Start:
    start = _fresh(choices, id)
    settings = start.settings
    is_new = choices.id is None and resume != "unless finished" and not os.environ.get("CABOOSE_RUN")
    if not resume or is_new or settings.disabled:
        return start
    recap = ask(settings)
    if recap and recap.state is None:
        if resume == "must":
            say(f"there is no run {settings.name} to resume, so it starts now")
        return start
    if recap and resume != "never" and (resume, recap.state) != ("unless finished", "finished"):
        # No resume_step: only the steps that the script goes on to log can tell where its checkpoint was.
        return Start(id, structs.replace(settings, resume=True, counter=recap.counter), recap)
    new = _fresh(choices, _made_up_id(choices.name))
    if recap is None:
        say(f"no daemon has said where {settings.name} stands, so this launch logs to {new.settings.name}")
    elif resume == "never":
        say(f"{settings.name} exists and resume is 'never', so this launch logs to {new.settings.name}")
    return new
