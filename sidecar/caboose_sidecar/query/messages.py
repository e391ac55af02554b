"""A run's console output and its logger's messages."""

from __future__ import annotations

from typing import NamedTuple

from msgspec import json

from caboose._shared.records import CONSOLE_TAG, MESSAGES_TAG
from caboose_sidecar.query.catalog import RunView
from caboose_sidecar.query.visibility import Selection


class Printed(NamedTuple):
    time: float
    key: int
    rank: int
    tag: str
    attempt: int | None
    text: str


def printed(view: RunView, seen: set[tuple[str, float]]) -> list[Printed]:
    """Of all attempts, by time, without those in `seen`, to which it adds them."""
    found = []
    for tag in (CONSOLE_TAG, MESSAGES_TAG):
        for rank in view.ranks_with("text", tag):
            series = view.series("text", tag, rank, Selection(hidden_too=True))
            new = [
                (time, key) for _, time, key in series.text_places() if (f"{tag} {rank}", time) not in seen
            ]
            for time, key in new:
                seen.add((f"{tag} {rank}", time))
                attempt = series.attempt_of_text(key)
                found.append(Printed(time, key, rank, tag, attempt, str(json.decode(series.text(key)))))
    return sorted(found)
