"""The scalars that `show` and `diff` give, which must be few however many a run has."""

from __future__ import annotations

from collections.abc import Sequence

from caboose_sidecar.query.catalog import NotFound, RunView
from caboose_sidecar.query.details import foremost
from caboose_sidecar.query.matching import matching
from caboose_sidecar.readings import DAEMON_TAGS

_MOST_METRICS = 40
_MAIN_READINGS = (
    "pace/*",
    "hardware/cpu/percent",
    "hardware/ram/used_gib",
    "hardware/process/rss_gib",
    "hardware/gpu*/utilization_percent",
    "hardware/gpu*/memory_used_gib",
)


def shown_tags(
    views: Sequence[RunView], globs: Sequence[str], as_json: bool, with_hardware: bool
) -> tuple[list[str], list[str]]:
    """The tags, and a line for each kind of which some are left out. Globs and JSON get all that fit."""
    known = sorted({tag for view in views for tag in view.tags("scalars")})
    if absent := [glob for glob in globs if not matching(known, [glob])]:
        raise NotFound("scalar tag", absent[0], known)
    metrics = [tag for tag in known if not tag.startswith(DAEMON_TAGS)]
    readings = [tag for tag in known if with_hardware and tag.startswith(DAEMON_TAGS)]
    if globs or as_json:
        return matching(known, globs) if globs else metrics + readings, []
    kinds = (
        (metrics, foremost(metrics, _MOST_METRICS), "metrics", "GLOB"),
        (readings, matching(readings, _MAIN_READINGS), "hardware readings", "'hardware/*'"),
    )
    return [tag for _, kept, _, _ in kinds for tag in kept], [
        f"{len(tags) - len(kept):,} of {len(tags):,} {what} are left out. `--tag {glob}` shows them."
        for tags, kept, what, glob in kinds
        if kept != tags
    ]
