"""Why a run stands still, or died standing, and which rank the others wait for."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator

from caboose_sidecar.alerts.evidence.launch import Evidence, RankEvidence
from caboose_sidecar.alerts.evidence.places import Spot, grouped, spot_of
from caboose_sidecar.alerts.finding import Finding, at_line, named_ranks, sentences
from caboose_sidecar.alerts.progress_clock import has_stalled, stall_limit
from caboose_sidecar.alerts.rules.endings import has_own_error
from caboose_sidecar.durations import spoken
from caboose_sidecar.query.states import LIVE_STATES

STUCK = "stuck"
_LEAST_SECONDS = 20.0  # whoever asks gets an answer sooner than an alert would come
_LEAST_SECONDS_TO_DEATH = 12.0
_SILENT_SECONDS = 12.0  # beyond the time at which its next profile was due
_LONG_JOBS = ("evaluation", "checkpoint", "compiling")

_Spots = dict[RankEvidence, Spot]


def unusual_pause(evidence: Evidence) -> float | None:
    """The seconds from any rank's last step to now, if they are many. A frozen trainer has no stacks."""
    ages, longest = [], 0.0
    for stream in evidence.streams:
        for steps in (each for each in stream.step_times.values() if each.moves):
            ages.append(time.time() - steps.marks[-1][0] - evidence.liveness.correction(stream))
            longest = max([longest, *(each.seconds for each in steps.pauses)])
    return min(ages) if ages and min(ages) > stall_limit(longest, _LEAST_SECONDS) else None


def _since_the_last_step(ranks: list[RankEvidence]) -> tuple[float, _Spots, list[RankEvidence]]:
    """The seconds up to now or to the first death, where the ranks have been, and the silent ones."""
    now = min([max(each.last_sign for each in ranks), *(each.dead_by for each in ranks if each.is_dead)])
    seen = {rank: [each for each in rank.profiles if each.time + rank.clock_offset <= now] for rank in ranks}
    ages = {rank: now - rank.clock_offset - own[-1].time for rank, own in seen.items() if own}
    silent = [rank for rank, age in ages.items() if age > seen[rank][-2:][0].seconds + _SILENT_SECONDS]
    quiet = min((seen[rank][-1].quiet + age for rank, age in ages.items()), default=0.0)
    spots = {rank: spot_of(seen[rank], quiet - age) for rank, age in ages.items() if rank not in silent}
    return quiet, {rank: spot for rank, spot in spots.items() if spot}, silent


def _behind(spots: _Spots) -> list[RankEvidence]:
    """Those that are last in a process group, and ahead in none. Any other rank waits in its turn."""
    groups = defaultdict(set)
    for name, count in (each for spot in spots.values() for each in spot.collectives.items()):
        groups[name].add(count)
    # Counts that are far apart include sends and receives, of which each rank has its own number.
    lowest = {name: min(own) for name, own in groups.items() if min(own) < max(own) <= 1.25 * min(own) + 2}
    return [
        rank
        for rank, spot in spots.items()
        if {count == lowest[name] for name, count in spot.collectives.items() if name in lowest} == {True}
    ]


def _waited_for(
    ranks: list[RankEvidence], spots: _Spots, silent: list[RankEvidence]
) -> tuple[RankEvidence | None, str]:
    """The rank that the strongest evidence singles out, with that evidence."""
    outside = {rank: spot for rank, spot in spots.items() if spot.activity != "collective"}
    # A rank that spins on one line, or sleeps in a backward pass, may itself be waiting for a collective.
    free = [
        rank for rank, at in outside.items() if at.is_moving or (at.is_asleep and at.activity != "backward")
    ]
    behind = [rank for rank in _behind(spots) if rank in (free if rank.is_on_gpu else outside)]
    clues = (
        ([rank for rank in ranks if rank.report.state == "finished"], "Rank {} has finished"),
        (silent, "Rank {} has fallen silent, and the others have not"),
        (behind, "Rank {} has begun the fewest collectives of its process group"),
        ([rank for rank, spot in outside.items() if spot.activity in _LONG_JOBS], ""),
        (free if len(outside) == 1 else [], "All the others are in a collective"),
    )
    suspects, clue = next((each for each in clues if each[0]), ([], ""))
    if len(suspects) != 1:
        return None, "The evidence singles out no rank"
    return suspects[0], clue.format(suspects[0].rank)


def _finding(
    evidence: Evidence, quiet: float, rank: RankEvidence | None, spot: Spot | None, clue: str
) -> Finding:
    is_live, line = evidence.report.state in (*LIVE_STATES, "lost"), spot.line if spot else None
    where = f" in {spot.call}{at_line(line)}" if spot else ""
    headline = f"{rank.name if rank else 'the job'} {'stands' if is_live else 'stood'} still{where}"
    advice = "See what each place waits for, and that every rank makes the same calls."
    if rank and (others := [each.rank for each in evidence.ranks if each is not rank]):
        verb = "waited" if not is_live else "waits" if len(others) == 1 else "wait"
        headline = f"{named_ranks(others)} {verb} for rank {rank.rank}{where and ','}{where}"
    pid, host = (rank.report.pid, rank.report.host) if rank else (None, None)
    if spot and spot.activity in _LONG_JOBS and len(evidence.ranks) > 1:
        advice = "Share that work among the ranks, or give init_process_group a longer timeout."
    elif rank and rank.report.state in LIVE_STATES:
        advice = f"`py-spy dump --native --pid {pid}` on {host} shows what it waits for."
    message = sentences(headline, quiet and f"No step for {spoken(quiet)}", clue)
    figures = {"line": line or None, "function": spot and spot.call, "seconds": round(quiet, 1)}
    figures |= {"pid": pid, "host": host}
    return Finding(STUCK, rank.rank if rank else None, evidence.report.step, message, figures, advice)


def findings(evidence: Evidence) -> Iterator[Finding]:
    lead, ranks = evidence.lead, evidence.ranks
    is_stuck = any(each.report.state == "stalled" for each in ranks)
    is_resting = not is_stuck and lead and any(last.resting for last in lead.profiles[-1:])
    if not lead or evidence.report.state == "finished" or is_resting:
        return
    quiet, spots, silent = _since_the_last_step(ranks)
    rank, clue = _waited_for(ranks, spots, silent) if len(ranks) > 1 else (lead, "")
    pauses = (each.quiet + each.seconds for each in lead.steady[:-1] if not each.moves)
    longest_pause = max([lead.report.step_seconds or 0, *pauses])
    at_work = [spot.is_moving or spot.activity in _LONG_JOBS for spot in spots.values()]
    if len(ranks) > 1 and any(each.is_dead for each in ranks):
        # A collective's timeout ends a job even if the rank that it waits for is at work.
        stands = quiet > max(_LEAST_SECONDS_TO_DEATH, longest_pause)
        is_stuck |= stands and (rank is not None or not all(at_work))
    else:
        stands = quiet > (limit := stall_limit(longest_pause, _LEAST_SECONDS))
        # A lone rank that computes at one place may just be in a long call.
        waits = len(ranks) > 1 or lead.is_on_gpu or any(spot.is_asleep for spot in spots.values())
        is_stuck |= bool(spots and waits and lead.report.step) and has_stalled(quiet, limit, any(at_work))
    if spots and (stands or is_stuck):
        evidence.places = grouped({each.rank: spots.get(each) for each in ranks})
    if is_stuck and not any(map(has_own_error, ranks)):
        yield _finding(evidence, quiet, rank, spots.get(rank) if rank else None, clue)
