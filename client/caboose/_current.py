"""`init`, and the current run that the one-call `log` writes to."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from caboose._config.settings import Settings, resolve_settings
from caboose._lifecycle.process import process
from caboose._recording.values import CONFIG_KINDS, as_mapping
from caboose._run import Run
from caboose._shared.records import Level, Role
from caboose._transport.recap import continued

_current: dict[int, Run] = {}  # at key 0: `setdefault` lets racing first calls of `log` agree, with no lock


def init(
    name: str | None = None,
    *,
    logdir: str | os.PathLike[str] | None = None,
    address: str | None = None,
    config: Any = None,
    labels: Mapping[str, Any] | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    resume: bool | None = None,
    resume_step: int | None = None,
    fork: tuple[str, int] | None = None,
    log_every: int = 1,
    attach: bool = False,
    current: bool = True,
) -> Run:
    """Start a run, or a new attempt of the run with this name.

    `resume=True` continues that run, and asks the daemon for its last step. Nothing else waits for a daemon.
    `resume=False` starts it over. `fork=(name, step)` begins with another run's points up to that step.

    Raises ValueError for a wrong argument, and nothing for a fault of the surroundings.
    """
    if config is not None and as_mapping(config) is None:
        raise ValueError(f"config must be {CONFIG_KINDS}, not {type(config).__name__}")
    if labels is not None and not isinstance(labels, Mapping):
        raise ValueError(f"labels must be a mapping such as a dict, not {type(labels).__name__}")
    settings = resolve_settings(
        name, logdir, address, rank, world_size, resume_step, log_every, attach, resume=resume, fork=fork
    )
    run = start(settings, config, current)
    if labels:
        run.update_labels(labels)
    return run


def start(settings: Settings, config: Any = None, current: bool = True) -> Run:
    """`init`, for an adapter that has worked out the settings."""
    if current and (before := _current.get(0)):
        before.close(0)
    run = Run(continued(settings).opened_now())
    run._open(config)
    if current:
        _current[0] = run
    return run


def current() -> Run | None:
    """The run of the latest `init`, if there was one."""
    return _current.get(0)


def replace(run: Run | None) -> None:
    """Make `run` the current run, without closing the previous one."""
    _current.clear()
    if run is not None:
        _current[0] = run


def log(values: Mapping[Any, Any], step: int | None = None, *, level: Level = Level.BATCH) -> None:
    """Log to the current run, which is made from the environment if there is none."""
    (_current.get(0) or _make_current()).log(values, step, level=level)


def _make_current() -> Run:
    # After the exit handler nothing would close it, so as a trainer it would read `killed`.
    candidate = Run(
        resolve_settings(lenient=True).in_role(Role.WORKER if process.exited else Role.TRAINER).opened_now()
    )
    run = _current.setdefault(0, candidate)
    if run is candidate:
        run._open(None)
    return run
