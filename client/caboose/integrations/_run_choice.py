"""Which run an adapter logs to, and how its training ended."""

from __future__ import annotations

import os
import re
import weakref

import caboose
from caboose._config.settings import resolve_settings
from caboose._lifecycle.outcome import UNFINISHED_TRAINING, outcome_of
from caboose._run import Run
from caboose._shared.guard import warn_once
from caboose._shared.places import digest, real_path, run_name
from caboose._shared.text import to_text
from caboose.integrations._optuna import stop_watching, watch_for_pruning

# By what they were made for. Another adapter takes one as the current run only if that matches.
made_by_adapters: weakref.WeakKeyDictionary[Run, tuple[str | None, str | None]] = weakref.WeakKeyDictionary()


def name_for_directory(directory: str | os.PathLike[str], shared_logdir: bool) -> str:
    """A name that a resumed job finds again. In a shared log directory, `a/out` and `b/out` differ."""
    path = os.path.realpath(directory)
    name = safe_name(os.path.basename(path))
    return f"{name}-{digest(path)[:6]}" if shared_logdir else name


def directory_of(run: Run) -> str:
    return f"{run._handle.settings.logdir}/{run.name}"


def safe_name(name: object) -> str:
    """A framework's own name for a run, changed as little as it takes to be one of Caboose's."""
    try:
        return run_name(to_text(name))
    except ValueError:
        plain = re.sub(r"[^\w.-]+", "_", to_text(name), flags=re.ASCII).replace("tfevents", "tf_events")
        return f"run-{plain[-200:]}"


class RunChoice:
    """Chooses an adapter's run: the one that it was given, else the current one, else a new one.

    Pickled before it opens, it stays unopened, so each worker of a spawned job opens its own rank.
    """

    def __init__(
        self, run: Run | None = None, name: str | None = None, logdir: str | os.PathLike[str] | None = None
    ) -> None:
        if run is not None and not isinstance(run, Run):
            raise ValueError(f"run must be what caboose.init returns, not {type(run).__name__}")
        if run is not None and (name is not None or logdir is not None):
            raise ValueError("give either a run, or a name and a logdir for a new one")
        resolve_settings(name, logdir, world_size=1)  # a wrong setting raises now, before any training
        self.run = run
        self.name = name
        self.logdir = None if logdir is None else os.fspath(logdir)
        self.made_run = False

    @property
    def logdir_is_chosen(self) -> bool:
        """Whether the user has said where records go, so that the framework's own directory is not used."""
        variables = ("CABOOSE_LOGDIR", "CABOOSE_ADDRESS")
        return self.logdir is not None or any(os.environ.get(each, "").strip() for each in variables)

    def open(
        self,
        *,
        name: str | None = None,
        logdir: str | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        resume_step: int | None = None,
        attach: bool = False,
    ) -> Run:
        """Repeatable. `name` and `logdir` are the framework's, and give way to the user's.

        With `resume_step`, a run that is already open becomes a new attempt, resumed there.
        With `attach`, a run that has to be made joins the one of that name as a helper.
        """
        name, logdir = self._chosen(name, logdir)
        self.run = self.run or self._current(name, logdir)
        if self.run is None:
            self.run = caboose.init(
                name, logdir=logdir, rank=rank, world_size=world_size, resume_step=resume_step, attach=attach
            )
            self.made_run = True
            made_by_adapters[self.run] = name, logdir
        elif resume_step is not None:
            self.run.load_state_dict({**self.run.state_dict(), "step": resume_step, "counted": False})
        if rank is not None and self.run.rank != rank:
            warn_once(
                "adapter rank",
                f"this process is rank {rank}, but its run was opened as rank {self.run.rank}: "
                "let the adapter make the run, or pass rank= to caboose.init",
            )
        return self.run

    def _chosen(self, name: str | None, logdir: str | None) -> tuple[str | None, str | None]:
        name = self.name or os.environ.get("CABOOSE_RUN", "").strip() or name
        return name, self.logdir if self.logdir_is_chosen else logdir

    def _current(self, name: str | None, logdir: str | None) -> Run | None:
        run = caboose.current()
        if run is None or run._is_copy:
            return None
        # The unnamed fits of a sweep are a run each, and an evaluation's run cannot take a training.
        if (made_for := made_by_adapters.get(run)) and (
            name is None or made_for != (name, logdir) or not run._handle.settings.is_trainer
        ):
            return None
        if self.logdir is not None and real_path(self.logdir) != run._handle.settings.logdir:
            return None
        return run if self.name is None or run.name == run_name(self.name) else None

    def training_began(self) -> None:
        """Frameworks skip their last hook after an error, and a script may catch it and exit quietly."""
        if self.run:
            self.run._outcome = UNFINISHED_TRAINING
            self.run._steps.ended_at = None
            self.run._steps.training_begins = True
            watch_for_pruning(self)

    def training_ended(self, error: BaseException | None = None) -> None:
        """The run stays open, as evaluations follow. Its `close`, or the exit, records this outcome."""
        stop_watching()
        if self.run:
            self.run._outcome = outcome_of(error)
            self.run._steps.ended_at = self.run.step
