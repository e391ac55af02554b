"""What an idle daemon costs, and whether either process grows with the points logged."""

from __future__ import annotations

import os
import time
import urllib.request

import psutil

import caboose
from harness import daemon, print_table, scratch, verdict

IDLE_SECONDS = 30
STAGES = 4
STEPS_A_STAGE = 500_000
GROWTH_MIB = 15  # one byte a point; the segment in use and the last message swing by about 11


def family(pid: int) -> list[psutil.Process]:
    return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]


def mib(processes: list[psutil.Process]) -> float:
    return sum(process.memory_info().rss for process in processes) / 2**20


def cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:4]) for process in processes)


def ask(url: str) -> None:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        response.read()


def main() -> None:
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
    print_table(["", "Measured", "Target"], rows)


if __name__ == "__main__":
    main()
