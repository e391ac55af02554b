"""What wandb has and Caboose does not store. Writing it warns once, and reading it back is an error."""

from __future__ import annotations

import os
from collections.abc import Callable
from types import SimpleNamespace
from typing import IO, Any, NoReturn

from caboose._shared.guard import warn_once
from caboose.integrations.wandb.errors import CommError

_FILES = "keep files beside your checkpoints"
_INSTEAD = {
    "Artifact": _FILES,
    "save": _FILES,
    "Video": "log single frames with wandb.Image",
    "watch": "it needs a torch.nn.Module, and a log_freq of at least 1",
    "plot": "log a matplotlib figure",
    "save_code": "each run records its git commit",
    "Api": "read runs with caboose_sidecar.Reader",
    "sweep": "it runs no trial, so launch each yourself and compare them with `caboose runs`",
}


def warn_ignored(what: str) -> None:
    instead = f": {_INSTEAD[what]}" if what in _INSTEAD else ""
    warn_once(("wandb", what), f"wandb's {what} is ignored by Caboose{instead}")


def warn_of_arguments(call: str, arguments: dict[str, Any]) -> None:
    """For those that Caboose does not honour. None and False ask for nothing."""
    for name, value in arguments.items():
        if value is not None and value is not False:
            warn_ignored(name if name in _INSTEAD else f"{call}({name}=)")


def ignored(what: str) -> Callable[..., None]:
    return lambda *_, **__: warn_ignored(what)


class Unavailable(CommError, AttributeError):
    """Scripts catch the first when a file is not on the server, and `hasattr` needs the second."""


def refuse_reading(what: str) -> NoReturn:
    raise Unavailable(f"wandb's {what} has nothing to return, as Caboose keeps no files and has no server")


class NotStored:
    """A run leaves these out of whatever it stores."""

    def __init__(self, *_: Any, **__: Any) -> None:
        warn_ignored(type(self).__name__)

    def __getattr__(self, name: str) -> Any:
        refuse_reading(f"{type(self).__name__}.{name}")


def not_stored(name: str) -> type[NotStored]:
    """The class that the entry has under this name."""
    return type(name, (NotStored,), {"__module__": __package__})


_PLOTS = "bar confusion_matrix histogram line line_series plot_table pr_curve roc_curve scatter"
_SKLEARN_PLOTS = (
    "calibration_curve class_proportions classifier clusterer confusion_matrix elbow_curve "
    "feature_importances learning_curve outlier_candidates precision_recall regressor residuals roc "
    "silhouette summary_metrics"
)
sklearn = SimpleNamespace(**{f"plot_{name}": ignored("plot") for name in _SKLEARN_PLOTS.split()})
plot = SimpleNamespace(**dict.fromkeys(_PLOTS.split(), ignored("plot")))


class Artifact(NotStored):
    """Scripts read back what they have made one with."""

    id = version = None

    def __init__(
        self,
        name: str,
        type: str | None = None,
        description: str | None = None,
        metadata: Any = None,
        *_: Any,
        **__: Any,
    ) -> None:
        super().__init__()
        self.name, self.type, self.description, self.metadata = name, type, description, metadata or {}
        self.aliases: list[str] = []
        self.tags: list[str] = []

    add = add_dir = add_file = add_reference = __setitem__ = ignored("Artifact")
    delete = finalize = link = remove = save = ignored("Artifact")

    def new_file(self, name: str, mode: str = "w", encoding: str | None = None) -> IO[Any]:
        return open(os.devnull, mode.replace("x", "w"), encoding=encoding)

    def wait(self, timeout: float | None = None) -> Artifact:
        return self


class FileCalls:
    """The methods of wandb's `Run` that have to do with files."""

    link_artifact = link_model = log_model = ignored("Artifact")
    log_code = ignored("save_code")

    def log_artifact(self, artifact_or_path: Any, name: str | None = None, *_: Any, **__: Any) -> Artifact:
        if isinstance(artifact_or_path, Artifact):
            return artifact_or_path
        return Artifact(name or os.path.basename(artifact_or_path))

    finish_artifact = upsert_artifact = log_artifact

    def use_artifact(self, artifact_or_name: Any, *_: Any, **__: Any) -> Artifact:
        return artifact_or_name if isinstance(artifact_or_name, Artifact) else Artifact(artifact_or_name)

    def use_model(self, name: str) -> NoReturn:
        refuse_reading(f"use_model({name!r})")

    def save(self, *_: Any, **__: Any) -> list[str]:
        warn_ignored("save")
        return []
