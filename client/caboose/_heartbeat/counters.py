"""The counters beside a profile's stacks. They import no framework, and what cannot be read is None."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from typing import NamedTuple

from caboose._heartbeat.gpus import allocator
from caboose._shared.profile import MOST_GROUPS

_WORKERS_READ = 8  # each read can wait for the GIL


class ProcessTotals(NamedTuple):
    thread_cpu: float | None
    cpu_wait: float | None
    process_cpu: float
    compilations: int | None
    processes: int | None


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read(4096)


def totals(native_thread_id: int) -> ProcessTotals:
    running = waiting = compilations = processes = None
    with contextlib.suppress(OSError, ValueError):
        fields = _read(f"/proc/self/task/{native_thread_id}/schedstat").split()
        running, waiting = (int(each) / 1e9 for each in fields[:2])
    with contextlib.suppress(Exception):  # it is not imported, only half imported, or has changed
        compilations = int(sys.modules["torch._dynamo.utils"].counters.get("frames", {}).get("total", 0))
    with contextlib.suppress(Exception):  # an `itertools.count` shows its value only as text
        processes = int(repr(sys.modules["multiprocessing.process"]._process_counter).strip("count()"))
    return ProcessTotals(running, waiting, time.process_time(), compilations, processes)


def collectives() -> dict[str, int]:
    """Those begun in each of torch's process groups, by the name that all of its ranks know it by."""
    begun = {}
    with contextlib.suppress(Exception):  # as above
        names = sys.modules["torch.distributed.distributed_c10d"]._world.pg_names
        for group, name in list(names.items())[:MOST_GROUPS]:
            with contextlib.suppress(RuntimeError):  # its backend does not count
                begun[str(name)] = int(group._get_sequence_number_for_group())
    return begun


def cores() -> int | None:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def has_started_cuda() -> bool:
    with contextlib.suppress(Exception):  # torch is not imported, or only half
        return bool(sys.modules["torch.cuda"].is_initialized())
    return False


def gpus_in_use() -> list[int]:
    """A rank sees all of its node's GPUs, and a job on the CPU sees those of others."""
    if by_torch := [index for index, (_, reserved) in enumerate(allocator.memory) if reserved]:
        return by_torch
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").strip()
    return [0] if visible and "," not in visible and not visible.startswith("-") else []


class LoaderWorkers:
    def __init__(self) -> None:
        self._before: dict[int, tuple[float, float]] = {}  # by pid, a time since boot and its CPU then

    def read(self) -> tuple[int, float | None]:
        """How many there are, and the cores that the busiest has used since the last reading or its start."""
        children = list(getattr(sys.modules.get("multiprocessing.process"), "_children", ()))
        before, self._before = self._before, {}
        shares = []
        for child in children[:_WORKERS_READ]:
            with contextlib.suppress(OSError, ValueError, IndexError, AttributeError):
                name, _, rest = _read(f"/proc/{child.pid}/stat").rpartition(b")")
                if name.endswith(b"(pt_data_worker"):
                    fields, ticks = rest.split(), os.sysconf("SC_CLK_TCK")
                    now, used = time.clock_gettime(time.CLOCK_BOOTTIME), sum(map(int, fields[11:13])) / ticks
                    then, used_then = before.get(child.pid, (int(fields[19]) / ticks, 0.0))
                    self._before[child.pid] = now, used
                    shares.append(max(used - used_then, 0) / max(now - then, 1 / ticks))
        # If all that were read are loaders' workers, the rest are taken to be so too.
        return len(children if len(shares) == _WORKERS_READ else shares), max(shares, default=None)
