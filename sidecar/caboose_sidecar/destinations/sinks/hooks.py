"""`python:` and registered kinds: a user's `Destination`."""

from __future__ import annotations

import copy

from caboose_sidecar.destinations.base import Destination
from caboose_sidecar.destinations.records import Record, Type
from caboose_sidecar.destinations.sink import Sink

_HOOKS: dict[Type, str] = {
    "metrics": "log_metrics",
    "text": "log_text",
    "table": "log_text",
    "config": "log_config",
    "alert": "log_alert",
    "start": "start_run",
    "end": "end_run",
}


class Hooks(Sink):
    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        # A hook that does nothing must not pass for a sign that the destination works.
        self.types = [
            type
            for type, hook in _HOOKS.items()
            if getattr(getattr(destination, hook), "__func__", None) is not getattr(Destination, hook)
        ]

    def send(self, record: Record) -> None:
        destination, run, fields, step = self._destination, record.directory, record.fields, record.step or 0
        match record.type:  # with copies, as a hook that changes its argument may be called again
            case "metrics":
                destination.log_metrics(run, dict(fields["metrics"]), step)
            case "text" | "table":
                destination.log_text(run, fields["tag"], record.text(), step)
            case "config":
                destination.log_config(run, copy.deepcopy(fields["config"]))
            case "alert":
                destination.log_alert(record.alert())
            case "start":
                destination.start_run(run)
            case "end":
                destination.end_run(run, fields["state"], fields["reason"])

    def flush(self) -> None:
        self._destination.flush()
