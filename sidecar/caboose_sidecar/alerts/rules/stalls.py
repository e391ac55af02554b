"""Whether a run has stood still for much longer than it usually does."""

from __future__ import annotations

import time

from caboose_sidecar.alerts.episodes import STALLED, Condition, EpisodeBook
from caboose_sidecar.alerts.progress_clock import has_stalled
from caboose_sidecar.alerts.rule import LiveRun
from caboose_sidecar.awake_clock import awake
from caboose_sidecar.durations import spoken

_ANSWER_SECONDS = 2.0


class Stall:
    """It judges a run's ranks together: while rank 0 evaluates, the others rightly wait."""

    def __init__(self) -> None:
        self._asked_at: float | None = None
        self._excused_until = 0.0
        self._stalled_ranks: set[int] = set()

    def check(self, run: LiveRun, episodes: EpisodeBook) -> None:
        self._end_if_one_has_moved(run)
        asked_at, self._asked_at = self._asked_at, None
        moves = [
            each.progress_clock.moved_at for each in run.ranks if each.progress_clock.moved_at is not None
        ]
        moving = [each for each in run.ranks if each.progress_clock.moved_at is not None]
        unmarked = [each for each in moving if STALLED not in each.episodes.open]
        if not unmarked or all(each.is_resting for each in run.ranks):
            return
        if any(each.is_held_up for each in run.ranks) or not any(each.is_heard for each in run.ranks):
            return
        now = awake.now()
        quiet, limit = now - max(moves), run.stall_after or max(each.progress_clock.limit for each in moving)
        if not has_stalled(quiet, limit, any(each.progress_clock.is_moving for each in run.ranks)):
            return
        # A sender answers only after all its records, so an answer also shows that none is on its way.
        if asked_at is None:
            if not self._moves_elsewhere(run, limit):
                run.ask_for_stacks()
                self._asked_at = now
        elif all(each.stacks for each in run.ranks) or now - asked_at >= _ANSWER_SECONDS:
            longest_pause = max(each.progress_clock.longest_pause for each in moving)
            unmarked[0].episodes.begin(_condition(run, quiet, longest_pause), unmarked[0].step)
            for each in moving:
                each.episodes.mark(STALLED)
                self._stalled_ranks.add(each.rank)
        else:
            self._asked_at = asked_at

    def _end_if_one_has_moved(self, run: LiveRun) -> None:
        """A rank's own progress ends its episode, and that ends those of the others."""
        if any(each.rank in self._stalled_ranks and STALLED not in each.episodes.open for each in run.ranks):
            for each in run.ranks:
                each.episodes.end(STALLED)
        self._stalled_ranks = {each.rank for each in run.ranks if STALLED in each.episodes.open}

    def _moves_elsewhere(self, run: LiveRun, limit: float) -> bool:
        if awake.now() >= self._excused_until:
            if (moved_at := run.last_move_elsewhere()) is None:
                return True
            self._excused_until = awake.now() + limit - max(time.time() - moved_at, 0)
        # The ranks on other hosts were suspended too, and have had no time to move since.
        return awake.now() < max(self._excused_until, awake.woke_at + _ANSWER_SECONDS)


def _condition(run: LiveRun, quiet: float, longest_pause: float) -> Condition:
    lines = [
        f"{run.name} is alive, but has made no progress for {spoken(quiet)}; its longest pause so far was "
        f"{spoken(longest_pause)}. Look for a rank whose step or stack differs from the others'."
    ]
    for each in run.ranks:
        last = "no step yet" if each.step is None else f"last step {each.step}"
        lines.append(f"\nRank {each.rank} (pid {each.pid}{each.place}), {last}:")
        lines.append(
            each.stacks
            or "The interpreter does not answer: it is frozen, or a native call holds the GIL. "
            f"`py-spy dump --pid {each.pid}`{each.place} can still read its stack."
        )
    return Condition(STALLED, "", "\n".join(lines))
