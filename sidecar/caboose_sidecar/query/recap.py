"""What a script needs to continue a run: its step, its config and its last values."""

from __future__ import annotations

from collections import deque

from msgspec import json

from caboose._shared.protocol import Recap
from caboose._shared.records import CONSOLE_TAG, MESSAGES_TAG
from caboose_sidecar.index.database import Index
from caboose_sidecar.query.attempts.history import History
from caboose_sidecar.query.catalog import NotFound, RunView
from caboose_sidecar.query.states import LIVE_STATES, Liveness
from caboose_sidecar.query.visibility import Selection
from caboose_sidecar.readings import DAEMON_TAGS

_LONGEST_TEXT = 4096


def _last_step(history: History) -> int | None:
    """An attempt that has not trained leaves the run where it was."""
    trained = [each for each in history.shown if each.has_trained]
    for attempt in reversed(trained):
        if steps := [each.step for each in attempt.launch.ranks.values() if each.step is not None]:
            return max(steps)
    foreign = (each.position.step for streams in history.shown_streams.values() for each in streams.values())
    return max((step for step in foreign if step is not None), default=None)


def recap_of(index: Index, name: str, liveness: Liveness) -> Recap:
    try:
        view = RunView(index, name)
    except NotFound:
        return Recap(None)
    with view:
        report = view.report(liveness)
        step = _last_step(view.history)
        recap = Recap(report.state, step, report.config, counter=0 if step is None else step + 1)
        launch = view.history.latest.launch if view.history.latest else None
        # A rank that comes late must count as those of its launch do that have logged already.
        is_joining = launch and len(launch.ranks) < launch.world_size and report.state in LIVE_STATES
        if launch and is_joining and (hellos := launch.hellos) and hellos[0].resume:
            recap.counter = hellos[0].counter
        for tag in view.tags("scalars"):
            if not tag.startswith(DAEMON_TAGS) and (value := view.last_value(tag)) is not None:
                recap.scalars[tag] = repr(value)
        for tag in set(view.tags("text")) - {CONSOLE_TAG, MESSAGES_TAG}:
            series = view.series("text", tag, view.ranks_with("text", tag)[0], Selection())
            for *_, key in deque(series.text_places(), 1):
                if (text := series.text(key)).startswith(b'"') and len(text) <= _LONGEST_TEXT:
                    recap.texts[tag] = json.decode(text)
        return recap
