"""Why a run ended. Of several ranks, the one whose end brought down the others."""

from __future__ import annotations

import re
from collections.abc import Iterator

from caboose._shared.profile import is_users_own
from caboose_sidecar.alerts.evidence import shares
from caboose_sidecar.alerts.evidence.launch import Evidence, RankEvidence
from caboose_sidecar.alerts.finding import Finding, at_line, sentences
from caboose_sidecar.alerts.rules.post_mortem import OOM_KILL, gist

KINDS = ("crashed", "out_of_memory", "killed")
_OUT_OF_MEMORY = re.compile(
    r"MemoryError|out of memory|(can't|cannot|unable to) allocate|RESOURCE_?EXHAUSTED|ALLOC_FAILED",
    re.IGNORECASE,
)
_ANOTHER_RANK = re.compile(r"Dist(Backend|Network)Error|/gloo/|Connection (closed|reset) by peer|NCCL.*time")


def is_about_another_rank(reason: str | None) -> bool:
    return _ANOTHER_RANK.search(gist(reason)) is not None


def _blame(rank: RankEvidence) -> tuple[int, float]:
    """When a rank fails, its launcher kills the others. When one is killed, their collectives fail."""
    order = 1 if rank.report.state == "killed" else 2 if is_about_another_rank(rank.report.reason) else 0
    last_profile = rank.profiles[-1].time if rank.profiles else 0
    return order, max(rank.last_seen, last_profile) + rank.clock_offset


def findings(evidence: Evidence) -> Iterator[Finding]:
    if not (dead := [each for each in evidence.ranks if each.report.state in ("failed", "killed")]):
        return
    told = {
        each.rank: each.message.splitlines() for each in evidence.alerts if each.kind in ("failed", "killed")
    }
    struck = [each for each in dead if OOM_KILL in told.get(each.rank, [""])[0]]
    rank = min(struck or dead, key=_blame)
    report, error = rank.report, gist(rank.report.reason)[:300].rstrip(".")
    frames = re.findall(r'^[ |]*File "(.+)", line (\d+)', report.reason or "", re.MULTILINE)
    line = next((f"{path}:{number}" for path, number in reversed(frames) if is_users_own(path)), None)
    hardware = "".join(told.get(rank.rank, [])[1:2]).rstrip(".")
    if struck or _OUT_OF_MEMORY.search(error):
        kind, headline = "out_of_memory", f"{rank.name} ran out of memory{at_line(line)}"
        details = ["The OOM killer struck in its cgroup" if struck else error, hardware]
        advice = "Use a smaller batch or fewer workers, or ask for more memory."
    elif report.state == "failed":
        kind, headline = "crashed", f"{rank.name} failed{at_line(line)}"
        details, advice = [error], "`caboose show` has the whole reason, with any traceback."
    else:
        line = shares.main_line(rank.profiles[-1:])
        kind, headline = "killed", f"{rank.name} was killed, and Caboose did not see by whom"
        details = [error, hardware]
        advice = "Look in the scheduler's log and in `dmesg` for a time limit, a signal or the OOM killer."
    if len(dead) > 1:
        details.append(f"In all, {len(dead)} ranks have died")
    step = evidence.report.step if report.step is None else report.step
    yield Finding(
        kind,
        rank.rank,
        step,
        sentences(headline, *details),
        {"line": line, "error": error or None, "host": report.host},
        advice,
    )
