"""A crash loop: what `caboose show` and a chart cost with 2,000 attempts, against 200."""

import contextlib
import subprocess
import sys
import time
from functools import partial

import numpy as np

from caboose._shared.records import Config, Hello, Level
from caboose_sidecar.events import other_events
from caboose_sidecar.events.event_metadata import Origin
from caboose_sidecar.events.notes import Killed
from caboose_sidecar.events.scalar_events import Rows, Template
from caboose_sidecar.logdir.writer import EventWriter
from harness import Scratch, daemon, print_table, scratch, verdict
from scale import fetch, medians, seconds_of

FEW, MANY, STEPS, TAGS = 200, 2000, 20, 10


def store_crash_loop(place: Scratch, attempts: int) -> None:
    """Each attempt does five steps again. Every other one does not say that it resumes."""
    template = Template(["loss", *(f"m{number}" for number in range(1, TAGS))])
    with contextlib.closing(EventWriter(f"{place.directory}/{attempts}")) as writer:
        for number in range(attempts):
            began, first = time.time() - 2 * (attempts - number), number * (STEPS - 5)
            origin, steps = Origin(number + 1, int(began * 1e9), 0), first + 1 + np.arange(STEPS)
            hello = Hello("host", number, 1, first if number % 2 else None, time=began)
            rows = Rows(began + np.linspace(0.1, 0.5, STEPS), steps, np.ones((STEPS, TAGS)) / steps[:, None])
            writer.append(
                b"".join(
                    other_events.encode(each, origin, 0) for each in (hello, Config({"lr": 1}, time=began))
                )
            )
            writer.append(template.encode(rows, steps, np.full(STEPS, Level.BATCH, "u1"), origin).tobytes())
            writer.append(other_events.encode(Killed(time=began + 0.6), origin, 0))


def show(place: Scratch, run: int) -> None:
    command = [sys.executable, "-m", "caboose_sidecar", "show", str(run)]
    assert f"of {run} attempts".encode() in subprocess.check_output(command, env=place.env)


def main() -> None:
    rows = []
    with scratch() as place:
        for attempts in FEW, MANY:
            store_crash_loop(place, attempts)
            show(place, attempts)
        with daemon(place) as (_, url):
            actions = {
                "`caboose show`": partial(show, place),
                "A chart": lambda run: fetch(url, "/api/v1/scalars", run=run, tag="loss", max_points=1000),
            }
            for name, action in actions.items():
                few, many = medians(
                    *(partial(seconds_of, partial(action, run)) for run in (FEW, MANY)), turns=5
                )
                measured = f"{many * 1000:.0f} and {few * 1000:.0f} ms: {many / few:.1f} times"
                target = f"at most 10 times: {verdict(many <= 10 * few)}"
                rows.append([f"{name}, of a run with {MANY:,} and with {FEW} attempts", measured, target])
    print_table(["", "Measured", "Target"], rows)


if __name__ == "__main__":
    main()
