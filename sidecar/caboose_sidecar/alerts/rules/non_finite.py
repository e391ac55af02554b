"""NaNs and infinities. The tags that go wrong together make one alert, and a loss is never left out."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from caboose._shared.numbers import json_number
from caboose_sidecar.alerts.episodes import SILENT, Condition, EpisodeBook
from caboose_sidecar.alerts.rule import StreamUpdate
from caboose_sidecar.tag_roles import is_training_loss

KIND = "non_finite"
_FINITE_TO_CLEAR = 100  # points in a row; with fewer, a tag that flickers is one episode
_MOST_ALERTS = 10  # open at once, apart from the training loss's
_MOST_NAMED = 10
_MOST_SAVED = 100
_OTHER, _SOME_LOSS, _TRAINING_LOSS = range(3)


class _Start(NamedTuple):
    time: float
    step: int
    tag: str
    value: float


def _importance(tag: str) -> int:
    if is_training_loss(tag):
        return _TRAINING_LOSS
    return _SOME_LOSS if "loss" in tag.lower() else _OTHER


def _family(tag: str) -> tuple[int, str]:
    """Such as the metrics of all classes, or the norms of all layers. Two losses differ by more."""
    importance = _importance(tag)
    stem = (tag.rpartition("/")[0] or tag.partition("_")[0]) if importance == _OTHER else tag
    return importance, re.sub(r"[0-9]+", "", stem)


class NonFinite:
    def __init__(self) -> None:
        self._finite_since: dict[str, int] = {}  # for each tag that has gone wrong, its finite points since
        self._last_alert: tuple[int, int] | None = None  # its step and importance

    def check(self, update: StreamUpdate, episodes: EpisodeBook) -> None:
        for episode in episodes.open:  # an earlier daemon's, or a worker's
            kind, _, tag = episode.removeprefix(SILENT).partition(" ")
            if kind == KIND:
                self._finite_since.setdefault(tag, 0)
        wrong = set(self._finite_since)
        by_step: defaultdict[int, list[_Start]] = defaultdict(list)
        for start in sorted(self._starts(update), key=lambda each: each.time):
            by_step[start.step].append(start)
        for group in by_step.values():
            wrong -= {each.tag for each in group}  # one batch can hold an episode's end and the next's start
            self._tell(group, wrong, update.whose, episodes)
            wrong |= {each.tag for each in group}
        for tag in [tag for tag, count in self._finite_since.items() if count >= _FINITE_TO_CLEAR]:
            del self._finite_since[tag]
            _end(tag, episodes)

    def _starts(self, update: StreamUpdate) -> Iterator[_Start]:
        logged = (*update.scalars, *update.extremes)
        tables = (each for each in logged if self._finite_since or not np.isfinite(each.rows.values).all())
        for tags, rows in (part for table in tables for part in table.by_tags()):
            finite = np.isfinite(rows.values)
            columns = set() if finite.all() else set(np.flatnonzero(~finite.all(axis=0)).tolist())
            if self._finite_since:
                columns.update(column for column, tag in enumerate(tags) if tag in self._finite_since)
            for column in sorted(columns):
                for row in self._first_rows(tags[column], np.flatnonzero(~finite[:, column]), len(finite)):
                    value = float(rows.values[row, column])
                    yield _Start(float(rows.times[row]), int(rows.steps[row]), tags[column], value)

    def _first_rows(self, tag: str, bad_rows: NDArray[np.intp], rows: int) -> list[int]:
        before = self._finite_since.get(tag, _FINITE_TO_CLEAR)
        if not len(bad_rows):
            self._finite_since[tag] = before + rows
            return []
        self._finite_since[tag] = rows - 1 - int(bad_rows[-1])
        finite_before_each = np.diff(bad_rows, prepend=-1 - before) - 1
        return list(bad_rows[finite_before_each >= _FINITE_TO_CLEAR][:_MOST_ALERTS])

    def _tell(self, group: list[_Start], wrong: set[str], whose: str, episodes: EpisodeBook) -> None:
        for each in group:
            _end(each.tag, episodes)
        group = sorted(group, key=lambda each: -_importance(each.tag))
        # A component of the loss comes before the total, because it explains it.
        first = next((each for each in group if _importance(each.tag) == _SOME_LOSS), group[0])
        if self._is_news(group, wrong, episodes):
            self._last_alert = first.step, _importance(group[0].tag)
            episodes.begin(Condition(KIND, first.tag, _message(first, group, whose)), first.step)
        for each in itertools.islice(group, max(_MOST_SAVED - len(episodes.open), 1)):
            if f"{KIND} {each.tag}" not in episodes.open:
                episodes.mark(f"{SILENT}{KIND} {each.tag}")

    def _is_news(self, group: list[_Start], wrong: set[str], episodes: EpisodeBook) -> bool:
        """False where a tag that is already wrong explains these."""
        importance = _importance(group[0].tag)
        known = max(map(_importance, wrong), default=-1)
        if importance != known or importance == _TRAINING_LOSS:
            return importance > known
        if sum(each.startswith(KIND) for each in episodes.open) >= _MOST_ALERTS:
            return False
        if self._last_alert in ((group[0].step, importance), (group[0].step - 1, importance)):
            return False
        return not {_family(each.tag) for each in group} <= set(map(_family, wrong))


def _end(tag: str, episodes: EpisodeBook) -> None:
    episodes.end(f"{KIND} {tag}")
    episodes.end(f"{SILENT}{KIND} {tag}")


def _message(first: _Start, group: list[_Start], whose: str) -> str:
    others = [each.tag for each in group if each is not first]
    more = f" and {len(others) - _MOST_NAMED} more" if len(others) > _MOST_NAMED else ""
    also = f" So did {', '.join(others[:_MOST_NAMED])}{more}." if others else ""
    return (
        f"{first.tag} became {json_number(first.value)} at step {first.step} in {whose}.{also} "
        "If it stays so, resume from an earlier checkpoint; check that batch and the learning rate."
    )
