"""Why a run stands still, and which rank the others wait for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from caboose._shared.profile import Profile
from caboose_sidecar.alerts.evidence import shares
from caboose_sidecar.alerts.evidence.launch import Evidence, RankEvidence
from caboose_sidecar.alerts.finding import Finding, at_line, sentences
from caboose_sidecar.alerts.rules.endings import is_about_another_rank
from caboose_sidecar.durations import spoken
from caboose_sidecar.query.states import LIVE_STATES

STUCK = "stuck"
_LEAST_SECONDS = 20.0
_TIMES_THE_LONGEST_PAUSE = 5
_ALWAYS = 0.9
_SILENT_SECONDS = 45.0  # over two of the longest windows
_WAITS = ("collective", "backward")


class _Spot(NamedTuple):
    """Where a rank has been of late."""

    activity: str
    line: str
    function: str
    share: float
    is_asleep: bool


def _spot(profiles: list[Profile]) -> _Spot:
    places = Counter[tuple[str, str, str]]()
    for place in (place for each in profiles[-3:] for place in each.places):
        places[place.activity, place.line, place.function] += round(1000 * place.seconds)
    usual, count = max(places.items(), key=lambda item: item[1], default=(("computing", "", ""), 0))
    busy = shares.share_of(lambda each: each.process_cpu or 0, profiles[-3:])
    return _Spot(*usual, count / max(places.total(), 1), busy < 1 - _ALWAYS)


def _is_plainly_stuck(evidence: Evidence, quiet: float, spots: list[_Spot]) -> bool:
    """Sooner than a stall's alert: every rank stays on one line, and one of them does nothing there."""
    lead = evidence.lead
    if lead is None or not lead.steady or lead.profiles[-1].resting:
        return False
    pauses = [each.quiet + each.seconds for each in lead.steady[:-1] if not each.moves]
    longest = max([lead.report.step_seconds or 0, *pauses])
    return (
        quiet >= max(_LEAST_SECONDS, _TIMES_THE_LONGEST_PAUSE * longest)
        and all(each.share >= _ALWAYS and each.line for each in spots)
        and any(each.is_asleep for each in spots)
        and not any(each.activity in ("evaluation", "checkpoint", "compiling") for each in spots)
    )


def _waited_for(
    spots: dict[RankEvidence, _Spot], silent: list[RankEvidence]
) -> tuple[RankEvidence | None, str]:
    ranks = list(spots)
    if len(ranks) == 1:
        return ranks[0], ""
    if ended := [each for each in ranks if each.report.state == "finished"]:
        return ended[0], "It has finished, and the others have not"
    if 0 < len(silent) < len(ranks):
        return silent[0], "Its interpreter does not answer, and those of the others do"
    begun = {
        each: count
        for each in ranks
        if each.profiles and (count := each.profiles[-1].collectives) is not None
    }
    if len(set(begun.values())) > 1:
        last = min(begun, key=begun.__getitem__)
        return last, f"It has begun {begun[last]:,} collectives, and others {max(begun.values()):,}"
    elsewhere = [each for each in ranks if spots[each].activity not in _WAITS]
    if len(elsewhere) == 1:
        return elsewhere[0], "All the others are in a collective or a backward pass"
    return None, "Nothing shows which rank the others wait for"


def findings(evidence: Evidence) -> Iterator[Finding]:
    report = evidence.report
    if report.state == "finished" or (report.state == "failed" and not is_about_another_rank(report.reason)):
        return
    latest = max((each.last_seen + each.clock_offset for each in evidence.ranks), default=0)
    ages = {
        each: latest - each.clock_offset - each.profiles[-1].time for each in evidence.ranks if each.profiles
    }
    newest = min(ages.values(), default=0)
    silent = [
        each
        for each, age in ages.items()
        if age > _SILENT_SECONDS
        or age > newest + max(3 * each.profiles[-2:][0].seconds, _LEAST_SECONDS * 0.75)
    ]
    spots = {each: _spot(each.profiles) for each in evidence.ranks}
    heard = [each for each in ages if each not in silent]
    quiet = min((each.profiles[-1].quiet + (ages[each] if each in silent else 0) for each in ages), default=0)
    is_stalled = any(each.report.state == "stalled" for each in evidence.ranks)
    if not (is_stalled or _is_plainly_stuck(evidence, quiet, [spots[each] for each in heard])):
        return
    rank, reason = _waited_for(spots, silent)
    if rank is not None and rank.report.state in ("failed", "killed") and rank in silent:
        return  # its end is the cause, and has a finding of its own
    spot = spots[rank or evidence.ranks[0]]
    line = None if rank in silent else spot.line or None
    where = f"in {spot.function}{at_line(line)}" if line else "at a place that is not known"
    if rank is None or len(spots) == 1:
        headline = (
            f"{'every rank' if rank is None else rank.name} stands still, {'rank 0 ' * (rank is None)}{where}"
        )
    else:
        headline = f"the other ranks wait for rank {rank.rank}{f', which is {where}' if line else ''}"
    own = (rank or evidence.ranks[0]).report
    yield Finding(
        STUCK,
        rank.rank if rank else None,
        report.step,
        sentences(headline, quiet and f"There has been no step for {spoken(quiet)}", reason),
        {
            "line": line,
            "function": spot.function or None,
            "seconds": round(quiet, 1),
            "pid": own.pid,
            "host": own.host,
        },
        f"See what it waits for: `py-spy dump --native --pid {own.pid}` on {own.host} shows its whole stack."
        if own.state in LIVE_STATES
        else "See what that line waits for, and that every rank makes the same calls.",
    )
