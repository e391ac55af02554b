"""`wandb:PROJECT`: one W&B run for each rank of each run, through the SDK."""

from __future__ import annotations

import contextlib
import hashlib
import os
import time
from collections.abc import Iterator
from typing import Any

from caboose_sidecar.destinations.records import Record
from caboose_sidecar.destinations.renames import Renames
from caboose_sidecar.destinations.sink import Setup, Sink
from caboose_sidecar.destinations.sinks import wandb_service
from caboose_sidecar.destinations.sinks.wandb_service import wandb
from caboose_sidecar.destinations.specs import Wrong
from caboose_sidecar.destinations.tail import first_file
from caboose_sidecar.logdir import layout

# W&B drops a point whose own step is lower than the last. So its step only counts, and charts go by this.
_STEP = "caboose/step"
_QUIET_SECONDS = 3.0  # a run's last hardware readings follow its end
_MAX_ENDED_BUT_OPEN = 8


class WandbRuns(Sink):
    types = ("metrics", "text", "table", "config", "start", "end")

    def __init__(self, setup: Setup) -> None:
        self._logdir = setup.logdir
        self._entity, _, self._project = setup.spec.target.rpartition("/")
        # The SDK refuses a second open run with the same id, even in another project.
        self._id_ending = "" if setup.spec.is_first_of_its_kind else f"/{setup.spec.target}"
        self._open: dict[str, Any] = {}
        self._renames = Renames(setup.logdir)
        self._births: dict[str, str] = {}  # where and when each directory's first file was made
        self._checked_files: dict[str, str] = {}
        self._exit_codes: dict[str, int] = {}
        self._used_at: dict[str, float] = {}
        self._generation = wandb_service.generation()

    def send(self, record: Record) -> None:
        if os.environ.get("WANDB_MODE") == "disabled":  # the SDK would discard what then counts as sent
            raise Wrong("WANDB_MODE is `disabled`. Restart the daemon without it")
        with self._service():
            self._send(record)

    @contextlib.contextmanager
    def _service(self) -> Iterator[None]:
        """The SDK never replaces a service that has died, so any error ends it and the runs resume."""
        if self._generation != (current := wandb_service.generation()):
            self._generation = current
            self._open.clear()
        try:
            yield
        except Exception:
            with contextlib.suppress(Exception):  # ending the service would mark a failed run as finished
                for directory in self._ended():
                    self._finish(directory)
            wandb_service.end(self._generation)
            raise

    def _send(self, record: Record) -> None:
        run, fields = self._run_for(record), record.fields
        self._used_at[record.directory] = time.monotonic()
        place = {_STEP: record.step, "_timestamp": record.time}
        match record.type:
            case "metrics":
                run.log(fields["metrics"] | place)
            case "text" | "table":
                run.log({fields["tag"]: record.text()} | place)
            case "config":
                run.config.update(fields["config"], allow_val_change=True)
            case "start":
                self._exit_codes.pop(record.directory, None)
            case "end":
                self._exit_codes[record.directory] = int(fields["state"] != "finished")

    def flush(self) -> None:
        with self._service():
            for directory in self._ended()[:-_MAX_ENDED_BUT_OPEN]:
                self._finish(directory)

    def rest(self) -> None:
        with self._service():
            for directory in self._ended()[:1]:
                if time.monotonic() - self._used_at[directory] > _QUIET_SECONDS:
                    self._finish(directory)

    def close(self) -> None:
        with self._service():
            for directory in list(self._open):
                self._finish(directory)
        wandb_service.end(self._generation)

    def _ended(self) -> list[str]:
        return sorted(self._open.keys() & self._exit_codes.keys(), key=self._used_at.__getitem__)

    def _finish(self, directory: str) -> None:
        self._open.pop(directory).finish(exit_code=self._exit_codes.get(directory, 0))

    def _run_for(self, record: Record) -> Any:
        directory = record.directory
        if self._checked_files.get(directory) != record.file.id:
            # A resumed run keeps its first file, and so its id. One that was deleted and made again does not.
            first = first_file(self._logdir, directory, self._renames) or record.file
            birth = f"{first.first_directory}/{first.born!r}"
            if directory in self._open and birth != self._births[directory]:
                self._finish(directory)
            self._births[directory], self._checked_files[directory] = birth, record.file.id
        if directory not in self._open:
            self._open[directory] = self._init(directory)
        return self._open[directory]

    def _init(self, directory: str) -> Any:
        identity = self._births[directory] + self._id_ending
        run = wandb.init(
            entity=self._entity or None,
            project=self._project,
            id=hashlib.blake2b(identity.encode(), digest_size=8).hexdigest(),
            name=directory,
            group=layout.run_and_rank(directory)[0],
            resume="allow",
            reinit="create_new",
            # What the SDK would gather describes the daemon, whose command line can hold a webhook's URL.
            settings=wandb.Settings(
                console="off",
                silent=True,
                symlink=False,  # `wandb/latest-run` stays the trainer's
                disable_code=True,
                disable_git=True,
                x_disable_machine_info=True,
                x_disable_meta=True,
                x_disable_stats=True,
                x_save_requirements=False,
            ),
        )
        run.define_metric(_STEP, hidden=True)
        run.define_metric("*", step_metric=_STEP)
        return run
