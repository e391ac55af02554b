"""The FastAPI application, and how errors become answers."""

from __future__ import annotations

import sqlite3
from typing import Any, get_origin

from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from msgspec import json

from caboose import __version__
from caboose._shared.text import to_text
from caboose_sidecar.api import alerts, diagnosis, health, media, page, runs, series, views
from caboose_sidecar.api.models import Problem
from caboose_sidecar.api.parts import Parts
from caboose_sidecar.api.prometheus import route
from caboose_sidecar.errors import BadQuestion
from caboose_sidecar.query.catalog import NotFound

# A refusal repeats the caller's names, which can be of any length and number.
_MAX_CAUSES = 10
_NAME_LENGTH = 100
# FastAPI takes time with the square of their number.
_MOST_PARAMETERS = 1000


class ReadableJSON(JSONResponse):
    def render(self, content: Any) -> bytes:
        return json.format(json.encode(content), indent=2) + b"\n"


async def _not_found(request: Request, error: NotFound) -> ReadableJSON:
    return ReadableJSON({"detail": str(error), "near": error.near}, 404)


async def _wrong_query(request: Request, error: RequestValidationError) -> ReadableJSON:
    errors = error.errors()
    causes = [
        f"{str(each['loc'][1])[:_NAME_LENGTH] if len(each['loc']) > 1 else 'query'}: {each['msg']}"
        for each in errors[:_MAX_CAUSES]
    ]
    if len(errors) > _MAX_CAUSES:
        causes.append(f"and {len(errors) - _MAX_CAUSES} more")
    return ReadableJSON({"detail": "; ".join(causes)}, 422)


async def _bad_question(request: Request, error: BadQuestion) -> ReadableJSON:
    return ReadableJSON({"detail": str(error)}, 422)


async def _unreadable(request: Request, error: Exception) -> ReadableJSON:
    what = "use the index" if isinstance(error, sqlite3.Error) else "read"
    return ReadableJSON({"detail": to_text(f"cannot {what}: {error}")}, 503)


async def _refuse_too_many(request: Request) -> None:
    if request.scope["query_string"].count(b"&") >= _MOST_PARAMETERS:
        raise RequestValidationError(
            [{"loc": (), "msg": f"At most {_MOST_PARAMETERS} parameters are allowed"}]
        )


async def _refuse_repeats(request: Request) -> None:
    """The last value would win in silence. A parameter that takes a list may be repeated."""
    route = request.scope["route"]
    fields = (
        field
        for each in route.dependant.query_params
        for field in each.field_info.annotation.model_fields.items()
    )
    for name, field in fields:
        if len(request.query_params.getlist(name)) > 1 and get_origin(field.annotation) is not list:
            raise RequestValidationError([{"loc": ("query", name), "msg": "Only one value is allowed"}])


def make_app(parts: Parts) -> FastAPI:
    app = FastAPI(
        title="Caboose",
        version=__version__,
        summary="Runs, their series and the hardware, from one log directory.",
        default_response_class=ReadableJSON,
        docs_url=None,  # these two would run scripts from the internet
        redoc_url=None,
        exception_handlers={
            NotFound: _not_found,
            RequestValidationError: _wrong_query,
            BadQuestion: _bad_question,
            sqlite3.Error: _unreadable,
            OSError: _unreadable,
        },
    )
    app.state.parts = parts
    app.include_router(health.router)
    app.include_router(route.router)
    app.include_router(page.router)
    for router in (runs.router, series.router, media.router, alerts.router, diagnosis.router, views.router):
        app.include_router(
            router,
            prefix="/api/v1",
            dependencies=[Depends(_refuse_too_many), Depends(_refuse_repeats)],
            responses={422: {"model": Problem}, 503: {"model": Problem}},
        )
    return app
