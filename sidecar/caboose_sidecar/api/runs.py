"""Listing runs and their tags."""

from __future__ import annotations

import itertools
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import Field

from caboose_sidecar.api.models import NoSuch, RunQuery, Runs, StrictQuery, Tags
from caboose_sidecar.api.parts import WithParts
from caboose_sidecar.index.series_ids import KINDS_OF_SERIES
from caboose_sidecar.query import listed_runs, matching
from caboose_sidecar.query.catalog import RunView
from caboose_sidecar.query.main_tags import main_tags

router = APIRouter(tags=["runs"])

_Condition = Annotated[str, Field(pattern=r"^[^=]+=")]


class RunsQuery(StrictQuery):
    match: list[str] = Field(
        [], max_length=100, description="Only the runs whose names fit one of these globs."
    )
    where: list[_Condition] = Field([], max_length=100, description="`KEY=VALUE`, for a label or a setting.")
    summary: list[str] = Field([], max_length=100, description="Scalar tags whose summaries each run gets.")
    latest: str | None = Field(None, description="A scalar tag whose last value each run gets.")
    limit: int = Field(1000, ge=1, le=10_000)
    after: str = Field("", description="The `next` of the page before.")


class TagsQuery(RunQuery):
    history: Literal["current", "all"] = Field("current", description="`all` includes those that are hidden.")


@router.get("/runs")
def runs(parts: WithParts, query: Annotated[RunsQuery, Query()]) -> Runs:
    """The runs, by name."""

    def read() -> Runs:
        known, liveness = listed_runs.chosen_runs(parts.index, query.match), parts.ingest.liveness()
        names = [name for name in known if name > query.after]
        found: list[listed_runs.ListedRun] = []
        # A page at a time, since each run that is looked at costs a call to its file system.
        for start in range(0, len(names), query.limit):
            page = {name: known[name] for name in names[start : start + query.limit]}
            views = listed_runs.views(parts.index, page, query.where, hurried=True)
            for view in itertools.islice(views, query.limit - len(found)):
                found.append(listed_runs.listed(view, liveness, query.summary, query.latest))
            if len(found) == query.limit:
                return Runs(found, next=None if found[-1].name == names[-1] else found[-1].name)
        return Runs(found, next=None)

    return parts.index.repairing(read)


@router.get("/tags", responses={404: {"model": NoSuch}})
def tags(parts: WithParts, query: Annotated[TagsQuery, Query()]) -> Tags:
    """The tags of all of a run's ranks."""

    def read() -> Tags:
        with RunView(parts.index, query.run) as view:
            scalars, text, images, histograms = (
                view.tags(kind, query.history == "all") for kind in KINDS_OF_SERIES
            )
            axes = matching.axes_of(scalars, view.history.about("axes"))
            ranks, resumes = sorted(view.directories), view.history.resume_steps()
            return Tags(
                scalars,
                text,
                images,
                histograms,
                *main_tags(scalars),
                ranks,
                axes,
                resumes,
                view.earlier_results(),
            )

    return parts.index.repairing(read)
