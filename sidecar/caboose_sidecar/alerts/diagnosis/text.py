"""A diagnosis in sentences, for the terminal and the page."""

from __future__ import annotations

import os
from collections.abc import Iterator

from caboose_sidecar.alerts.diagnosis.report import Diagnosis
from caboose_sidecar.alerts.evidence.launch import Evidence
from caboose_sidecar.alerts.evidence.places import Place
from caboose_sidecar.alerts.evidence.shares import LEAST_SECONDS
from caboose_sidecar.alerts.finding import Finding, at_line, listed, named_ranks
from caboose_sidecar.alerts.rules import slowdown
from caboose_sidecar.alerts.rules.standstill import STUCK, unusual_pause
from caboose_sidecar.durations import spoken
from caboose_sidecar.query.states import LIVE_STATES

_STATES = {
    "running": "is running",
    "stalled": "is stalled",
    "lost": "has given no sign of life of late, and was last seen",
    "killed": "was killed",
    "interrupted": "was interrupted",
    "unknown": "is in an unknown state",
}


def _headline(diagnosis: Diagnosis, evidence: Evidence) -> str:
    pace = diagnosis.step_seconds and f"{spoken(diagnosis.step_seconds)} a step"
    state = _STATES.get(diagnosis.state, diagnosis.state)
    if diagnosis.state == "running" and any(each.kind == STUCK for each in diagnosis.findings):
        state = "stands still"
    elif diagnosis.state == "running" and (pause := unusual_pause(evidence)):
        state = f"has reported no step for {spoken(pause)}, and is"
    elif diagnosis.state == "running" and pace:
        left = f", with about {spoken(diagnosis.eta_seconds)} left" if diagnosis.eta_seconds else ""
        return f"{diagnosis.run} is running at {pace}{left}."
    step = "" if diagnosis.step is None else f" at step {diagnosis.step:,}"
    return f"{diagnosis.run} {state}{step}{f', after {pace}' if pace else ''}."


def _place(place: Place) -> str:
    where = f"in {place.call}{at_line(place.line)}" if place.call else "not seen"
    return f"{named_ranks(place.ranks)} {where}"


def _finding(finding: Finding) -> Iterator[str]:
    first, *figures = finding.message.split("\n")
    when = (
        ""
        if finding.step is None
        else f" {'since' if 'share' in finding.evidence else 'at'} step {finding.step:,}"
    )
    yield from ("", f"{finding.kind}{when}: {first}")
    yield from (f"  {line}" for line in (*figures, finding.advice) if line)


def _no_finding(evidence: Evidence, has_restarts: bool) -> str:
    if evidence.shows_speed and has_restarts:
        return "Apart from the restarts, Caboose has found none of the faults that it knows."
    if evidence.shows_speed:
        return "Caboose has found none of the faults that it knows."
    need = f"it needs the stacks of {spoken(LEAST_SECONDS)} of steps"
    is_sampled = any(each.profiles for each in evidence.ranks)
    if evidence.report.state in LIVE_STATES and (is_sampled or (evidence.report.seconds or 0) < 60):
        return f"It is too early for Caboose to judge the speed: {need}."
    return f"Caboose cannot judge the speed: {need}. It has found no other fault."


def text_of(diagnosis: Diagnosis, evidence: Evidence, ruled_out: list[str]) -> Iterator[str]:
    is_unexplained = all(
        each.kind == slowdown.KIND or "share" not in each.evidence for each in diagnosis.findings
    )
    yield _headline(diagnosis, evidence)
    if diagnosis.account:
        yield str(diagnosis.account)
    if diagnosis.time_split:
        split = ", ".join(f"{name} {share:.0%}" for name, share in diagnosis.time_split.items())
        yield f"Time {'goes' if diagnosis.state == 'running' else 'went'} to: {split}."
    if diagnosis.places:
        rest = f"; and {len(diagnosis.places) - 8} more places" * (len(diagnosis.places) > 8)
        yield f"Places: {'; '.join(map(_place, diagnosis.places[:8]))}{rest}."
    elif diagnosis.lines and is_unexplained:
        lines = ", ".join(f"{os.path.basename(line)} {share:.0%}" for line, share in diagnosis.lines.items())
        yield f"Your costliest lines: {lines}."
    for finding in diagnosis.findings:
        yield from _finding(finding)
    if not diagnosis.findings:
        yield from ("", _no_finding(evidence, bool(diagnosis.account and diagnosis.account.restarts)))
    if ruled_out and all(each.kind == slowdown.KIND for each in diagnosis.findings):
        yield f"It is not held up by {listed(ruled_out, 'or')}."
