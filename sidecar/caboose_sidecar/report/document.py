"""The one file. Users' text is in it only compressed and in base64, so none of it can be read as markup."""

from __future__ import annotations

import base64
import gzip
import hashlib
import re
from html import escape
from pathlib import Path

from msgspec import json

from caboose_sidecar import api
from caboose_sidecar.report.answers import Contents

_PAGE, _OWN = Path(api.__file__).with_name("static"), Path(__file__).with_name("static")
_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = "default-src 'none'; style-src data:; img-src data:; media-src data:; form-action 'none'"
_FRAME_PIXELS = 720


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _address(path: Path) -> str:
    """A module with such an address has no neighbours, so it imports by the bare names of an import map."""
    content = re.sub(rb'"\./([\w-]+\.js)"', rb'"\1"', path.read_bytes())
    return f"data:{_MEDIA_TYPES[path.suffix]};base64,{_base64(content)}"


class Report:
    """`html` is the whole file. A notebook shows it in a frame."""

    def __init__(self, contents: Contents) -> None:
        self.notes = contents.notes
        modules = {path.name: _address(path) for each in (_PAGE, _OWN) for path in sorted(each.glob("*.js"))}
        imports = json.encode({"imports": modules})
        scripts = f"script-src data: 'sha256-{_base64(hashlib.sha256(imports).digest())}'"
        head = f"""<meta http-equiv="Content-Security-Policy" content="{_POLICY}; {scripts}">
    <link rel="stylesheet" href="{_address(_OWN / "report.css")}">
    <script type="importmap">{imports.decode()}</script>
    <script type="text/plain" id="contents">{_base64(gzip.compress(json.encode(contents), 6))}</script>
    <script type="module" src="{modules["report.js"]}"></script>"""
        page = re.sub(r'\s*<link rel="modulepreload".*', "", (_PAGE / "index.html").read_text("utf-8"))
        page = page.replace('<script type="module" src="static/main.js"></script>', head)
        self.html = re.sub(r'"static/([\w.-]+)"', lambda found: f'"{_address(_PAGE / found[1])}"', page)

    def _repr_html_(self) -> str:
        frame = f'sandbox="allow-scripts allow-downloads" width="100%" height="{_FRAME_PIXELS}"'
        return f'<iframe title="Caboose" {frame} srcdoc="{escape(self.html)}"></iframe>'
