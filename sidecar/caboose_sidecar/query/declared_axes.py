"""The scalar that runs want a tag drawn against, as wandb's `define_metric` says it."""

from __future__ import annotations

from collections.abc import Iterable

from caboose_sidecar.query.catalog import RunView
from caboose_sidecar.query.matching import axes_of


def declared_axis(views: Iterable[RunView], tag: str) -> str | None:
    """None unless all that have the tag agree, since the step is the only axis that each of them has."""
    agreed = None
    for view in (each for each in views if each.ranks_with("scalars", tag)):
        axis = axes_of(view.tags("scalars"), view.history.about("axes")).get(tag)
        if axis is None or agreed not in (None, axis):
            return None
        agreed = axis
    return agreed
