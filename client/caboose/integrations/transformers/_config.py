"""The Trainer's arguments and the model's config, as the run's config and as the stock callback's texts."""

from __future__ import annotations

import enum
import json
from typing import Any

from caboose import Level, Run
from caboose._recording.values import to_json
from caboose._shared.redaction import redact

_DEPTH = 16


def batch_size_of(state: Any, loader: Any) -> int:
    """The size that Trainer is about to train with. After a resume, `state` has the checkpoint's."""
    batches = getattr(loader, "batch_sampler", None) if state.global_step else None
    return int(getattr(batches, "batch_size", None) or state.train_batch_size or 0)


def log_config(run: Run, args: Any, state: Any, model: Any, batch_size: int) -> None:
    step = state.global_step
    arguments = redact(to_json(args.to_dict(), _DEPTH))
    if args.auto_find_batch_size and batch_size:
        arguments["per_device_train_batch_size"] = batch_size // max(args.n_gpu, 1)
    run.update_config(arguments)
    run.log_text("args", json.dumps(arguments, indent=2), step, level=Level.FIT)
    config: Any = getattr(model, "config", None)
    if hasattr(config, "to_json_string"):
        settings = redact(json.loads(config.to_json_string()))
        run.update_config({"model_config": settings})
        run.log_text("model_config", json.dumps(settings, indent=2) + "\n", step, level=Level.FIT)
    run.update_config(_facts_about(model))


def _facts_about(model: Any) -> dict[str, Any]:
    if hasattr(model, "get_nb_trainable_parameters"):  # PEFT's, which also knows quantised weights
        trainable, total = model.get_nb_trainable_parameters()
    else:
        # Under ZeRO-3 a parameter is empty, and knows its size under another name.
        sizes = [(getattr(each, "ds_numel", each.numel()), each.requires_grad) for each in model.parameters()]
        trainable, total = sum(size for size, trains in sizes if trains), sum(size for size, _ in sizes)
    facts: dict[str, Any] = {"num_parameters": total, "num_trainable_parameters": trainable}
    if adapters := getattr(model, "peft_config", None):
        facts["peft_config"] = {name: _plain(each.to_dict()) for name, each in adapters.items()}
    return facts


def _plain(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: each.value if isinstance(each, enum.Enum) else each for key, each in settings.items()}
