"""Series, streamed: an answer of any length takes little memory."""

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from msgspec import json
from pydantic import BeforeValidator, Field
from starlette.types import Receive, Scope, Send

from caboose._shared.records import Level
from caboose_sidecar.api.models import NoSuch, Rank, Scalars, TagQuery, Texts
from caboose_sidecar.api.parts import Parts, WithParts
from caboose_sidecar.index.points import Points
from caboose_sidecar.index.series_ids import Kind
from caboose_sidecar.query import output_formats, reduce
from caboose_sidecar.query.catalog import RunView
from caboose_sidecar.query.visibility import LOWEST_STEP, Selection

router = APIRouter(tags=["series"])

RESPONSES: dict[int | str, dict[str, Any]] = {200: {"content": {"text/csv": {}}}, 404: {"model": NoSuch}}
_CSV_HEADER = output_formats.csv_lines([("step", "time", "value")])
_KEYS = {
    "step": b'{"steps"',
    "time": b',"times"',
    "value": b',"values"',
    "x": b',"x"',
    "attempt": b',"attempts"',
}
_SEND_BYTES = 256 << 10
_HELD_POINTS = 100_000

_any_case = BeforeValidator(lambda text: text.strip().lower() if isinstance(text, str) else text)
Present = Callable[[bytes, dict[str, object]], bytes]  # from a value in the index, and where it is


class _SeriesQuery(TagQuery):
    since: float | None = Field(None, allow_inf_nan=False, description="A Unix time, inclusive.")
    level: Annotated[Literal["fit", "epoch", "batch"], _any_case] = Field(
        "batch", description="This level and the coarser ones."
    )
    history: Annotated[Literal["current", "all"], _any_case] = Field(
        "current", description="`all` includes the points that a resume hid."
    )
    attempt: int | None = Field(None, ge=1, description="Only this launch's own points, hidden or not.")
    format: Annotated[Literal["json", "csv"], _any_case] = "json"

    def selection(self) -> Selection:
        return Selection(
            *self.steps(),
            since=float("-inf") if self.since is None else self.since,
            level=Level[self.level.upper()],
            hidden_too=self.history == "all",
            attempt=self.attempt,
        )


class ScalarsQuery(_SeriesQuery):
    rank: Annotated[Rank | reduce.Aggregate | None, _any_case] = Field(
        None, description="By default the lowest that has the tag."
    )
    max_points: int | None = Field(
        None, ge=3, description="Keeps each bucket's extremes and a non-finite point."
    )
    x: str | None = Field(None, description="A scalar tag whose latest value at each point's step is added.")
    smooth: float | None = Field(
        None, ge=1, le=1e9, description="Gives an exponential mean over about this many points."
    )


class TextQuery(_SeriesQuery):
    rank: Rank | None = Field(None, description="By default the lowest that has the tag.")
    max_points: int | None = Field(None, ge=1, description="Keeps evenly spaced texts, and the last.")
    values: bool = Field(True, description="If false, JSON has only the steps and times.")


def _json_columns(column: Callable[[str], Iterable[bytes]], *more: str) -> Iterator[bytes]:
    """`column` gives runs of comma-separated items."""
    for name in ("step", "time", "value", *more):
        yield _KEYS[name] + b":["
        for number, items in enumerate(column(name)):
            yield b"," + items if number else items
        yield b"]"
    yield b"}\n"


def _scalar_parts(view: RunView, query: ScalarsQuery) -> Iterator[bytes]:
    rank = query.rank
    ranks = view.find_ranks("scalars", query.tag, rank if isinstance(rank, int) else None)
    ranks = ranks if isinstance(rank, str) else ranks[:1]
    wanted = query.selection()
    # A mean takes in the points before those that are wanted, so that it is the same at any zoom.
    read = replace(wanted, start=LOWEST_STEP, since=float("-inf")) if query.smooth else wanted
    series = [view.series("scalars", query.tag, each, read) for each in ranks]

    def whole() -> Iterator[Points]:
        points = (each.points() for each in series)
        found = reduce.across_ranks(points, rank) if isinstance(rank, str) else next(points)
        if not query.smooth:
            return found
        means = reduce.smoothed(found, query.smooth)
        return (each[(each["step"] >= wanted.start) & (each["time"] >= wanted.since)] for each in means)

    def chosen() -> Iterator[Points]:
        if not query.max_points:
            return whole()
        if isinstance(rank, str) or query.smooth or query.max_points > _HELD_POINTS:
            return reduce.thinned(whole, query.max_points)
        return series[0].thinned(query.max_points)

    # JSON goes through the points once a column. What is known to be short is worked out only once.
    few = list(chosen()) if query.max_points and query.max_points <= _HELD_POINTS else None

    if few is None:
        for each in series:
            each.pin()

    def blocks() -> Iterable[Points]:
        return chosen() if few is None else few

    if axis := None if query.x is None else view.axis(query.x, ranks[0], wanted):
        axis.pin()

    def column(name: str) -> Iterator[list[Any]]:
        if axis and name == "x":
            return reduce.latest_values(blocks(), axis.points())
        if name == "attempt":
            return series[0].attempts()
        return (output_formats.numbers(block[name]) for block in blocks() if len(block))

    if query.format == "json":
        is_numbered = query.history == "all" and not (query.max_points or isinstance(rank, str))
        more = ["x"] * bool(axis) + ["attempt"] * is_numbered
        return _json_columns(lambda name: (json.encode(each)[1:-1] for each in column(name)), *more)
    rows: Iterator[Iterable[Iterable[Any]]] = map(output_formats.point_rows, filter(len, blocks()))
    if not axis:
        return itertools.chain([_CSV_HEADER], map(output_formats.csv_lines, rows))
    rows = (((*row, x) for row, x in zip(*both, strict=True)) for both in zip(rows, column("x"), strict=True))
    return map(output_formats.csv_lines, itertools.chain([[("step", "time", "value", "x")]], rows))


def value_parts(view: RunView, query: TextQuery, kind: Kind, present: Present | None) -> Iterator[bytes]:
    rank = view.find_ranks(kind, query.tag, query.rank)[0]
    series = view.series(kind, query.tag, rank, query.selection())
    series.pin()

    def value(step: int, key: int) -> bytes:
        where = {"run": view.name, "tag": query.tag, "rank": rank, "step": step}
        return present(series.text(key), where) if present else series.text(key)

    count = sum(1 for _ in series.text_places()) if query.max_points else 1
    kept = min(query.max_points or 1, count)

    def places() -> Iterator[tuple[int, float, int]]:
        return (
            place
            for n, place in enumerate(series.text_places())
            if (n + 1) * kept // count > n * kept // count
        )

    def column(name: str) -> Iterator[bytes]:
        for step, time, key in places() if query.values or name != "value" else ():
            if name == "attempt":
                yield json.encode(series.attempt_of_text(key))
                continue
            yield value(step, key) if name == "value" else json.encode(step if name == "step" else time)

    if query.format == "csv":
        rows = ([(step, time, output_formats.text_cell(value(step, key)))] for step, time, key in places())
        return itertools.chain([_CSV_HEADER], map(output_formats.csv_lines, rows))
    return _json_columns(column, *["attempt"] * (query.history == "all"))


class _Stream(StreamingResponse):
    """Closes its source when the caller hangs up, since that holds descriptors."""

    def __init__(self, source: Generator[bytes, None, None], media_type: str) -> None:
        first = next(source)  # now, so that a 404 is raised before the headers are sent
        super().__init__(itertools.chain([first], source), media_type=media_type)
        self._source = source

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            await run_in_threadpool(self._source.close)


def respond(
    parts: Parts, query: _SeriesQuery, answer: Callable[[RunView], Iterator[bytes]]
) -> StreamingResponse:
    def body() -> Generator[bytes, None, None]:
        with parts.index.deleted_if_corrupt(), RunView(parts.index, query.run) as view, ExitStack() as stack:
            gathered, pieces, is_long = bytearray(), answer(view), False
            view.end_snapshot()
            for part in pieces:
                gathered += part
                if len(gathered) >= _SEND_BYTES:
                    is_long = is_long or stack.enter_context(parts.long_answers.place())
                    yield bytes(gathered)
                    gathered.clear()
            yield bytes(gathered)

    media_type = "text/csv" if query.format == "csv" else "application/json"
    return parts.index.repairing(lambda: _Stream(body(), media_type))


@router.get("/scalars", response_model=Scalars, responses=RESPONSES)
def scalars(parts: WithParts, query: Annotated[ScalarsQuery, Query()]) -> StreamingResponse:
    """Every point of a scalar, ordered by step and then time."""
    return respond(parts, query, lambda view: _scalar_parts(view, query))


@router.get("/text", response_model=Texts, responses=RESPONSES)
def text(parts: WithParts, query: Annotated[TextQuery, Query()]) -> StreamingResponse:
    """Every text or table of a tag, verbatim."""
    return respond(parts, query, lambda view: value_parts(view, query, "text", None))
