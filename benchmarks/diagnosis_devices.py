"""The devices that the diagnosis benchmark's jobs train on: the CPU, a stand-in for a GPU, or a real GPU.

The stand-in computes nothing, and only waits as CUDA and NCCL do. Launches go into a queue, and the thread
runs ahead until that is full or it needs a result. Every wait spins. A collective whose peer has died never
ends, and a watchdog then aborts the process.
"""

from __future__ import annotations

import ctypes
import os
import queue
import resource
import sys
import threading
import time
from collections import deque
from datetime import timedelta

import torch
import torch.distributed as dist

WATCHDOG_SECONDS = 20
KERNEL_SECONDS = 0.005
QUEUE_LENGTH = 12
WORLD = int(os.environ.get("WORLD_SIZE", 1))
_libc = ctypes.CDLL(None)


def _installed(path: str = "/site-packages/stand_in.py"):
    """Hides a function from the user's own lines, as the native code that it stands for is hidden."""

    def move(function):
        function.__code__ = function.__code__.replace(co_filename=path)
        return function

    return move


class Cpu:
    name = "cpu"
    barrier = staticmethod(dist.barrier)

    def join(self) -> None:
        dist.init_process_group("gloo", timeout=timedelta(seconds=WATCHDOG_SECONDS))

    def new_group(self, ranks: list[int]) -> dist.ProcessGroup:
        return dist.new_group(ranks, timeout=timedelta(seconds=WATCHDOG_SECONDS))

    def parallel(self, model: torch.nn.Module) -> torch.nn.Module:
        return torch.nn.parallel.DistributedDataParallel(model)

    def all_reduce(self, group: dist.ProcessGroup | None = None) -> None:
        dist.all_reduce(torch.zeros(1, device=self.name), group=group)

    def work(self, tensor: torch.Tensor) -> torch.Tensor:
        """On a GPU, this makes the forward and the backward pass long enough to be what limits a step."""
        return tensor


class _Kernels(torch.autograd.Function):
    @staticmethod
    @_installed()
    def forward(context, tensor, device):
        context.device = device
        device._launch_kernels(2)
        return tensor.clone()

    @staticmethod
    @_installed()
    def backward(context, gradient):
        context.device._launch_kernels(4, is_backward=True)
        return gradient, None


class Gpu(Cpu):
    name = "cuda"

    def __init__(self) -> None:
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))

    def join(self) -> None:
        dist.init_process_group("nccl", timeout=timedelta(seconds=WATCHDOG_SECONDS))

    def work(self, tensor: torch.Tensor) -> torch.Tensor:
        return _Kernels.apply(tensor, self)

    @_installed()
    def _launch_kernels(self, count: int, is_backward: bool = False) -> None:
        for _ in range(count):
            torch.cuda._sleep(int(KERNEL_SECONDS * 1.5e9))  # in cycles


class StandIn(Gpu):
    name = "cpu"

    def __init__(self) -> None:
        self._launches: queue.SimpleQueue = queue.SimpleQueue()
        self._unfinished: deque[ctypes.c_int] = deque()  # a spin lock for each, held until it has run
        self._busy_since: float | None = None
        self._reduces = False
        for target in (self._run, self._watch):
            threading.Thread(target=target, daemon=True).start()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        self._patch_torch()

    def _patch_torch(self) -> None:
        real_item, real_to, owner = torch.Tensor.item, torch.Tensor.to, os.getpid()

        @_installed()
        def item(tensor):
            if "/caboose/" not in sys._getframe(1).f_code.co_filename and os.getpid() == owner:
                self._wait()  # Caboose would copy a real GPU's tensor in the background
            return real_item(tensor)

        @_installed()
        def to(tensor, *arguments, non_blocking=False, **options):
            targets = (*arguments, *options.values())
            if (
                tensor.dim()
                and not non_blocking
                and any(isinstance(each, str | torch.device) for each in targets)
            ):
                self._wait()
            return real_to(tensor, *arguments, **options)

        torch.Tensor.item, torch.Tensor.to, torch.cuda.is_initialized = item, to, lambda: True

    def _run(self) -> None:
        while True:
            work, lock = self._launches.get()
            self._busy_since = time.monotonic()
            try:
                work()
            except RuntimeError:  # gloo has seen a peer die, and NCCL would not have
                threading.Event().wait()
            self._busy_since = None
            _libc.pthread_spin_unlock(ctypes.byref(lock))

    def _watch(self) -> None:
        while time.monotonic() - (self._busy_since or time.monotonic()) < WATCHDOG_SECONDS:
            time.sleep(0.5)
        os.abort()

    @_installed()
    def _wait(self, until: int = 0) -> None:
        while len(self._unfinished) > until:
            _libc.pthread_spin_lock(ctypes.byref(self._unfinished.popleft()))

    @_installed()
    def _launch(self, start) -> None:
        """`start` is called once there is room, and returns what the device is to do."""
        self._wait(until=QUEUE_LENGTH - 1)
        self._unfinished.append(lock := ctypes.c_int())
        _libc.pthread_spin_init(ctypes.byref(lock), 0)
        _libc.pthread_spin_lock(ctypes.byref(lock))
        self._launches.put((start(), lock))

    @_installed()
    def _launch_kernels(self, count: int, is_backward: bool = False) -> None:
        for _ in range(count):
            self._launch(lambda: lambda: time.sleep(KERNEL_SECONDS))
        if is_backward and self._reduces:
            self.all_reduce()

    def join(self) -> None:
        dist.init_process_group("gloo")

    def new_group(self, ranks: list[int]) -> dist.ProcessGroup:
        return dist.new_group(ranks)

    def parallel(self, model: torch.nn.Module) -> torch.nn.Module:
        self._reduces = True
        return model

    @_installed()
    def all_reduce(self, group: dist.ProcessGroup | None = None) -> None:
        self._launch(lambda: dist.all_reduce(torch.zeros(1), group=group, async_op=True).wait)

    @_installed("/site-packages/torch/distributed/distributed_c10d.py")
    def barrier(self) -> None:
        self._launch(lambda: dist.barrier(async_op=True).wait)
        self._wait()


def chosen() -> Cpu:
    return {"CPU": Cpu, "stand-in": StandIn, "GPU": Gpu}[os.environ.get("DIAGNOSIS_DEVICE", "CPU")]()


def is_last_step(step: int, is_time_up: bool) -> bool:
    """The ranks agree through a file, since a collective would make each of them wait for its GPU."""
    if WORLD == 1:
        return is_time_up
    if is_time_up and dist.get_rank() == 0 and not os.path.lexists("last step"):
        os.symlink(str(step + QUEUE_LENGTH), "last step")
    return os.path.lexists("last step") and step >= int(os.readlink("last step"))
