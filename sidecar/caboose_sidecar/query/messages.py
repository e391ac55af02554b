"""A run's console output and its logger's messages."""

from __future__ import annotations

from typing import NamedTuple

from msgspec import json

from caboose._shared.records import CONSOLE_TAG, MESSAGES_TAG
from caboose_sidecar.query.catalog import RunView
from caboose_sidecar.query.visibility import Selection


class Printed(NamedTuple):
    """They sort in the order in which they are to be read."""

    attempt: int  # 0 before the first
    is_unfinished: bool  # it may still change, as a progress bar does
    time: float
    key: int
    rank: int
    source: str  # tells apart those of one time
    text: str


def printed(view: RunView, seen: set[tuple[str, float]]) -> list[Printed]:
    """Of all attempts, without those whose source and time are in `seen`."""
    found = []
    for tag in (CONSOLE_TAG, MESSAGES_TAG):
        for rank in view.ranks_with("text", tag):
            series, source = view.series("text", tag, rank, Selection(hidden_too=True)), f"{tag} {rank}"
            for _, time, key in series.text_places():
                if (source, time) not in seen:
                    attempt, text = series.attempt_of_text(key) or 0, str(json.decode(series.text(key)))
                    found.append(Printed(attempt, False, time, key, rank, source, text))
    for rank, streams in view.history.streams.items():
        for stream, summary in streams.items():
            if (lines := summary.unfinished_lines) and lines.text and (stream, lines.time) not in seen:
                attempt = view.history.number_of(rank, stream) or 0
                found.append(Printed(attempt, True, lines.time, 0, rank, stream, lines.text))
    return sorted(found)
