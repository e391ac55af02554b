"""What a launch was, where its user has not said. It is the one guess about attempts.

A run's *main curves* are those that it began with, and its training loss. A launch starts the run over if it
logs them again from their beginning, or if it changes a setting and its own curves begin as early. Otherwise
it continues the run if it trains, and only adds results if it does not.
"""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from caboose_sidecar.index.tracks import Track
from caboose_sidecar.tag_roles import is_training_loss, of_evaluation


class Verdict(enum.Enum):
    STARTS_OVER = enum.auto()
    CONTINUES = enum.auto()
    NOT_YET = enum.auto()  # an attempt that has not trained, so the run keeps its config
    APART = enum.auto()  # the same, and its few points are of other settings, so they do not show
    ADDS = enum.auto()  # no attempt, but an evaluation or the like


@dataclass
class RunSoFar:
    """The attempts whose points show."""

    config: Mapping[str, Any] = field(default_factory=dict)
    has_results: bool = False
    tags: set[str] = field(default_factory=set)
    under_way: set[str] = field(default_factory=set)  # the tags that were logged beyond step 0
    has_training: bool = False  # a curve that is no evaluation's
    first_curves: dict[str, Track] = field(default_factory=dict)  # begun before any had its second point
    losses: dict[str, Track] = field(default_factory=dict)

    def take(self, tracks: Mapping[str, Track]) -> None:
        self.tags.update(tracks)
        self.under_way.update(tag for tag, each in tracks.items() if each.is_curve or each.first_step)
        self.has_training |= any(each.is_curve and not of_evaluation(tag) for tag, each in tracks.items())
        curves = {tag: each for tag, each in tracks.items() if each.is_curve and not each.restarts}
        if curves and not self.first_curves:
            end = min(each.second_time or 0 for each in curves.values())
            self.first_curves = {tag: each for tag, each in curves.items() if each.first_time <= end}
            self.losses = {tag: each for tag, each in curves.items() if is_training_loss(tag)}


@dataclass(frozen=True)
class LaunchFacts:
    config: Mapping[str, Any]
    tracks: Mapping[str, Track]  # by tag
    has_logged: bool
    reports_progress: bool
    from_start: bool  # its framework began to train with no step done
    is_writer: bool  # scripts open a SummaryWriter to add one result, and with torch's that hides nothing
    overlaps: bool  # it began while the attempt before it lived
    has_finished: bool


def changes_settings(config: Mapping[str, Any], run: RunSoFar) -> bool:
    return bool(config) and config != run.config


def guess(launch: LaunchFacts, run: RunSoFar) -> Verdict:
    is_changed = changes_settings(launch.config, run)
    is_same_script = bool(launch.config) and not is_changed
    contradicts = any(run.config.get(key, value) != value for key, value in launch.config.items())
    curves = {tag for tag, each in launch.tracks.items() if each.is_curve}
    only_evaluates = run.has_training and bool(launch.tracks) and all(map(of_evaluation, launch.tracks))
    may_train = not only_evaluates and (bool(curves) or not launch.is_writer)

    if launch.overlaps:
        retrains = bool(curves & {*run.first_curves, *run.losses}) and bool(launch.config or not run.config)
        is_rival = retrains or (contradicts and (bool(curves) or not launch.has_finished))
        if launch.is_writer or not (may_train and is_rival):
            return Verdict.ADDS
    if may_train and _begins_again(launch, run, is_changed, contradicts):
        return Verdict.STARTS_OVER
    if launch.reports_progress or (may_train and (curves or not run.under_way.isdisjoint(launch.tracks))):
        return Verdict.CONTINUES
    if launch.has_finished and (
        launch.is_writer or (run.has_results and launch.has_logged and not is_same_script)
    ):
        return Verdict.ADDS
    is_apart = run.has_results and is_changed and (contradicts or not only_evaluates)
    return Verdict.APART if is_apart else Verdict.NOT_YET


def _begins_again(launch: LaunchFacts, run: RunSoFar, is_changed: bool, contradicts: bool) -> bool:
    repeats = not run.tags.isdisjoint(launch.tracks)
    if launch.from_start and repeats:
        return True
    if not run.first_curves:
        return (is_changed and repeats) or (contradicts and run.has_results and launch.has_logged)
    main = run.first_curves | run.losses
    # The counter gives any lone value step 0, so that is no sign of a beginning.
    again = {
        tag: each
        for tag, each in launch.tracks.items()
        if tag in main and (each.is_curve or not each.is_counted)
    }
    if not again:  # it may have renamed them
        curves = [each for each in launch.tracks.values() if each.is_curve]
        first = next(iter(run.losses or run.first_curves))
        return contradicts and bool(curves) and _begins_like(min(curves, key=_began), main[first])
    if not all(_begins_like(each, main[tag]) for tag, each in again.items()):
        return False
    # What came before the loss may be a warm-up that a resume repeats, or a phase that it leaves out.
    if run.losses and run.losses.keys().isdisjoint(run.first_curves) and not contradicts:
        return bool(again.keys() & run.losses and again.keys() & run.first_curves)
    # One point is enough only if it has logged them all: a resume may log one at step 0 before its loop.
    return again.keys() >= run.first_curves.keys() or any(each.is_curve for each in again.values())


def _began(track: Track) -> float:
    return track.first_time


def _begins_like(new: Track, old: Track) -> bool:
    assert old.second_step is not None
    if new.first_step < old.second_step:
        return True
    # It may log less often than before. Then it has begun within one of its own intervals, which vary
    # where the step is a count of tokens.
    interval = None if new.second_step is None else new.second_step - new.first_step
    return (
        interval is not None
        and interval != old.second_step - old.first_step
        and new.first_step < 1.5 * interval
    )
