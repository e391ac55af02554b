"""Tensors that claim to be on a GPU. Reading one fails the test, and a copy to the host waits in a queue."""

import threading
from collections import deque
from pathlib import Path

import torch

OF_ONE_NUMBER = {"item", "__float__", "__int__", "__bool__", "__index__"}  # for several, these raise at once
SYNCHRONISING = {"tolist", "numpy", "cpu", "__array__", "bincount", "histc", "nonzero", "masked_select"}


class Synchronised(BaseException):
    """Not an `Exception`, so that no guard can hide it."""


class Device:
    IMPORT_ROOT = Path(__file__).parent.parent

    def __init__(self, patch=setattr):
        self.capturing = False
        self.threads = set()  # those that made a CUDA call
        self._copies = deque()
        device = self

        class OnDevice(torch.Tensor):
            is_cuda = True

            @classmethod
            def __torch_function__(cls, function, types, args=(), kwargs=None):
                device.threads.add(threading.get_ident())
                name, kwargs = function.__name__, kwargs or {}
                to_host = name == "copy_" and not isinstance(args[0], cls)
                moves = name == "to" and "cpu" in [each for each in args if isinstance(each, str)]
                reads = name in SYNCHRONISING or (name in OF_ONE_NUMBER and args[0].numel() == 1)
                if reads or moves or (to_host and not kwargs.get("non_blocking")):
                    raise Synchronised(name)
                if to_host:
                    return device._copies.append((args[0], args[1].as_subclass(torch.Tensor)))
                return super().__torch_function__(function, types, args, kwargs)

        self._kind = OnDevice
        patch(torch.Tensor, "pin_memory", lambda tensor: tensor)
        patch(torch.cuda, "is_current_stream_capturing", lambda: self.capturing)

    def tensor(self, value, dtype=torch.float32):
        return torch.tensor(value, dtype=dtype).as_subclass(self._kind)

    @property
    def queued(self):
        return len(self._copies)

    def run(self):
        while self._copies:
            target, source = self._copies.popleft()
            target.copy_(source)
