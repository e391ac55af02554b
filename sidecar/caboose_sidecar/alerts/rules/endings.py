"""Why a run ended. Of several ranks, the one whose end brought down the others."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

from caboose._shared.profile import is_users_own
from caboose_sidecar.alerts.evidence import shares
from caboose_sidecar.alerts.evidence.launch import Evidence, RankEvidence
from caboose_sidecar.alerts.finding import Finding, at_line, named_ranks, sentences
from caboose_sidecar.alerts.rules.post_mortem import OOM_KILL, gist

_OUT_OF_MEMORY = re.compile(
    r"MemoryError|out of memory|(can't|cannot|unable to) allocate|RESOURCE_?EXHAUSTED|ALLOC_FAILED",
    re.IGNORECASE,
)
# Only these say that the cause lies elsewhere. `DistBackendError` is raised for a rank's own errors too.
_ANOTHER_RANK = re.compile(
    r"Dist(Network|Store)Error|/gloo/|closed by peer|ncclRemoteError|NCCL.*time|collective.*timeout"
)
_TIMEOUT = re.compile(r"timed? ?out", re.IGNORECASE)


def _whole_error(rank: RankEvidence) -> str:
    """NCCL gives the cause on the lines after the exception's first."""
    reason = rank.report.reason or ""
    return reason[reason.rfind(gist(reason)) :]


def has_own_error(rank: RankEvidence) -> bool:
    return rank.report.state == "failed" and not _ANOTHER_RANK.search(_whole_error(rank))


def _first_to_die(dead: list[RankEvidence]) -> list[RankEvidence]:
    """All that can have been first. A launcher kills the others at once, or their collectives fail."""
    first_kill = min((each.dead_by for each in dead if each.report.state == "killed"), default=math.inf)
    early = sorted((each for each in dead if each.last_sign <= first_kill), key=lambda each: each.last_sign)
    killed = [each for each in early if each.report.state == "killed"]
    # A rank that times out had a peer that still lived, and that its launcher then killed.
    timed_out = [
        each for each in early if each.report.state == "failed" and _TIMEOUT.search(_whole_error(each))
    ]
    return [*filter(has_own_error, early), *timed_out][:1] or killed or early[:1]


def findings(evidence: Evidence) -> Iterator[Finding]:
    if not (dead := [each for each in evidence.ranks if each.is_dead]):
        return
    told = {
        each.rank: each.message.splitlines() for each in evidence.alerts if each.kind in ("failed", "killed")
    }
    struck = [each for each in dead if OOM_KILL in told.get(each.rank, [""])[0]]
    rank, *others = suspects = _first_to_die(struck or dead)
    report, error = rank.report, gist(rank.report.reason)[:300].rstrip(".")
    who = named_ranks(sorted(each.rank for each in suspects)) if others else rank.name
    frames = re.findall(r'^[ |]*File "(.+)", line (\d+)', report.reason or "", re.MULTILINE)
    line = next((f"{path}:{number}" for path, number in reversed(frames) if is_users_own(path)), None)
    hardware = "".join(told.get(rank.rank, [])[1:2]).rstrip(".")
    is_named = not others
    if struck or _OUT_OF_MEMORY.search(_whole_error(rank)):
        kind, headline = "out_of_memory", f"{who} ran out of memory{at_line(line)}"
        details = ["The OOM killer struck in its cgroup" if struck else error, hardware]
        advice = "Use a smaller batch or fewer workers, or ask for more memory."
    elif report.state == "failed":
        kind, headline = "crashed", f"{who} failed{at_line(line)}"
        details, advice = [error], "`caboose show` has the whole reason, with any traceback."
        if not has_own_error(rank) and len(evidence.ranks) > 1:
            is_named, details = False, [error, "That error is about another rank"]
    else:
        line = None if others else shares.main_line(rank.profiles[-1:])
        kind, headline = (
            "killed",
            f"{who} {'were' if others else 'was'} killed, and Caboose did not see by whom",
        )
        details = ["They ended together, so nothing shows which was first"] if others else [error, hardware]
        advice = "Look in the scheduler's log and in `dmesg` for a time limit, a signal or the OOM killer."
        if evidence.places and len(evidence.ranks) > 1:  # it died standing
            advice = "The job's output says if a watchdog ended the wait. Look in the scheduler's log too."
        elif others:
            advice = "torchrun's output names the first, with its signal. Look in the scheduler's log too."
    if len(dead) > len(suspects):
        details.append(f"In all, {len(dead)} ranks have died")
    yield Finding(
        kind,
        rank.rank if is_named else None,
        evidence.report.step if report.step is None else report.step,
        sentences(headline, *details),
        {"line": line, "error": error or None, "host": report.host if is_named else None},
        advice,
    )
