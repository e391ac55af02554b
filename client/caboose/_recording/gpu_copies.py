"""Copying CUDA tensors to the host without waiting for the GPU.

A copy goes to pinned memory that was first filled with a marker, and is complete once the marker is gone.
So there are no CUDA events to ask about: a CUDA call on another thread would break a graph capture.
Freeing pinned memory makes CUDA calls too. So that of single numbers is allocated once and never freed, and
that of a whole tensor is freed by a later logging call.
"""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from caboose._shared.media.base import is_real_gpu_tensor, numpy_type_of

BLOCKS = 4096
_BLOCK_VALUES = 16
_MOST_PINNED_BYTES = 1 << 30  # of whole tensors
_MARKER = 0x7FF4_CAB0_05E5_CAB0  # a signalling NaN, which no arithmetic produces


class CannotCopy(Exception):
    pass


class WholeTensor(NamedTuple):
    """Among values, one that is to arrive as a NumPy array and not as a float."""

    tensor: Any


def can_copy(value: Any) -> bool:
    """Whether this is one real number on a GPU."""
    return is_real_gpu_tensor(value) and value.numel() == 1


class _PinnedBuffer:
    def __init__(self, torch: Any) -> None:
        import ctypes

        count = BLOCKS * _BLOCK_VALUES
        with torch.inference_mode(False):  # or it could be written to only in inference mode
            self.tensor = torch.empty(count, dtype=torch.float64, device="cpu").pin_memory()
        self.bits = (ctypes.c_uint64 * count).from_address(self.tensor.data_ptr())
        self.numbers = (ctypes.c_double * count).from_address(self.tensor.data_ptr())
        self.free = deque(range(0, count, _BLOCK_VALUES))


_buffer: dict[int, _PinnedBuffer] = {}  # at key 0, published with `setdefault` in place of a lock


class Copy:
    """Values on their way to one block. Its methods make no CUDA call."""

    def __init__(self, buffer: _PinnedBuffer, start: int, indices: list[int]) -> None:
        self._buffer = buffer
        self._slots = slice(start, start + len(indices))
        self._indices = indices

    @property
    def is_complete(self) -> bool:
        return _MARKER not in self._buffer.bits[self._slots]

    def take(self, values: list[Any]) -> None:
        """Put the numbers in the tensors' places, and free the block."""
        for index, number in zip(self._indices, self._buffer.numbers[self._slots], strict=True):
            values[index] = number
        self._buffer.free.append(self._slots.start)


class WholeCopy:
    """A tensor on its way. It has arrived once a number that was sent after it on the same stream has."""

    def __init__(self, torch: Any, tensor: Any, index: int) -> None:
        source = tensor.detach().to(numpy_type_of(tensor), copy=True, memory_format=torch.contiguous_format)
        self.size: int = source.numel() * source.element_size()
        if self.size + sum(each.size for each in list(_whole_copies)) > _MOST_PINNED_BYTES:
            raise CannotCopy(f"the GPU is {_MOST_PINNED_BYTES >> 20} MiB of copies behind")
        self._pinned = torch.empty(source.shape, dtype=source.dtype, device="cpu").pin_memory()
        self._pinned.copy_(source, non_blocking=True)
        self._array: Any = self._pinned.numpy()
        [self._follower] = start_copies([source.reshape(-1)[0]])
        self._index = index
        self.is_taken = False
        _whole_copies.add(self)

    @property
    def is_complete(self) -> bool:
        return self._follower.is_complete

    def take(self, values: list[Any]) -> None:
        self._follower.take([None])
        values[self._index] = self._array.copy()
        self.is_taken = True

    def free(self) -> None:
        self._pinned = self._array = None
        _whole_copies.discard(self)


_whole_copies: set[WholeCopy] = set()


def start_copies(values: Sequence[Any]) -> Iterator[Copy | WholeCopy]:
    """Start copying the tensors among `values`. On the current stream, later work cannot change them."""
    if all(type(value) is float for value in values):
        return
    torch = sys.modules["torch"]
    if torch.cuda.is_current_stream_capturing():
        raise CannotCopy("a CUDA graph is being captured, so the tensor has no value yet")
    for taken in [each for each in list(_whole_copies) if each.is_taken]:
        taken.free()
    by_type: dict[tuple[object, object], list[int]] = {}
    for index, value in enumerate(values):
        if type(value) is WholeTensor:
            yield WholeCopy(torch, value.tensor, index)
        elif type(value) is not float:
            # Stacking unlike types would round them all to one.
            by_type.setdefault((value.device, value.dtype), []).append(index)
    buffer = _buffer.get(0) or _buffer.setdefault(0, _PinnedBuffer(torch))
    for indices in by_type.values():
        for first in range(0, len(indices), _BLOCK_VALUES):
            batch = indices[first : first + _BLOCK_VALUES]
            stacked = torch.stack([values[index].detach().reshape(()) for index in batch]).double()
            try:
                start = buffer.free.popleft()
            except IndexError:
                raise CannotCopy(f"the GPU is {BLOCKS} copies behind") from None
            buffer.bits[start : start + len(batch)] = [_MARKER] * len(batch)
            buffer.tensor[start : start + len(batch)].copy_(stacked, non_blocking=True)
            yield Copy(buffer, start, batch)
