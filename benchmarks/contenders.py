"""One round of one logger, in a process of its own: `python contenders.py NAME DIRECTORY STEPS`."""

from __future__ import annotations

import sys
from time import perf_counter

TYPE_CHECKING = False  # nothing may be imported before the clock starts that a logger would have to import
if TYPE_CHECKING:
    from collections.abc import Callable

    # The logging call, the call that returns when all is stored, and a count of the stored points.
    Logger = tuple[Callable[..., object], Callable[[], object], Callable[[], int]]

TAGS = [f"train/metric_{number}" for number in range(10)]


def caboose_logger(directory: str) -> Logger:
    import caboose

    run = caboose.init("bench", logdir=directory)

    def flush() -> None:
        if not run.flush(timeout=120):
            raise TimeoutError("the daemon did not confirm the flush")

    def stored() -> int:
        from caboose_sidecar.store.catalog import RunView
        from caboose_sidecar.store.index import Index
        from caboose_sidecar.store.series import Selection

        with RunView(Index(directory, f"{directory}/check"), "bench") as view:
            series = (view.series("scalars", tag, 0, Selection()) for tag in TAGS)
            return sum(len(block) for each in series for block in each.points())

    return run.log, flush, stored


def trackio_logger(directory: str) -> Logger:
    import trackio

    run = trackio.init(project="bench", embed=False)

    def stored() -> int:
        from trackio.sqlite_storage import SQLiteStorage

        return sum(tag in row for row in SQLiteStorage.get_logs("bench", run.name) for tag in TAGS)

    return run.log, run.finish, stored  # it has no flush


def summary_writer_logger(directory: str) -> Logger:
    from torch.utils.tensorboard import SummaryWriter

    writer = SummaryWriter(directory)

    def log(values: dict[str, float], step: int) -> None:
        for tag, value in values.items():
            writer.add_scalar(tag, value, step)

    def stored() -> int:
        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

        events = EventAccumulator(directory, size_guidance={"scalars": 0}).Reload()
        return sum(len(events.Scalars(tag)) for tag in TAGS)

    return log, writer.flush, stored


LOGGERS = {"caboose": caboose_logger, "trackio": trackio_logger, "SummaryWriter": summary_writer_logger}


def main(name: str, directory: str, steps: int) -> None:
    started = perf_counter()
    log, flush, stored = LOGGERS[name](directory)
    start_seconds = perf_counter() - started

    rows = [{tag: step / (number + 3) for number, tag in enumerate(TAGS)} for step in range(steps)]
    costs = []
    first_call = perf_counter()
    for step, values in enumerate(rows):
        before = perf_counter()
        log(values, step=step)
        costs.append(perf_counter() - before)
    flush()
    points_a_second = steps * len(TAGS) / (perf_counter() - first_call)

    if (count := stored()) != steps * len(TAGS):
        raise RuntimeError(f"{name} stored {count} of {steps * len(TAGS)} points")
    print("result", sorted(costs)[steps // 2], points_a_second, start_seconds)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
