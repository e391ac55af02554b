"""This process's GPUs and its memory on them, without importing a framework or starting CUDA."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable

from caboose._shared.guard import reraise_if_from_signal_handler
from caboose._shared.places import gpu_device_files
from caboose._shared.protocol import GpuView

_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "NVIDIA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
)


def _uuids_from_torch() -> tuple[str, ...] | None:
    cuda = sys.modules.get("torch.cuda")
    try:
        if cuda is None or not cuda.is_initialized():
            return None
        return tuple(str(cuda.get_device_properties(index).uuid) for index in range(cuda.device_count()))
    except Exception:  # torch half imported, too old to know UUIDs, or with a broken device
        return None


class _Allocator:
    """torch's statistics, which the sender requests and the trainer's next logging call reads.

    Reading them takes the allocator's lock with the GIL held, and a trainer in `empty_cache` keeps that lock
    until the GPU is idle. So a reading on the sender's thread could stop every other thread.
    """

    def __init__(self) -> None:
        self.memory: tuple[tuple[int, int], ...] = ()  # by CUDA index, the bytes allocated and reserved
        self.on_request: Callable[[], None] = lambda: None
        self._is_requested = False

    def request(self) -> None:
        with contextlib.suppress(Exception):  # torch is not imported, or only half
            cuda = sys.modules["torch.cuda"]
            # The native allocator answers from its own books. Others would call the driver.
            if cuda.is_initialized() and cuda.get_allocator_backend() == "native":
                self._is_requested = True
                self.on_request()

    def read_if_requested(self) -> None:
        if self._is_requested:
            self._is_requested = False
            try:
                cuda = sys.modules["torch.cuda"]
                books = map(cuda.memory_stats_as_nested_dict, range(cuda.device_count()))
                figures = ((book["allocated_bytes"]["all"], book["reserved_bytes"]["all"]) for book in books)
                self.memory = tuple((int(used["current"]), int(held["current"])) for used, held in figures)
            except Exception as error:  # torch has changed, or the device is broken
                reraise_if_from_signal_handler(error)
                self.memory = ()


allocator = _Allocator()


class GpuWatcher:
    def __init__(self) -> None:
        self._uuids: tuple[str, ...] | None = None
        self._device_files: tuple[str, ...] | None = None

    def view(self) -> GpuView:
        self._uuids = self._uuids or _uuids_from_torch()
        env = os.environ
        visible, order, container, hip, rocr = (
            None if (value := env.get(name)) is None else value.encode("ascii", "replace").decode()
            for name in _VARIABLES
        )
        if container in ("void", "") and self._device_files is None:  # CDI or DRA has given it the GPUs
            self._device_files = gpu_device_files()
        return GpuView(self._uuids, visible, order, container, self._device_files, hip, rocr)
