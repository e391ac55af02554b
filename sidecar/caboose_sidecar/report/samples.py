"""The texts, tables and media that a report has room for."""

from __future__ import annotations

import base64
import re
from dataclasses import dataclass, field
from typing import Any

from msgspec import json

from caboose._shared.records import CONSOLE_TAG, MESSAGES_TAG
from caboose_sidecar.events.media.table import MEDIA
from caboose_sidecar.index.database import Index
from caboose_sidecar.query.catalog import RunView
from caboose_sidecar.query.listed_runs import Chosen, views
from caboose_sidecar.query.media_files import item_of
from caboose_sidecar.query.visibility import Selection

KINDS = "text", *MEDIA
_ROOM = 1_200_000  # bytes
_MOST_STEPS = 32  # of one tag
_NO_SAMPLES = re.compile(f"alerts(/.*)?|{CONSOLE_TAG}|{MESSAGES_TAG}", re.DOTALL)


@dataclass
class Samples:
    """Of one tag of one run."""

    run: str
    kind: str
    tag: str
    rank: int
    steps: list[int]  # all that it has
    kept: dict[int, list[tuple[float, Any]]] = field(default_factory=dict)  # by step, the times and values

    def answer(self) -> dict[str, object]:
        rows = [(step, *each) for step in sorted(self.kept) for each in self.kept[step]]
        return dict(zip(("steps", "times", "values"), zip(*rows, strict=True), strict=True))


def gather(index: Index, chosen: Chosen) -> list[Samples]:
    """Each tag gets its last step before any gets a second, and the further ones halve the gaps."""
    found = []
    for view in views(index, chosen):
        for kind in KINDS:
            for tag in (tag for tag in view.tags(kind) if kind != "text" or not _NO_SAMPLES.fullmatch(tag)):
                rank = view.ranks_with(kind, tag)[0]
                places = view.series(kind, tag, rank, Selection()).text_places()
                found.append(Samples(view.name, kind, tag, rank, sorted({step for step, *_ in places})))
    room, growing = _ROOM, [each for each in found if each.steps]
    for turn in sorted(range(_MOST_STEPS), key=lambda turn: -(turn & -turn or _MOST_STEPS)):
        for view in views(index, {each.run: chosen[each.run] for each in growing}):
            for each in [each for each in growing if each.run == view.name]:
                step = each.steps[-1 - turn * len(each.steps) // _MOST_STEPS]
                if step in each.kept:
                    continue
                if (size := len(json.encode(values := _values(index, view, each, step)))) > room:
                    growing.remove(each)
                else:
                    each.kept[step], room = values, room - size
    return found


def _values(index: Index, view: RunView, of: Samples, step: int) -> list[tuple[float, Any]]:
    series, values = view.series(of.kind, of.tag, of.rank, Selection(step, step)), []
    for _, time, key in series.text_places():
        value = json.decode(series.text(key))
        if of.kind in MEDIA and MEDIA[of.kind].file_route:
            item = item_of(index, MEDIA[of.kind], of.run, of.tag, of.rank, step, value["id"])
            content = base64.b64encode(item.content).decode()
            value = {"url": f"data:{item.media_type};base64,{content}", **value["details"]}
        values.append((time, value))
    return values
