"""What the tests of destinations share."""

import textwrap
import time

import numpy as np

from caboose import Level
from caboose_sidecar.events import other_events
from caboose_sidecar.events.event_metadata import Origin
from caboose_sidecar.events.scalar_events import Rows, Template
from caboose_sidecar.logdir import layout
from support.lab import eventually, strict_json

ORIGIN = Origin(stream=1, opened=1, flags=0)

# `Keeper` appends each call to calls.jsonl, in the working directory.
_PLUGIN_PRELUDE = """\
import dataclasses, json, os, sys, threading, time
from caboose_sidecar.destinations import Destination
def keep(*call):
    with open("calls.jsonl", "a") as calls:
        calls.write(json.dumps(call) + "\\n")
def hang():
    open("hanging", "w").close()
    threading.Event().wait()
class Keeper(Destination):
    def log_metrics(self, run, metrics, step):
        if "x" in metrics:
            keep(run, step)
"""


def plugin(lab, source="", module="plugin"):
    (lab.root / f"{module}.py").write_text(_PLUGIN_PRELUDE + textwrap.dedent(source))


def lines(path):
    """The whole lines of a JSON Lines file, which may be growing."""
    return [strict_json(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []


def calls(lab):
    return lines(lab.root / "calls.jsonl")


def steps_in(path, run="r"):
    return [line["step"] for line in lines(path) if line["run"] == run and "x" in line.get("metrics", ())]


def serve(lab, *destinations, **options):
    return lab.serve(*(f"--destination={each}" for each in destinations), **options)


def statuses(daemon):
    return daemon.get("/status")["daemon"]["destinations"]


def await_state(daemon, state, number=0):
    return eventually(lambda: (status := statuses(daemon)[number])["state"] == state and status)


def await_caught_up(daemon, number=0):
    return eventually(
        lambda: (status := statuses(daemon)[number])["state"] == "ok" and not status["lag_bytes"] and status
    )


def count(lab, steps, run="r", env=None):
    """Train: log `x`, equal to its step, for a range of steps."""
    source = f"""
        with caboose.init({run!r}) as run:
            for step in {steps!r}:
                run.log({{"x": step}}, step=step)
        """
    return lab.train(source, env)


def scalars(steps):
    """The events of `x`, equal to its step."""
    steps = np.array(steps, np.int64)
    rows = Rows(np.full(len(steps), time.time()), steps, steps.astype(float)[:, None])
    return (
        Template(["x"]).encode(rows, steps + 1, np.full(len(steps), Level.BATCH, np.uint8), ORIGIN).tobytes()
    )


def event(record):
    return other_events.encode(record, ORIGIN, 0)


def leave(lab, directory, events, host=None, ending=""):
    """An event file such as an earlier daemon leaves, by default this host's."""
    name = f"events.out.tfevents.1000000000.{host or layout.host_name()}.1.caboose{ending}"
    path = lab.logdir / directory / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(other_events.file_start(time.time(), True) + events)
    return path
