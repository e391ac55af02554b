"""What a rule is, and the three views that it can watch: a stream, a run's ranks, or the host."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeVar

from caboose_sidecar.alerts.episodes import EpisodeBook
from caboose_sidecar.alerts.evidence.launch import Evidence
from caboose_sidecar.alerts.finding import Finding, RuledOut
from caboose_sidecar.alerts.progress_clock import ProgressClock
from caboose_sidecar.alerts.step_timer import StepTimer
from caboose_sidecar.events.scalar_events import ScalarTable
from caboose_sidecar.hardware.history import LastMinute
from caboose_sidecar.hardware.report import HardwareReport

View = TypeVar("View", contravariant=True)


class Watcher(Protocol[View]):
    """Each stream, run or host has an instance of its own, so it may remember what it has seen."""

    def check(self, view: View, episodes: EpisodeBook) -> None:
        """Begin and end episodes. The book raises one alert for each, and outlasts the daemon."""


class Death(NamedTuple):
    state: str  # `failed` or `killed`
    reason: str | None
    last_minute: LastMinute


@dataclass
class StreamUpdate:
    """What has just become known of one stream."""

    whose: str
    step: int | None
    scalars: Sequence[ScalarTable] = ()
    extremes: Sequence[ScalarTable] = ()  # of histograms: each is finite only if all of their numbers are
    dropped: Mapping[str, int] = field(default_factory=dict)  # by reason
    death: Death | None = None


@dataclass
class LiveRank:
    rank: int
    pid: int
    place: str  # where the pid is valid, if not beside the daemon
    step: int | None
    progress_clock: ProgressClock
    step_timer: StepTimer
    episodes: EpisodeBook
    readings: Callable[[], Mapping[str, float]]
    stacks: str | None  # None until it has answered
    is_heard: bool
    is_resting: bool  # its training is over
    is_held_up: bool  # its records cannot be written, so they are not seen either


@dataclass
class LiveRun:
    """The ranks that this daemon hears from, the lowest first. The episodes are that rank's."""

    name: str
    ranks: list[LiveRank]
    sample: int  # counts the hardware's samples
    stall_after: float | None
    ask_for_stacks: Callable[[], None]
    # The Unix time at which a rank on another host last moved. After None, the next check has it.
    last_move_elsewhere: Callable[[], float | None]


@dataclass
class HostSample:
    report: HardwareReport
    number: int
    logdir: str
    spool: str

    def value(self, tag: str) -> float | None:
        return found.value if (found := self.report.readings.get(tag)) else None


Finder = Callable[[Evidence], Iterable[Finding | RuledOut]]


class Rule(NamedTuple):
    """A watcher raises an alert as a fault appears. `find` tells of it from the event files, when asked."""

    on_stream: Callable[[], Watcher[StreamUpdate]] | None = None
    on_run: Callable[[], Watcher[LiveRun]] | None = None
    on_host: Callable[[], Watcher[HostSample]] | None = None
    find: Finder = lambda evidence: ()


def as_raised(kind: str) -> Finder:
    """For a rule whose alert says all that there is to say."""

    def find(evidence: Evidence) -> Iterator[Finding]:
        for alert in (each for each in evidence.alerts if each.kind == kind):
            yield Finding(kind, alert.rank, alert.step, alert.message, {"line": None}, "")

    return find
