"""`watch`, which logs the norms of a model's gradients and weights, layer by layer.

Its hooks are on the optimizers, and it stores nothing on the model. So compiling, wrapping, copying and
pickling the model work as before, and a gradient is seen once it is accumulated, reduced and unscaled.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch.nn.parallel import DataParallel, DistributedDataParallel
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

import caboose
from caboose._config.settings import _whole_number
from caboose._shared.records import NORMS_PREFIX
from caboose.integrations._guards import guarded

__all__ = ["unwatch", "watch"]

_WRAPPERS = re.compile(r"(_orig_mod|_\w+_wrapped_module)\.")


class _Watch(NamedTuple):
    every: int
    run: caboose.Run | None
    prefix: str
    steps: WeakKeyDictionary[Any, int]  # by optimizer


_watched: WeakKeyDictionary[Any, _Watch] = WeakKeyDictionary()  # by model


def watch(model: Any, every: int = 100, *, run: caboose.Run | None = None) -> None:
    """Log `norms/grad/<layer>` and `norms/weight/<layer>` once in `every` steps of the model's optimizer.

    They go to `run`, or else to the current run. Raises ValueError for a wrong argument.
    """
    if not isinstance(model, torch.nn.Module):
        raise ValueError(f"watch needs a torch.nn.Module, not {type(model).__name__}")
    interval = _whole_number("every", every, 1)
    unwatch(model)
    taken = {each.prefix for each in _watched.values() if each.run is run}
    prefixes = itertools.chain([""], (f"model{number}/" for number in itertools.count(2)))
    prefix = next(each for each in prefixes if each not in taken)
    _watched[_unwrapped(model)] = _Watch(interval, run, prefix, WeakKeyDictionary())
    _hook_optimizers()


def unwatch(model: Any = None) -> None:
    """Stop watching that model, or all."""
    if model is None:
        _watched.clear()
    else:
        _watched.pop(_unwrapped(model), None)


def _unwrapped(model: Any) -> Any:
    if isinstance(model, (DistributedDataParallel, DataParallel)):
        return _unwrapped(model.module)
    return _unwrapped(model._orig_mod) if hasattr(model, "_orig_mod") else model


@functools.cache
def _hook_optimizers() -> None:
    """The hooks stay for good, because removing one while torch goes through them would raise in a step."""
    on_step = torch.compiler.disable(_on_step)
    register_optimizer_step_pre_hook(functools.partial(on_step, False))
    register_optimizer_step_post_hook(functools.partial(on_step, True))


@guarded
def _on_step(is_after: bool, optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    # A step may change the gradients, so they are read before it, unless it has a closure that makes them.
    if is_after != any(map(callable, (*args[1:], *kwargs.values()))):
        return
    for model, (every, run, prefix, steps) in list(_watched.items()):
        steps[optimizer] = count = steps.get(optimizer, 0) + 1
        if not count % every and (run := run or caboose.current()) and run._handle.is_open:
            norms = dict(_norms(model, prefix, optimizer))
            # A fused optimizer is called even for a step that the scaler skips, whose gradients overflowed.
            run._recorder.readings(norms, unless=getattr(optimizer, "found_inf", None))


def _norms(model: Any, prefix: str, optimizer: Any) -> Iterator[tuple[str, Any]]:
    """A layer is a module with parameters of its own, of which those that this optimizer trains count."""
    trained = {id(each) for group in optimizer.param_groups for each in group["params"]}
    layers: dict[str, list[Any]] = {}
    for name, parameter in model.named_parameters():
        if id(parameter) in trained and parameter.requires_grad:
            name = _WRAPPERS.sub("", name)
            layers.setdefault(prefix + (name.rpartition(".")[0] or name), []).append(parameter)
    scale = getattr(optimizer, "grad_scale", None)  # which a fused optimizer has yet to divide by
    for layer, weights in layers.items():
        yield f"{NORMS_PREFIX}weight/{layer}", _norm(weights)
        # The norm of a sparse gradient cannot be had without waiting for the GPU.
        if gradients := [each.grad for each in weights if each.grad is not None and not each.grad.is_sparse]:
            norm = _norm(gradients)
            yield f"{NORMS_PREFIX}grad/{layer}", norm if scale is None else norm / scale.to(norm.device)


@torch.no_grad()  # type: ignore[untyped-decorator]
def _norm(tensors: list[Any]) -> Any:
    """Of a sharded tensor only this rank's part counts, as the whole would take a collective."""
    parts = [each.to_local() if hasattr(each, "to_local") else each for each in tensors]
    norms = (
        torch.linalg.vector_norm(each, dtype=torch.promote_types(each.dtype, torch.float32)) for each in parts
    )
    return functools.reduce(torch.hypot, norms)
