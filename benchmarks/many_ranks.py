"""What a large job costs a daemon. Each rank logs ten values a second.

Arguments choose among `own`, whose ranks all send to the daemon, and `login`, whose files other hosts write.
"""

from __future__ import annotations

import contextlib
import os
import re
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import psutil

import loggers
from caboose._shared.profile import Profile, TimeSpent
from caboose._shared.records import Hello, Level
from caboose_sidecar.events import other_events
from caboose_sidecar.events.event_metadata import Origin
from caboose_sidecar.events.scalar_events import Template
from caboose_sidecar.logdir.layout import rank_directory
from harness import Scratch, command_for, daemon, print_table, scratch, verdict
from scale import Row, await_index, fetch, get, medians, seconds_of

FEW, MANY, MOST = 64, 512, 4096
HISTORY_STEPS = 60
CPU_SECONDS = 52  # one round of the background's indexing, with 512 ranks
TAGS = [f"{loggers.PREFIX}{number}" for number in range(10)]
QUESTIONS = {
    "`/status`": partial(fetch, path="/status"),
    "`why`": partial(fetch, path="/api/v1/diagnosis", run="job"),
    "A chart of the mean": partial(
        fetch, path="/api/v1/scalars", run="job", tag=TAGS[0], rank="mean", max_points=1000
    ),
}


def train(ranks: int) -> None:
    """One process plays all the ranks, as if on other hosts. That leaves the daemon a core of its own."""
    import caboose
    from caboose._shared import places

    places.pid_space = lambda: "another host"
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    runs = [caboose.init("job", rank=rank, world_size=ranks, current=False) for rank in range(ranks)]
    rows = loggers.rows(HISTORY_STEPS, 10)
    for run in runs:
        for step, values in enumerate(rows):
            run.log(values, step=step)
    if not all(run.flush(120) for run in runs):
        sys.exit("the daemon did not confirm the flush")
    print("ready", flush=True)
    for step in range(HISTORY_STEPS, 10**6):
        for run in runs:
            run.log(rows[-1], step=step)
        time.sleep(1 - time.time() % 1)


def assert_running(url: str, ranks: int) -> None:
    (job,) = (run for run in get(url, "/status")["runs"] if run["name"] == "job")
    assert [rank["state"] for rank in job["ranks"]] == ["running"] * ranks


@contextlib.contextmanager
def live_job(ranks: int) -> Iterator[tuple[int, str]]:
    with scratch() as place, daemon(place) as (pid, url):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command_for(__file__, "train", ranks), env=place.env, **pipes) as trainer:
            try:
                assert trainer.stdout.readline()
                await_index(url)
                yield pid, url
                assert_running(url, ranks)
            finally:
                trainer.kill()


def asked_each_second(ask: Callable[[], object], seconds: int) -> float:
    """The median time of an answer. The turns drift through the second, as the ranks log all at once."""
    times, end = [], time.monotonic() + seconds
    while time.monotonic() < end:
        times.append(seconds_of(ask))
        time.sleep(max(0.9 - times[-1], 0))
    return statistics.median(times)


def with_share_of_a_core(pid: int, action: Callable[[], float | None]) -> tuple[float, float | None]:
    began, before = time.monotonic(), sum(psutil.Process(pid).cpu_times()[:2])
    result = action()
    return (sum(psutil.Process(pid).cpu_times()[:2]) - before) / (time.monotonic() - began), result


def ratio(what: str, large: float, small: float, target: int, is_met_otherwise: bool = True) -> Row:
    met = verdict(large < target * small and is_met_otherwise)
    return [what, f"{large:.3f} and {small:.3f} s: {large / small:.1f} times", f"under {target} times: {met}"]


def own() -> Iterator[Row]:
    status, _, chart = QUESTIONS.values()
    with live_job(FEW) as (_, url):
        few = [asked_each_second(partial(ask, url), 9) for ask in (status, chart)]
    with live_job(MANY) as (pid, url):
        alone, _ = with_share_of_a_core(pid, partial(time.sleep, CPU_SECONDS))
        watched, answer = with_share_of_a_core(
            pid, partial(asked_each_second, partial(status, url), CPU_SECONDS)
        )
        drawn = asked_each_second(partial(chart, url), 9)
    yield ratio(
        f"`/status` with {MANY} and with {FEW} ranks, also under a second", answer, few[0], 8, answer < 1
    )
    for how, share in (("unwatched", alone), ("with a `/status` each second", watched)):
        met = f"under 25%: {verdict(share < 0.25)}"
        yield [f"The daemon's CPU with {MANY} ranks, {how}", f"{share:.0%} of a core", met]
    yield ratio(f"A chart of the mean of {MANY} and of {FEW} ranks", drawn, few[1], 10)


class DistantJob:
    """Appends to its ranks' files what their own hosts' daemons would."""

    def __init__(self, place: Scratch, ranks: int) -> None:
        self._step, self._template, began = 0, Template(TAGS), time.time() - HISTORY_STEPS
        self._files = {}
        for rank in range(ranks):
            (directory := Path(place.directory, rank_directory("job", rank))).mkdir(parents=True)
            origin = Origin(rank + 1, int(began * 1e9) + rank, 0)
            file = self._files[origin] = directory / "events.out.tfevents.1.node.1.caboose"
            hello = other_events.encode(Hello(f"node-{rank // 8}", 1, ranks, time=began), origin, 0)
            file.write_bytes(other_events.file_start(began, new_directory=True) + hello)
        self.advance(HISTORY_STEPS)

    def advance(self, count: int) -> None:
        steps = range(self._step, self._step + count)
        self._step, start = steps.stop, time.time() - steps.stop
        place = TimeSpent("computing", "train.py:10", "step", 10.0)
        for origin, file in self._files.items():
            with file.open("ab") as stream:
                for step in steps:
                    values, when = [1 / (step + 1)] * len(TAGS), start + step
                    stream.write(self._template.encode_one(when, step, values, step, Level.BATCH, origin))
                    if step % 10 == 9:
                        profile = Profile(10.0, step - 9, [place], moves=10, time=when, step=step)
                        stream.write(other_events.encode(profile, origin, step))


def slowest_beside(work: Callable[[], object], *actions: Callable[[], object]) -> list[float]:
    times = []
    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(work)
        while not done.done():
            times.append([seconds_of(each) for each in actions])
            time.sleep(0.1)
        done.result()
    return [max(each) for each in zip(*times, strict=True)]


def login() -> Iterator[Row]:
    """Every rank has logged again before each question."""
    import caboose

    def asked(job: DistantJob, ask: Callable[[str], object], url: str) -> float:
        job.advance(2)
        return seconds_of(partial(ask, url))

    with contextlib.ExitStack() as stack:
        jobs = []
        for ranks in (MANY, MOST):
            job = DistantJob(place := stack.enter_context(scratch()), ranks)
            pid, url = stack.enter_context(daemon(place))
            get(url, "/api/v1/tags", run="job")
            jobs.append((job, url))
        for what, ask in QUESTIONS.items():
            small, large = medians(*(partial(asked, job, ask, url) for job, url in jobs), turns=3)
            yield ratio(f"{what}, of {MOST:,} and of {MANY} ranks on other hosts", large, small, 12)
        job.advance(1)
        assert_running(url, MOST)
        mib = int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024
        yield ["That daemon's peak memory", f"{mib:.0f} MiB", f"under 500 MiB: {verdict(mib < 500)}"]

        os.environ.update(place.env)
        with caboose.init("beside") as run:

            def flush() -> None:
                run.log({"loss": 1.0})
                assert run.flush(60)

            flush()
            job.advance(2)
            question = partial(QUESTIONS["`why`"], url)
            flushed, probed = slowest_beside(question, flush, partial(fetch, url, "/readyz"))
        met = f"under a second: {verdict(max(flushed, probed) < 1)}"
        yield [
            "The slowest `flush` and `/readyz` during that `why`",
            f"{flushed:.2f} and {probed:.2f} s",
            met,
        ]


def main() -> None:
    parts = {part.__name__: part for part in (own, login)}
    print_table(["", "Measured", "Target"], [row for name in sys.argv[1:] or parts for row in parts[name]()])


if __name__ == "__main__":
    train(int(sys.argv[2])) if sys.argv[1:2] == ["train"] else main()
