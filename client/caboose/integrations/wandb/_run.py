"""wandb's `Run`: its rows and its summary, over one of Caboose's."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from types import TracebackType
from typing import Any

import caboose
from caboose import _current
from caboose._lifecycle.outcome import outcome_of
from caboose._recording.media import is_picture
from caboose._shared.guard import never_raises, warn_once
from caboose._shared.numbers import PLAIN_NUMBERS, python_number, to_step
from caboose._shared.redaction import REDACTED
from caboose._shared.text import to_text
from caboose.integrations._run_choice import directory_of
from caboose.integrations.wandb._config import Config
from caboose.integrations.wandb._data import DATA, Histogram, Image, Table
from caboose.integrations.wandb._identity import Choices, choose
from caboose.integrations.wandb._not_stored import NotStored

_LABELS = ("name", "group", "job_type", "tags", "notes")
_ASSIGNED = "summary/"  # for an assignment to a key that has a curve, which must not gain a point


def _has_redactions(value: Any) -> bool:
    if isinstance(value, (dict, list)):
        return any(map(_has_redactions, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and REDACTED in value


class Summary(MutableMapping[str, Any]):
    """Each key's last committed value, or what was assigned to it since."""

    _values: dict[str, Any]
    _store: Callable[[str, Any], None]

    def __init__(self, values: dict[str, Any], store: Callable[[str, Any], None]) -> None:
        vars(self).update(_values=values, _store=store)

    def __getitem__(self, key: str) -> Any:
        value = self._values[key]
        return value if (number := python_number(value)) is None else number

    def __setitem__(self, key: str, value: Any) -> None:
        self._store(key, value)
        self._values[key] = value

    def __delitem__(self, key: str) -> None:
        self._values.pop(key, None)

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_values", ()):
            raise AttributeError(f"wandb.summary has no {name!r}")
        return self[name]

    __setattr__ = __setitem__

    def _as_dict(self) -> dict[str, Any]:
        return dict(self)


class Run:
    url = None
    sweep_id = None

    def __init__(self, choices: Choices, config: dict[str, Any], on_finish: Callable[[Run], None]) -> None:
        self.id, settings, recap = choose(choices)
        self.project, self.entity = choices.project, choices.entity
        self.path = f"{self.project}/{self.id}"
        self.resumed, self.disabled = recap is not None, settings.disabled
        self.step = self.starting_step = 0 if recap is None or recap.step is None else recap.step + 1
        self.start_time = time.time()
        self._on_finish = on_finish
        self._is_finished = False
        self._row: dict[str, Any] = {}
        self._last: dict[str, Any] = {}
        self._assigned_only: set[str] = set()
        if recap:
            # A secret does not come back, and its mask must not reach the script as a setting.
            config = {key: each for key, each in recap.config.items() if not _has_redactions(each)} | config
            stored = {**recap.texts, **{tag: float(text) for tag, text in recap.scalars.items()}}
            for tag in sorted(stored, key=lambda tag: tag.startswith(_ASSIGNED)):
                self._last[tag.removeprefix(_ASSIGNED)] = stored[tag]
        self._run = caboose.Run(settings.opened_now())
        self._run._open(config or None)
        if caboose.current() is None:
            _current.replace(self._run)  # for `caboose.log` and the adapters
        self.config = Config(config, self._run.update_config)
        self.summary = Summary(self._last, self._store_assignment)
        vars(self).update({name: getattr(choices, name) for name in _LABELS})
        self._describe("labels", {name: value for name in _LABELS if (value := getattr(choices, name))})
        vars(self)["name"] = choices.name or self.id

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in _LABELS:
            self._describe("labels", {name: value})

    @never_raises(None)
    def _describe(self, key: str, values: dict[str, Any]) -> None:
        if values and not (self.disabled or self._is_finished):
            self._run._recorder.describe(key, values)

    @property
    def dir(self) -> str:
        """The run's directory, for files that the script writes itself."""
        with contextlib.suppress(OSError):
            os.makedirs(path := directory_of(self._run), exist_ok=True)
        return path

    def get_url(self) -> None:
        return None

    @never_raises(None)
    def log(self, data: Any = None, step: int | None = None, commit: bool | None = None, **_: Any) -> None:
        if self._is_finished:
            warn_once(("wandb.log", self.id), f"log is ignored, as the run {self.path} has finished")
            return
        state = self.__dict__  # past `__setattr__`, which would double the cost of a call
        if step is None or (at := step if type(step) is int else to_step(step)) is None:
            if step is not None:
                warn_once(
                    "step", f"step={to_text(step)[:80]!r} is no whole number; using the run's current step"
                )
            step, at = None, self.step
        if at > self.step:
            self._commit()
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
            self._row.update(data)
            if commit or (commit is None and step is None):
                self._commit()
                state["step"] = 0 if self.disabled else at + 1

    def _commit(self) -> None:
        self._last.update(self._row)
        if self._assigned_only:
            self._assigned_only.difference_update(self._row)
        self._row.clear()

    def _without_data(
        self, values: Mapping[Any, Any], prefix: str, step: int, depth: int = 0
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
            elif isinstance(value, Mapping) and depth < self._run._recorder.limits.nesting.value:
                rest[key] = self._without_data(value, f"{tag}/", step, depth + 1)
            elif hasattr(type(value), "itertuples"):
                Table(dataframe=value)._log_to(self._run, tag, step)
            elif hasattr(value, "shape") and any(size > 1 for size in value.shape):
                Histogram(value)._log_to(self._run, tag, step)
            elif not isinstance(items[0], NotStored):
                rest[key] = value
        return rest

    @never_raises(None)
    def _store_assignment(self, key: str, value: Any) -> None:
        if key not in self._last and key not in self._row:
            self._assigned_only.add(key)
        tag = key if key in self._assigned_only else f"{_ASSIGNED}{key}"
        if not self._is_finished:
            step = max(self.step - (not self._row), 0)
            self._run.log(self._without_data({tag: value}, "", step), step, level=caboose.Level.FIT)

    def define_metric(
        self, name: str, step_metric: Any = None, *_: Any, summary: Any = None, **__: Any
    ) -> str:
        """Returns what can be another metric's `step_metric`."""
        if summary in ("min", "max", "mean", "best"):
            warn_once(
                "wandb summary",
                "define_metric(summary=) is ignored, so wandb.summary has each key's last value: "
                "rank runs with `caboose runs --sort TAG:min` or `TAG:max`",
            )
        if step_metric is not None:
            self._describe("axes", {to_text(name): to_text(step_metric)})
        return name

    @never_raises(None)
    def alert(self, title: str, text: str = "", *_: Any, **__: Any) -> None:
        """Printed, and kept among the run's messages."""
        self._run.logger.warning("%s: %s", title, text)

    def finish(self, exit_code: int | None = None, quiet: bool | None = None) -> None:
        self._end(*(("failed", f"finished with exit_code={exit_code}") if exit_code else (None, None)))

    def _end(self, state: str | None, reason: str | None) -> None:
        if not self._is_finished:
            self._commit()
            self._is_finished = True
            self._on_finish(self)
            if caboose.current() is self._run:
                _current.replace(None)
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

    def __getattr__(self, name: str) -> Any:
        if name == "_label":
            return lambda *_, **__: None
        if name.startswith("_"):
            raise AttributeError(name)
        return NotStored(name)
