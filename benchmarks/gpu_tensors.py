"""Logging a CUDA loss as it is, against calling `.item()` on it first. Needs a GPU."""

from __future__ import annotations

import os
import statistics
from collections.abc import Callable
from time import perf_counter

import torch

import caboose
from harness import daemon, print_table, scratch

ROUNDS = 5
STEPS = 200


def one_round(run: caboose.Run, read: Callable[[torch.Tensor], object]) -> tuple[float, float]:
    """The median seconds in logging, and the mean seconds a step."""
    model = torch.nn.Sequential(*(torch.nn.Linear(4096, 4096) for _ in range(8))).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    batch = torch.randn(1024, 4096, device="cuda")
    costs = []
    torch.cuda.synchronize()
    start = perf_counter()
    for _ in range(STEPS):
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        before = perf_counter()
        run.log({"loss": read(loss)}, step=run.step + 1)
        costs.append(perf_counter() - before)
    torch.cuda.synchronize()
    return statistics.median(costs), (perf_counter() - start) / STEPS


def main() -> None:
    if not torch.cuda.is_available():
        print("GPU tensors: not measured, as torch sees no GPU here.")
        return
    with scratch() as place, daemon(place):
        os.environ.update(place.env)
        with caboose.init("bench") as run:
            rounds = [
                (one_round(run, lambda loss: loss), one_round(run, torch.Tensor.item)) for _ in range(ROUNDS)
            ]
    rows = []
    for column, measure in enumerate(("Median time in logging", "A whole step")):
        tensor, item = (min(each[side][column] for each in rounds) for side in (0, 1))
        rows.append(
            [measure, f"{tensor * 1e6:,.0f} µs", f"{item * 1e6:,.0f} µs", f"{item / tensor:.2f} times"]
        )
    print_table([torch.cuda.get_device_name(), "The tensor", "`.item()`", "Ratio"], rows)


if __name__ == "__main__":
    main()
