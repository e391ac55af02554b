"""Keeps sampling from changing what the training that follows will do."""

from __future__ import annotations

import contextlib
import functools
import inspect
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy
import torch

_DEPTH = 4  # enough for a subset of a dataset whose transform is a closure


@contextlib.contextmanager
def evaluation_mode(model: Any, device: Any, loader: Any) -> Iterator[None]:
    """Evaluation mode with no gradients; then each module's mode and the random generators are as before."""
    modes = [(module, module.training) for module in model.modules()]
    resets: list[Callable[[], object]] = [
        functools.partial(random.setstate, random.getstate()),
        functools.partial(numpy.random.set_state, numpy.random.get_state()),
        *_generator_resets(loader.dataset, _DEPTH),
        *_generator_resets(loader.collate_fn, _DEPTH),
    ]
    accelerator = (
        {"devices": []} if device.type == "cpu" else {"devices": [device], "device_type": device.type}
    )
    try:
        with torch.random.fork_rng(**accelerator), torch.no_grad():
            model.eval()
            yield
    finally:
        for reset in resets:
            reset()
        for module, training in modes:
            module.training = training


def _generator_resets(owner: Any, depth: int) -> Iterator[Callable[[], object]]:
    """For the random generators that a dataset or a collator holds, and may share with training."""
    if isinstance(owner, (torch.Generator, numpy.random.RandomState)):
        yield functools.partial(owner.set_state, owner.get_state())
    elif isinstance(owner, numpy.random.Generator):
        yield functools.partial(setattr, owner.bit_generator, "state", owner.bit_generator.state)
    elif type(owner) is random.Random:
        yield functools.partial(owner.setstate, owner.getstate())
    elif depth and not inspect.ismodule(owner):
        for member in _members(owner):
            yield from _generator_resets(member, depth - 1)


def _members(owner: Any) -> list[Any]:
    if inspect.isfunction(owner):
        variables = inspect.getclosurevars(owner)
        return [*variables.nonlocals.values(), *variables.globals.values()]
    if inspect.ismethod(owner):
        return [owner.__self__]
    if isinstance(owner, functools.partial):
        return [owner.func, *owner.args, *owner.keywords.values()]
    return [] if isinstance(owner, type) else list(getattr(owner, "__dict__", {}).values())
