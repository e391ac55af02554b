"""A diagnosis as text for a terminal."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Iterator

from caboose._shared.guard import printable
from caboose_sidecar.alerts.rules import endings
from caboose_sidecar.alerts.diagnosis.answer import Diagnosis
from caboose_sidecar.alerts.finding import listed
from caboose_sidecar.commands import tables
from caboose_sidecar.durations import spoken

_AT_ONE_STEP = (*endings.KINDS, "loss_spike", "non_finite")
_STATES = {
    "running": "is running",
    "stalled": "is stalled",
    "lost": "has given no sign of life of late, and was last seen",
    "killed": "was killed",
    "interrupted": "was interrupted",
    "unknown": "is in an unknown state",
}
_CAUSES = {
    "input_bound": "data loading",
    "checkpoint_bound": "checkpoints",
    "eval_bound": "evaluation",
    "recompiling": "recompiling",
    "garbage_collection": "garbage collection",
    "cpu_contention": "a lack of cores",
    "straggler": "a slow rank",
    "gpu_throttled": "a throttled GPU",
    "gpu_shared": "a shared GPU",
}


def lines(diagnosis: Diagnosis) -> Iterator[str]:
    width = tables.terminal_width()
    for line in map(printable, _lines(diagnosis)):
        yield from textwrap.wrap(
            line, width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
        ) or [""]


def _headline(diagnosis: Diagnosis) -> str:
    pace = diagnosis.step_seconds and f"{spoken(diagnosis.step_seconds)} a step"
    is_stuck = any(each.kind == "stuck" for each in diagnosis.findings)
    if diagnosis.state == "running" and pace and not is_stuck:
        left = f", with about {spoken(diagnosis.eta_seconds)} left" if diagnosis.eta_seconds else ""
        return f"{diagnosis.run} is running at {pace}{left}."
    state = (
        "stands still"
        if is_stuck and diagnosis.state == "running"
        else _STATES.get(diagnosis.state, diagnosis.state)
    )
    step = "" if diagnosis.step is None else f" at step {diagnosis.step:,}"
    return f"{diagnosis.run} {state}{step}{f', after {pace}' if pace else ''}."


def _lines(diagnosis: Diagnosis) -> Iterator[str]:
    yield _headline(diagnosis)
    if diagnosis.time_split:
        split = ", ".join(f"{name} {share:.0%}" for name, share in diagnosis.time_split.items())
        yield f"Time {'goes' if diagnosis.state == 'running' else 'went'} to: {split}."
    if diagnosis.lines and not diagnosis.findings:
        places = ", ".join(f"{os.path.basename(line)} {share:.0%}" for line, share in diagnosis.lines.items())
        yield f"Your costliest lines: {places}."
    for each in diagnosis.findings:
        first, *figures = each.message.split("\n")
        when = (
            ""
            if each.step is None
            else f" {'at' if each.kind in _AT_ONE_STEP else 'since'} step {each.step:,}"
        )
        yield from ("", f"{each.kind}{when}: {first}", *(f"  {line}" for line in (*figures, each.advice)))
    ruled_out = listed([_CAUSES[kind] for kind in diagnosis.ruled_out], "or")
    if not diagnosis.findings:
        yield from ("", "Caboose has found nothing wrong.")
    if ruled_out and all(each.kind == "slowdown" for each in diagnosis.findings):
        yield f"It is not held up by {ruled_out}."
    elif not ruled_out and not diagnosis.findings:
        yield "It cannot judge the speed, for which it needs the stacks of 20 seconds of steps."
