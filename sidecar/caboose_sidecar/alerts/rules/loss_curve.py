"""A training loss that leaps up, or that loses what it had gained and stays there.

A rise is measured against the curve's own noise and against what training has gained, so neither its unit nor
its sign matters.
"""

from __future__ import annotations

import math
import re
from collections import deque
from collections.abc import Iterator, Sequence
from operator import itemgetter
from statistics import median
from typing import NamedTuple

import numpy as np

from caboose._shared.records import NORMS_PREFIX
from caboose_sidecar.alerts.episodes import Condition, EpisodeBook
from caboose_sidecar.alerts.rule import StreamUpdate
from caboose_sidecar.tag_roles import is_loss, is_training_loss, of_evaluation

SPIKE, DIVERGED = "loss_spike", "diverged"
_SETTLED = "settled"  # no alert: it ends the other two
WINDOW, LEVEL_POINTS = 128, 16
_SPIKE_POINTS, _DIVERGED_POINTS = 3, 50  # in a row
_MOST_LOSSES, _MOST_SHAPES = 4, 4096
_SETTING = re.compile(r"loss.?(scale|weight|coef)", re.IGNORECASE)
# The losses of adversarial and reinforcement learning wander when they are healthy.
_WANDERS = re.compile(
    r"reward(?!s/)|policy|critic(?!al)|(?<![a-z])actor|discrim|adversar|episod"
    r"|(^|[/_])(gan|adv|disc|gen|[dg])[/_]loss|loss[/_](gan|adv|disc|gen|[dg])($|[/_])",
    re.IGNORECASE,
)

Point = tuple[int, float]


class Change(NamedTuple):
    seen_at: int
    kind: str
    began_at: int = 0
    words: str = ""


def rises(values: Sequence[float]) -> list[float]:
    """Over four points, the smallest first. Unlike a spread, they make nothing of a steep fall."""
    return sorted([0.0, *(after - before for before, after in zip(values, values[4:], strict=False))])


class LossCurve:
    """Its limits are renewed after a count of points, so the result does not depend on how they arrive."""

    def __init__(self, wanders: bool = False) -> None:
        self._wanders = wanders
        self._points: deque[Point] = deque(maxlen=WINDOW)
        self._count, self._review_at, self._wrong_at = 0, LEVEL_POINTS, 0
        self._first = self._first_rise = self._level = self._best = math.inf
        self._scale = self._margin = math.inf  # what training has gained, and the least height of a leap
        self._usual = self._lone_limit = self._lost_limit = self._leap_limit = math.inf
        self._last_usual: Point = (0, math.nan)  # the last point that was about as low as the best level
        self._leap: tuple[Point, Point] | None = None  # its ends, for as long as the loss stays up
        self._since_leap = self.points_up = 0  # points in a row; the second at the height of a divergence

    def feed(self, steps: list[int], values: list[float]) -> Iterator[Change]:
        start = 0
        while start < len(values):
            part = slice(start, start := start + self._review_at - self._count)
            points = list(zip(steps[part], values[part], strict=True))
            is_calm = max(values[part]) <= min(self._level + self._margin, self._lost_limit)
            if is_calm and not (self._leap or self.points_up):
                usual = (each for each in reversed(points) if each[1] <= self._usual)
                self._last_usual = next(usual, self._last_usual)
                self._points.extend(points)
                self._count += len(points)
            else:
                yield from filter(None, map(self._judge, points))
            if self._count == self._review_at:
                self._review_at += min(max(self._count // 16, 4), 512)
                self._review()
                if self._count - self._wrong_at > WINDOW:
                    yield Change(points[-1][0], _SETTLED)

    def _judge(self, point: Point) -> Change | None:
        step, value = point
        before = min(self._points[-2], self._points[-1], key=itemgetter(1))
        self._points.append(point)
        self._count += 1
        self._since_leap += 1
        if value <= self._usual:
            self._last_usual = point
        if self._leap and value <= self._leap_limit:
            self._leap = None
        if not self._leap and value > max(self._level, before[1]) + self._margin:
            self._leap, self._since_leap = (before, point), 1
            self._leap_limit = self._level + self._margin
        is_up = value > self._lost_limit or (self._leap and value > self._leap_limit + self._scale / 8)
        self.points_up = self.points_up + 1 if is_up else 0
        if self.points_up >= _DIVERGED_POINTS:
            self._wrong_at = self._count
        if self.points_up == _DIVERGED_POINTS:
            is_sudden = self._leap and self._since_leap >= _DIVERGED_POINTS
            low, high = self._leap if self._leap and is_sudden else (self._last_usual, self._last_usual)
            words = f"rose from {low[1]:.4g} at step {low[0]} to {value:.4g} at step {step}"
            return Change(step, DIVERGED, high[0], words)
        # A point or two that are soon back in range are hard batches, unless they are far out.
        if self._leap and (self._since_leap == _SPIKE_POINTS or value > self._lone_limit):
            self._wrong_at, (low, high) = self._count, self._leap
            return Change(step, SPIKE, high[0], f"leapt from {low[1]:.4g} to {high[1]:.4g} at step {high[0]}")
        return None

    def _review(self) -> None:
        values = [value for _, value in self._points]
        recent, steps_up = sorted(values[-LEVEL_POINTS:]), rises(values)
        self._level, spread = median(recent), recent[-4] - recent[3]
        hundredfold = 100 * (abs(self._level) + spread) or math.inf
        if self._count == LEVEL_POINTS:
            self._first, self._last_usual = median(values[:5]), min(self._points, key=itemgetter(1))
            self._first_rise = steps_up[-1]
        gain = self._first - self._level
        if self._level <= self._best:
            self._best, self._usual, has_fallen = self._level, self._level + spread, gain > 2 * spread
            self._scale = min(gain, hundredfold) if has_fallen else hundredfold / 100
            # Early on, a slight fall or one from zero is no sign that this loss is meant to stay down.
            stays_down = has_fallen and (self._count > 512 or gain / 5 < abs(self._first) < 5 * gain)
            lost = self._scale / 4 if stays_down else hundredfold
            if self._wanders:
                self._scale = lost = 100 * hundredfold
            self._lost_limit = self._best + max(3 * spread, lost)
        # The running mean of an epoch grows smooth, and is as noisy as at first when the next one begins.
        lost_noise = min(8 * (self._first_rise - steps_up[-1]), abs(self._level))
        self._margin = max(4 * steps_up[len(steps_up) * 19 // 20], self._scale / 8, lost_noise)
        self._lone_limit = self._level + max(20 * steps_up[-1], min(2 * gain, 100 * hundredfold))


class LossChanges:
    """It judges the training loss or, if no tag is named like one, the first few with `loss` in them."""

    def __init__(self) -> None:
        self._shapes: set[int] = set()
        self._curves: dict[str, LossCurve] = {}
        self._last_steps: dict[str, float] = {}
        self._wanders = False

    def _meet(self, tags: Sequence[str]) -> None:
        self._shapes.add(hash(tuple(tags)))
        tags = [tag for tag in tags if not (tag.startswith(NORMS_PREFIX) or of_evaluation(tag))]
        if not self._wanders and any(map(_WANDERS.search, tags)):
            self._wanders, self._last_steps = True, {}
        losses = [*self._curves, *(tag for tag in tags if is_loss(tag) and not _SETTING.search(tag))]
        judged = [*filter(is_training_loss, losses)][:1] or [*dict.fromkeys(losses)][:_MOST_LOSSES]
        self._curves = {tag: self._curves.get(tag) or LossCurve() for tag in judged}

    def check(self, update: StreamUpdate, episodes: EpisodeBook) -> None:
        for tags in (tags for table in update.scalars for tags in table.tag_sets):
            if len(self._shapes) < _MOST_SHAPES and hash(tuple(tags)) not in self._shapes:
                self._meet(tags)
        changes = [(change, tag) for tag in self._curves for change in self._changes(tag, update)]
        for change, tag in sorted(changes, key=lambda each: each[0].seen_at):
            told = [each for each in episodes.open if each.startswith((f"{SPIKE} ", f"{DIVERGED} "))]
            if change.kind == _SETTLED:
                for each in told:
                    if (subject := each.partition(" ")[2]) == tag or subject not in self._curves:
                        episodes.end(each)
            elif not any(each.startswith((change.kind, DIVERGED)) for each in told):
                message = f"{tag} {change.words} in {update.whose}. `caboose why` says what moved first."
                episodes.begin(Condition(change.kind, tag, message), change.began_at)

    def _changes(self, tag: str, update: StreamUpdate) -> Iterator[Change]:
        parts = [
            (rows.times[own], rows.steps[own], rows.values[own, tags.index(tag)])
            for tag_sets, rows, which in update.scalars
            for number, tags in enumerate(tag_sets)
            if tag in tags
            for own in [slice(None) if which is None else which == number]
        ]
        if not parts:
            return
        times, steps, values = map(np.concatenate, zip(*parts, strict=True))
        order = np.lexsort((steps, times)) if len(parts) > 1 else np.arange(len(steps))
        order = order[np.isfinite(values[order])]  # a NaN has its own rule
        steps, values = steps[order], values[order]
        # Steps that begin again may be another fold, whose loss begins again too.
        restarts = (np.flatnonzero(steps[1:] < steps[:-1]) + 1).tolist()
        for start, end in zip([0, *restarts], [*restarts, len(steps)], strict=True) if len(steps) else ():
            if steps[start] < self._last_steps.get(tag, math.inf):
                self._curves[tag] = LossCurve(self._wanders)
            self._last_steps[tag] = int(steps[end - 1])
            yield from self._curves[tag].feed(steps[start:end].tolist(), values[start:end].tolist())
