"""What an idle daemon costs, whether either process grows with the points logged, and what the disk holds.

Arguments choose among `memory`, `day` and `console`.
"""

from __future__ import annotations

import os
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterable
from pathlib import Path

import psutil

import caboose
from harness import daemon, print_table, scratch, verdict

IDLE_SECONDS = 30
STAGES = 4
STEPS_A_STAGE = 500_000
GROWTH_MIB = 15  # one byte a point; the segment in use and the last message swing by about 11


# Steady hardware and the daemon's state are stored every two minutes.
SETTLING_SECONDS, DISK_SECONDS = 130, 240
PRINTER = """
import random, time
for step in range(100_000):
    print(f"2030-01-01 12:{step // 60 % 60:02}:{step % 60:02} INFO step {step}/100000 | "
          f"loss {random.random():.4f} | lr {3e-4 * 0.9999**step:.3e} | {random.gauss(5e4, 99):.0f} tokens/s")
    step % 100 or time.sleep(0.005)
"""


def family(pid: int) -> list[psutil.Process]:
    return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]


def mib(processes: list[psutil.Process]) -> float:
    return sum(process.memory_info().rss for process in processes) / 2**20


def cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:4]) for process in processes)


def ask(url: str) -> None:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        response.read()


def memory() -> list[list[str]]:
    with scratch() as place, daemon(place) as (pid, status_url):
        ask(status_url)
        time.sleep(2)
        before = cpu_seconds(family(pid))
        time.sleep(IDLE_SECONDS)
        percent = 100 * (cpu_seconds(family(pid)) - before) / IDLE_SECONDS
        idle = mib(family(pid))

        os.environ.update(place.env)
        values = {f"train/metric_{number}": number / 3 for number in range(10)}
        sizes = []
        with caboose.init("bench") as run:
            for stage in range(STAGES):
                for step in range(stage * STEPS_A_STAGE, (stage + 1) * STEPS_A_STAGE):
                    run.log(values, step=step)
                if not run.flush(timeout=120):
                    raise TimeoutError("the daemon did not confirm the flush")
                ask(status_url)  # which makes the index catch up
                sizes.append((mib([psutil.Process()]), mib(family(pid))))

    rows = [
        ["Idle daemon with its children, memory", f"{idle:.0f} MiB", f"under 120 MiB: {verdict(idle < 120)}"],
        [
            "Idle daemon with its children, CPU",
            f"{percent:.2f}% of a core",
            f"under 1%: {verdict(percent < 1)}",
        ],
    ]
    millions = STEPS_A_STAGE * len(values) // 10**6
    for name, first, last in zip(("Trainer", "Daemon"), sizes[0], sizes[-1], strict=True):
        measure = f"{name}, after {millions} and after {millions * STAGES} million points"
        rows.append(
            [measure, f"{first:.0f} and {last:.0f} MiB", f"no growth: {verdict(last - first < GROWTH_MIB)}"]
        )
    return rows


def size_of(files: Iterable[Path]) -> int:
    return sum(each.stat().st_size for each in files)


def day() -> list[list[str]]:
    with scratch() as place, daemon(place):
        os.environ.update(place.env)
        folders, sizes = ("slow", "_hardware/*"), []
        with caboose.init("slow") as run:
            run._handle.first_stream.profiler._age = 600  # when its windows reach their full length
            for step in range((SETTLING_SECONDS + DISK_SECONDS) // 10):
                run.log({"loss": 1 / (step + 1)}, step=step)
                time.sleep(10)
                sizes.append([size_of(Path(place.directory).glob(f"{each}/*tfevents*")) for each in folders])
    grown = zip(sizes[-1 - DISK_SECONDS // 10], sizes[-1], strict=True)
    rank, host = ((last - first) * 86_400 / DISK_SECONDS / 1e6 for first, last in grown)
    what = "Event files of a rank that logs one value every 10 s"
    return [
        [what, f"{rank:.1f} MB a day, {30 * rank:.0f} a month", f"under 5 MB a day: {verdict(rank < 5)}"],
        ["Event files of its host", f"{host:.1f} MB a day, {30 * host:.0f} a month", ""],
    ]


def console() -> list[list[str]]:
    with scratch() as place:

        def command(*arguments: str) -> bytes:
            whole = [sys.executable, "-m", "caboose_sidecar", *arguments]
            return subprocess.run(
                whole, env=place.env | {"CABOOSE_RUN": "job"}, capture_output=True, check=True
            ).stdout

        with daemon(place):
            printed = command("run", "--", sys.executable, "-c", PRINTER)
        assert printed in command("logs", "job")
        events = size_of(Path(place.directory).glob("job/*tfevents*")) / len(printed)
        index = size_of(Path(place.env["CABOOSE_CACHE_DIR"]).iterdir()) / len(printed)
    measured = f"{events:.2f} in event files and {index:.2f} in the index"
    return [
        [
            "Stored console text, times its size",
            measured,
            f"under 1.5 together: {verdict(events + index < 1.5)}",
        ]
    ]


def main() -> None:
    parts = {part.__name__: part for part in (memory, day, console)}
    print_table(["", "Measured", "Target"], [row for name in sys.argv[1:] or parts for row in parts[name]()])


if __name__ == "__main__":
    main()
