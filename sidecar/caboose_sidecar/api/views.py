"""Answers in the shape in which the page draws them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from msgspec import json
from pydantic import Field

from caboose_sidecar.api.models import NoSuch, Rank, RunQuery, TagQuery
from caboose_sidecar.api.parts import Parts, WithParts
from caboose_sidecar.query import curves, lines, messages, timeline
from caboose_sidecar.query.catalog import RunView

router = APIRouter(tags=["page"], responses={404: {"model": NoSuch}})


class LineQuery(TagQuery):
    rank: Rank | Literal["mean"] | None = Field(None, description="By default the lowest that has the tag.")
    x: str = Field("step", pattern=r"^(step$|time$|tag:)", description="`step`, `time` or `tag:TAG`.")
    low: float | None = Field(None, allow_inf_nan=False, description="The lowest place on that axis.")
    high: float | None = Field(None, allow_inf_nan=False, description="The highest place on that axis.")
    smooth: float | None = Field(None, ge=1, le=1e9, description="Adds a mean over about this many points.")
    max_points: int = Field(600, ge=lines.LEAST_POINTS, le=100_000)
    log_x: bool = Field(False, description="Gives each power of ten of the steps equally many points.")


class ConsoleQuery(RunQuery):
    rank: Rank | Literal["all"] | None = Field(None, description="By default the lowest that has printed.")
    last: int = Field(500, ge=1, description="The number of lines.")


@dataclass
class ConsoleLine:
    attempt: int
    rank: int
    text: str


@dataclass
class Console:
    lines: list[ConsoleLine]
    count: int  # with the earlier ones


def _answer(parts: Parts, run: str, answer: Callable[[RunView], object]) -> Response:
    return Response(json.encode(parts.ask_run(run, answer)), media_type="application/json")


@router.get("/line", response_model=lines.Line)
def line(parts: WithParts, query: Annotated[LineQuery, Query()]) -> Response:
    """What a chart draws of one scalar."""
    asked = lines.Drawing(**query.model_dump(exclude={"run"}, exclude_none=True))
    return _answer(parts, query.run, lambda view: lines.line(view, asked))


@router.get("/ranks", response_model=curves.RankMeans)
def ranks(parts: WithParts, query: Annotated[TagQuery, Query()]) -> Response:
    """Each rank's means of a scalar, in equal bins of steps."""
    return _answer(parts, query.run, lambda view: curves.rank_means(view, query.tag, *query.steps()))


@router.get("/attempts", response_model=timeline.Timeline)
def attempts(parts: WithParts, query: Annotated[RunQuery, Query()]) -> Response:
    """The run's launches, and the results of its earlier settings."""
    return _answer(parts, query.run, lambda view: timeline.timeline(view, parts.ingest.liveness()))


def console_of(view: RunView, query: ConsoleQuery) -> Console:
    printed = messages.printed(view, set())
    rank = min((each.rank for each in printed), default=0) if query.rank is None else query.rank
    found = [
        ConsoleLine(each.attempt, each.rank, text)
        for each in printed
        if rank in ("all", each.rank)
        for text in each.text.removesuffix("\n").split("\n")
    ]
    return Console(found[max(len(found) - query.last, 0) :], len(found))


@router.get("/console", response_model=Console)
def console(parts: WithParts, query: Annotated[ConsoleQuery, Query()]) -> Response:
    """The end of what all attempts have printed and logged, with a line that is still being written."""
    return _answer(parts, query.run, lambda view: console_of(view, query))
