"""Puts a run's findings together, with the main cause first."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from caboose_sidecar.alerts.diagnosis.report import Diagnosis
from caboose_sidecar.alerts.diagnosis.text import text_of
from caboose_sidecar.alerts.diagnosis.time_split import time_split
from caboose_sidecar.alerts.evidence import shares
from caboose_sidecar.alerts.evidence.launch import Evidence
from caboose_sidecar.alerts.finding import Finding, RuledOut
from caboose_sidecar.alerts.rules.standstill import STUCK
from caboose_sidecar.alerts.table import RULES
from caboose_sidecar.query.catalog import RunView
from caboose_sidecar.query.states import LIVE_STATES, Liveness

_SPLIT_PROFILES = 30


def _once_a_kind(findings: list[Finding]) -> Iterator[Finding]:
    for kind in dict.fromkeys(each.kind for each in findings):
        first, *_ = alike = [each for each in findings if each.kind == kind]
        if len(ranks := sorted({each.rank or 0 for each in alike})) > 1:
            first.evidence["ranks"] = ranks
            first.message += f"\nThis holds for {len(ranks)} ranks."
        yield first


def diagnose(view: RunView, liveness: Liveness) -> Diagnosis:
    evidence, ruled_out = Evidence(view, liveness), {}
    with np.errstate(all="ignore"):
        for each in (each for rule in RULES for each in rule.find(evidence)):
            if isinstance(each, RuledOut):
                ruled_out[each.kind] = each.words
            else:
                evidence.findings.append(each)
    report, lead, split, lines = evidence.report, evidence.lead, {}, {}
    kinds = {each.kind for each in evidence.findings}
    ruled_out = {kind: words for kind, words in ruled_out.items() if kind not in kinds}
    if lead:
        began = max((each.step or 0 for each in evidence.findings if "share" in each.evidence), default=0)
        last = lead.steady[-_SPLIT_PROFILES:]
        recent = [each for each in last if each.first_step >= began] or last
        split, lines = time_split(evidence, lead, recent), shares.lines_by(recent)
    mean_pace = lead.mean_pace() if lead and report.state not in LIVE_STATES else None
    diagnosis = Diagnosis(
        run=report.name,
        state=report.state,
        findings=list(_once_a_kind(evidence.findings)),
        step=report.step,
        step_seconds=mean_pace or report.step_seconds,
        eta_seconds=None if STUCK in kinds else report.eta_seconds,
        time_split=split,
        lines={line: round(share, 3) for line, share in list(lines.items())[:3] if share >= 0.1},
        ruled_out=list(ruled_out),
        places=evidence.places,
        account=view.account(liveness),
    )
    diagnosis.text = list(text_of(diagnosis, evidence, list(ruled_out.values())))
    return diagnosis
