"""What the stack sampler adds to a CPU-bound step.

That is far less than a machine drifts, so two trainers take short turns, and each counts the time in which
its thread did not run. The collector's callback does run on that thread, so it is timed apart.
"""

from __future__ import annotations

import gc
import statistics
import sys
import time

from harness import Scratch, daemon, print_table, results_of, scratch, verdict

ROUNDS, SECONDS = 5, 4.0
DEPTH = 40


# Pure Python is the worst case, as it needs the GIL all the time.
STEPS = {
    "A step of pure Python": lambda: sum(len(str(number).split("1")) for number in range(20_000)),
    "A step that only makes lists, for the collector": lambda: len([[number] for number in range(20_000)]),
}


def step(name: str, depth: int = DEPTH) -> int:
    return step(name, depth - 1) if depth else STEPS[name]()


def collections() -> int:
    return sum(each["collections"] for each in gc.get_stats())


def train(name: str) -> None:
    import caboose

    run = caboose.init("job")
    run.log({"loss": step(name)})
    run.flush(60)
    began, ran, calls, callbacks = time.perf_counter(), time.thread_time(), 0, []
    while (seconds := time.perf_counter() - began) < SECONDS:
        before, installed = collections(), list(gc.callbacks)
        run.log({"loss": step(name)})
        calls, callbacks = calls + (collections() - before) * len(installed), installed or callbacks
    ran, began = time.thread_time() - ran, time.thread_time()
    for callback in callbacks * calls:
        callback("start", {"generation": 0, "collected": 0, "uncollectable": 0})
        callback("stop", {"generation": 0, "collected": 0, "uncollectable": 0})
    print("result", 1 - ran / seconds, (time.thread_time() - began) / ran)


def measure(name: str) -> list[str]:
    with scratch() as place, daemon(place):
        places = [Scratch(place.directory, place.env | {"CABOOSE_PROFILE": value}) for value in "01"]
        rounds = [[results_of(__file__, each, name) for each in places] for _ in range(ROUNDS)]
    sampling, timing = (statistics.median(on[part] - off[part] for off, on in rounds) for part in (0, 1))
    total = sampling + max(timing, 0)
    return [name, f"{total:.2%}, of which sampling {sampling:.2%}", f"under 0.5%: {verdict(total < 0.005)}"]


if __name__ == "__main__":
    if sys.argv[1:]:
        train(sys.argv[1])
    else:
        print_table(["What the profiles add to", "Measured", "Target"], list(map(measure, STEPS)))
