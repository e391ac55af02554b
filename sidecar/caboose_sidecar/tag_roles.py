"""What a scalar's name says of it."""

from __future__ import annotations

import re
from collections.abc import Iterable

# Whole words, unlike a phase's name: `value_loss` belongs to training.
_OF_EVALUATION = re.compile(r"(^|[/_])(eval(uation)?|val(id|idation)?|test|predict)([/_]|$)", re.IGNORECASE)
_TRAINING_LOSS = re.compile(r"(train(ing|er)?[/_])?(total_)?loss([/_](total|step|train))?", re.IGNORECASE)
_WHOLE_LOSS = re.compile(r"(^|/)((train|val|eval|test|total)_)?loss(/total)?$", re.IGNORECASE)


def of_evaluation(tag: str) -> bool:
    return _OF_EVALUATION.search(tag) is not None


def is_training_loss(tag: str) -> bool:
    """The whole of it, and not a component."""
    return _TRAINING_LOSS.fullmatch(tag) is not None


def is_loss(tag: str) -> bool:
    return "loss" in tag.lower()


def by_interest(tags: Iterable[str]) -> list[str]:
    """Whole losses, their components, then short names: `lr` must not give way to a norm for each layer."""
    return sorted(tags, key=lambda tag: (not _WHOLE_LOSS.search(tag), not is_loss(tag), len(tag), tag))
