"""The read-only page at `/`, whose plain files ask the same API as any other caller, and `/docs`."""

from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import FileResponse, HTMLResponse

router = APIRouter(include_in_schema=False)

_MEDIA_TYPES = {".css": "text/css", ".html": "text/html", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FILES = {
    path.name: path for path in Path(__file__).with_name("static").glob("*") if path.suffix in _MEDIA_TYPES
}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "media-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With no policy allowed, the browser refuses `innerHTML` and its like altogether.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",  # another version may answer at this port tomorrow
}


@router.get("/static/{name}")
async def static_file(name: str) -> FileResponse:
    if (path := _FILES.get(name)) is None:
        raise HTTPException(404)
    return FileResponse(path, media_type=_MEDIA_TYPES[path.suffix], headers=_HEADERS)


@router.get("/")
async def page() -> FileResponse:
    return await static_file("index.html")


@router.get("/docs")
def docs(request: Request) -> HTMLResponse:
    return HTMLResponse("\n".join(_routes_as_html(request.app.openapi())), headers=_HEADERS)


def _routes_as_html(document: dict[str, Any]) -> Iterator[str]:
    yield '<!doctype html><html lang="en"><title>Caboose API</title><h1>Caboose API</h1>'
    yield '<p>The types of the parameters and answers are in <a href="openapi.json">the schema</a>.</p>'
    for path, methods in document["paths"].items():
        route = methods["get"]
        yield f'<h2><a href=".{escape(path)}">{escape(path)}</a></h2>'
        yield f"<p>{escape(route.get('description', ''))}</p><dl>"
        for each in route.get("parameters", ()):
            default = each["schema"].get("default")
            note = (
                "required" if each["required"] else "optional" if default is None else f"default {default!r}"
            )
            yield f"<dt><code>{escape(each['name'])}</code> ({escape(note)})</dt>"
            yield f"<dd>{escape(each.get('description', ''))}</dd>"
        yield "</dl>"
