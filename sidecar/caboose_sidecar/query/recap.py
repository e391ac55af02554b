"""What a script needs to continue a run: its step, its config and its last values."""

from __future__ import annotations

from collections import deque

from msgspec import json

from caboose._shared.protocol import Recap
from caboose._shared.records import CONSOLE_TAG, MESSAGES_TAG
from caboose_sidecar.index.database import Index
from caboose_sidecar.query.catalog import NotFound, RunView
from caboose_sidecar.query.states import Liveness
from caboose_sidecar.query.visibility import Selection
from caboose_sidecar.readings import DAEMON_TAGS

_LONGEST_TEXT = 4096


def recap_of(index: Index, name: str, liveness: Liveness) -> Recap:
    try:
        view = RunView(index, name)
    except NotFound:
        return Recap(None)
    with view:
        report = view.report(liveness)
        recap = Recap(report.state, report.step, report.config)
        recap.counter = 0 if report.step is None else report.step + 1
        for tag in view.tags("scalars"):
            if not tag.startswith(DAEMON_TAGS) and (value := view.last_value(tag)) is not None:
                recap.scalars[tag] = repr(value)
        for tag in set(view.tags("text")) - {CONSOLE_TAG, MESSAGES_TAG}:
            series = view.series("text", tag, view.ranks_with("text", tag)[0], Selection())
            for *_, key in deque(series.text_places(), 1):
                if (text := series.text(key)).startswith(b'"') and len(text) <= _LONGEST_TEXT:
                    recap.texts[tag] = json.decode(text)
        return recap
