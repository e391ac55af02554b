"""Where a rank's time goes."""

from __future__ import annotations

from collections.abc import Sequence

from caboose._shared.profile import Profile
from caboose_sidecar.alerts.evidence import shares
from caboose_sidecar.alerts.evidence.launch import Evidence, RankEvidence
from caboose_sidecar.alerts.evidence.shares import in_activities, share_of


def time_split(evidence: Evidence, rank: RankEvidence, profiles: Sequence[Profile]) -> dict[str, float]:
    """The largest share first. Empty if there are no profiles."""
    split = {
        "waiting for data": share_of(in_activities("data"), profiles),
        "checkpoints": share_of(in_activities("checkpoint"), profiles),
        "evaluation": share_of(rank.evaluations.seconds, profiles),
        "compiling": share_of(in_activities("compiling"), profiles),
        "garbage collection": share_of(shares.collecting, profiles),
    }
    if not rank.is_on_gpu:  # with one, any wait can be for its computing
        split["waiting for other ranks"] = share_of(in_activities("collective"), profiles)
        rest = max(1 - sum(split.values()), 0)
        queued = share_of(shares.waiting_for_a_core, profiles)
        awake = queued + share_of(lambda each: each.process_cpu or 0, profiles)
        idle = max(rest - awake, 0)
        # The kernel's counters cover the named activities too, so the rest has only its part of them.
        split["waiting for a core"] = queued and queued * min(rest / awake, 1)
        in_backward = min(idle, share_of(in_activities("backward"), profiles)) * (len(evidence.ranks) > 1)
        split["waiting for other ranks"] += in_backward
        split["other waiting"] = idle - in_backward
    split["computing"] = max(1 - sum(split.values()), 0)
    ordered = sorted(split.items(), key=lambda item: -item[1]) if profiles else []
    return {name: round(share, 3) for name, share in ordered if share >= 0.005}
