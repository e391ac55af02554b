"""Listing runs and their tags."""

from typing import Annotated

from fastapi import APIRouter, Query

from caboose._values import json_number
from caboose_sidecar.api.models import ListedRun, NoSuch, Runs, Tags
from caboose_sidecar.api.parts import WithParts
from caboose_sidecar.store import catalog, layout

router = APIRouter(tags=["runs"])


@router.get("/runs")
def runs(
    parts: WithParts,
    latest: Annotated[str | None, Query(description="A scalar tag whose last value each run gets.")] = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
    after: Annotated[str, Query(description="The `next` of the page before.")] = "",
) -> Runs:
    """The runs, by name."""
    names = [name for name in layout.run_names(parts.settings.logdir) if name > after]
    listed = []
    for view in catalog.each_run(parts.index, names[:limit]):
        value = None if latest is None else view.last_value(latest)
        fields = {
            **vars(view.report(parts.settings.lost_after)),
            "latest": None if value is None else json_number(value),
        }
        listed.append(ListedRun(**fields))
    return Runs(listed, next=names[limit - 1] if len(names) > limit else None)


@router.get("/tags", responses={404: {"model": NoSuch}})
def tags(parts: WithParts, run: str) -> Tags:
    """The tags of all of a run's ranks."""
    with catalog.RunView(parts.index, run) as view:
        return Tags(view.tags("scalars"), view.tags("text"))
