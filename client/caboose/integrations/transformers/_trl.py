"""What differs under TRL's trainers, which compute their losses outside the model."""

from __future__ import annotations

import itertools
from typing import Any

from caboose import Level, Run
from caboose.integrations._callers import local_on_stack
from caboose.integrations._guards import optional


def method_of(args: Any) -> str | None:
    """Such as `SFT` or `GRPO`. None if the arguments are not TRL's."""
    kind = next((each for each in type(args).__mro__ if each.__module__.startswith("trl.")), None)
    return kind.__name__.removesuffix("Config") if kind else None


def _text(turns: Any) -> str:
    if isinstance(turns, str):
        return turns
    texts = [(turn.get("role"), turn.get("content")) for turn in turns]
    if len(texts) == 1 and isinstance(texts[0][1], str):
        return texts[0][1]
    return "\n".join(f"{role}: {content}" for role, content in texts)


class Completions:
    """The table of an online method such as GRPO: what the model last generated, and its rewards."""

    def __init__(self, count: int, every: int) -> None:
        self._count, self._every = count, every
        self._log_steps = 0
        self.is_online = False

    @optional("the table of completions")
    def record(self, run: Run, step: int, evaluation: str | None) -> None:
        """Call it while the trainer logs. `evaluation` is the scope of the one that has just ended."""
        # No callback is handed the trainer, which writes its own table only later and only on request.
        kept = getattr(local_on_stack("log", "self"), "_logs", None)
        self.is_online = isinstance(kept, dict) and "completion" in kept
        if not (kept and self.is_online and kept["completion"]):
            return
        self._log_steps += not evaluation
        if evaluation or not (self._log_steps - 1) % self._every:
            rewards = {f"reward/{name}": values for name, values in kept["rewards"].items()}
            columns: dict[str, Any] = {
                "prompt": map(_text, kept["prompt"]),
                "completion": map(_text, kept["completion"]),
            }
            # TRL keeps NaN where a reward function returned None.
            columns |= {
                name: (each if each == each else None for each in values) for name, values in rewards.items()
            }
            columns["advantage"] = kept["advantages"]
            rows = itertools.islice(zip(*columns.values(), strict=False), self._count)
            tag, level = (
                (f"{evaluation}/samples", Level.EPOCH) if evaluation else ("train/completions", Level.BATCH)
            )
            run.log_table(tag, list(columns), rows, step, level=level)
