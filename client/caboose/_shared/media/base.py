"""What a kind of media declares, and the work on arrays that the kinds share."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from caboose._shared.records import WithContent

CHUNK = 1 << 15  # this many numbers stay in the processor's cache for several passes
OVERSHOOT = 1.25  # values up to this many times a scale's end are clipped, and still mean that scale

_SAMPLED = 8192
_LARGE_PRIME = 2_654_435_761  # as a stride, it falls in step with no row and no channel
_MOST_AXES = 8

Fields = dict[str, Any]


class TooLarge(Exception):
    """A value is known to be past the record limit."""


class Source(NamedTuple):
    """An array, which may be on a GPU, and what makes a record's fields of it once it is a NumPy array."""

    array: Any
    to_fields: Callable[[Any], Fields]


class Media(WithContent):
    caption: str = ""

    @classmethod
    def take(cls, value: Any, most_bytes: int, **options: Any) -> Source | Fields:
        """Raises TooLarge before any copy, or an error that names what is wrong. It waits for no GPU."""
        raise NotImplementedError

    def plain(self) -> Fields:
        """As `MemoryRun` shows it."""
        raise NotImplementedError


def numpy() -> Any:
    """Whoever has an array has NumPy. Only lists can make this import it."""
    return importlib.import_module("numpy")


def is_a(value: object, module: str, name: str) -> bool:
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and isinstance(value, kind)


def is_real_gpu_tensor(value: Any) -> bool:
    """Whether it is real numbers on a GPU. A wrapper such as DTensor has to be asked for its values."""
    tensor = getattr(sys.modules.get("torch"), "Tensor", None)
    return bool(
        tensor is not None
        and isinstance(value, tensor)
        and value.is_cuda
        and type(value).__torch_dispatch__ is tensor.__torch_dispatch__
        and not (value.is_complex() or value.is_sparse or value.is_quantized)
    )


def numpy_type_of(tensor: Any) -> Any:
    """The torch type that holds its values, and that NumPy has too."""
    is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
    return sys.modules["torch"].float32 if is_narrow else tensor.dtype


def shape_of(value: Any) -> tuple[int, ...]:
    """With no copy. Of nested lists, it goes by the first items."""
    shape: list[int] = []
    while isinstance(value, Sequence) and not isinstance(value, (str, bytes, memoryview)):
        shape.append(len(value))
        value = value[0] if len(value) and len(shape) < _MOST_AXES else 0
    if not (whole := (*shape, *numpy().shape(value))):
        raise TypeError(f"expected an array, got {type(value).__name__}")
    return whole


def as_array(value: Any) -> Any:
    if is_a(value, "torch", "Tensor"):
        value = value.detach().to("cpu", numpy_type_of(value)).numpy()
    numbers = numpy().asarray(value)
    if numbers.dtype.name == "bfloat16":
        return numbers.astype("f4")
    if numbers.dtype.kind not in "biuf":
        raise TypeError(f"expected real numbers, got {type(value).__name__} of {numbers.dtype}")
    return numbers


def on_host(taken: Source | Fields) -> Fields:
    """At once, so it waits for a GPU that has the array."""
    return taken.to_fields(as_array(taken.array)) if isinstance(taken, Source) else taken


def sample_of(array: Any) -> Any:
    """Sorted finite values, from all over the array. A zero stands in if it has none."""
    np = numpy()
    if array.size > _SAMPLED:
        array = array.flat[np.arange(_SAMPLED, dtype="i8") * _LARGE_PRIME % array.size]
    finite = np.sort(array[np.isfinite(array)])
    return finite if finite.size else np.zeros(1)


def quantized(array: Any, zero: float, scale: float, dtype: str) -> Any:
    """`(array - zero) * scale` as the nearest integers that the type holds. NaN becomes 0."""
    np = numpy()
    result, bounds = np.empty_like(array, dtype), np.iinfo(dtype)
    chunks = np.nditer(
        [array, result],
        ["external_loop", "buffered"],
        [["readonly"], ["writeonly"]],
        [np.result_type(array.dtype, "f4")] * 2,
        casting="unsafe",
        buffersize=CHUNK,
    )
    with np.errstate(all="ignore"), chunks:
        for source, target in chunks:
            np.subtract(source, zero, out=target)
            target *= scale
            np.rint(target, out=target).clip(bounds.min, bounds.max, out=target)
            target[np.isnan(target)] = 0
    return result


def interleaved(array: Any) -> bytes:
    """The bytes of an array whose last axis is its channels. `tobytes` is slow to gather so short an axis."""
    if not array.flags.c_contiguous:
        planes, array = array, numpy().empty(array.shape, array.dtype)
        for channel in range(array.shape[-1]):
            array[..., channel] = planes[..., channel]
    return bytes(array.data)
