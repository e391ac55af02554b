"""Text as HTML that TensorBoard's Markdown renderer leaves as it is."""

from __future__ import annotations

import html
from collections.abc import Iterable
from typing import Any

from msgspec import json

# With no raw line break, Markdown sees one HTML block and looks no further into it.
_ENTITIES = str.maketrans({"\n": "&#10;", "\t": "&#9;", "\r": "&#13;"})


def verbatim(text: str) -> str:
    return f"<pre><code>{html.escape(text, quote=False).translate(_ENTITIES)}</code></pre>"


def table(columns: Iterable[str], rows: Iterable[Iterable[Any]]) -> str:
    def row(cells: Iterable[Any], element: str) -> str:
        texts = (cell if isinstance(cell, str) else json.encode(cell).decode() for cell in cells)
        return f"<tr>{''.join(f'<{element}>{verbatim(text)}</{element}>' for text in texts)}</tr>"

    body = "".join(row(cells, "td") for cells in rows)
    return f"<table><thead>{row(columns, 'th')}</thead><tbody>{body}</tbody></table>"
