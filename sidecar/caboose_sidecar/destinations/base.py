"""What a user's own destination is written against."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Alert:
    run: str | None  # None, as is `rank`, for an alert about a whole host
    rank: int | None
    kind: str
    step: int | None
    time: float
    message: str


class Destination:
    """Override the hooks that you need. They run in the daemon, all on one thread of their own.

    `run` is the name that TensorBoard shows: the run's own for rank 0, and `<run>/rank-<N>` for rank N.
    A hook that raises is called again later, with the same record.
    """

    def log_metrics(self, run: str, metrics: dict[str, float], step: int) -> None:
        """The scalars of one logging call, or one recording of the run's hardware."""

    def log_text(self, run: str, tag: str, text: str, step: int) -> None:
        """A text, verbatim. A table is the JSON of its `columns` and `rows`."""

    def log_config(self, run: str, config: dict[str, Any]) -> None:
        """The keys that `init` or `update_config` gave."""

    def log_alert(self, alert: Alert) -> None:
        """Something is wrong with a run or a host."""

    def start_run(self, run: str) -> None:
        """An attempt began. This is not repeated when the daemon restarts in the middle of one."""

    def end_run(self, run: str, state: str, reason: str | None) -> None:
        """An attempt ended as `finished`, `failed`, `interrupted` or `killed`."""

    def flush(self) -> None:
        """Send what you have buffered. Once this returns, no earlier record is offered again."""
