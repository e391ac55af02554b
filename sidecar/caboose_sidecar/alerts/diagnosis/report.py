"""The answer of `caboose why`."""

from __future__ import annotations

from dataclasses import dataclass, field

from caboose_sidecar.alerts.evidence.places import Place
from caboose_sidecar.alerts.finding import Finding
from caboose_sidecar.query.account import Account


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
    places: list[Place]  # of the ranks, if the job stands still or died standing
    account: Account | None  # of all the attempts that show
    text: list[str] = field(default_factory=list)  # all of the above, in the lines that `caboose why` prints
