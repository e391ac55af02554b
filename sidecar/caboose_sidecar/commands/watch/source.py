"""Asking the daemon, wherever it now listens, and finding the run to watch."""

from __future__ import annotations

import time
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any

from caboose_sidecar.discovery import requests

Json = dict[str, Any]

ALIVE = ("running", "stalled")
_FIRST_RECORDS_SECONDS = 3.0


class NoSuchRun(Exception):
    """No such run or tag, so far."""


class DaemonClient:
    def __init__(self, logdir: str, http: tuple[str, int] | None) -> None:
        self._logdir = logdir
        self._http = http
        self._began = time.time()
        self.url = ""
        self.status: Json = {}

    def refresh(self) -> None:
        self.url = requests.daemon_url(self._logdir, self._http)  # a new daemon may have another port
        self.status = requests.fetch_status(self.url, self._logdir)

    def get(self, what: str, **query: object) -> Json:
        code, answer = requests.fetch(self.url, f"/api/v1/{what}", **query)
        if code == HTTPStatus.NOT_FOUND:
            raise NoSuchRun(answer["detail"])
        if code != HTTPStatus.OK:
            raise requests.Unanswered(answer["detail"])
        return dict(answer)

    def listing(self, what: str, **query: object) -> Iterator[Json]:
        while True:
            page = self.get(what, **query)
            yield from page[what]
            if page["next"] is None:
                return
            query["after"] = page["next"]

    def run(self, name: str) -> Json:
        recent: list[Json] = self.status["runs"]
        if found := next((run for run in recent if run["name"] == name), None):
            return found
        self.get("tags", run=name)  # for a wrong name, this is cheap and gives the near matches
        if found := next((run for run in self.listing("runs", match=name) if run["name"] == name), None):
            return found
        raise NoSuchRun(f"no run {name!r}")

    def first_choice(self, name: str | None) -> Json:
        """The named run, or else the one that started last, of the live ones if there are any."""
        if name is None and not self.status["runs"]:
            raise NoSuchRun(f"no run in {self.status['logdir']}")
        run = max(self.status["runs"], key=_recency) if name is None else self.run(name)
        # A daemon that a trainer has just started shows yesterday's runs a moment before that trainer's.
        daemon = self.status["daemon"]
        just_started = daemon["self_started"] and daemon["uptime_seconds"] < _FIRST_RECORDS_SECONDS
        if just_started and run["state"] not in ALIVE and (run["last_seen"] or 0) < self._began:
            raise NoSuchRun("the daemon has only just started")
        return run


def _recency(run: Json) -> tuple[bool, float]:
    return run["state"] in ALIVE, max((rank["started"] for rank in run["ranks"]), default=0)
