"""Comparing and reading runs, and the wandb entry. Arguments choose among `sort`, `reader` and `wandb`."""

import os
import statistics
import subprocess
import sys
import time
from functools import partial

import loggers
from harness import Scratch, daemon, print_table, results_of, scratch, verdict
from scale import Row, medians, seconds_of, store_run
from study import store_sweep

RUNS, FEW_POINTS, MANY_POINTS = 1000, 1000, 100_000
READER_TAGS, READER_STEPS = 10, 500_000


def sorted_runs(place: Scratch, peaks: list[float]) -> float:
    began = time.perf_counter()
    command = [sys.executable, "-m", "caboose_sidecar", "runs", "--sort", "m0:max"]
    with subprocess.Popen(command, env=place.env, stdout=subprocess.PIPE) as process:
        assert process.stdout.read().count(b"1e+06") == RUNS
        peaks.append(os.wait4(process.pid, 0)[2].ru_maxrss / 1024)
    return time.perf_counter() - began


def sort(many: Scratch) -> Row:
    with scratch() as few:
        for place, points in ((few, FEW_POINTS), (many, MANY_POINTS)):
            store_sweep(place, RUNS, points)
            sorted_runs(place, [])
        peaks: list[float] = []
        short, long = medians(lambda: sorted_runs(few, []), lambda: sorted_runs(many, peaks), turns=3)
    return [
        f"`caboose runs --sort` over {RUNS:,} indexed runs of {MANY_POINTS:,} and of {FEW_POINTS:,} points",
        f"{long:.2f} and {short:.2f} s: {long / short:.2f} times, in {max(peaks):.0f} MiB",
        f"under 2 times and 200 MiB: {verdict(long < 2 * short and max(peaks) < 200)}",
    ]


def reader(place: Scratch) -> Row:
    from tbparse import SummaryReader

    from caboose_sidecar import Reader

    def ours() -> None:
        assert len(Reader(place.directory).scalars()) == READER_TAGS * READER_STEPS

    def theirs() -> None:
        assert (
            len(SummaryReader(place.directory, event_types={"scalars"}).scalars) == READER_TAGS * READER_STEPS
        )

    os.environ.update(place.env)
    store_run(place, "run", READER_TAGS, READER_STEPS)
    ours()
    fast, slow = statistics.median(seconds_of(ours) for _ in range(5)), seconds_of(theirs)
    return [
        f"`Reader.scalars` of {READER_TAGS * READER_STEPS:,} indexed points, and tbparse",
        f"{fast:.2f} and {slow:.0f} s: {slow / fast:.0f} times",
        f"at least 50 times: {verdict(slow >= 50 * fast)}",
    ]


def time_wandb() -> None:
    from caboose.integrations import wandb as entry

    both = entry.init(project="bench").log, loggers.open_wandb("")[0]
    rows, costs = loggers.rows(100, 10), []
    for _ in range(40):
        costs.append([statistics.median(seconds_of(partial(log, row)) for row in rows) for log in both])
    print("result", *map(statistics.median, zip(*costs, strict=True)))


def wandb(place: Scratch) -> Row:
    with daemon(place):
        ours, theirs = results_of(__file__, place, "time-wandb")
    return [
        "The wandb entry's `log` of ten values, and wandb's offline",
        f"{ours * 1e6:.1f} and {theirs * 1e6:.0f} µs: {theirs / ours:.0f} times",
        f"at least 50 times: {verdict(theirs >= 50 * ours)}",
    ]


def main() -> None:
    parts, rows = {part.__name__: part for part in (sort, reader, wandb)}, []
    for name in sys.argv[1:] or parts:
        with scratch() as place:
            rows.append(parts[name](place))
    print_table(["", "Measured", "Target"], rows)


if __name__ == "__main__":
    time_wandb() if sys.argv[1:] == ["time-wandb"] else main()
