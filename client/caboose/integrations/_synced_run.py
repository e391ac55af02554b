"""The run that `wandb.init(sync_tensorboard=True)` has opened, which each new `SummaryWriter` logs to.

wandb patches every library's writer instead. Their files would still be in the log directory as a run of
their own, so a patch could only show each curve twice.
"""

from __future__ import annotations

import atexit
import os
import sys

from caboose._run import Run
from caboose._shared.guard import warn_once

_OWN_WRITER = "caboose.integrations.tensorboard"
_OTHER_WRITERS = ("torch.utils.tensorboard", "tensorboardX")


def _warn_not_synced() -> None:
    warn_once(
        "sync_tensorboard",
        f"sync_tensorboard takes only the curves of a SummaryWriter from {_OWN_WRITER} that is made after "
        "wandb.init; any other writer's stay in its own log_dir",
    )


class SyncedRun:
    def __init__(self) -> None:
        self.run: Run | None = None
        self._first_directory: str | None = None

    def begin(self, run: Run) -> None:
        self.run, self._first_directory = run, None
        atexit.register(self.end, run)
        if _OWN_WRITER not in sys.modules and any(each in sys.modules for each in _OTHER_WRITERS):
            _warn_not_synced()

    def end(self, run: Run) -> None:
        if run is self.run:
            self.run = None
            atexit.unregister(self.end)
            if self._first_directory is None and not run._is_copy:
                _warn_not_synced()

    def prefix_for(self, log_dir: str) -> str:
        """As in wandb, the tags of every directory but the first begin with its name."""
        path = os.path.abspath(log_dir)
        first = self._first_directory = self._first_directory or path
        if path == first:
            return ""
        return f"{path.removeprefix(os.path.commonpath([first, path])) or os.path.basename(path)}/".lstrip(
            "/"
        )


synced = SyncedRun()
