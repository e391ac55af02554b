"""In place of `import wandb`: `from caboose.integrations import wandb`. It does not import the real one."""

from __future__ import annotations

import enum
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from caboose._shared.guard import warn_once
from caboose.integrations.wandb import errors, sdk
from caboose.integrations.wandb._arguments import Choices, Settings
from caboose.integrations.wandb._config import Config, default_settings, in_notebook, parse_config
from caboose.integrations.wandb._data import Audio, Histogram, Image, Table
from caboose.integrations.wandb._not_stored import Artifact as Artifact
from caboose.integrations.wandb._not_stored import ignored, not_stored, refuse_reading, warn_of_arguments
from caboose.integrations.wandb._not_stored import plot as plot
from caboose.integrations.wandb._not_stored import sklearn as sklearn
from caboose.integrations.wandb._run import AlertLevel as AlertLevel
from caboose.integrations.wandb._run import Run

__all__ = ["Audio", "Histogram", "Image", "Run", "Settings", "Table", "finish", "init", "log", "login"]
__version__ = "0.32.0"  # of the wandb whose calls these follow, for scripts that check it

run: Run | None = None
config = Config()  # what is set here before `init` goes into that run's config
_had_arguments = False  # the `init` of the open run
_syncs_tensorboard = False  # every later run


def init(
    entity: str | None = None,
    project: str | None = None,
    dir: Any = None,
    *,
    config: Any = None,
    config_exclude_keys: Any = None,
    config_include_keys: Any = None,
    allow_val_change: bool | None = None,
    settings: Any = None,
    **arguments: Any,
) -> Run:
    """Start the run `<project>/<id>`. Only a resume waits, for five seconds at most."""
    global run, _had_arguments
    module: Any = sys.modules[__name__]
    arguments |= {"entity": entity, "project": project, "dir": dir}
    given = {
        name: each for name, each in (*parse_config(settings).items(), *arguments.items()) if each is not None
    }
    choices = Choices.of({"sync_tensorboard": True, **given} if _syncs_tensorboard else given)
    has_arguments = bool(given) or config is not None
    own = parse_config(config, config_exclude_keys, config_include_keys)
    values = default_settings() | parse_config(None if run else module.config, config_exclude_keys) | own
    if choices.reinit == "create_new":
        return Run(choices, values, _forget)
    if run is not None and not run._run._is_copy:  # a forked child leaves its parent's run alone
        if choices.reinit in (True, "finish_previous") or (
            choices.reinit in (None, "default") and in_notebook()
        ):
            run.finish()
        elif _means_open_run(run, choices, has_arguments, config):
            run.config.update(own, allow_val_change)
            return run
        else:
            run._give_way()
    run, _had_arguments = Run(choices, values, _forget), has_arguments
    module.config = run.config
    return run


def _means_open_run(open_run: Run, choices: Choices, has_arguments: bool, config: Any) -> bool:
    """Libraries call a bare `init` to get hold of the run. A loop repeats the call that opened it."""
    if choices.reinit in (False, "return_previous"):
        return True
    if not has_arguments:
        return _had_arguments or not (open_run.config or open_run.summary or open_run._rows.open)
    return config is None and (choices.project, choices.id) == (open_run.project, open_run.id)


def _forget(ended: Run) -> None:
    global run, config
    if ended is run:
        run, config = None, Config()


def _warn_no_run(name: str) -> None:
    warn_once(f"wandb.{name}", f"wandb.{name} is ignored, as no run is open: call wandb.init first")


def log(data: Any = None, step: int | None = None, commit: bool | None = None, **more: Any) -> None:
    if more:
        warn_of_arguments("log", more)
    if run is None:
        _warn_no_run("log")
    else:
        run.log(data, step, commit)


def finish(exit_code: int | None = None, quiet: bool | None = None) -> None:
    if run is not None:
        run.finish(exit_code)


def restore(name: str, *args: Any, **kwargs: Any) -> Any:
    return run.restore(name, *args, **kwargs) if run else refuse_reading(f"restore({name!r})")


def login(*_: Any, **__: Any) -> bool:
    """There is no account to log in to."""
    return True


def _about_the_service(*_: Any, **__: Any) -> None:
    """wandb's own process has no counterpart that a script needs to set up."""


def _patch_tensorboard(*_: Any, root_logdir: str = "", **__: Any) -> None:
    global _syncs_tensorboard
    _syncs_tensorboard = True
    warn_of_arguments("tensorboard.patch", {"root_logdir": root_logdir or None})


def _of_open_run(name: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: getattr(run, name)(*args, **kwargs) if run else _warn_no_run(name)


alert, define_metric, save, watch, unwatch = map(
    _of_open_run, ("alert", "define_metric", "save", "watch", "unwatch")
)
log_artifact, use_artifact = map(_of_open_run, ("log_artifact", "use_artifact"))
log_model, use_model, link_model = map(_of_open_run, ("log_model", "use_model", "link_model"))
mark_preempting, pin_config_keys = map(_of_open_run, ("mark_preempting", "pin_config_keys"))
Api, Classes, EvalTable, Graph, Html = map(not_stored, ("Api", "Classes", "EvalTable", "Graph", "Html"))
JoinedTable, Molecule, Object3D = map(not_stored, ("JoinedTable", "Molecule", "Object3D"))
Plotly, Video = map(not_stored, ("Plotly", "Video"))
Error, CommError, UsageError = errors.Error, errors.CommError, errors.UsageError
join = teardown = finish
require = ensure_configured = _about_the_service
setup = ignored("setup")
sweep = agent = controller = ignored("sweep")
plot_table = visualize = ignored("plot")
box3d = ignored("Object3D")
termlog, termwarn, termerror = errors.term.termlog, errors.term.termwarn, errors.term.termerror
ArtifactTTL = enum.Enum("ArtifactTTL", ["INHERIT"])
api = SimpleNamespace(api_key=None)
gym = SimpleNamespace(monitor=ignored("Video"))
helper = SimpleNamespace(parse_config=parse_config)
tensorboard = SimpleNamespace(patch=_patch_tensorboard)
util, wandb_sdk, wandb_run = sdk.lib.runid, sdk, sdk.wandb_run
data_types = sys.modules[__name__]


def __getattr__(name: str) -> Any:
    if name != "summary":
        raise AttributeError(f"Caboose's wandb entry has no {name!r}")
    if run is None:
        _warn_no_run(name)
    return {} if run is None else run.summary
