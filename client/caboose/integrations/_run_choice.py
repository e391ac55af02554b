"""Which run an adapter logs to, and when that run begins another attempt."""

from __future__ import annotations

import os
import re
import weakref

from msgspec import structs

from caboose import _current
from caboose._config.settings import Settings, resolve_settings
from caboose._run import Run
from caboose._shared.guard import warn_once
from caboose._shared.places import digest, real_path, run_name
from caboose._shared.records import Parent, Role
from caboose._shared.text import to_text
from caboose._transport.recap import continued

# No other adapter takes one of these as the current run: the unnamed fits of a sweep are a run each.
_made_by_adapters: weakref.WeakSet[Run] = weakref.WeakSet()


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


def has_trained(run: Run) -> bool:
    """Whether an adapter has begun a training in the run's present attempt."""
    return run._before_close is not None


class RunChoice:
    """Chooses an adapter's run: the one that it was given, else the current one, else a new one.

    It opens the run as late as it can, because only a checkpoint may tell the name and the step. Pickled
    before that, it stays unopened, so each worker of a spawned job opens its own rank.
    """

    # Defaults are on the class, since an adapter that was pickled in a checkpoint may lack an attribute.
    resume: bool | None = None
    fork: tuple[str, int] | None = None
    # What the framework says. An adapter fills these in as it learns them.
    default_name: str | None = None
    default_logdir: str | None = None
    rank: int | None = None
    world_size: int | None = None
    resume_step: int | None = None  # the last step whose points still hold, after loading a checkpoint
    _saved_by: str | None = None  # the run that saved that checkpoint
    _saved_in: str | None = None  # its log directory, if the checkpoint tells
    _takes_saved_name = False

    def __init__(
        self,
        run: Run | None = None,
        name: str | None = None,
        logdir: str | os.PathLike[str] | None = None,
        resume: bool | None = None,
        fork: tuple[str, int] | None = None,
    ) -> None:
        if run is not None and not isinstance(run, Run):
            raise ValueError(f"run must be what caboose.init returns, not {type(run).__name__}")
        if run is not None and (name, logdir, resume, fork) != (None, None, None, None):
            raise ValueError("give either a run, or the name, logdir, resume and fork of a new one")
        # A wrong setting raises now, before any training.
        checked = resolve_settings(name, logdir, world_size=1, resume=resume, fork=fork)
        self.run = run
        self.name = name
        self.logdir = None if logdir is None else os.fspath(logdir)
        self.resume = checked.resume
        self.fork = (checked.parent.run, checked.parent.step) if checked.parent else None
        self.made_run = False
        self._pid = os.getpid()

    def __getstate__(self) -> dict[str, object]:
        # A spawned worker has no current run, so the script's travels with the adapter.
        return {**vars(self), "run": self.existing_run()}

    @property
    def in_worker(self) -> bool:
        """Whether the adapter was made in another process, which then spawned or forked this one."""
        return os.getpid() != self._pid

    @property
    def logdir_is_chosen(self) -> bool:
        """Whether the user has said where records go, so that the framework's own directory is not used."""
        variables = ("CABOOSE_LOGDIR", "CABOOSE_ADDRESS")
        return self.logdir is not None or any(os.environ.get(each, "").strip() for each in variables)

    @property
    def run_name(self) -> str | None:
        """The name that the run has or will have, without opening it."""
        run = self.existing_run()
        return run.name if run else self._new_name()

    def note_checkpoint(self, saved_by: object, name_is_made_up: bool, logdir: str | None = None) -> None:
        """Training from it continues that run if this one has only a made-up name, and otherwise forks it."""
        self._saved_by = safe_name(saved_by) if saved_by and self.resume is not False else None
        self._saved_in = logdir
        self._takes_saved_name = name_is_made_up and self.fork is None

    def forget_checkpoint(self, keep_name: bool) -> None:
        if keep_name and self._saved_by and self._takes_saved_name:
            self.default_name = self._saved_by
        self._saved_by = None

    def _users_name(self) -> str | None:
        return self.name or os.environ.get("CABOOSE_RUN", "").strip() or None

    def _new_name(self) -> str | None:
        name = self._saved_by if self._saved_by and self._takes_saved_name else self.default_name
        if self.fork and name == self.fork[0]:  # as when both have the same output directory
            name = f"{name}-from-{self.fork[1]}"
        return self._users_name() or name

    def _new_settings(self) -> Settings:
        logdir = self.logdir if self.logdir_is_chosen else self.default_logdir
        settings = resolve_settings(self._new_name(), logdir, rank=self.rank, world_size=self.world_size)
        return structs.replace(settings, is_named=self._users_name() is not None)

    def existing_run(self) -> Run | None:
        run = _current.current()
        if self.run or run is None or run in _made_by_adapters:
            return self.run
        if run._is_copy:
            return run if self.in_worker and self.name is None else None
        is_elsewhere = self.logdir is not None and real_path(self.logdir) != run._handle.settings.logdir
        is_another = self.name is not None and run_name(self.name) != run.name
        return None if is_elsewhere or is_another or (self.fork and self.fork[0] == run.name) else run

    def _start(self, settings: Settings, current: bool = True) -> Run:
        self.run, self.made_run = _current.start(settings, current=current), True
        _made_by_adapters.add(self.run)
        return self.run

    def open(self) -> Run:
        self.run = self.existing_run()
        return self.run or self._start(self._beginning(self._new_settings()))

    def open_for_evaluation(self, may_exist: bool) -> Run:
        """Evaluating an earlier job's run must neither hide its points nor change its state."""
        if self.existing_run() or self._new_name() is None:
            return self.open()
        settings, current = self._new_settings(), _current.current()
        directory = f"{settings.logdir}/{settings.name}"
        is_current = current is not None and directory_of(current) == directory
        # Behind an address, there is no telling whether a run exists.
        if may_exist or is_current or os.path.isdir(directory) or (settings.address and settings.is_named):
            return self._start(settings.in_role(Role.ATTACHED), current=not is_current)
        return self.open()

    def open_for_training(self, goes_on: bool) -> Run:
        """Each training has an attempt of its own, unless it `goes_on` from where the last one stopped."""
        run = self.run = self.existing_run()
        if run is None or (self.made_run and self._is_provisional(run)):
            return self._start(self._beginning(self._new_settings()))
        if run._is_copy and self.in_worker:
            return self._take_own_rank(run._handle.settings)
        if self.rank not in (None, run.rank):
            warn_once(
                "adapter rank",
                f"this process is rank {self.rank}, but its run was opened as rank {run.rank}: "
                "let the adapter make the run, or pass rank= to caboose.init",
            )
        old, again = run._handle.settings, has_trained(run)
        new = self._beginning(old, again)
        says_more = (new.resume_step, new.resume, new.parent) != (old.resume_step, old.resume, old.parent)
        if old.is_trainer and (not goes_on if again else says_more):
            run.close(0)  # first, so that the daemon knows the step that `resume=True` goes on from
            run._begin_again(continued(new))
        return run

    def _is_provisional(self, run: Run) -> bool:
        """Whether it was opened for an evaluation, or before the framework knew the name."""
        name = self._new_name()
        return run._handle.settings.role is Role.ATTACHED or (name is not None and run_name(name) != run.name)

    def _take_own_rank(self, copied: Settings) -> Run:
        """A copy of a run can neither resume it nor report for a rank."""
        own = resolve_settings(copied.name, rank=self.rank, world_size=self.world_size)
        settings = self._beginning(
            structs.replace(copied, role=Role.TRAINER, rank=own.rank, world_size=own.world_size)
        )
        if self.resume_step is None and os.getppid() == self._pid:
            # The script that opened the run waits for this worker, so they share one attempt.
            self.run = Run(settings)
            self.run._open(None)
            _current.replace(self.run)
        else:
            self.run = _current.start(settings)
        return self.run

    def _beginning(self, settings: Settings, again: bool = False) -> Settings:
        """With what the user and the framework say of this launch. The user's word counts more."""
        resume = settings.resume if self.resume is None else self.resume
        parent = Parent(*self.fork) if self.fork else settings.parent
        if again and not resume:
            resume = None  # the run has started over once already
        if self.resume_step is None and again:
            return settings.beginning(resume=resume)
        if self.resume_step is None or resume is False:
            return settings.beginning(None if resume is False else settings.resume_step, resume, parent)
        if parent is None and (saver := self._saver(settings)) and saver != settings.name:
            parent = Parent(saver, self.resume_step)
        return settings.beginning(self.resume_step, resume, parent)

    def _saver(self, settings: Settings) -> str | None:
        """The checkpoint's run: its name, or its path if it is still in another log directory."""
        is_elsewhere = (
            self._saved_by and self._saved_in not in (None, settings.logdir) and not settings.address
        )
        path = f"{self._saved_in}/{self._saved_by}"
        return path if is_elsewhere and path.isprintable() and os.path.isdir(path) else self._saved_by
