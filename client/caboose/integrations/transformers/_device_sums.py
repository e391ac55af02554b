"""Sums of named scalars that stay on their device until they are read."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch

_MOST_ROWS = 64
_ROUNDING = {dtype: torch.finfo(dtype).eps for dtype in (torch.float16, torch.bfloat16, torch.float32)}


class Row(NamedTuple):
    names: tuple[str, ...]
    values: Any
    epsilon: float  # of the coarsest type among the values


def _scalar_on(device: Any, value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        # `full` passes the number to its kernel, where `tensor` would wait for a copy to the device.
        return torch.full((), float(value), device=device)
    scalar = value.reshape(()) if value.ndim else value
    return scalar if scalar.device == device else scalar.to(device, non_blocking=device.type != "cpu")


def row_of(terms: Mapping[str, Any], device: Any) -> Row:
    """A copy, since Trainer goes on to scale the loss in place."""
    tensors = [_scalar_on(device, each) for each in terms.values()]
    epsilon = max(_ROUNDING.get(each.dtype, 0.0) for each in tensors)
    return Row(tuple(terms), torch.stack(tensors).detach(), epsilon)


def _total(rows: list[Any]) -> Any:
    if len(rows) == 1:
        return rows[0]
    return torch.stack(rows).sum(0, dtype=torch.float32 if rows[0].is_mps else torch.float64)


class DeviceSums:
    """Rows are grouped by their weight, which the host applies: the device only ever adds."""

    def __init__(self) -> None:
        self._groups: dict[tuple[tuple[str, ...], tuple[float, float]], list[Any]] = {}
        self.epsilon = 0.0

    def add(self, row: Row, weights: tuple[float, float]) -> None:
        self.epsilon = max(self.epsilon, row.epsilon)
        rows = self._groups.setdefault((row.names, weights), [])
        rows.append(row.values)
        if len(rows) >= _MOST_ROWS:
            rows[:] = [_total(rows)]

    def read(self) -> Iterator[tuple[str, float, tuple[float, float]]]:
        """Name, sum and weights. This waits for the device."""
        for (names, weights), rows in self._groups.items():
            for name, value in zip(names, _total(rows).tolist(), strict=True):
                yield name, float(value), weights
