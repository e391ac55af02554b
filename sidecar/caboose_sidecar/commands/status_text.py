"""The answer of `/status` as text for a terminal."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from typing import Any

from caboose._shared.guard import printable
from caboose_sidecar.alerts.rules.post_mortem import gist
from caboose_sidecar.commands import tables
from caboose_sidecar.durations import spoken

_SHOWN_READINGS = (
    "cpu/percent",
    "ram/used_gib",
    "ram/available_gib",
    "/utilization_percent",
    "/memory_used_gib",
)
_SHOWN_ALERTS = 5


def render(status: dict[str, Any], url: str) -> str:
    return "\n".join(map(printable, _lines(status, url)))


def _ago(when: float | None) -> str:
    return "-" if when is None else f"{spoken(max(round(time.time() - when), 1))} ago"


def _notes(run: dict[str, Any]) -> str:
    notes = [f"dropped {count} ({reason})" for reason, count in run["dropped"].items()]
    return "; ".join(notes + ([gist(run["reason"])] if run["reason"] else []))[:200]


def _alert_lines(newest_first: list[dict[str, Any]], url: str) -> Iterator[str]:
    for alert in reversed(newest_first[:_SHOWN_ALERTS]):
        where = (alert["run"] or "host") + (f" rank {alert['rank']}" if alert["rank"] else "")
        summary = alert["message"].partition("\n")[0][:200]
        yield f"Alert     {_ago(alert['time'])}, {where}, {alert['kind']}: {summary}"
    if newest_first:
        yield f"          All, in full: {url}/api/v1/alerts"


def _lines(status: dict[str, Any], url: str) -> Iterator[str]:
    hardware = status["hardware"]
    yield f"Status    {url}/status (pid {status['daemon']['pid']})"
    yield f"Logdir    {status['logdir']}"
    readings = (
        f"{tag.removeprefix('hardware/')} {reading['value']:.1f}"
        for tag, reading in hardware["readings"].items()
        if tag.endswith(_SHOWN_READINGS)
    )
    yield f"Hardware  {', '.join(readings)}"
    for name, source in hardware["sources"].items():
        # Most hosts lack most kinds of device. Only NVML's reason helps someone who expected a GPU.
        is_missed = name == "nvml" and not hardware["gpus"]
        if source["state"] != "ok" and (source["state"] != "absent" or is_missed):
            yield f"          {source['detail']}"
    yield from (f"Problem   {problem}" for problem in status["daemon"]["problems"])
    yield from _alert_lines(status["alerts"], url)
    yield ""
    rows = [
        (
            run["name"],
            run["state"],
            tables.result(run["step"]),
            tables.duration(run["step_seconds"]),
            tables.duration(run["eta_seconds"]),
            _ago(run["last_seen"]),
            _notes(run),
        )
        for run in status["runs"]
    ]
    header = "RUN", "STATE", "STEP", "A STEP", "LEFT", "LAST SEEN", ""
    yield from tables.lines([header, *rows], sys.maxsize) if rows else ["No runs yet."]
