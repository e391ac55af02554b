"""Groups and a report of long runs, and sorting many runs. Needs 3 GB of disk.

An argument gives the number of long runs.
"""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from harness import Scratch, daemon, print_table, scratch, verdict
from scale import Row, get, medians, seconds_of, store_run

GROUPED_RUNS, FEW_POINTS, MANY_POINTS = 100, 10_000, 1_000_000
FEW_RUNS, MANY_RUNS = 500, 5000
REPORTED_RUNS = 50


def store_sweep(place: Scratch, runs: int, points: int) -> None:
    """The runs share one file through hard links, which spares the disk. Each is indexed for itself."""
    store_run(place, "0", 1, points)
    (file,) = Path(place.directory, "0").glob("*tfevents*")
    for number in range(1, runs):
        (directory := Path(place.directory, str(number))).mkdir()
        os.link(file, directory / file.name)


def row(what: str, short: float, long: float) -> Row:
    return [
        what,
        f"{long:.3f} and {short:.3f} s: {long / short:.2f} times",
        f"under 3: {verdict(long < 3 * short)}",
    ]


def sort(place: Scratch, runs: int) -> None:
    command = [sys.executable, "-m", "caboose_sidecar", "runs", "--sort", "m0:max"]
    assert subprocess.run(command, env=place.env, capture_output=True).stdout.count(b"1e+06") == runs


def sorting() -> Row:
    with scratch() as few, scratch() as many:
        turns = []
        for place, runs in ((few, FEW_RUNS), (many, MANY_RUNS)):
            store_sweep(place, runs, 100)
            sort(place, runs)
            turns.append(partial(seconds_of, partial(sort, place, runs)))
        what = f"`caboose runs --sort` over {MANY_RUNS:,} runs and over {FEW_RUNS}, warm"
        return row(what, *medians(*turns, turns=5))


def reporting(place: Scratch, runs: int) -> Row:
    """That the runs are alike saves nothing, as they lie further apart in the file than gzip looks back."""
    path = Path(place.directory).with_name("report.html")
    command = [sys.executable, "-m", "caboose_sidecar", "report", *map(str, range(runs)), "-o", str(path)]
    write = partial(
        subprocess.run, [*command, "--group=setting_0"], env=place.env, capture_output=True, check=True
    )
    seconds, megabytes = seconds_of(write), path.stat().st_size / 1e6
    return [
        f"A report of {runs} runs of {MANY_POINTS:,} points",
        f"{megabytes:.1f} MB, written in {seconds:.0f} s",
        f"under 5 MB: {verdict(megabytes < 5)}",
    ]


def grouping(runs: int) -> list[Row]:
    """Through the daemon, which remembers no answer and has no start to hide behind."""

    def table(url: str) -> None:
        (group,) = get(url, "/api/v1/runs", summary="m0:mean", group="setting_0")["groups"]
        assert group["summary"]["m0"]["n"] == runs

    def curve(url: str) -> None:
        (found,) = get(url, "/api/v1/curves", tag="m0", group="setting_0")["curves"]
        assert max(found["n"]) == runs and len(found["steps"]) > 90

    with scratch() as few, scratch() as many:
        for place, points in ((few, FEW_POINTS), (many, MANY_POINTS)):
            store_sweep(place, runs, points)
            sort(place, runs)  # which indexes them
        with daemon(few) as (_, one), daemon(many) as (_, other):
            rows = [
                row(
                    f"A grouped {ask.__name__} of {runs} runs of {MANY_POINTS:,} and {FEW_POINTS:,} points",
                    *medians(*(partial(seconds_of, partial(ask, url)) for url in (one, other)), turns=7),
                )
                for ask in (table, curve)
            ]
        return [*rows, reporting(many, min(runs, REPORTED_RUNS))]


if __name__ == "__main__":
    long_runs = int(sys.argv[1]) if sys.argv[1:] else GROUPED_RUNS
    print_table(["", "Measured", "Target"], [*grouping(long_runs), sorting()])
