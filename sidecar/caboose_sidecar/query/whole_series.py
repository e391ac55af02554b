"""Every point of a run's series, a part at a time, for `caboose export` and `Reader`."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from caboose_sidecar.index.series_ids import Kind
from caboose_sidecar.query.catalog import RunView
from caboose_sidecar.query.visibility import Selection

_TEXTS_A_PART = 16


class Part(NamedTuple):
    run: str
    rank: int
    tag: str
    steps: NDArray[Any]
    times: NDArray[Any]
    values: Any  # an array of scalars, or a list with each text's JSON
    attempts: Sequence[int | None]  # empty, unless the hidden points are wanted too


def parts_of(view: RunView, kind: Kind, tags: Iterable[str], hidden_too: bool) -> Iterator[Part]:
    for tag in tags:
        for rank in view.ranks_with(kind, tag):
            series = view.series(kind, tag, rank, Selection(hidden_too=hidden_too))
            numbers = series.attempts() if hidden_too else itertools.repeat([])
            for block, attempts in zip(series.points(), numbers, strict=False):
                yield Part(view.name, rank, tag, block["step"], block["time"], block["value"], attempts)
            places = series.text_places()
            while some := list(itertools.islice(places, _TEXTS_A_PART)):
                steps, times, keys = zip(*some, strict=True)
                texts = list(map(series.text, keys))
                attempts = list(map(series.attempt_of_text, keys)) if hidden_too else []
                yield Part(view.name, rank, tag, np.array(steps), np.array(times), texts, attempts)
