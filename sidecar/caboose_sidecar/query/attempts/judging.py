"""Judges one launch against the attempts before it. What it has said comes first, then the guess."""

from __future__ import annotations

from dataclasses import dataclass

from caboose._shared.records import Parent
from caboose_sidecar.index.tracks import Track
from caboose_sidecar.query.attempts.guess import LaunchFacts, RunSoFar, Verdict, guess
from caboose_sidecar.query.attempts.launches import Launch


@dataclass(eq=False)
class Attempt:
    """A launch that has done more than add results. They count from 1."""

    number: int
    launch: Launch
    verdict: Verdict
    is_declared: bool  # by the arguments of `init`
    overlaps: bool = False
    parent: Parent | None = None  # whose points it has inherited
    resumed_at: int | None = None  # the step that it named, or else the one that its points follow
    kept_step: int | None = None  # the last that it leaves of the attempts before

    @property
    def starts_over(self) -> bool:
        return self.verdict is Verdict.STARTS_OVER

    @property
    def is_guess(self) -> bool:
        return not (self.is_declared or (self.starts_over and self.launch.from_start))

    @property
    def has_trained(self) -> bool:
        return self.verdict not in (Verdict.NOT_YET, Verdict.APART)


def judge(
    number: int,
    launch: Launch,
    own: dict[str, Track],
    run: RunSoFar,
    last: Attempt | None,
    parent: Parent | None,
) -> Attempt:
    """`own` has the launch's tracks by tag, and `parent` is the run's so far."""
    hellos, everyone = launch.hellos, launch.all_openings
    attempt = Attempt(number, launch, Verdict.CONTINUES, is_declared=True)
    asked = next((each.parent for each in hellos if each.parent), None)
    starts_over = any(each.resume is False for each in hellos)
    if any(each.inherited for each in everyone) and (starts_over or asked != parent):
        attempt.parent, starts_over = asked, True
    if starts_over or last is None:
        attempt.verdict = Verdict.STARTS_OVER if last else Verdict.CONTINUES
    elif launch.says_resume or (asked and asked == parent):
        attempt.verdict = (
            Verdict.CONTINUES if any(each.is_under_way for each in everyone) else Verdict.NOT_YET
        )
    else:
        attempt.is_declared, attempt.overlaps = False, _overlaps(launch, last.launch)
        attempt.verdict = guess(_facts(launch, own, attempt.overlaps), run)

    said = next((each.resume_step for each in hellos if each.resume_step is not None), None)
    if said is not None and not attempt.starts_over:
        attempt.resumed_at = attempt.kept_step = said
    elif last and attempt.verdict is Verdict.CONTINUES:
        # A warm-up or a one-off may come again from step 0, so the loss tells best.
        main = run.losses or run.first_curves
        if tags := [tag for tag in main if tag in own] or [tag for tag in own if own[tag].is_curve]:
            tag = min(tags, key=lambda each: own[each].first_time)
            attempt.kept_step = (first := own[tag].first_step) - 1
            attempt.resumed_at = first - _lead(main[tag], first) if tag in main else first
    return attempt


def _lead(curve: Track, first: int) -> int:
    """A loop that logged step 1 first logs 101 first after a checkpoint at 100, and one from 0 logs 100."""
    assert curve.second_step is not None
    if first % 10 == 1:  # it may also have saved after logging a round step
        return 1
    return max(0, min(curve.first_step, curve.second_step - curve.first_step, first))


def _overlaps(launch: Launch, last: Launch) -> bool:
    if any(each.says_how_it_begins for each in launch.all_openings):
        return False
    before = last.ranks
    return any(
        rank in before and before[rank].alive_at(each[0].start) for rank, each in launch.openings.items()
    )


def _facts(launch: Launch, own: dict[str, Track], overlaps: bool) -> LaunchFacts:
    everyone, streams = launch.all_openings, launch.streams
    ends = (each.latest.goodbye for each in everyone)
    return LaunchFacts(
        config=launch.config,
        tracks=own,
        has_logged=launch.has_logged,
        reports_progress=any(each.position.of_progress is not None for each in streams),
        from_start=launch.from_start,
        is_writer=all(each.is_writer for each in everyone),
        overlaps=overlaps,
        has_finished=all(end and end.state == "finished" for end in ends),
    )
