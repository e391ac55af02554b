"""Why a loss went wrong: the alerts about it, each with the tag that left its range first."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from caboose._shared.numbers import json_number
from caboose_sidecar.alerts.evidence.launch import Evidence, RankEvidence
from caboose_sidecar.alerts.finding import Finding, listed, sentences
from caboose_sidecar.alerts.rules import non_finite
from caboose_sidecar.alerts.rules.loss_curve import DIVERGED, SPIKE
from caboose_sidecar.query.alerts import AlertReport
from caboose_sidecar.readings import DAEMON_TAGS
from caboose_sidecar.tag_roles import is_training_loss, of_evaluation

KINDS = (non_finite.KIND, SPIKE, DIVERGED)
_LEAD_POINTS, _USUAL_POINTS, _LEAST_POINTS = 20, 128, 8
_MOST_TAGS = 32
# Of tags that move at one step, the earlier in this list is the likelier cause.
_SUSPECTS = (
    (r"(^|[/_])(lr|learning_?rate)($|[/_-])", "Check the learning rate's schedule at that step."),
    (r"loss", "Look at that component of the loss, and at the batch of that step."),
    (
        r"grad.*norm|norm.*grad|gnorm",
        "Clip the gradients or lower the learning rate, and look at the batch of that step.",
    ),
)


class _Move(NamedTuple):
    step: int
    suspect: int
    tag: str
    usual: float
    value: float


def _move(rank: RankEvidence, tag: str, suspect: int, step: int, last_step: int) -> _Move | None:
    points = rank.points(tag, end=last_step)
    start = max(int(np.searchsorted(points["step"], step)) - _LEAD_POINTS, _LEAST_POINTS)
    usual, later = points["value"][max(start - _USUAL_POINTS, 0) : start], points[start:]
    usual = usual[np.isfinite(usual)]
    limit = usual.max() + max(np.ptp(usual), 0.2 * np.abs(usual).max()) if len(usual) else np.inf
    early = points[:start]
    outside = np.concatenate(
        [
            early[(early["step"] == step) & ~np.isfinite(early["value"])],
            later[~(later["value"] <= limit) | np.isinf(later["value"])],
        ]
    )
    if not len(outside):
        return None
    level = float(np.median(usual[-_LEAD_POINTS:])) if len(usual) else np.nan
    return _Move(int(outside["step"][0]), suspect, tag, level, float(outside["value"][0]))


def _finding(evidence: Evidence, rank: RankEvidence, alert: AlertReport, kind: str) -> Finding:
    step = alert.step or 0
    tags = [
        tag
        for tag in evidence.tags
        if not (tag.startswith(DAEMON_TAGS) or of_evaluation(tag) or is_training_loss(tag))
    ]
    suspects = {
        tag: n
        for n, (pattern, _) in reversed(list(enumerate(_SUSPECTS)))
        for tag in tags
        if re.search(pattern, tag, re.IGNORECASE)
    }
    suspects = dict(sorted(suspects.items(), key=lambda item: len(item[0]))[:_MOST_TAGS])
    if alert.kind != non_finite.KIND:
        suspects.pop(alert.subject, None)
    # A gradual divergence is dated by its last good point, so its cause can come a little later.
    after = rank.points(alert.subject, start=step)["step"][: _USUAL_POINTS if alert.kind == DIVERGED else 1]
    last_step = int(after[-1]) if len(after) else step
    moves = (_move(rank, tag, suspect, step, last_step) for tag, suspect in suspects.items())
    first = min(filter(None, moves), default=None)
    headline = re.split(rf" (?:at|since) step {step} in ", alert.message)[0]
    headline += ", and has not come back" if kind == DIVERGED else ""
    figures = {"line": None, "tag": alert.subject, "first_mover": first.tag if first else alert.subject}
    if first:
        origin = f"from {first.usual:.3g} " if np.isfinite(first.usual) else ""
        cause = f"{first.tag} moved first, {origin}to {first.value:.3g} at step {first.step:,}"
        figures |= {"first_step": first.step, "first_value": json_number(first.value)}  # type: ignore[dict-item]
        if (first.tag, first.step) == (alert.subject, step):
            cause = "It was the first to move"
        advice = _SUSPECTS[first.suspect][1]
    elif suspects:
        cause = f"Before it, {listed(list(suspects)[:5])} stayed within range"
        advice = "Look at the batch of that step."
    else:
        cause = ""
        advice = "Look at that step's batch. Log loss components, grad_norm and lr to see what moves first."
    if kind != SPIKE:
        advice += " Then resume from an earlier checkpoint."
    return Finding(kind, rank.rank, step, sentences(headline, cause), figures, advice)


def _lasts(rank: RankEvidence, alert: AlertReport) -> bool:
    """Whether its tag is still wrong."""
    points = rank.points(alert.subject)
    before, last = (
        points["value"][points["step"] < (alert.step or 0)][-_LEAD_POINTS:],
        points["value"][-_LEAD_POINTS:],
    )
    if alert.kind == non_finite.KIND or not (len(before) and np.isfinite(last).all()):
        return not np.isfinite(last[-1:]).all()
    return bool(np.median(last) > 1.2 * np.median(before))


def findings(evidence: Evidence) -> Iterator[Finding]:
    ranks = {each.rank: each for each in evidence.ranks}
    alerts = [each for each in evidence.alerts if each.kind in KINDS and each.rank in ranks]
    for kind in (DIVERGED, non_finite.KIND, SPIKE):
        own = sorted((each for each in alerts if each.kind == kind), key=lambda each: each.step or 0)
        for alert in own[-10:]:
            rank = ranks[alert.rank or 0]
            # Mixed precision makes a gradient's norm infinite now and then, and skips that step.
            if (
                kind == SPIKE
                or (kind == non_finite.KIND and "loss" in alert.subject.lower())
                or _lasts(rank, alert)
            ):
                sudden = next(
                    (each for each in alerts if each.kind == SPIKE and each.step == alert.step), alert
                )
                found = _finding(evidence, rank, sudden if kind == DIVERGED else alert, kind)
                if kind == DIVERGED:
                    alerts = [
                        each for each in alerts if each.kind != SPIKE or (each.step or 0) < (alert.step or 0)
                    ]
                found.evidence["count"] = len({each.step for each in own})
                yield found
                break


def lasting(evidence: Evidence) -> list[Finding]:
    return sorted(
        (each for each in findings(evidence) if each.kind != SPIKE), key=lambda each: each.step or 0
    )


def spikes(evidence: Evidence) -> list[Finding]:
    """They are over, so they matter less than a fault that lasts."""
    return [each for each in findings(evidence) if each.kind == SPIKE]
