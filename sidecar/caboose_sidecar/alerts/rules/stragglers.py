"""The rank that the others wait for at every step. All have one pace, so it is the one that waits least."""

from __future__ import annotations

from collections.abc import Iterator
from statistics import median

from caboose._shared.profile import Profile
from caboose_sidecar.alerts.evidence import shares
from caboose_sidecar.alerts.evidence.launch import Evidence, RankEvidence
from caboose_sidecar.alerts.evidence.shares import in_activities, share_of
from caboose_sidecar.alerts.finding import Finding, at_line, sentences

KIND = "straggler"
_LEAST_SHARE = 0.2
_RECENT_PROFILES = 8
_communicating = in_activities("collective", "backward")
_pausing = in_activities("checkpoint", "evaluation")  # one rank often does these for all
_preparing = in_activities("data", "compiling")

# Each is larger for a straggler than for the rest.
_SIGNS: tuple[shares.Measure, ...] = (
    lambda each: -_communicating(each) - _pausing(each),
    # One that is slow inside its backward pass is as long there as the others, who sleep meanwhile.
    lambda each: -min(shares.asleep(each), _communicating(each)) - _pausing(each),
    # With GPUs the others wait wherever they next read a result, so only its own delays show.
    lambda each: (
        (_preparing(each) + shares.collecting(each) + shares.waiting_for_a_core(each)) * bool(each.gpus)
    ),
)


def _by_sign(evidence: Evidence, ranks: list[RankEvidence], sign: shares.Measure) -> Finding | None:
    scores = {each: share_of(sign, each.steady[-_RECENT_PROFILES:]) for each in ranks}
    *others, slow = sorted(ranks, key=scores.__getitem__)
    usual = others[(len(others) - 1) // 2]

    def beside(profile: Profile) -> Profile:
        time = profile.time + slow.clock_offset - usual.clock_offset
        return min(usual.steady, key=lambda each: abs(each.time - time))

    def excess(profile: Profile) -> float:
        return sign(profile) - profile.seconds * share_of(sign, [beside(profile)])

    if scores[slow] - median(map(scores.__getitem__, others)) < _LEAST_SHARE / 2:
        return None
    if (period := shares.large_since(excess, _LEAST_SHARE, slow.steady)) is None:
        return None
    theirs = [each for each in usual.steady if each.time >= beside(period.profiles[0]).time]
    line, gain = shares.line_that_grew(period.profiles, theirs)
    if gain < period.share / 2:  # the others wait on the very line on which it works
        line = shares.main_line(period.profiles)
    return Finding(
        KIND,
        slow.rank,
        evidence.step_at(slow, period.start),
        sentences(
            f"the other ranks wait for rank {slow.rank} {period.share:.0%} of the time{at_line(line)}",
            f"It runs on {slow.report.host}",
        ),
        {"line": line, "share": round(period.share, 3), "host": slow.report.host},
        "Look at what that line does differently on this rank, and at its share of the data and its host.",
    )


def findings(evidence: Evidence) -> Iterator[Finding]:
    # Ranks that share no process group do not wait for each other.
    ranks = [each for each in evidence.ranks if each.steady and each.steady[-1].collectives is not None]
    found = [each for sign in _SIGNS if len(ranks) > 1 and (each := _by_sign(evidence, ranks, sign))]
    yield from sorted(found, key=lambda each: -each.evidence["share"])[:1]
