"""Why a loss went wrong: an alert about it, with the tag and the layer that left their range first."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from caboose._shared.numbers import json_number
from caboose._shared.records import NORMS_PREFIX
from caboose_sidecar.alerts.evidence.launch import Evidence, RankEvidence
from caboose_sidecar.alerts.finding import Finding, sentences
from caboose_sidecar.alerts.rules.loss_curve import DIVERGED, LEVEL_POINTS, SPIKE, WINDOW, LossCurve, rises
from caboose_sidecar.alerts.rules.non_finite import KIND as NON_FINITE
from caboose_sidecar.index.points import Points
from caboose_sidecar.query.alerts import AlertReport
from caboose_sidecar.readings import DAEMON_TAGS
from caboose_sidecar.tag_roles import is_loss, is_training_loss, of_evaluation

_LEAD_POINTS, _LEAST_POINTS, _MOST_TAGS = 20, 5, 32
_HEADLINE = re.compile(r".*?step (-?\d+)(?= in )", re.DOTALL)  # its last step is where the alert was raised
# Of tags that move at one step, the earlier in this list is the likelier cause.
_SUSPECTS = (
    (r"(^|[/_])(lr|learning_?rate)($|[/_-])", "Check the learning rate's schedule at that step."),
    (r"loss", "Look at that component of the loss."),
    (
        r"grad.*norm|norm.*grad|gnorm",
        "Clip the gradients or lower the learning rate, and look at that batch.",
    ),
)


class _Move(NamedTuple):
    step: int
    suspect: int
    tag: str
    value: float
    words: str
    is_gradual: bool


def _move(points: Points, tag: str, suspect: int, step: int, seen_at: int) -> _Move | None:
    """How a tag left its range, near the `step` at which the loss went wrong or until that was seen."""
    wrong, seen = np.searchsorted(points["step"], (step, seen_at)).tolist()
    at, values = points["step"][: seen + 1], points["value"][: seen + 1]
    # The search begins shortly before, or where the tag doubled for good.
    before = np.abs(values[max(wrong - WINDOW, 0) : wrong])
    doubled = np.minimum.accumulate(before[::-1])[-2::-1] > 2 * np.maximum.accumulate(before)[:-1]
    lead = max([_LEAD_POINTS, *np.flatnonzero(doubled[_LEAST_POINTS:][::-1]) + 1])
    start = max(wrong - lead, min(wrong, _LEAST_POINTS))
    usual = values[max(start - WINDOW, 0) : start]
    usual, is_component = usual[np.isfinite(usual)], is_loss(tag) and not tag.startswith(NORMS_PREFIX)
    level = margin = np.inf
    if len(usual) >= _LEAST_POINTS:  # a norm or a rate, which drifts when it is healthy, has to double
        level = np.median(usual[-LEVEL_POINTS:])
        margin = max(2 * rises(usual.tolist())[-1], abs(level) / (5 if is_component else 1))
    is_out = ~np.isfinite(values) | (values > level + margin)
    if len(values) > wrong + LEVEL_POINTS and is_out[-LEVEL_POINTS:].mean() < 0.5:
        is_out[wrong + 1 :] = False  # a hard batch during a long climb has no part in it
    if not is_out[start:].any():
        return None
    first = last = start + int(is_out[start:].argmax())
    if is_gradual := is_component and first > 0 and -np.inf < values[first] < values[first - 1] + margin:
        last, was = len(values) - 1, -1
        while first != was and first > _LEAST_POINTS:  # back to where it was no higher than before
            was, earlier = first, values[max(first - WINDOW, 0) : first]
            first -= int((earlier[::-1] <= np.median(earlier)).argmax())
    origin = f"from {values[first - 1]:.4g} at step {at[first - 1]} " if first else ""
    words = f"{origin}to {values[last]:.4g} at step {at[last]}"
    return _Move(int(at[first]), suspect, tag, float(values[first]), words, bool(is_gradual))


def _layer(evidence: Evidence, rank: RankEvidence, step: int, seen_at: int) -> tuple[_Move | None, str]:
    """The layer that moved before all others, and a sentence. Weights come before the gradients they give."""
    tags = [tag for tag in evidence.tags if tag.startswith(NORMS_PREFIX) and tag.count("/") > 1]
    logged = rank.points(tags[0])["step"] if tags else np.empty(0)
    if not len(logged):
        return None, ""
    start, end = np.searchsorted(logged, (step, seen_at)) + np.array([-2 * WINDOW, 1])
    only = {"start": int(logged[max(start, 0)])} | ({"end": int(logged[end])} if end < len(logged) else {})
    found = (_move(rank.points(tag, **only), tag, "/grad/" in tag, step, seen_at) for tag in tags)
    moves = sorted(filter(None, found))
    together = [each for each in moves if each[:2] == moves[0][:2]]
    if len(together) != 1:
        return None, f"{len(together)} layers moved at once, at step {moves[0].step}" if moves else ""
    return moves[0], f"Of the layers, {_name(moves[0])} moved first: {moves[0].tag} went {moves[0].words}"


def _name(layer: _Move) -> str:
    return layer.tag.split("/", 2)[2]


def _finding(kind: str, evidence: Evidence, rank: RankEvidence, alert: AlertReport) -> Finding:
    step, told = alert.step or 0, _HEADLINE.match(alert.message)
    seen_at = int(told[1]) if told else step
    suspects = {
        tag: suspect
        for suspect, (pattern, _) in reversed(list(enumerate(_SUSPECTS)))
        for tag in evidence.tags
        if re.search(pattern, tag, re.IGNORECASE) and (tag != alert.subject or alert.kind == NON_FINITE)
        if not (tag.startswith((*DAEMON_TAGS, NORMS_PREFIX)) or of_evaluation(tag) or is_training_loss(tag))
    }
    tags = sorted(suspects, key=len)[:_MOST_TAGS]
    moves = (_move(rank.points(tag, end=seen_at), tag, suspects[tag], step, seen_at) for tag in tags)
    first = min(filter(None, moves), default=None)
    layer, of_layers = _layer(evidence, rank, step, seen_at)
    figures: dict[str, Any] = {
        "line": None,
        "tag": alert.subject,
        "first_mover": alert.subject,
        "first_layer": layer and _name(layer),
    }
    figures["count"] = len({each.step for each in evidence.alerts if each.kind == alert.kind})
    cause, advice = "", "Look at that step's batch."
    if first:
        figures |= {
            "first_mover": first.tag,
            "first_step": first.step,
            "first_value": json_number(first.value),
        }
        advice = _SUSPECTS[first.suspect][1]
        if (first.tag, first.step) != (alert.subject, step):
            cause = f"{first.tag} moved {'earlier' if first.step < step else 'with it'}, {first.words}"
        step = min(step, first.step) if first.is_gradual else step
    elif not suspects:
        advice += " Log loss components, grad_norm and lr to see what moves first."
    if layer and not (first and first.step < step and first.step <= layer.step):
        advice = "Look at that layer, and at what changes its weights."
    if kind != SPIKE:
        advice += " Then resume from an earlier checkpoint."
    headline = (told[0] if told else alert.message) + ", and has not come back" * (kind == DIVERGED)
    return Finding(kind, rank.rank, step, sentences(headline, cause, of_layers), figures, advice)


def _alerts(evidence: Evidence, *kinds: str) -> list[tuple[RankEvidence, AlertReport]]:
    """The last few of these kinds, by step."""
    ranks = {each.rank: each for each in evidence.ranks}
    own = [each for each in evidence.alerts if each.kind in kinds and each.rank in ranks]
    return [(ranks[each.rank or 0], each) for each in sorted(own, key=lambda each: each.step or 0)[-10:]]


def lasting(evidence: Evidence) -> Iterator[Finding]:
    for rank, alert in _alerts(evidence, DIVERGED)[-1:]:
        points, curve = rank.points(alert.subject), LossCurve()
        points = points[np.isfinite(points["value"])]
        list(curve.feed(points["step"].tolist(), points["value"].tolist()))
        if curve.points_up:
            yield _finding(DIVERGED, evidence, rank, alert)
    for rank, alert in sorted(_alerts(evidence, NON_FINITE), key=lambda each: not is_loss(each[1].subject)):
        # Mixed precision makes a gradient's norm infinite now and then, and skips that step.
        if is_loss(alert.subject) or not np.isfinite(rank.points(alert.subject)["value"][-1:]).all():
            yield _finding(NON_FINITE, evidence, rank, alert)
            return


def spikes(evidence: Evidence) -> list[Finding]:
    """They are over, so they matter less than a fault that lasts. A divergence that came back is one too."""
    diverged = min((each.step or 0 for each in evidence.findings if each.kind == DIVERGED), default=np.inf)
    earlier = [each for each in _alerts(evidence, SPIKE, DIVERGED) if (each[1].step or 0) < diverged]
    return [_finding(SPIKE, evidence, *each) for each in earlier[:1]]
