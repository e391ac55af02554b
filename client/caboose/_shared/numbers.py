"""Reads numbers from what callers pass, without importing any framework."""

from __future__ import annotations

import math
import sys
from typing import Any

from msgspec import msgpack

from caboose._shared.guard import reraise_if_from_signal_handler

# Types that `struct` packs as a float64 with no side effect. NumPy's join as they are met.
PLAIN_NUMBERS: set[type] = {float, int, bool}
WHOLE_NUMBERS: set[type] = set()  # those of NumPy's that always fit a step
_UNENCODABLE = 1 << 64

# Raises for a tuple that has a tensor or any other foreign object in it, three times as fast as a look at
# each type. `struct` would call such an object's `__float__`; what gets past this it packs or refuses.
# The hook does not raise by itself, as an error from a Python frame has to be told from a signal handler's.
refuse_foreign = msgpack.Encoder(enc_hook=lambda value: type(value) in PLAIN_NUMBERS or _UNENCODABLE).encode


def python_number(value: Any) -> Any:
    """The one number that `value` holds, as an int if it is one; None if it holds no one real number."""
    if isinstance(value, (float, int)):
        if type(value) not in PLAIN_NUMBERS and _is_numpy_scalar(value):  # np.float64 is a float
            PLAIN_NUMBERS.add(type(value))
        return value
    if isinstance(value, (str, bytes, complex)):
        return None
    try:
        if not hasattr(value, "item"):
            return float(value) if hasattr(value, "__float__") else None
        kind = getattr(getattr(value, "dtype", None), "kind", None)
        # `item` makes an integer of a date, and 0.0 of a masked element.
        mask = getattr(value, "mask", False)  # in pandas, a method
        if kind in ("m", "M") or (not callable(mask) and mask):
            return None
        if kind in ("b", "i", "u", "f") and _is_numpy_scalar(value):
            PLAIN_NUMBERS.add(type(value))
            if kind == "i":
                WHOLE_NUMBERS.add(type(value))
        item = value.item()
        if isinstance(item, (float, int)):
            return item
        return float(item) if hasattr(item, "__float__") and kind != "c" else None
    except Exception as error:  # frameworks differ in what they raise for several elements
        reraise_if_from_signal_handler(error)
        return None


def _is_numpy_scalar(value: object) -> bool:
    return type(value).__module__ == "numpy" and isinstance(value, sys.modules["numpy"].generic)


def to_float(value: Any) -> float | None:
    if type(value) is float:
        return value
    number = python_number(value)
    try:
        return None if number is None else float(number)
    except OverflowError:
        return None


def to_step(value: Any) -> int | None:
    if type(value) is int and -(1 << 63) <= value < 1 << 63:
        return value
    number = python_number(value)
    if number is None or not -(1 << 63) <= number < 1 << 63 or number != int(number):
        return None
    return int(number)


def json_number(number: float) -> float | str:
    """Strict JSON has no non-finite numbers."""
    if math.isfinite(number):
        return number
    return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"
