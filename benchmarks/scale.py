"""Reading at scale: charts, first indexing, restarts, and the daemon's memory. Needs 4 GB of disk.

Arguments choose among `chart`, `foreign`, `points`, `runs`, `new`, `status` and `tags`.
"""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import re
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

import numpy as np
import psutil

import caboose
from caboose._shared.records import Config, Goodbye, Hello, Level
from caboose_sidecar.events import other_events
from caboose_sidecar.events.event_metadata import Origin
from caboose_sidecar.events.scalar_events import Rows, Template
from caboose_sidecar.logdir.writer import EventWriter
from harness import Scratch, daemon, print_table, results_of, scratch, verdict

MEMORY_MIB = 200
OPEN_FILES = 64
FOREIGN_STEPS = 20_000
TENSORFLOW = Path(sys.prefix, "tensorflow/bin/python")  # which `make test-all` installs

Row = list[str]


def store_run(place: Scratch, name: str, tag_count: int, steps: int) -> None:
    """A finished run, by the daemon's own encoder and writer. `m0` has a spike and a NaN."""
    began = time.time() - 3600
    origin = Origin(int.from_bytes(os.urandom(8), "little"), int(began * 1e9), 0)
    template, random = Template([f"m{number}" for number in range(tag_count)]), np.random.default_rng(0)
    with contextlib.closing(EventWriter(f"{place.directory}/{name}")) as writer:
        config = Config({f"setting_{number}": number for number in range(50)}, time=began)
        for record in (Hello("host", 1, 1, time=began), config):
            writer.append(other_events.encode(record, origin, 0))
        for numbers in np.array_split(np.arange(steps), -(-steps * tag_count // 200_000)):
            values = random.random((len(numbers), tag_count))
            values[numbers == steps // 3, 0], values[numbers == steps // 2, 0] = 1e6, np.nan
            rows, flags = (
                Rows(began + numbers / steps, numbers, values),
                np.full(len(numbers), Level.BATCH, "u1"),
            )
            writer.append(template.encode(rows, numbers + 1, flags, origin).tobytes())
        writer.append(other_events.encode(Goodbye("finished", time=began + 1), origin, steps + 1))


def fetch(url: str, path: str, **query: object) -> bytes:
    with contextlib.closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request("GET", f"{path}?{urlencode(query)}")
        response = connection.getresponse()
        assert response.status == 200, response.read()
        return response.read()


def get(url: str, path: str, **query: object) -> Any:
    return json.loads(fetch(url, path, **query))


def seconds_of(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def medians(*actions: Callable[[], float], turns: int) -> list[float]:
    """They take turns, so that a change of load falls on all."""
    times = [[action() for action in actions] for _ in range(turns)]
    return [statistics.median(each) for each in zip(*times, strict=True)]


def chart_of(url: str, run: str) -> float:
    began = time.perf_counter()
    body = fetch(url, "/api/v1/scalars", run=run, tag="m0", max_points=1000)
    seconds = time.perf_counter() - began
    values = json.loads(body)["values"]
    assert 1e6 in values and "NaN" in values and len(values) <= 1000
    return seconds


def await_index(url: str) -> float:
    """Returns the slowest answer of /status meanwhile."""
    slowest = 0.0
    while True:
        began = time.perf_counter()
        indexing = get(url, "/status")["daemon"]["indexing"]
        slowest = max(slowest, time.perf_counter() - began)
        if indexing is None:
            return slowest
        time.sleep(1)


@contextlib.contextmanager
def footprint(pid: int, of: str, rows: list[Row]) -> Iterator[None]:
    """The kernel's high-water mark of memory, summed with the children's, and open files every 10 ms."""
    process, counts, done = psutil.Process(pid), [], threading.Event()

    def count_files() -> None:
        while not done.wait(0.01):
            counts.append(process.num_fds())

    threading.Thread(target=count_files, daemon=True).start()
    try:
        yield
    finally:
        done.set()
    states = (Path(f"/proc/{each.pid}/status").read_text() for each in (process, *process.children(True)))
    mib = sum(int(kib) for state in states for kib in re.findall(r"VmHWM:\s*(\d+)", state)) / 1024
    met = verdict(mib < MEMORY_MIB and max(counts) < OPEN_FILES)
    measured = f"{mib:.0f} MiB, {max(counts)} open files"
    rows.append([f"Daemon's peak, {of}", measured, f"under {MEMORY_MIB} MiB and {OPEN_FILES} files: {met}"])


def chart(place: Scratch, rows: list[Row]) -> None:
    store_run(place, "short", 1, 500_000)
    store_run(place, "long", 1, 5_000_000)
    with daemon(place) as (_, url):
        await_index(url)
        short, long = medians(lambda: chart_of(url, "short"), lambda: chart_of(url, "long"), turns=51)
    measured = f"{1e3 * long:.1f} and {1e3 * short:.1f} ms: {long / short:.2f} times"
    what = "A 1,000-point chart of 5 million and of 500,000 points, warm"
    rows.append([what, measured, f"under 2 times: {verdict(long < 2 * short)}"])


def foreign(place: Scratch, rows: list[Row]) -> None:
    script = "scale_readers.py"
    results_of(script, place, "write", FOREIGN_STEPS)
    ours = statistics.median(results_of(script, place, "index", FOREIGN_STEPS)[0] for _ in range(3))
    theirs = [results_of(script, place, "accumulator", FOREIGN_STEPS)]
    if TENSORFLOW.exists():
        command = [TENSORFLOW, Path(__file__).with_name(script), "accumulator", str(FOREIGN_STEPS)]
        output = subprocess.run(command, env=place.env, capture_output=True, text=True, check=True).stdout
        theirs.append([float(word) for word in output.rpartition("result")[2].split()])
    for seconds, is_native in theirs:
        reader = "TensorFlow's native reader" if is_native else "TensorBoard's own Python checksum"
        what = f"Indexing {10 * FOREIGN_STEPS:,} SummaryWriter points, and EventAccumulator with {reader}"
        measured = f"{ours:.2f} and {seconds:.2f} s: {seconds / ours:.0f} times"
        rows.append([what, measured, f"10 times: {verdict(seconds >= 10 * ours)}"])


def start_of(place: Scratch) -> float:
    began = time.perf_counter()
    with daemon(place) as (_, url):
        get(url, "/readyz")
        return time.perf_counter() - began


def ingest_rate(place: Scratch, name: str) -> float:
    """Points a second until `flush` returns."""
    values, steps = {f"m{number}": number / 3 for number in range(10)}, 200_000
    os.environ.update(place.env)
    with caboose.init(name) as run:
        began = time.perf_counter()
        for step in range(steps):
            run.log(values, step=step)
        assert run.flush(timeout=120)
        return steps * len(values) / (time.perf_counter() - began)


def points(place: Scratch, rows: list[Row]) -> None:
    store_run(place, "large", 10, 5_000_000)
    with scratch() as empty:
        bare, full = medians(lambda: start_of(empty), lambda: start_of(place), turns=3)
    what = "Start until ready, with 50 million points not yet indexed and with none"
    rows.append([what, f"{full:.2f} and {bare:.2f} s", f"under 2 times: {verdict(full < 2 * bare)}"])

    with daemon(place) as (pid, url), footprint(pid, "50 million points", rows):
        began = time.perf_counter()
        assert get(url, "/status")["daemon"]["indexing"]
        time.sleep(1)
        beside = ingest_rate(place, "beside")
        assert get(url, "/status")["daemon"]["indexing"]
        slowest = await_index(url)
        measured = f"{time.perf_counter() - began:.0f} s; /status at most {1e3 * slowest:.0f} ms"
        rows.append(["Indexing them in the background", measured, ""])
        alone = ingest_rate(place, "alone")
        measured = f"{beside / 1e6:.2f} and {alone / 1e6:.2f} million points a second"
        rows.append(["Ingest during that, and after it", measured, ""])
        chart_of(url, "large")
        get(url, "/api/v1/scalars", run="large", tag="m1", rank="mean", max_points=1000)
        assert fetch(url, "/api/v1/scalars", run="large", tag="m2").count(b",") == 3 * 5_000_000 - 1

    with scratch() as empty:
        bare, full = medians(lambda: start_of(empty), lambda: start_of(place), turns=3)
    what = "Restart until ready, with 50 million points indexed and with none"
    rows.append([what, f"{full:.2f} and {bare:.2f} s", f"under 2 times: {verdict(full < 2 * bare)}"])


def runs(place: Scratch, rows: list[Row]) -> None:
    for number in range(1000):
        store_run(place, f"sweep/{number}", 10, 500)
    with daemon(place) as (pid, url), footprint(pid, "1,000 runs", rows):
        slowest = await_index(url)
        assert len(get(url, "/api/v1/runs", latest="m1")["runs"]) == 1000
        status, listing = medians(
            lambda: seconds_of(lambda: fetch(url, "/status")),
            lambda: seconds_of(lambda: fetch(url, "/api/v1/runs", latest="m1")),
            turns=5,
        )
        for number in range(0, 1000, 10):
            chart_of(url, f"sweep/{number}")
    rows.append(
        ["/status on 1,000 runs, warm and at worst", f"{1e3 * status:.0f} and {1e3 * slowest:.0f} ms", ""]
    )
    rows.append(["Listing them, each with a tag's last value", f"{1e3 * listing:.0f} ms", ""])


def new(place: Scratch, rows: list[Row]) -> None:
    with scratch() as elsewhere, daemon(place) as (_, url):
        await_index(url)
        for number in range(5000):
            store_run(elsewhere, str(number), 1, 10)
        os.makedirs(place.directory, exist_ok=True)
        os.rename(elsewhere.directory, f"{place.directory}/sweep")
        began = time.perf_counter()
        says_so = get(url, "/status")["daemon"]["indexing"] is not None
        seconds = time.perf_counter() - began
    met = f"under a second, saying that it is still indexing: {verdict(seconds < 1 and says_so)}"
    rows.append(["The first /status after 5,000 new runs", f"{seconds:.2f} s", met])


def status(place: Scratch, rows: list[Row]) -> None:
    """Asked once a second for a minute, which takes in the daemon's looks at the whole log directory."""
    with scratch() as few, contextlib.ExitStack() as stack:
        daemons = []
        for each, count in ((few, 500), (place, 5000)):
            for number in range(count):
                store_run(each, f"sweep/{number}", 1, 10)
            daemons.append(stack.enter_context(daemon(each)))
            get(daemons[-1][1], "/api/v1/runs", limit=10_000)
            await_index(daemons[-1][1])
        before = [sum(psutil.Process(pid).cpu_times()[:2]) for pid, _ in daemons]
        for _ in range(60):
            time.sleep(max(1 - sum(seconds_of(partial(fetch, url, "/status")) for _, url in daemons), 0))
        small, large = (
            (sum(psutil.Process(pid).cpu_times()[:2]) - at) / 60
            for (pid, _), at in zip(daemons, before, strict=True)
        )
    measured = f"{1e3 * large:.0f} and {1e3 * small:.0f} ms: {large / small:.2f} times"
    what = "The daemon's CPU for each /status, with 5,000 and with 500 ended runs"
    rows.append([what, measured, f"under 2 times: {verdict(large < 2 * small)}"])


def tags(place: Scratch, rows: list[Row]) -> None:
    store_run(place, "wide", 10_000, 300)
    with daemon(place) as (pid, url), footprint(pid, "10,000 tags", rows):
        seconds = seconds_of(lambda: await_index(url))
        os.environ.update(place.env)
        with caboose.init("live") as run:
            values = {f"m{number}": number / 3 for number in range(10_000)}
            for step in range(100):
                run.log(values, step=step)
            assert run.flush(timeout=120)
        for name in ("wide", "live"):
            assert set(values) <= set(get(url, "/api/v1/tags", run=name)["scalars"])
        chart_of(url, "wide")
    rows.append(["Indexing 300 steps of them", f"{seconds:.1f} s", ""])


def main() -> None:
    parts = {part.__name__: part for part in (chart, foreign, points, runs, new, status, tags)}
    rows: list[Row] = []
    for name in sys.argv[1:] or parts:
        with scratch() as place:
            parts[name](place, rows)
    print_table(["", "Measured", "Target"], rows)


if __name__ == "__main__":
    main()
