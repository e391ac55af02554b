"""Whether a tag is better low or high: as runs declare, else by a plain name, else as its curves moved."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from caboose_sidecar.query.listed_runs import ListedRun

# Only words that leave no doubt. The curves decide for all others.
_LOWER = "[a-z]*loss(?:es)?|err(?:or)?|perplexity|ppl|nll|ce|bp[bc]|[wce]er|r?mse|mae|s?mape|fid|lpips"
_HIGHER = "acc|accuracy|reward|return|f1|auc|auroc|bleu|precision|recall|iou"
_PLAIN_WORD = re.compile(rf"(?<![a-z])(?:({_LOWER}|cross_?entropy)|({_HIGHER}))(?![a-z])")
_SPLIT = re.compile(r"/(train(ing)?|val(id|idation)?|eval|test|total)$")  # `Loss/val` is a loss


class Goal(NamedTuple):
    best: Literal["min", "max"]
    source: Literal["asked", "declared", "name", "curves", "default"]


def goal_of(tag: str, runs: Sequence[ListedRun]) -> Goal:
    words = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", tag).lower()
    extremes = (each for run in runs if (each := run.summary.get(tag)) and each.min_step != each.max_step)
    if found := _majority(run.goals[tag] == "min" for run in runs if tag in run.goals):
        return Goal(found, "declared")
    if found := _by_name(_SPLIT.sub("", words).rpartition("/")[2]):
        return Goal(found, "name")
    if found := _majority((each.min_step or 0) > (each.max_step or 0) for each in extremes):
        return Goal(found, "curves")
    return Goal(found, "name") if (found := _by_name(words)) else Goal("max", "default")


def _majority(for_lower: Iterable[bool]) -> Literal["min", "max"] | None:
    lead = sum(1 if each else -1 for each in for_lower)
    return None if not lead else "min" if lead > 0 else "max"


def _by_name(words: str) -> Literal["min", "max"] | None:
    """The last plain word decides, as in `reward_loss`."""
    return _majority(bool(lower) for lower, _ in _PLAIN_WORD.findall(words)[-1:])
