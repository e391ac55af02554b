"""The rank that the others wait for at every step. All have one pace, so it is the one that waits least."""

from __future__ import annotations

from collections.abc import Iterator

from caboose._shared.profile import Profile
from caboose_sidecar.alerts.evidence import shares
from caboose_sidecar.alerts.evidence.launch import Evidence, RankEvidence
from caboose_sidecar.alerts.evidence.shares import in_activities, share_of
from caboose_sidecar.alerts.finding import Finding, RuledOut, at_line, sentences

KIND = "straggler"
_LEAST_SHARE = 0.2
_RECENT_PROFILES = 8
_communicating = in_activities("collective", "backward")
_pausing = in_activities("checkpoint", "evaluation")  # one rank often does these for all
_preparing = in_activities("data", "compiling")


def _waiting(profile: Profile) -> float:
    """A rank on the CPU sleeps while it waits for others. One that spins there is computing, or has a GPU."""
    return min(shares.asleep(profile), _communicating(profile))


def _own_delays(profile: Profile) -> float:
    """A wait for a GPU spins, unless the thread is in a backward pass."""
    sleep = shares.asleep(profile) - _communicating(profile) - _pausing(profile)
    return max(_preparing(profile) + shares.collecting(profile) + shares.waiting_for_a_core(profile), sleep)


# Each is larger for a straggler than for the rest. One that is slow inside its backward pass is as long
# there as the others, but is awake.
_SIGNS: tuple[shares.Measure, ...] = (
    lambda each: -_communicating(each) - _pausing(each),
    lambda each: -_waiting(each) - _pausing(each),
)
# With GPUs a rank waits wherever it next needs its GPU, so where the others stand says nothing.
_SIGNS_ON_GPUS = (_own_delays,)


def _by_sign(evidence: Evidence, ranks: list[RankEvidence], sign: shares.Measure) -> Finding | None:
    scores = {each: share_of(sign, each.steady[-_RECENT_PROFILES:]) for each in ranks}
    *others, slow = sorted(ranks, key=scores.__getitem__)
    usual = others[(len(others) - 1) // 2]

    def beside(profile: Profile) -> Profile:
        time = profile.time + slow.clock_offset - usual.clock_offset
        return min(usual.steady, key=lambda each: abs(each.time - time))

    def excess(profile: Profile) -> float:
        other = [beside(profile)]
        seconds = sign(profile) - profile.seconds * share_of(sign, other)
        return seconds if slow.is_on_gpu else min(seconds, profile.seconds * share_of(_waiting, other))

    if scores[slow] - scores[usual] < _LEAST_SHARE / 2:
        return None
    period = shares.large_since(excess, _LEAST_SHARE, slow.steady)
    if period is None or not slow.is_held_up(period):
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


def findings(evidence: Evidence) -> Iterator[Finding | RuledOut]:
    # Ranks that share no process group do not wait for each other.
    lasts = {rank: rank.steady[-1] for rank in evidence.ranks if rank.steady}
    ranks = [rank for rank, last in lasts.items() if last.groups or last.collectives]
    if len(ranks) > 1:
        signs = _SIGNS_ON_GPUS if any(each.is_on_gpu for each in ranks) else _SIGNS
        found = filter(None, (_by_sign(evidence, ranks, sign) for sign in signs))
        yield from sorted(found, key=lambda each: -each.evidence["share"])[:1]
        waits = [share_of(_communicating, each.steady[-_RECENT_PROFILES:]) for each in ranks]
        if signs is _SIGNS and evidence.shows_speed and max(waits) - min(waits) < _LEAST_SHARE:
            yield RuledOut(KIND, "a slow rank")
