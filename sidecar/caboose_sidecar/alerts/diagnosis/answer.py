"""Puts a run's findings together, with the main cause first."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from caboose_sidecar.alerts.diagnosis import (
    endings,
    gpus,
    losses,
    resources,
    shares,
    slowness,
    standstill,
    stragglers,
)
from caboose_sidecar.alerts.evidence.launch import Evidence
from caboose_sidecar.alerts.finding import Finding
from caboose_sidecar.alerts.rules.slow_causes import slow_causes
from caboose_sidecar.alerts.diagnosis.time_split import time_split
from caboose_sidecar.alerts.rules.loss_curve import SPIKE
from caboose_sidecar.query.catalog import RunView
from caboose_sidecar.query.states import Liveness
from caboose_sidecar.readings import Reading

_SPLIT_PROFILES = 30


@dataclass
class Diagnosis:
    run: str
    state: str
    findings: list[Finding]
    step: int | None
    step_seconds: float | None
    eta_seconds: float | None
    time_split: dict[str, float]  # of the lowest rank that logs
    lines: dict[str, float]  # the user's lines with the largest shares of that time
    ruled_out: list[str]  # the causes of slowness that were measured, and not found


def _once_a_kind(findings: list[Finding]) -> Iterator[Finding]:
    for kind in dict.fromkeys(each.kind for each in findings):
        first, *_ = alike = [each for each in findings if each.kind == kind]
        if len(ranks := sorted({each.rank or 0 for each in alike})) > 1:
            first.evidence["ranks"] = ranks
            first.message += f"\nThis holds for {len(ranks)} ranks."
        yield first


def _measured(evidence: Evidence) -> Iterator[str]:
    lead = evidence.lead
    if lead is None or shares.seconds_of(lead.steady) < shares.LEAST_SECONDS:
        return
    last = lead.steady[-1]
    for cause in slow_causes(lead):
        if cause.kind != "cpu_contention" or last.cpu_wait is not None:
            yield cause.kind
    if (
        sum(bool(each.steady) for each in evidence.ranks) > 1
        and last.collectives is not None
        and not lead.gpus
    ):
        yield stragglers.KIND
    for kind, reading in zip(
        gpus.KINDS, (Reading.GPU_THROTTLED_THERMAL, Reading.GPU_BUSY_PROCESSES), strict=True
    ):
        if lead.gpus and all(reading.on_gpu(gpu) in lead.report.hardware for gpu in lead.gpus):
            yield kind


def diagnose(view: RunView, liveness: Liveness) -> Diagnosis:
    evidence = Evidence(view, liveness)
    with np.errstate(all="ignore"):
        of_loss = sorted(losses.findings(evidence), key=lambda each: each.step or 0)
        findings = [
            *standstill.findings(evidence),
            *endings.findings(evidence),
            *(each for each in of_loss if each.kind != SPIKE),
            *slowness.findings(evidence),
            *resources.findings(evidence),
            *(each for each in of_loss if each.kind == SPIKE),  # it is over, and the others are not
        ]
    report, lead, split, lines = evidence.report, evidence.lead, {}, {}
    if lead:
        began = max((each.step or 0 for each in findings if "share" in each.evidence), default=0)
        recent = [each for each in lead.steady[-_SPLIT_PROFILES:] if each.first_step >= began] or lead.steady[
            -_SPLIT_PROFILES:
        ]
        split, lines = (
            time_split(evidence, lead, recent),
            shares.lines_by(recent),
        )
    kinds = {each.kind for each in findings}
    return Diagnosis(
        report.name,
        report.state,
        list(_once_a_kind(findings)),
        report.step,
        report.step_seconds,
        None if standstill.KIND in kinds else report.eta_seconds,
        split,
        {line: round(share, 3) for line, share in list(lines.items())[:3] if share >= 0.1},
        [kind for kind in _measured(evidence) if kind not in kinds],
    )
