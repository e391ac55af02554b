"""A rank's progress as tqdm would draw it, with the pace that the daemon has measured."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping

from tqdm import tqdm

from caboose._shared.records import EVALUATION_PHASES, TRAINING_PHASE
from caboose_sidecar.commands.watch.source import Json
from caboose_sidecar.tag_roles import of_evaluation

_NAMES = {TRAINING_PHASE: "Training", "eval": "Evaluation", "val": "Validation"}


def bars(rank: Json, values: Mapping[str, float | None], cells: int) -> list[str]:
    """Training's and evaluation's, each with the metrics that belong on it."""
    times, progress = rank["progress_times"], rank["progress"]
    latest = {phase.lower().startswith(EVALUATION_PHASES): phase for phase in sorted(times, key=times.get)}
    shown: list[tuple[str, Json, list[str]]] = []
    if phase := latest.get(False):
        shown.append((phase, progress[phase], _pace(rank, times[phase], progress[phase])))
    elif rank["step"] is not None:
        count = {"step": rank["step"], "total": None, "epoch": None}
        shown.append((TRAINING_PHASE, count, _pace(rank, rank["last_seen"], count)))
    if phase := latest.get(True):
        shown.append((phase, progress[phase], []))
    for tag, value in values.items() if shown else ():
        shown[-1 if of_evaluation(tag) else 0][2].append(f"{tag}={_number(value)}")
    return [
        f"{_label(phase, count['epoch'])}: {_meter(count, cells)}"
        + (f" [{', '.join(notes)}]" if notes else "")
        for phase, count, notes in shown
    ]


def _pace(rank: Json, time: float, count: Json) -> list[str]:
    times = tqdm.format_interval(max(time - rank["started"], 0))
    if count["total"]:
        left = 0 if count["step"] == count["total"] else rank["eta_seconds"]
        times += f"<{'?' if left is None else tqdm.format_interval(left)}"
    rate = rank["step_seconds"] and 1 / rank["step_seconds"]
    return [times, tqdm.format_meter(0, 0, 0, rate=rate, bar_format="{rate_fmt}").strip()]


def _label(phase: str, epoch: float | None) -> str:
    name = _NAMES.get(phase, phase[:1].upper() + phase[1:])
    if epoch is None:
        return name
    return ("Epoch" if phase == TRAINING_PHASE else f"{name}, epoch") + f" {round(epoch, 2):g}"


def _meter(count: Json, cells: int) -> str:
    step, total = count["step"], count["total"]
    if not (total and 0 <= step <= total):
        return f"{step}it"
    form = f"{{percentage:3.0f}}%|{{bar:{cells}}}| {{n}}/{{total}}"
    is_ascii = not sys.stdout.encoding.lower().startswith("utf")
    return tqdm.format_meter(step, total, 0, ascii=is_ascii, bar_format=form)


def _number(value: float | None) -> str:
    if value is None:
        return "?"
    if not math.isfinite(value) or (value.is_integer() and abs(value) < 1e12):
        return f"{value:.0f}"
    return f"{value:.4f}" if 0.01 <= abs(value) < 1e5 else f"{value:.3e}"
