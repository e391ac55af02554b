"""The loop: wait for the run, follow it, and say how it ended."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Sequence
from urllib.parse import urlencode

import yaml

from caboose_sidecar.alerts.rules.post_mortem import gist
from caboose_sidecar.commands.watch import screens
from caboose_sidecar.commands.watch.bars import bars
from caboose_sidecar.commands.watch.metrics import Metrics
from caboose_sidecar.commands.watch.source import ALIVE, DaemonClient, Json, NoSuchRun
from caboose_sidecar.discovery.requests import Unanswered

_NOTES = {
    "stalled": "Stalled: alive, but making no progress",
    "lost": "Lost: no sign of life of late; it may return",
}
_READINGS = {
    r"hardware/cpu/percent": "cpu {value:.0f}%",
    r"hardware/ram/used_gib": "ram {value:.1f} GiB",
    r"hardware/process/rss_gib": "process {value:.1f} GiB",
    r"hardware/(gpu\d+)/utilization_percent": "{0} {value:.0f}%",
    r"hardware/(gpu\d+)/memory_used_gib": "{0} {value:.1f} GiB",
}
_LAST_LOOK_SECONDS = 0.5
_RETRY_SECONDS = 1.0


class _Session:
    def __init__(self, source: DaemonClient, name: str | None, tags: Sequence[str]) -> None:
        self.screen = screens.for_stdout()
        self._source = source
        self._name = name.strip().removeprefix("./").rstrip("/") if name else None
        self._tags = tags
        self._run: Json = {}
        self._metrics: Metrics | None = None  # of the attempt that is followed
        self._config: Json = {}
        self._alerts_after = 0.0
        self._host_alerts_after = 0.0
        self._said_unknown: set[str] = set()

    @property
    def _ended(self) -> bool:
        return bool(self._run) and self._run["state"] not in (*ALIVE, "lost")

    def follow(self, interval: float) -> Json:
        """The run's last report."""
        while True:
            # An end gets a second look, as its post-mortem comes a moment later.
            ended_before = self._ended
            try:
                self._look()
            except (Unanswered, NoSuchRun) as cause:
                if not ended_before:
                    self._show(f"Waiting: {cause}")
                    time.sleep(min(interval, _RETRY_SECONDS))
                    continue
            self._show(_NOTES.get(self._run["state"], ""))
            if ended_before and self._ended:
                return self._run
            time.sleep(_LAST_LOOK_SECONDS if self._ended else interval)

    def _show(self, note: str) -> None:
        if self._metrics and self._run["ranks"]:
            rank = self._run["ranks"][0]
            shown = bars(rank, self._metrics.values, self.screen.bar_cells)
            curve = self._metrics.curve(*size) if (size := self.screen.curve_size()) else []
            self.screen.show([*curve, *shown], _hardware(rank, self._source.status["hardware"]), note)
        else:
            self.screen.show([], "", note)

    def _look(self) -> None:
        source = self._source
        source.refresh()
        if self._run:
            self._run = source.run(self._run["name"])
        else:
            self._run = source.first_choice(self._name)
            self.screen.keep(
                [f"# {self._run['name']}: {source.url}/?{urlencode({'run': self._run['name']})}"]
            )
        self._tell_config()
        if self._run["ranks"]:
            self._update_attempt(self._run["ranks"][0])
            self._tell_alerts()

    def _tell_config(self) -> None:
        config, told = self._run["config"], self._config
        if news := {key: value for key, value in config.items() if key not in told or told[key] != value}:
            text = yaml.safe_dump(news, sort_keys=False, allow_unicode=True)
            self.screen.keep([*(["# config changed"] if told else []), *text.split("\n")])
        self._config = config

    def _update_attempt(self, rank: Json) -> None:
        if self._metrics is None:
            self._alerts_after = self._host_alerts_after = rank["started"]
        if self._metrics is None or self._metrics.started != rank["started"]:
            if self._metrics:
                self.screen.release()
                self.screen.keep(["A new attempt has started."])
            self._metrics = Metrics(self._source, self._run["name"], rank["started"], self._tags)
        self._metrics.update(final=self._ended)
        if size := self.screen.curve_size():
            self._metrics.update_curve(size[0], final=self._ended)
        for tag, why in self._metrics.unknown.items():
            if rank["step"] is not None and tag not in self._said_unknown:
                self._said_unknown.add(tag)
                self.screen.keep([f"So far {why}"], "yellow")

    def _tell_alerts(self) -> None:
        for alert in self._source.listing("alerts", run=self._run["name"], after=self._alerts_after):
            self._alerts_after = alert["time"]
            self._tell_alert(alert, f", rank {alert['rank']}" if alert["rank"] else "")
        until = self._run["last_seen"] if self._ended else float("inf")
        for alert in reversed(self._source.status["alerts"]):
            if alert["run"] is None and self._host_alerts_after < alert["time"] <= until:
                self._host_alerts_after = alert["time"]
                self._tell_alert(alert, ", host")

    def _tell_alert(self, alert: Json, where: str) -> None:
        summary, *evidence = alert["message"].rstrip().split("\n")
        when = time.strftime("%H:%M:%S", time.localtime(alert["time"]))
        self.screen.keep([f"Alert at {when} ({alert['kind']}{where}): {summary}"], "red")
        self.screen.keep(f"  {line}".rstrip() for line in evidence)


def _hardware(rank: Json, here: Json) -> str:
    values = dict(rank["hardware"])
    if rank["host"] == here["host"]:  # fresher; but only the run's records say which GPUs are its own
        for tag in ("hardware/cpu/percent", "hardware/ram/used_gib"):
            if reading := here["readings"].get(tag):
                values[tag] = reading["value"]
    shown = [
        form.format(*match.groups(), value=value)
        for pattern, form in _READINGS.items()
        for tag, value in values.items()
        if value is not None and (match := re.fullmatch(pattern, tag))
    ]
    return f"Hardware: {', '.join(shown)}" if shown else ""


def _outcome(run: Json) -> str:
    if run["state"] == "unknown":
        return f"Run {run['name']}: its event files do not say whether it has ended"
    verb = f"was {run['state']}" if run["state"] in ("killed", "interrupted") else run["state"]
    step = "" if run["step"] is None else f" at step {run['step']}"
    cause = f": {line}" if (line := gist(run["reason"])) else ""
    return f"Run {run['name']} {verb}{step}{cause}"


def run(
    logdir: str, http: tuple[str, int] | None, name: str | None, tags: Sequence[str], interval: float | None
) -> None:
    session = _Session(DaemonClient(logdir, http), name, tags)
    try:
        report = session.follow(interval or session.screen.default_interval)
    finally:
        session.screen.release()
    finished = report["state"] == "finished"
    session.screen.keep([_outcome(report)], "green" if finished else "red")
    if not finished:
        sys.exit(1)
