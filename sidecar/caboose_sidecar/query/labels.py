"""A run's labels: for each key, the latest word of any of its trainers or of `caboose label`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from caboose_sidecar.index.database import Index
from caboose_sidecar.logdir import label_file
from caboose_sidecar.logdir.label_file import Given
from caboose_sidecar.query.attempts.history import History
from caboose_sidecar.query.attempts.openings import start_of
from caboose_sidecar.query.matching import flattened


def given_to(index: Index, directories: Iterable[str]) -> dict[str, list[Given]]:
    """By the directory of each run that answers soon."""
    found = index.patience.each(directories, partial(label_file.read, index.logdir), index.hurried_seconds)
    return {run: given for run, given in found.items() if not isinstance(given, OSError)}


def labels_of(history: History, given: Sequence[Given]) -> dict[str, Any]:
    words: list[tuple[float, dict[str, Any]]] = []
    end = math.inf  # for `NAME@N`, the start of the next attempt
    for rank, streams in history.known.items():
        for key, stream in streams.items():
            if key in history.streams[rank]:
                words += [
                    (at + stream.order_offset, {name: word}) for name, (at, word) in stream.labels.items()
                ]
            else:
                end = min(end, start_of(stream) / 1e9)
    words += [(each.time, each.labels) for each in given if each.time < end]
    latest = dict(pair for _, said in sorted(words, key=lambda word: word[0]) for pair in flattened(said))
    return {name: value for name, value in latest.items() if value is not None}
