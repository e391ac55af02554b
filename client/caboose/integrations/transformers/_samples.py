"""`eval/samples`: what the model generates for the first examples of an evaluation's dataset."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Mapping
from typing import Any

import torch
from transformers import integrations

from caboose import Level, Run
from caboose._shared.guard import warn_once
from caboose.integrations._guards import optional
from caboose.integrations.transformers._decoding import COLUMNS, IGNORED, decode, is_seq2seq
from caboose.integrations.transformers._side_effects import evaluation_mode

_PREFERENCE = ("prompt", "chosen", "rejected")


def _is_sharded(model: Any) -> bool:
    if integrations.is_deepspeed_zero3_enabled() or integrations.is_fsdp_managed_module(model):
        return True
    return any(type(parameter).__name__ == "DTensor" for parameter in model.parameters())


def _first_examples(dataset: Any, count: int) -> list[Any]:
    # Not through the loader, whose iterator starts workers and draws from a generator that training uses.
    if type(dataset).__name__ == "IterableDatasetShard":  # Accelerate's share for one rank
        dataset = dataset.dataset
    if isinstance(dataset, torch.utils.data.IterableDataset):
        return list(itertools.islice(dataset, count))
    return [dataset[index] for index in range(min(count, len(dataset)))]


def _preference_of(example: Any) -> list[list[int]] | None:
    """The tokens of an example of DPO's kind. TRL's releases differ in what they call them."""
    for ending in ("_ids", "_input_ids") if isinstance(example, Mapping) else ():
        if all(part + ending in example for part in _PREFERENCE):
            return [list(map(int, example[part + ending])) for part in _PREFERENCE]
    return None


def _prompt_and_reference(ids: list[int], labels: list[int]) -> tuple[int, list[int]]:
    """The prompt's length and what should follow it. Text with no masked prompt is cut in half."""
    start = next((place for place, label in enumerate(labels) if label != IGNORED), len(ids))
    if start <= 1:  # some collators mask only the first token, which nothing predicts
        start = (len(ids) + 1) // 2
    return start, list(itertools.takewhile(lambda label: label != IGNORED, labels[start:]))


class Samples:
    """The table of one evaluation dataset."""

    def __init__(self, tag: str, count: int, every: int, max_new_tokens: int) -> None:
        self._tag = tag
        self._count = count
        self._every = every
        self._max_new_tokens = max_new_tokens
        self._evaluations = 0

    @optional("{_tag}")
    def log(self, run: Run, step: int, model: Any, tokenizer: Any, loader: Any, device: Any) -> None:
        self._evaluations += 1
        if (self._evaluations - 1) % self._every:
            return
        if _is_sharded(model):
            # Every rank would have to generate in step, and an error on one would hang the rest.
            warn_once("sharded samples", f"{self._tag} is skipped, as the model is sharded over the ranks")
            return
        with evaluation_mode(model, device, loader):
            examples = _first_examples(loader.dataset, self._count)
            if pairs := [pair for example in examples if (pair := _preference_of(example))]:
                texts = ([*pair, self._answer(model, pair[0], device)] for pair in pairs)
                rows = [[decode(tokenizer, ids) for ids in row] for row in texts]
                run.log_table(self._tag, [*_PREFERENCE, "prediction"], rows, step, level=Level.EPOCH)
                return
            # One at a time, so that the side on which the collator pads does not matter.
            batches = (loader.collate_fn([example]) for example in examples)
            rows = [[decode(tokenizer, ids) for ids in self._row(model, batch, device)] for batch in batches]
            run.log_table(self._tag, COLUMNS, rows, step, level=Level.EPOCH)

    def _answer(self, model: Any, prompt: list[int], device: Any) -> list[int]:
        ids = torch.tensor([prompt], device=device)
        answer = self._generate(
            model, {"input_ids": ids, "attention_mask": torch.ones_like(ids)}, len(prompt)
        )
        return answer if is_seq2seq(model) else answer[len(prompt) :]

    def _row(self, model: Any, batch: Any, device: Any) -> list[list[int]]:
        accepted = {"input_ids", "attention_mask", *inspect.signature(model.forward).parameters}
        accepted.add(getattr(model, "main_input_name", "input_ids"))
        inputs = {
            name: value.to(device)
            for name, value in batch.items()
            if isinstance(value, torch.Tensor)
            and name in accepted
            and not ("label" in name or name.startswith(("decoder_", "position_")))
        }
        labels = None if batch.get("labels") is None else batch["labels"][0].tolist()
        if not is_seq2seq(model):
            return self._continuation(model, inputs, labels)
        source = inputs["input_ids"][0].tolist() if "input_ids" in inputs else []
        return [source, labels or [], self._generate(model, inputs, 1)]

    def _continuation(self, model: Any, inputs: dict[str, Any], labels: list[int] | None) -> list[list[int]]:
        shape = inputs["input_ids"].shape
        mask = inputs.get("attention_mask")
        present = mask[0].tolist() if mask is not None and mask.shape == shape else [1] * shape[1]
        places = list(itertools.compress(range(shape[1]), present))
        ids = inputs["input_ids"][0, places].tolist()
        length, reference = len(ids), list[int]()
        if labels is not None:
            length, reference = _prompt_and_reference(ids, [labels[place] for place in places])
        prompt = {
            name: value[:, places[:length]] if value.shape == shape else value
            for name, value in inputs.items()
        }
        prompt["attention_mask"] = torch.ones_like(prompt["input_ids"])
        return [ids[:length], reference, self._generate(model, prompt, length)[length:]]

    def _generate(self, model: Any, inputs: dict[str, Any], taken: int) -> list[int]:
        # A position past the embedding table is a device-side assertion on a GPU, which ends the job.
        positions = getattr(getattr(model, "config", None), "max_position_embeddings", None) or 0
        room = min(self._max_new_tokens, positions - taken) if positions > 0 else self._max_new_tokens
        if room < 1:
            return []
        greedy = {"do_sample": False, "num_beams": 1, "num_return_sequences": 1}
        # A `max_length` in the model's generation config would draw a warning for every row.
        output = model.generate(**inputs, **greedy, max_new_tokens=room, max_length=None)
        return list(getattr(output, "sequences", output)[0].tolist())
