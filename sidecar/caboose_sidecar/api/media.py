"""For each kind of media, a route that lists a series, and one for the files that it links to."""

from dataclasses import make_dataclass
from types import GenericAlias
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Response
from msgspec import json
from pydantic import Field

from caboose_sidecar.api import series
from caboose_sidecar.api.models import NoSuch, StrictQuery
from caboose_sidecar.api.parts import WithParts
from caboose_sidecar.events.media.kind import MediaKind
from caboose_sidecar.events.media.table import MEDIA
from caboose_sidecar.index.media import IndexedFile
from caboose_sidecar.query.media_files import item_of
from caboose_sidecar.query.visibility import HIGHEST_STEP, LOWEST_STEP

router = APIRouter(tags=["series"])

_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "default-src 'none'; sandbox",
    "Cache-Control": "private, max-age=86400, immutable",  # the id is a hash of the file
}


class FileQuery(StrictQuery):
    run: str
    tag: str
    rank: int = Field(ge=0)
    step: int = Field(ge=LOWEST_STEP, le=HIGHEST_STEP)
    id: str


def _add_listing(kind: MediaKind[Any]) -> None:
    def with_link(stored: bytes, where: dict[str, object]) -> bytes:
        file = json.decode(stored, type=IndexedFile)
        url = f"/api/v1/{kind.file_route}?{urlencode(where | {'id': file.id})}"
        return json.encode({"url": url, **file.details})

    columns = [("steps", list[int]), ("times", list[float]), ("values", GenericAlias(list, kind.model))]

    @router.get(
        f"/{kind.name}",
        name=kind.name,
        description=f"All the {kind.name} of a tag.",
        response_model=make_dataclass(kind.name.title(), columns),
        responses=series.RESPONSES,
    )
    def listing(parts: WithParts, query: Annotated[series.TextQuery, Query()]) -> Response:
        present = with_link if kind.file_route else None
        return series.respond(parts, query, lambda view: series.value_parts(view, query, kind.name, present))


def _add_files(kind: MediaKind[Any]) -> None:
    @router.get(
        f"/{kind.file_route}",
        name=kind.file_route,
        description=f"One file. Take its address from `/api/v1/{kind.name}`.",
        response_class=Response,
        responses={200: {"content": {f"{kind.field or '*'}/*": {}}}, 404: {"model": NoSuch}},
    )
    def file(parts: WithParts, query: Annotated[FileQuery, Query()]) -> Response:
        item = parts.index.repairing(lambda: item_of(parts.index, kind, **query.model_dump()))
        return Response(item.content, media_type=item.media_type, headers=_HEADERS)


for _kind in MEDIA.values():
    _add_listing(_kind)
    if _kind.file_route:
        _add_files(_kind)
