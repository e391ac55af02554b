"""Text as HTML that TensorBoard's Markdown renderer leaves as it is."""

from __future__ import annotations

import html
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec import json

from caboose_sidecar.readings import TAG_PREFIX, Reading

_LONGEST_LINE = 100
_POST_MORTEM_TAGS = {
    Reading.PROCESS_CPU.tag,
    Reading.PROCESS_MEMORY.tag,
    Reading.PROCESS_MAIN_MEMORY.tag,
    Reading.RAM_AVAILABLE.tag,
    Reading.CGROUP_MEMORY_USED.tag,
    Reading.GPU_UTILIZATION.tag,
    Reading.GPU_MEMORY_USED.tag,
    Reading.GPU_TEMPERATURE.tag,
}


def verbatim(text: str) -> str:
    """TensorBoard never wraps a `pre`. It wraps a paragraph, and keeps its spaces and line breaks too."""
    block = "pre" if max(map(len, text.split("\n"))) <= _LONGEST_LINE else "p"
    escaped = html.escape(text, quote=False)
    # With no raw line break, Markdown sees one HTML block and looks no further into it.
    escaped = escaped.replace("\n", "&#10;").replace("\t", "&#9;").replace("\r", "&#13;")
    return f"<{block}><code>{escaped}</code></{block}>"


def text_of(shown: str) -> str:
    """Undoes `verbatim`."""
    return html.unescape(shown.partition("<code>")[2].partition("</code>")[0])


def table(columns: Iterable[str], rows: Iterable[Iterable[Any]]) -> str:
    def row(cells: Iterable[Any], element: str) -> str:
        texts = (cell if isinstance(cell, str) else json.encode(cell).decode() for cell in cells)
        return f"<tr>{''.join(f'<{element}>{verbatim(text)}</{element}>' for text in texts)}</tr>"

    body = "".join(row(cells, "td") for cells in rows)
    return f"<table><thead>{row(columns, 'th')}</thead><tbody>{body}</tbody></table>"


def alert(message: str, hardware: Mapping[str, Sequence[float | None]]) -> str:
    """With the post-mortem's samples of the readings that most often explain a death."""
    tags = [tag for tag in hardware if tag in _POST_MORTEM_TAGS]
    if not tags:
        return verbatim(message)
    times = hardware["time"]
    columns = [[(each or 0) - (times[-1] or 0) for each in times], *(hardware[tag] for tag in tags)]
    rows = (["" if each is None else f"{each:.2f}" for each in row] for row in zip(*columns, strict=False))
    return verbatim(message) + table(["seconds", *(tag.removeprefix(TAG_PREFIX) for tag in tags)], rows)
