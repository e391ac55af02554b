"""Why a run is slow: its causes over all ranks, and a slowdown that none of them explains."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from caboose_sidecar.alerts.evidence import shares
from caboose_sidecar.alerts.evidence.hardware_changes import hardware_changes
from caboose_sidecar.alerts.evidence.launch import Evidence, RankEvidence
from caboose_sidecar.alerts.evidence.shares import share_of
from caboose_sidecar.alerts.finding import Finding, RuledOut, at_line, listed, sentences
from caboose_sidecar.alerts.rules import slow_gpus, slowdown, stragglers
from caboose_sidecar.alerts.rules.slow_causes import slow_causes
from caboose_sidecar.alerts.step_timer import Pause

_MOST_OF_THE_EXCESS = 0.6
_PROFILES_BEFORE = 30
_MOST_READINGS_CITED = 5


class _Change:
    """A slowdown, with the profiles from before it and from during it."""

    def __init__(self, rank: RankEvidence, found: slowdown.Slowdown) -> None:
        self.rank, self.found = rank, found
        self.before = [each for each in rank.profiles_until(found.time, _PROFILES_BEFORE) if each.moves]
        self.after = [each for each in rank.steady if each.time - each.seconds / 2 > found.time]
        self.scale = found.before / found.after
        self.excess = 1 - self.scale  # as a share of the present step

    def is_due_to(self, measure: shares.Measure) -> bool:
        growth = share_of(measure, self.after) - self.scale * share_of(measure, self.before)
        return growth >= _MOST_OF_THE_EXCESS * self.excess

    def finding(self) -> Finding:
        line, gain = shares.line_that_grew(self.after, self.before, self.scale)
        line = line if gain >= _MOST_OF_THE_EXCESS * self.excess else None
        where = line and f"Most of the added time goes to one line{at_line(line)}"
        return Finding(
            slowdown.KIND,
            self.rank.rank,
            self.found.step,
            sentences(f"{self.found}, and the cause is not known", where),
            {
                "line": line,
                "share": round(self.excess, 3),
                "before_seconds": self.found.before,
                "after_seconds": self.found.after,
            },
            "Look at what changed at that step: the data, a schedule, or other work on the machine.",
        )


def _of_rank(evidence: Evidence, rank: RankEvidence, change: _Change | None) -> Iterator[Finding]:
    for cause in slow_causes(rank):
        period = shares.large_since(cause.measure, cause.least_share, rank.steady)
        step = evidence.step_at(rank, period.start) if period else None
        if change and change.is_due_to(cause.measure):
            period, step = (
                shares.Period(change.after, share_of(cause.measure, change.after)),
                change.found.step,
            )
        if period and (account := cause.account(rank, period)):
            figures = {"share": round(period.share, 3), **account.evidence}
            yield Finding(cause.kind, rank.rank, step, account.message, figures, account.advice)


def findings(evidence: Evidence) -> Iterator[Finding | RuledOut]:
    """The costliest first."""
    lead, change = evidence.lead, None
    if lead and (found := slowdown.lasting_slowdown(lead.paces, list(map(Pause.of, lead.profiles)))):
        change = _Change(lead, found)
    causes = [
        each for rank in evidence.ranks for each in _of_rank(evidence, rank, change if rank is lead else None)
    ]
    if change:
        # These have no share of the lead's stacks, so it is their start that ties them to the slowdown.
        earlier = change.before[len(change.before) // 2].step if change.before else change.found.step
        others = (each for each in evidence.findings if each.kind in (stragglers.KIND, *slow_gpus.KINDS))
        is_explained = any(each.step == change.found.step for each in causes)
        if not (is_explained or any((each.step or 0) >= earlier for each in others)):
            causes.append(change.finding())
        worsened = hardware_changes(evidence, change.rank, change.found.time)
        if cited := list(islice(worsened, _MOST_READINGS_CITED)):
            for each in (each for each in causes if each.step == change.found.step):
                each.message += "\n" + sentences(f"At the same time, {listed(cited)}")
                each.evidence["hardware"] = cited
    yield from sorted(causes, key=lambda each: -each.evidence["share"])
    if lead and evidence.shows_speed:
        # Code of any name can load or evaluate, so the time that no name explains counts for every cause.
        unnamed = share_of(shares.in_activities("computing"), lead.steady)
        for cause in slow_causes(lead):
            if 0 < share_of(cause.measure, lead.steady) < cause.least_share - unnamed:
                yield RuledOut(cause.kind, cause.words)
