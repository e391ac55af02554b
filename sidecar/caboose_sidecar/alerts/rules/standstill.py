"""Why a run stands still, or died standing, and which rank the others wait for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from caboose._shared.profile import Profile
from caboose_sidecar.alerts.evidence.launch import Evidence, RankEvidence
from caboose_sidecar.alerts.evidence.places import Spot, grouped, spot_of
from caboose_sidecar.alerts.finding import Finding, at_line, named_ranks, sentences
from caboose_sidecar.alerts.progress_clock import has_stalled, stall_limit
from caboose_sidecar.alerts.rules.endings import has_own_error
from caboose_sidecar.durations import spoken

STUCK = "stuck"
_LEAST_SECONDS = 20.0  # whoever asks gets an answer sooner than an alert would come
_LEAST_SECONDS_TO_DEATH = 12.0
_SILENT_SECONDS = 12.0  # beyond the time at which its next profile was due
_LONG_JOBS = ("evaluation", "checkpoint", "compiling")


class _Standing(NamedTuple):
    """A rank, now or at its job's first death."""

    of: RankEvidence
    last: Profile | None
    spot: Spot | None  # None if it is silent, or has not been sampled since the last step
    is_silent: bool


def _standings(evidence: Evidence) -> tuple[float, list[_Standing]]:
    """With the seconds since the last step."""
    ranks = evidence.ranks
    now = min([max(each.last_sign for each in ranks), *(each.dead_by for each in ranks if each.is_dead)])
    seen = {rank: [each for each in rank.profiles if each.time + rank.clock_offset <= now] for rank in ranks}
    ages = {rank: now - rank.clock_offset - own[-1].time for rank, own in seen.items() if own}
    silent = {rank for rank, age in ages.items() if age > seen[rank][-2:][0].seconds + _SILENT_SECONDS}
    quiet = min((seen[rank][-1].quiet + age for rank, age in ages.items()), default=0.0)
    return quiet, [
        _Standing(
            rank,
            own[-1] if own else None,
            spot_of(own, quiet - ages[rank]) if own and rank not in silent else None,
            rank in silent,
        )
        for rank, own in seen.items()
    ]


def _behind_in_a_group(ranks: list[_Standing]) -> Iterator[tuple[_Standing, str]]:
    """Those that others have gone ahead of, and that are ahead of none. Any other rank waits in its turn."""
    groups: defaultdict[str, dict[int, int]] = defaultdict(dict)
    for each in ranks:
        for name, count in each.last.groups.items() if each.last else ():
            groups[name][each.of.rank] = count
    # Counts that are far apart include sends and receives, of which each rank has its own number.
    spans = {name: (min(counts.values()), max(counts.values())) for name, counts in groups.items()}
    spans = {name: (low, high) for name, (low, high) in spans.items() if low < high <= 1.25 * low + 2}
    for each in ranks:
        own = [
            (groups[name][each.of.rank], *span)
            for name, span in spans.items()
            if each.of.rank in groups[name]
        ]
        if own and all(count == low for count, low, _ in own):
            yield (
                each,
                f"Its count of collectives in a process group is {own[0][0]:,}, and another's {own[0][2]:,}",
            )


def _waited_for(ranks: list[_Standing]) -> tuple[_Standing | None, str]:
    """The rank that the strongest evidence singles out. A rank that is in a collective itself waits."""
    outside = [each for each in ranks if each.spot and each.spot.activity != "collective"]
    # A rank that spins on one line may be waiting for its GPU, and its GPU for a collective.
    at_work = [each for each in outside if each.spot and (each.spot.is_moving or each.spot.is_asleep)]
    clues = (
        [(each, "It has finished") for each in ranks if each.of.report.state == "finished"],
        [(each, "It has fallen silent, and the others have not") for each in ranks if each.is_silent],
        [clue for clue in _behind_in_a_group(ranks) if clue[0] in outside],
        [(each, "") for each in outside if each.spot and each.spot.activity in _LONG_JOBS],
        [(each, "All the others are in a collective") for each in at_work if len(outside) == 1],
    )
    strongest = next(filter(None, clues), [])
    return strongest[0] if len(strongest) == 1 else (None, "")


def _is_plainly_stuck(evidence: Evidence, quiet: float, limit: float, ranks: list[_Standing]) -> bool:
    """Every rank stays at one place. A lone rank that computes there may just be in a long call."""
    spots = [each.spot for each in ranks if each.spot]
    knows_pace = evidence.report.step_seconds or any(each.activity == "collective" for each in spots)
    return (
        bool(spots and knows_pace)
        and has_stalled(quiet, limit, any(each.is_moving or each.activity in _LONG_JOBS for each in spots))
        and (len(ranks) > 1 or spots[0].is_asleep or ranks[0].of.is_on_gpu)
    )


def _finding(evidence: Evidence, quiet: float, ranks: list[_Standing], is_over: bool) -> Finding:
    culprit, reason = (ranks[0], "") if len(ranks) == 1 else _waited_for(ranks)
    spot, report = (culprit.spot, culprit.of.report) if culprit else (None, None)
    where = f" in {spot.call}{at_line(spot.line)}" if spot else ""
    advice = "See what each of these places waits for, and that every rank makes the same calls."
    if culprit is None:
        headline, reason = (
            "the job stood still" if is_over else "the job stands still",
            "The evidence singles out no rank",
        )
    elif len(ranks) == 1:
        headline = f"{culprit.of.name} {'stood' if is_over else 'stands'} still{where}"
        advice = "See what that line waits for."
    else:
        others = [each.of.rank for each in ranks if each is not culprit]
        verb = "waited" if is_over else "waits" if len(others) == 1 else "wait"
        where = where and f", which {'was' if is_over else 'is'}{where}"
        headline = f"{named_ranks(others)} {verb} for rank {culprit.of.rank}{where}"
    if spot and spot.activity in _LONG_JOBS and len(ranks) > 1:
        advice = "Share that work among the ranks, or give init_process_group a longer timeout."
    elif report and not is_over and report.state != "finished":
        advice = f"`py-spy dump --native --pid {report.pid}` on {report.host} shows what it waits for."
    return Finding(
        STUCK,
        report.rank if report else None,
        evidence.report.step,
        sentences(
            headline,
            quiet and f"There {'was' if is_over else 'has been'} no step for {spoken(quiet)}",
            reason,
        ),
        {
            "line": spot and (spot.line or None),
            "function": spot and spot.call,
            "seconds": round(quiet, 1),
            "pid": report and report.pid,
            "host": report and report.host,
        },
        advice,
    )


def findings(evidence: Evidence) -> Iterator[Finding]:
    if not (lead := evidence.lead) or evidence.report.state == "finished":
        return
    quiet, ranks = _standings(evidence)
    pauses = (each.quiet + each.seconds for each in lead.steady[:-1] if not each.moves)
    longest_pause = max([lead.report.step_seconds or 0, *pauses])
    limit, has_died = stall_limit(longest_pause, _LEAST_SECONDS), any(each.of.is_dead for each in ranks)
    is_stuck = any(each.of.report.state == "stalled" for each in ranks)
    # A collective's timeout ends a job whether or not the rank that it waits for is at work.
    may_have_timed_out = has_died and len(ranks) > 1 and quiet > max(_LEAST_SECONDS_TO_DEATH, longest_pause)
    if not is_stuck and any(each.resting for each in lead.profiles[-1:]):
        return
    if (is_stuck or may_have_timed_out or quiet > limit) and any(each.spot for each in ranks):
        evidence.places = grouped({each.of.rank: each.spot for each in ranks})
    if may_have_timed_out:
        is_stuck |= _waited_for(ranks)[0] is not None or any(
            each.spot and not each.spot.is_moving for each in ranks
        )
    if (is_stuck or _is_plainly_stuck(evidence, quiet, limit, ranks)) and not any(
        map(has_own_error, evidence.ranks)
    ):
        yield _finding(evidence, quiet, ranks, has_died or evidence.report.state == "interrupted")
