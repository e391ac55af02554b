"""Export to Parquet, from an empty index. An argument gives the millions of points. Needs 4 GB of disk."""

import os
import subprocess
import sys
import time
from pathlib import Path

from harness import Scratch, command_for, print_table, scratch, verdict

TAGS = 10


def store(directory: str, points: int) -> None:
    """One run, of random 64-bit values, which is the worst case for both targets."""
    from scale import store_run

    store_run(Scratch(directory, {}), "run", TAGS, points // TAGS)


def export(place: Scratch, output: Path) -> tuple[float, float]:
    """Its seconds and its peak MiB."""
    began = time.perf_counter()
    command = [sys.executable, "-m", "caboose_sidecar", "export", "--format", "parquet", "-o", output]
    with subprocess.Popen(command, env=place.env, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def size_of(directory: Path) -> int:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


def main(points: int) -> None:
    with scratch() as place:
        # Apart, as a child's peak memory counts that of its parent.
        subprocess.run(command_for(__file__, "store", place.directory, points), check=True)
        output = Path(place.directory).with_name("data")
        (seconds, peak), (again, _) = export(place, output), export(place, output)
        share = size_of(output) / size_of(Path(place.directory))

        from pyarrow import dataset

        assert dataset.dataset(output / "scalars").count_rows() == points
    row = [
        f"Export of {points:,} points to Parquet",
        f"{peak:.0f} MiB, {share:.0%} of the event files' size; {seconds:.0f} s, and {again:.1f} s again",
        f"under 300 MiB and a third: {verdict(peak < 300 and share < 1 / 3)}",
    ]
    print_table(["", "Measured", "Target"], [row])


if __name__ == "__main__":
    if sys.argv[1:2] == ["store"]:
        store(sys.argv[2], int(sys.argv[3]))
    else:
        main(int(sys.argv[1] if sys.argv[1:] else 50) * 1_000_000)
