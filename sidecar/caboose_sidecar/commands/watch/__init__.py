"""`caboose watch`: a run's live progress in the terminal. It only asks the daemon's HTTP API."""

from caboose_sidecar.commands.watch.session import run

__all__ = ["run"]
