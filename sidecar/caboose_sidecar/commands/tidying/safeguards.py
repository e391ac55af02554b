"""What `mv` and `rm` make sure of before they move a run's files, and what they see to afterwards."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Collection

from caboose._shared.guard import say
from caboose._shared.places import ROOT_RUN
from caboose_sidecar.errors import Refusal
from caboose_sidecar.index.database import Index
from caboose_sidecar.logdir import layout
from caboose_sidecar.query import catalog
from caboose_sidecar.query.listed_runs import Chosen
from caboose_sidecar.query.states import LIVE_STATES, Liveness
from caboose_sidecar.spool.journals import Spool

_QUIET_SECONDS = 86400  # a run whose files are older has ended, however far apart the clocks are
_MOST_NAMED = 3


def refuse_busy(index: Index, spool: str, chosen: Chosen) -> None:
    """A journal tells of a trainer on this host, and the event files of one on any."""
    _refuse_journals(index.logdir, spool, chosen)
    stats = index.stats(directory for ranks in chosen.values() for directory in ranks.values())
    since = time.time() - _QUIET_SECONDS
    changed = {name for name, files in stats.items() if any(each.st_mtime > since for each in files.values())}
    recent = {run: ranks for run, ranks in chosen.items() if not changed.isdisjoint(ranks.values())}
    for view in catalog.each_run(index, recent):
        if any(rank.state in LIVE_STATES for rank in view.report(Liveness()).ranks):
            raise Refusal(f"{view.name!r} is still running")


def refuse_taken(index: Index, spool: str, runs: Collection[str]) -> None:
    _refuse_journals(index.logdir, spool, runs)
    for run in runs:
        if layout.rank_directories(index.logdir, run):
            raise Refusal(f"there is a run {run!r} already; rename or remove that one first")


def _refuse_journals(logdir: str, spool: str, runs: Collection[str]) -> None:
    for journal in Spool(spool).journals():
        if (journal.logdir or journal.named_logdir) != logdir:
            continue
        run, parent = journal.info.run, journal.info.parent
        if run in runs and journal.alive:
            raise Refusal(f"{run!r} is still running")
        if run in runs:
            raise Refusal(f"{run!r} has records waiting in the spool; run `caboose sync` first")
        if parent and parent.run in runs and not layout.rank_directories(logdir, run):
            raise Refusal(f"the fork {run!r} has yet to copy {parent.run!r}; run `caboose sync` first")


def after_leaving(index: Index, chosen: Chosen) -> None:
    """Says what has stayed in the runs' directories, and frees their room in the index."""
    for run in (run for run in chosen if run != ROOT_RUN):
        with contextlib.suppress(OSError):
            if names := sorted(os.listdir(path := layout.path_of(index.logdir, run))):
                more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
                say(f"{path} still has {', '.join(names[:_MOST_NAMED])}{more}")
    index.repairing(
        lambda: index.snapshot(directory for ranks in chosen.values() for directory in ranks.values()).close()
    )
