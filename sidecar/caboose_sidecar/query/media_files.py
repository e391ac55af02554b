"""Finds a picture or a sound in its event file."""

from __future__ import annotations

from functools import partial
from typing import Any

from msgspec import json

from caboose_sidecar.events.media.kind import Item, MediaKind
from caboose_sidecar.index.database import Index
from caboose_sidecar.index.media import IndexedFile, read_item
from caboose_sidecar.logdir import layout
from caboose_sidecar.query.catalog import NotFound, RunView
from caboose_sidecar.query.visibility import Selection


def item_of(index: Index, kind: MediaKind[Any], run: str, tag: str, rank: int, step: int, id: str) -> Item:
    with RunView(index, run) as view:
        view.find_ranks(kind.name, tag, rank)
        series = view.series(kind.name, tag, rank, Selection(start=step, end=step, hidden_too=True))
        files = [json.decode(series.text(key), type=IndexedFile) for *_, key in series.text_places()]
        directory = view.directories[rank]
    for file in (each for each in files if each.id == id):
        read = partial(read_item, kind, layout.path_of(index.logdir, directory), file)
        if item := index.patience.one(directory, read, index.patient_seconds):
            return item
    raise NotFound(str(kind.file_route), id, [], f" at step {step} of {tag!r}")
