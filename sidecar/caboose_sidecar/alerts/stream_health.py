"""All that the rules know of one stream. An `Episodes` note saves what must outlast the daemon."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from caboose._shared.profile import Profile
from caboose._shared.protocol import StreamInfo
from caboose._shared.records import Goodbye, Progress
from caboose_sidecar.alerts.episodes import ENDED, STALLED, EpisodeBook
from caboose_sidecar.alerts.progress_clock import ProgressClock
from caboose_sidecar.alerts.rule import Death, StreamUpdate
from caboose_sidecar.alerts.step_timer import Pause, StepTimer
from caboose_sidecar.alerts.table import STREAM_RULES
from caboose_sidecar.events.notes import Episodes
from caboose_sidecar.events.scalar_events import ScalarTable
from caboose_sidecar.hardware.history import LastMinute
from caboose_sidecar.index.stream_summary import Position


class Ending(NamedTuple):
    """What a stream leaves to one that reopens its attempt, as logging after `close` does."""

    step: int | None = None
    told: frozenset[str] = frozenset()  # the states that have had their post-mortem


class StreamHealth:
    def __init__(self, info: StreamInfo, saved: Episodes | None = None, step: int | None = None) -> None:
        self.whose = f"{info.run} (rank {info.rank})" if info.rank else info.run
        self.book = EpisodeBook(saved.open if saved else ())
        self.progress_clock = ProgressClock(step, saved.longest_pause if saved else 0.0)
        self.step_timer = StepTimer()
        self.position = Position(counted=step)  # which any step that comes replaces
        self._rules = [make() for make in STREAM_RULES]

    @property
    def ended(self) -> bool:
        return ENDED in self.book.open

    def _apply_rules(self, update: StreamUpdate) -> None:
        for rule in self._rules:
            rule.check(update, self.book)

    def observe(
        self,
        scalars: Sequence[ScalarTable],
        progress: Sequence[Progress],
        extremes: Sequence[ScalarTable] = (),
        own: bool = True,
    ) -> None:
        self._apply_rules(StreamUpdate(self.whose, self.position.step, scalars, extremes))
        if not own and self.progress_clock.moved_at is None:
            return  # a loader's workers log before a first step that may take long to compile
        if self.progress_clock.observe([each.rows for each in scalars], progress):
            self.book.end(STALLED)

    def observe_stacks(self, profile: Profile) -> None:
        self.step_timer.pauses.append(Pause.of(profile))
        self.progress_clock.observe_stacks(profile)

    def take_over(self, other: StreamHealth) -> None:
        """Take what another process raised before the daemon had heard from the trainer."""
        for episode in other.book.open - {ENDED}:
            self.book.mark(episode)
            other.book.end(episode)

    def carry_on(self, trainer: StreamHealth) -> None:
        """Records that arrive after their trainer's end must not raise its alerts again."""
        for episode in trainer.book.open - {ENDED, STALLED}:
            self.book.mark(episode)

    def dropped(self, counts: Mapping[str, int]) -> None:
        if counts:
            self._apply_rules(StreamUpdate(self.whose, self.position.step, dropped=counts))

    def end(self, goodbye: Goodbye | None, evidence: LastMinute, earlier: Ending) -> Ending:
        """With no goodbye, it was killed."""
        state, reason = (goodbye.state, goodbye.reason) if goodbye else ("killed", None)
        step = earlier.step if self.position.step is None else self.position.step
        if state in ("failed", "killed") and state not in earlier.told:
            self._apply_rules(StreamUpdate(self.whose, step, death=Death(state, reason, evidence)))
        self.book.end(STALLED)
        self.book.mark(ENDED)
        return Ending(step, earlier.told | {state})
