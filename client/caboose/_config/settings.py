"""`init`'s arguments and the environment, checked and combined into a run's settings."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from msgspec import Struct, structs, to_builtins

from caboose._config import launchers, run_names
from caboose._shared import places, posix_support
from caboose._shared.guard import warn_once
from caboose._shared.numbers import to_step
from caboose._shared.records import Parent, Role


class Settings(Struct, frozen=True):
    name: str
    logdir: str
    address: str | None
    spool: str
    rank: int
    world_size: int
    resume_step: int | None
    log_every: int
    role: Role
    disabled: bool
    opened: int = 0  # the time of `init`, in nanoseconds since the epoch
    resume: bool | None = None
    parent: Parent | None = None
    is_named: bool = False  # by the user, and not by Caboose or a framework
    counter: int = 0  # the step at which the client's counter begins
    brief_daemon: bool = False  # no later run is likely to want a daemon that this one starts
    summary_writer: bool = False

    @property
    def is_trainer(self) -> bool:
        return self.role is Role.TRAINER

    def opened_now(self) -> Settings:
        """These settings for an `init` at this moment. Close the previous run first, or they overlap."""
        run_names.note_started(self.name)
        return structs.replace(self, opened=time.time_ns())

    def in_role(self, role: Role) -> Settings:
        """For a stream beside the trainer's, which says nothing of how the launch began."""
        return structs.replace(self, role=role, resume_step=None, resume=None, parent=None)

    def beginning(
        self, resume_step: int | None = None, resume: bool | None = None, parent: Parent | None = None
    ) -> Settings:
        """For a launch that begins so. The counter goes on after the step that it names."""
        last = parent.step if parent and resume_step is None else resume_step
        counter = 0 if last is None else last + 1
        return structs.replace(self, resume_step=resume_step, resume=resume, parent=parent, counter=counter)

    def as_plain(self) -> dict[str, Any]:
        """Values that a pickle or a Python literal can hold."""
        fields: dict[str, Any] = to_builtins(self)
        return fields

    @classmethod
    def from_plain(cls, fields: dict[str, Any]) -> Settings:
        """Pickles in checkpoints can be of any release, and those of formats 1 and 2 have other names."""
        known = {name: fields[name] for name in cls.__struct_fields__ if name in fields}
        known.setdefault("opened", fields.get("attempt", 0))
        known["role"] = Role(fields.get("role", Role.TRAINER))
        known["parent"] = Parent(**fields["parent"]) if fields.get("parent") else None
        return cls(**known)


def _whole_number(name: str, value: Any, least: int) -> int:
    number = to_step(value)
    if number is None or isinstance(value, bool) or not least <= number < 1 << 62:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return number


def _parent(fork: object, name: str | None) -> Parent:
    if isinstance(fork, (str, bytes)) or not isinstance(fork, Sequence) or len(fork) != 2:
        raise ValueError(f"fork must be a run's name and a step, such as ('t5', 300), not {fork!r:.200}")
    if not isinstance(fork[0], (str, os.PathLike)):
        raise ValueError(f"fork must begin with a run's name, not with {type(fork[0]).__name__}")
    parent = Parent(places.run_name(os.fsdecode(fork[0])), _whole_number("the step of fork", fork[1], 0))
    if parent.run == name:
        raise ValueError(f"a run cannot be a fork of itself: pass resume_step={parent.step} to continue it")
    return parent


def _setting(
    name: str, given: object, variable: str, parse: Callable[[str], str], lenient: bool
) -> str | None:
    if given is not None:
        if not isinstance(given, (str, os.PathLike)):
            raise ValueError(f"{name} must be a string, not {type(given).__name__}")
        return parse(os.fsdecode(given))
    if not (text := os.environ.get(variable, "").strip()):
        return None
    try:
        return parse(text)
    except ValueError as error:
        if not lenient:
            raise ValueError(f"{variable}: {error}") from None
        warn_once(variable, f"ignoring {variable}: {error}")
        return None


def _directory(path: str) -> str:
    try:
        return places.real_path(path)
    except OSError:  # the working directory was deleted
        substitute = os.path.normpath(os.path.join(places.state_directory(), "stray", path.lstrip("./")))
        warn_once(path, f"the working directory is gone, so {substitute} stands in for {path}")
        return substitute


def _log_directory(path: str) -> str:
    worker = launchers.ray_worker()
    return _directory(worker.resolve_logdir(path) if worker else path)


def resolve_settings(
    name: object = None,
    logdir: object = None,
    address: object = None,
    rank: object = None,
    world_size: object = None,
    resume_step: object = None,
    log_every: object = 1,
    attach: bool = False,
    *,
    resume: object = None,
    fork: object = None,
    lenient: bool = False,
) -> Settings:
    """Raises ValueError for a wrong argument or variable. With `lenient`, a wrong variable only warns."""
    own_rank, ranks = launchers.rank_and_world_size()
    if world_size is not None:
        ranks = _whole_number("world_size", world_size, 1)
        own_rank = own_rank if own_rank < ranks else 0
    if rank is not None:
        own_rank = _whole_number("rank", rank, 0)
        if world_size is not None and own_rank >= ranks:
            raise ValueError(f"rank {own_rank} is not below world_size {ranks}")
    ranks = max(ranks, own_rank + 1)

    run = _setting("name", name, "CABOOSE_RUN", places.run_name, lenient)
    if attach and run is None:
        raise ValueError("attach=True needs the name of the run to attach to")
    if attach and (resume_step, resume, fork) != (None, None, None):
        raise ValueError("attach=True hides nothing, so it cannot go with resume_step, resume or fork")
    last_kept = None if resume_step is None else _whole_number("resume_step", resume_step, 0)
    if resume not in (None, True, False):
        raise ValueError(f"resume must be True, False or None, not {resume!r}")
    resumes = None if resume is None else bool(resume)
    if resumes is False and last_kept:
        raise ValueError(f"resume=False starts the run over, so it cannot go with resume_step={last_kept}")
    parent = None if fork is None else _parent(fork, run)
    # Ignoring the address would send the records elsewhere. They wait, and the sender says why.
    endpoint = partial(places.endpoint, key_may_lack=lenient)
    disabled = os.environ.get("CABOOSE_DISABLED", "").strip().lower()
    if not posix_support.IS_SUPPORTED:
        warn_once("platform", f"{posix_support.UNSUPPORTED}; training goes on")
    return Settings(
        logdir=_setting("logdir", logdir, "CABOOSE_LOGDIR", _log_directory, lenient)
        or _log_directory("runs"),
        address=_setting("address", address, "CABOOSE_ADDRESS", endpoint, lenient),
        spool=_setting("spool", None, "CABOOSE_SPOOL", _directory, lenient) or places.default_spool(),
        rank=own_rank,
        world_size=ranks,
        resume_step=None,
        log_every=_whole_number("log_every", log_every, 1),
        role=Role.ATTACHED if attach else Role.TRAINER,
        is_named=run is not None,
        disabled=not posix_support.IS_SUPPORTED or disabled not in ("", "0", "false", "no", "off"),
        name=run or run_names.generated_name(ranks),  # last: a refused call must not use up a name
    ).beginning(None if resumes is False else last_kept, resumes, parent)
