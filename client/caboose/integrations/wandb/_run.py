"""wandb's `Run`: its rows, over one of Caboose's."""

from __future__ import annotations

import contextlib
import enum
import logging
import os
import sys
import time
from collections.abc import Callable, Mapping
from types import SimpleNamespace, TracebackType
from typing import IO, Any

import caboose
from caboose import _current
from caboose._lifecycle.outcome import outcome_of
from caboose._recording.values import Nesting
from caboose._shared.guard import never_raises, warn_once
from caboose._shared.media.image import is_picture
from caboose._shared.numbers import PLAIN_NUMBERS, to_step
from caboose._shared.protocol import Recap
from caboose._shared.redaction import REDACTED
from caboose._shared.text import to_text
from caboose.integrations._run_choice import directory_of
from caboose.integrations._synced_run import synced
from caboose.integrations.wandb._arguments import Choices
from caboose.integrations.wandb._config import Config
from caboose.integrations.wandb._data import DATA, Histogram, Image, Table
from caboose.integrations.wandb._identity import choose
from caboose.integrations.wandb._not_stored import (
    FileCalls,
    NotStored,
    ignored,
    refuse_reading,
    warn_ignored,
    warn_of_arguments,
)
from caboose.integrations.wandb._summary import STATISTICS, Rows, Summary

_LABELS = ("name", "group", "job_type", "tags", "notes")
_ASSIGNED = "summary/"  # for an assignment to a key that has a curve, which must not gain a point
_NO_STEP = -(1 << 63)
_GOALS = {"minimize": "min", "maximize": "max"}


class AlertLevel(enum.Enum):
    INFO = "INFO"
    WARN = "WARN"
    ERROR = "ERROR"


def _has_redactions(value: Any) -> bool:
    if isinstance(value, (dict, list)):
        return any(map(_has_redactions, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and REDACTED in value


def _last_values(recap: Recap) -> dict[str, Any]:
    stored = {**recap.texts, **{tag: float(text) for tag, text in recap.scalars.items()}}
    assigned_last = sorted(stored, key=lambda tag: tag.startswith(_ASSIGNED))
    return {tag.removeprefix(_ASSIGNED): stored[tag] for tag in assigned_last}


class Run(FileCalls):
    project_url = sweep_id = sweep_url = None
    display, write_logs = ignored("display"), ignored("write_logs")
    mark_preempting = ignored("mark_preempting")
    pin_config_keys = ignored("pin_config_keys")

    def __init__(self, choices: Choices, config: dict[str, Any], on_end: Callable[[Run], None]) -> None:
        start = choose(choices)
        self.id, self.project, self.entity = start.id, choices.project, choices.entity
        self.path = "/".join(to_text(each) for each in (self.entity, self.project, self.id) if each)
        self.resumed, self.disabled = start.recap is not None, start.settings.disabled
        self.offline = choices.mode in ("offline", "dryrun")
        self.step = self.starting_step = start.settings.counter
        self.start_time = time.time()
        self._on_end = on_end
        self._is_finished = False
        self._resumed_at = self.step if self.resumed else _NO_STEP
        self._run = caboose.Run(start.settings.opened_now())

        recap = start.recap or Recap(None)
        # A secret does not come back, and its mask must not reach the script as a setting.
        earlier = {key: each for key, each in recap.config.items() if not _has_redactions(each)}
        self.config = Config(earlier | config, self._run.update_config, earlier.keys() - config.keys())
        self._rows = Rows(self._run, _last_values(recap), self.step - 1 if self.step else None)
        self.summary = Summary(self._rows, self._store_assignment)
        self._run._open(self.config._as_dict() or None)

        self.settings = self._settings = choices.as_settings()
        self.settings.run_id, self.settings.run_name = self.id, choices.name or self.id
        self.settings.files_dir = self.settings.sync_dir = self.sync_dir = directory_of(self._run)
        vars(self).update({name: getattr(choices, name) for name in _LABELS}, name=self.settings.run_name)
        self._describe("labels", {name: value for name in _LABELS if (value := getattr(choices, name))})
        if (current := caboose.current()) is None or current._is_copy:
            _current.replace(self._run)  # for `caboose.log` and the adapters
        if choices.sync_tensorboard and not self.disabled:
            synced.begin(self._run)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in _LABELS:
            self._describe("labels", {name: value})

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Checkpoints of format 2 hold the last values, and no `Rows`."""
        if "_rows" not in state:
            rows = Rows(state["_run"], state["_last"], None)
            state |= {"_rows": rows, "_resumed_at": _NO_STEP, "_on_end": state["_on_finish"]}
        vars(self).update(state)

    @never_raises(None)
    def _describe(self, key: str, values: dict[str, Any]) -> None:
        if values and not (self.disabled or self._is_finished):
            self._run._recorder.describe(key, values)

    @property
    def dir(self) -> str:
        """The run's directory, for files that the script writes itself."""
        with contextlib.suppress(OSError):
            os.makedirs(self.sync_dir, exist_ok=True)
        return self.sync_dir

    def restore(
        self, name: str, run_path: str | None = None, replace: bool = False, root: Any = None
    ) -> IO[str]:
        """Only a file that the script has put in `dir` can come back."""
        path = os.path.join(root or self.sync_dir, name)
        if run_path not in (None, self.path) or not os.path.isfile(path):
            refuse_reading(f"restore({name!r})")
        return open(path, encoding="utf-8")

    @property
    def url(self) -> str | None:
        return self._run.url

    def get_url(self) -> str | None:
        return self.url

    def _repr_html_(self) -> str | None:
        return self._run._repr_html_()

    def get_project_url(self) -> None:
        return None

    get_sweep_url = get_project_url

    def project_name(self) -> str:
        return to_text(self.project)

    def _label(self, *_: Any, **__: Any) -> None:
        """Scripts call this for wandb's usage statistics."""

    @never_raises(None)
    def log(self, data: Any = None, step: int | None = None, commit: bool | None = None, **more: Any) -> None:
        if more:
            warn_of_arguments("log", more)
        if self._is_finished:
            warn_once(("wandb.log", self.id), f"log is ignored, as the run {self._run.name} has finished")
            return
        state = self.__dict__  # past `__setattr__`, which would double the cost of a call
        if step is None or (at := step if type(step) is int else to_step(step)) is None:
            if step is not None:
                warn_once(
                    "step", f"step={to_text(step)[:80]!r} is no whole number; using the run's current step"
                )
            step, at = None, self.step
        rows = self._rows
        if at > self.step or at < self._resumed_at:  # the second is a script going back to its checkpoint
            if rows.open:
                rows.commit(self.step)
            if at < self.step:
                state["_resumed_at"] = _NO_STEP
            state["step"] = 0 if self.disabled else at
        if type(data) is dict and PLAIN_NUMBERS.issuperset(map(type, data.values())):
            self._run.log(data, at)
        elif isinstance(data, Mapping):
            data = {key: each.detach() if hasattr(each, "grad_fn") else each for key, each in data.items()}
            self._run.log(self._without_data(data, "", at), at)
        else:
            self._run.log(data, at)  # which counts and explains the refusal
            return
        if at >= self.step:
            rows.open.update(data)
            if commit or (commit is None and step is None):
                rows.commit(at)
                state["step"] = 0 if self.disabled else at + 1

    def _without_data(
        self,
        values: Mapping[Any, Any],
        prefix: str,
        step: int,
        depth: int = 1,
        nesting: Nesting | None = None,
    ) -> dict[Any, Any]:
        """Logs the values that `caboose.Run.log` does not take, and returns the others."""
        rest = {}
        for key, value in values.items():
            tag = prefix + to_text(key)
            if value is None or isinstance(value, NotStored):
                continue
            if value is sys.modules.get("matplotlib.pyplot"):
                value = Image(value)
            items = value if isinstance(value, (list, tuple)) and value else [value]
            if all(isinstance(each, DATA) or is_picture(each) for each in items):
                for each in items:
                    (each if isinstance(each, DATA) else Image(each))._log_to(self._run, tag, step)
            elif isinstance(value, Mapping):
                nesting = nesting or Nesting(self._run._recorder.limits)
                is_cut = nesting.problem(value, len(value), depth)  # which the run counts and explains
                rest[key] = (
                    value if is_cut else self._without_data(value, f"{tag}/", step, depth + 1, nesting)
                )
            elif hasattr(type(value), "itertuples"):
                Table(dataframe=value)._log_to(self._run, tag, step)
            elif hasattr(value, "shape") and any(size > 1 for size in value.shape):
                Histogram(value)._log_to(self._run, tag, step)
            elif not isinstance(items[0], NotStored):
                rest[key] = value
        return rest

    @never_raises(None)
    def _store_assignment(self, path: tuple[str, ...], value: Any) -> None:
        tag = (_ASSIGNED if self._rows.has_curve(path[0]) else "") + "/".join(map(to_text, path))
        if self._is_finished:
            warn_once(("wandb.summary", self.id), f"{tag!r} is ignored, as {self._run.name} has finished")
        else:
            step = max(self.step - (not self._rows.open), 0)
            self._run.log(self._without_data({tag: value}, "", step), step, level=caboose.Level.FIT)

    def define_metric(
        self,
        name: str,
        step_metric: Any = None,
        step_sync: bool | None = None,
        hidden: bool | None = None,
        summary: str | None = None,
        overwrite: bool | None = None,
        *,
        goal: str | None = None,
        **more: Any,
    ) -> SimpleNamespace:
        """Returns what can be another metric's `step_metric`."""
        name, axis = to_text(name), getattr(step_metric, "name", step_metric)
        if axis is not None:
            self._describe("axes", {name: to_text(axis)})
        asked = [each.strip() for each in to_text(summary).lower().split(",")] if summary else []
        direction = _GOALS.get(to_text(goal))
        wanted = tuple((direction or "min") if each == "best" else each for each in asked if each != "copy")
        for unknown in set(wanted).difference(STATISTICS):
            warn_ignored(f"define_metric(summary={unknown!r})")
        if wanted or overwrite:
            self._rows.define(name, wanted, bool(overwrite))
        if direction or ("min" in wanted) != ("max" in wanted):
            self._describe("goals", {name: direction or ("min" if "min" in wanted else "max")})
        unheeded = {"hidden": hidden, "step_sync": step_sync is False, "goal": None if direction else goal}
        warn_of_arguments("define_metric", unheeded | more)
        return SimpleNamespace(name=name, step_metric=axis, summary=wanted or None)

    @never_raises(None)
    def alert(self, title: str, text: str = "", level: Any = None, wait_duration: Any = None) -> None:
        """Printed, and kept among the run's messages."""
        warn_of_arguments("alert", {"wait_duration": wait_duration})
        is_error = getattr(level, "value", level) == "ERROR"
        self._run.logger.log(logging.ERROR if is_error else logging.WARNING, "%s: %s", title, text)

    @never_raises(None)
    def watch(
        self,
        models: Any,
        criterion: Any = None,
        log: str | None = "gradients",
        log_freq: int = 100,
        idx: int | None = None,
        log_graph: bool = False,
    ) -> None:
        """Logs the norms of gradients and weights, where wandb has their histograms."""
        warn_of_arguments("watch", {"criterion": criterion, "idx": idx, "log_graph": log_graph})
        if log is None:
            return
        if "torch" not in sys.modules:
            warn_ignored("watch")
            return
        from caboose.integrations.torch import watch

        try:
            for model in models if isinstance(models, (list, tuple)) else [models]:
                watch(model, log_freq, run=self._run)
        except ValueError:
            warn_ignored("watch")

    @never_raises(None)
    def unwatch(self, models: Any = None) -> None:
        if watching := sys.modules.get("caboose.integrations.torch"):
            for model in models if isinstance(models, (list, tuple)) else [models]:
                watching.unwatch(model)

    def finish(self, exit_code: int | None = None, quiet: bool | None = None) -> None:
        self._end(*(("failed", f"finished with exit_code={exit_code}") if exit_code else (None, None)))

    def _step_aside(self) -> None:
        """Stop being the run that `wandb.log`, `caboose.log` and new writers go to."""
        if self._rows.open:
            self._rows.commit(self.step)
        self._on_end(self)
        synced.end(self._run)
        if caboose.current() is self._run:
            _current.replace(None)

    def _give_way(self) -> None:
        """To a later `init`. The script has not finished this run, so whatever it still logs here is kept."""
        self._step_aside()
        self._run.close(0)

    def _end(self, state: str | None, reason: str | None) -> None:
        if not self._is_finished:
            self._step_aside()
            self._is_finished = True
            self._run.close(state=state, reason=reason)

    def __enter__(self) -> Run:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        state, reason = outcome_of(error)
        if isinstance(error, SystemExit) and state == "finished":  # wandb takes any exit here for a failure
            state, reason = "failed", "the program exited inside `with wandb.init()`"
        self._end(state, reason)
