"""Listing runs and their tags, and comparing groups of runs."""

from __future__ import annotations

from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import Field

from caboose_sidecar.api.models import Curves, Groups, NoSuch, RunQuery, Runs, StrictQuery, Tags
from caboose_sidecar.api.parts import WithParts
from caboose_sidecar.index.series_ids import KINDS_OF_SERIES
from caboose_sidecar.query import curves, listed_runs, matching, study
from caboose_sidecar.query.catalog import RunView
from caboose_sidecar.query.filters import Filter
from caboose_sidecar.query.main_tags import main_tags
from caboose_sidecar.query.run_keys import RunKeys

router = APIRouter(tags=["runs"])


class _ChoiceQuery(StrictQuery):
    match: list[str] = Field(
        [], max_length=100, description="Only the runs whose names fit one of these globs."
    )
    where: list[str] = Field(
        [], max_length=100, description="Conditions such as `lr<0.1`, which must all hold."
    )
    filter: str = Field("", description="Words that must all fit: conditions, states or parts of the name.")
    group: list[str] = Field(
        [], max_length=20, description="Settings or labels whose values make the groups."
    )


class CurvesQuery(_ChoiceQuery):
    tag: list[str] = Field(max_length=100, description="Globs of scalar tags.")
    bins: int = Field(100, ge=1, le=curves.MOST_BINS, description="The most points that a curve has.")
    x: str | None = Field(None, description="A scalar tag to take the place of the step.")


class RunsQuery(_ChoiceQuery):
    summary: list[str] = Field(
        [],
        max_length=100,
        description="Globs of scalar tags. An ending such as `:mean` is what groups compare.",
    )
    at: str | None = Field(None, description="A step, `common`, `TAG:min` or `TAG:max`: as of when to judge.")
    window: str | None = Field(None, description="`N` or `N%`: the last steps, over which `mean` is taken.")
    latest: str | None = Field(None, description="A scalar tag whose last value each run gets.")
    limit: int = Field(1000, ge=1, le=10_000)
    after: str = Field("", description="The `next` of the page before.")


class TagsQuery(RunQuery):
    history: Literal["current", "all"] = Field("current", description="`all` includes those that are hidden.")


@router.get("/runs", responses={404: {"model": NoSuch}})
def runs(parts: WithParts, query: Annotated[RunsQuery, Query()]) -> Runs | Groups:
    """The runs by name, or their groups."""
    index, where = parts.index, Filter(query.where, query.filter)
    question = study.Question(
        query.summary, at=query.at, window=query.window, group=query.group, latest=query.latest
    )

    def read() -> Runs | Groups:
        list_runs = partial(listed_runs.list_runs, index, parts.ingest.liveness(), True)
        chosen = study.filtered(list_runs, listed_runs.chosen_runs(index, query.match), where)
        names = [name for name in chosen if name > query.after]
        page = {name: chosen[name] for name in names[: query.limit]}
        # Each run that is looked at costs a call to its file system, so only a page is, where that will do.
        found = study.study(index, list_runs, chosen if question.needs_all_runs else page, question)
        if query.group:
            return Groups(found.groups, found.columns)
        shown = [run for run in found.runs if run.name in page]
        last = names[query.limit - 1] if names[query.limit :] else None
        return Runs(shown, last, found.columns, list(RunKeys(shown).differing()))

    return index.repairing(read)


@router.get("/curves", responses={404: {"model": NoSuch}})
def mean_curves(parts: WithParts, query: Annotated[CurvesQuery, Query()]) -> Curves:
    """Each group's mean and spread of a tag, on steps that its runs have in common."""
    index, where = parts.index, Filter(query.where, query.filter)

    def read() -> Curves:
        chosen = listed_runs.chosen_runs(index, query.match)
        found = listed_runs.list_runs(index, parts.ingest.liveness(), True, chosen, listed_runs.Wanted())
        return Curves(
            curves.curves(index, where.kept(found), chosen, query.tag, query.group, query.bins, query.x)
        )

    return index.repairing(read)


def tags_of(view: RunView, hidden_too: bool = False) -> object:
    by_kind = {kind: view.tags(kind, hidden_too) for kind in KINDS_OF_SERIES}
    scalars = by_kind["scalars"]
    axes = matching.axes_of(scalars, view.history.about("axes"))
    ranks, resumes = sorted(view.directories), view.history.resume_steps()
    return Tags(*main_tags(scalars), ranks, axes, resumes, view.earlier_results(), **by_kind)


@router.get("/tags", response_model=Tags, responses={404: {"model": NoSuch}})
def tags(parts: WithParts, query: Annotated[TagsQuery, Query()]) -> object:
    """The tags of all of a run's ranks."""
    return parts.ask_run(query.run, lambda view: tags_of(view, query.history == "all"))
