"""How each logger is opened, and how what it stored is counted. Each imports only when it is called."""

from __future__ import annotations

TYPE_CHECKING = False  # nothing may be imported before the clock starts that a logger would have to import
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    # The logging call, and the call that returns when all is stored.
    Logger = tuple[Callable[..., object], Callable[[], object]]

PREFIX = "train/metric_"
NEED_ITEM = ("trackio", "MLflow")  # the others take tensors


def _floor(encode: Callable[[object], bytes]) -> Logger:
    """No logger: one msgspec encode and one copy into memory, with no checks, checksum or file."""
    import mmap
    from time import time

    write = mmap.mmap(-1, 1 << 30).write

    def log(values: dict[str, float], step: int) -> None:
        write(encode((step, time(), values)))

    return log, lambda: None


def open_msgpack_floor(directory: str) -> Logger:
    from msgspec import msgpack

    return _floor(msgpack.Encoder().encode)


def open_json_floor(directory: str) -> Logger:
    from msgspec import json

    return _floor(json.Encoder().encode)


def open_caboose(directory: str, name: str = "bench") -> Logger:
    import caboose

    run = caboose.init(name, logdir=directory)

    def flush() -> None:
        if not run.flush(timeout=120):
            raise TimeoutError("the daemon did not confirm the flush")

    return run.log, flush


def count_caboose(directory: str) -> int:
    from caboose_sidecar.index.database import Index
    from caboose_sidecar.query import catalog
    from caboose_sidecar.query.visibility import Selection

    index = Index(directory, f"{directory}/check")
    return sum(
        len(block)
        for view in catalog.each_run(index, index.listing().runs())
        for tag in view.tags("scalars")
        if tag.startswith(PREFIX)
        for block in view.series("scalars", tag, 0, Selection()).points()
    )


def open_trackio(directory: str) -> Logger:
    import trackio

    run = trackio.init(project="bench", name="bench", embed=False)
    return run.log, run.finish  # it has no flush


def count_trackio(directory: str) -> int:
    from trackio.sqlite_storage import SQLiteStorage

    return sum(tag.startswith(PREFIX) for row in SQLiteStorage.get_logs("bench", "bench") for tag in row)


def open_wandb(directory: str) -> Logger:
    import wandb

    run = wandb.init(project="bench", settings=wandb.Settings(x_disable_stats=True, console="off"))
    return run.log, run.finish


def count_wandb(directory: str) -> int:
    from pathlib import Path

    from support.offline_wandb import records_of

    records = (
        record for path in Path(directory).rglob("offline-run-*/*.wandb") for record in records_of(path)
    )
    items = (item for record in records for item in record.history.item)
    return sum((item.key or "/".join(item.nested_key)).startswith(PREFIX) for item in items)


def open_mlflow(directory: str) -> Logger:
    import mlflow

    mlflow.set_tracking_uri(f"sqlite:///{directory}/mlflow.db")
    mlflow.start_run()

    def log(values: dict[str, float], step: int) -> None:
        mlflow.log_metrics(values, step=step, synchronous=False)

    return log, mlflow.flush_async_logging


def count_mlflow(directory: str) -> int:
    import sqlite3

    return int(
        sqlite3.connect(f"{directory}/mlflow.db").execute("SELECT count(*) FROM metrics").fetchone()[0]
    )


def _by_add_scalar(writer: Any, flush: Callable[[], object]) -> Logger:
    def log(values: dict[str, float], step: int) -> None:
        for tag, value in values.items():
            writer.add_scalar(tag, value, step)

    return log, flush


def open_summary_writer(directory: str) -> Logger:
    from torch.utils.tensorboard import SummaryWriter

    return _by_add_scalar(writer := SummaryWriter(directory), writer.flush)


def open_tensorboardx(directory: str) -> Logger:
    from tensorboardX import SummaryWriter

    return _by_add_scalar(writer := SummaryWriter(directory), writer.close)  # its flush leaves its queue


def count_events(directory: str) -> int:
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(directory, size_guidance={"scalars": 0}).Reload()
    return sum(len(events.Scalars(tag)) for tag in events.Tags()["scalars"])


OPEN = {
    "Caboose": open_caboose,
    "Floor, MessagePack": open_msgpack_floor,
    "Floor, JSON": open_json_floor,
    "trackio": open_trackio,
    "wandb": open_wandb,
    "MLflow": open_mlflow,
    "SummaryWriter": open_summary_writer,
    "tensorboardX": open_tensorboardx,
}
COUNT = {
    "Caboose": count_caboose,
    "trackio": count_trackio,
    "wandb": count_wandb,
    "MLflow": count_mlflow,
    "SummaryWriter": count_events,
    "tensorboardX": count_events,
}


def rows(steps: int, width: int) -> list[dict[str, float]]:
    tags = [f"{PREFIX}{number}" for number in range(width)]
    return [{tag: step / (number + 3) for number, tag in enumerate(tags)} for step in range(steps)]
