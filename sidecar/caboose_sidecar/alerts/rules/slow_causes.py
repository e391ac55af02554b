"""The causes of slowness that show in one rank's profiles. To add one, write its function and list it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from caboose._shared.profile import Activity
from caboose_sidecar.alerts.evidence import shares
from caboose_sidecar.alerts.evidence.launch import RankEvidence
from caboose_sidecar.alerts.evidence.shares import Measure, Period, in_activities
from caboose_sidecar.alerts.finding import at_line, listed, sentences
from caboose_sidecar.durations import spoken
from caboose_sidecar.readings import Reading

_SHORT_EPOCH_SECONDS = 10
# With less they mostly wait, as for storage, and more of them need no core.
_LEAST_CORES_OF_BUSY_WORKERS = 0.5
# A period begins with one of its occasions, so with fewer than these its share would be too high.
_REPEATED: dict[Activity, tuple[int, str, str]] = {
    "checkpoint": (4, "saving checkpoints", "Save less often, in the background, or to a faster disk."),
    "evaluation": (4, "evaluating", "Evaluate less often, or on less data."),
    "compiling": (
        5,
        "compiling",
        "Pad to a few shapes, or use dynamic=True. TORCH_LOGS=recompiles says more.",
    ),
}


class Account(NamedTuple):
    message: str
    evidence: dict[str, Any]
    advice: str


class SlowCause(NamedTuple):
    kind: str
    words: str
    least_share: float
    measure: Measure
    account: Callable[[RankEvidence, Period], Account | None]  # None if other evidence is against it


def _idle_cores(rank: RankEvidence, period: Period) -> int | None:
    cores, busy = period.profiles[-1].cores, rank.mean(Reading.CPU_BUSY, period.start)
    if cores is None or busy is None:
        return None
    quota, used = (rank.mean(each, period.start) for each in (Reading.CGROUP_CPU_LIMIT, Reading.CGROUP_CPU))
    return max(round(min(cores * (1 - busy / 100), quota - (used or 0) / 100 if quota else cores)), 0)


def _input(rank: RankEvidence, period: Period) -> Account | None:
    profiles, seconds = period.profiles, shares.seconds_of(period.profiles)
    workers, starts = max(each.workers for each in profiles), sum(each.processes or 0 for each in profiles)
    # Workers fill their queue while a GPU is busy, so a wait for them is never hidden behind its work.
    if not rank.is_held_up(period, trusts_stacks=workers > 0):
        return None
    line, idle = shares.main_line_of("data", profiles), _idle_cores(rank, period)
    loads = [each.worker_cores for each in profiles if each.worker_cores is not None]
    load, gpu = sum(loads) / len(loads) if loads else None, rank.gpu_percent(period.start)
    figure = load is not None and f"Its busiest worker is at {load:.0%} CPU"
    if starts > max(workers, 1) * max(seconds / _SHORT_EPOCH_SECONDS, 1):
        figure = f"It has started {starts:,} workers anew in {spoken(seconds)}"
        advice = "Keep the workers from one epoch to the next, with the DataLoader's persistent_workers=True."
    elif load is None:
        advice = "Load in the background, as with a DataLoader's num_workers, or prepare the data beforehand."
    elif idle == 0 and load * workers >= _LEAST_CORES_OF_BUSY_WORKERS:
        advice = "Ask for more cores, or do less for each sample."
    else:
        advice = "Try more workers."
    unseen = rank.is_on_gpu and "Caboose cannot see how busy the GPU is"
    return Account(
        sentences(
            f"{rank.name} waits for data {period.share:.0%} of the time{at_line(line)}",
            figure,
            idle is not None and f"{idle} {'core is' if idle == 1 else 'cores are'} idle",
            unseen if gpu is None else f"The GPU is {gpu:.0f}% busy",
        ),
        {
            "line": line,
            "workers": workers,
            "worker_starts": starts,
            "worker_cores": load and round(load, 2),
            "idle_cores": idle,
            "gpu_percent": gpu,
        },
        advice,
    )


def _repeated(activity: Activity, rank: RankEvidence, period: Period) -> Account | None:
    profiles, seconds = period.profiles, shares.seconds_of(period.profiles)
    count = sum(each.occasions.get(activity, 0) for each in profiles)
    count += rank.evaluations.unnamed_count(period.start) if activity == "evaluation" else 0
    least_count, words, advice = _REPEATED[activity]
    if count < least_count:
        return None
    line = shares.main_line_of(activity, profiles)
    return Account(
        sentences(
            f"{rank.name} spends {period.share:.0%} of its time {words}{at_line(line)}",
            f"It has done so at least {count:,} times in {spoken(seconds)}",
        ),
        {"line": line, "count": count, "seconds": round(seconds, 1)},
        advice,
    )


def _collector(rank: RankEvidence, period: Period) -> Account | None:
    if not rank.is_held_up(period, trusts_stacks=True):
        return None
    line = shares.main_line(period.profiles, lambda place: place.collecting)
    message = (
        f"{rank.name} spends {period.share:.0%} of its time in Python's garbage collector{at_line(line)}."
    )
    return Account(
        message,
        {"line": line},
        "Call gc.freeze() once the data and the model are loaded, and call gc.collect() seldom.",
    )


def _cores(rank: RankEvidence, period: Period) -> Account | None:
    if not rank.is_held_up(period, trusts_stacks=True):
        return None
    cores, host = period.profiles[-1].cores, rank.mean(Reading.CPU_BUSY, period.start)
    throttled = rank.mean(Reading.CGROUP_CPU_THROTTLED, period.start)
    figures = [f"It may use {cores} core{'' if cores == 1 else 's'}"]
    figures += [] if host is None else [f"the host's CPU is {host:.0f}% busy"]
    figures += [f"its CPU quota runs out in {throttled:.0f}% of the periods"] if throttled else []
    line = shares.main_line(period.profiles)
    return Account(
        sentences(
            f"{rank.name} is ready to run, and has no core, {period.share:.0%} of the time", listed(figures)
        ),
        {"line": line, "cores": cores, "host_cpu_percent": host, "throttled_percent": throttled},
        "Ask for more cores, stop other work on them, or use fewer threads (OMP_NUM_THREADS) and workers.",
    )


def slow_causes(rank: RankEvidence) -> list[SlowCause]:
    saving, evaluating, compiling = (partial(_repeated, each) for each in _REPEATED)
    return [
        SlowCause("input_bound", "data loading", 0.3, in_activities("data"), _input),
        SlowCause("checkpoint_bound", "checkpoints", 0.25, in_activities("checkpoint"), saving),
        SlowCause("eval_bound", "evaluation", 0.5, rank.evaluations.seconds, evaluating),
        SlowCause("recompiling", "recompiling", 0.2, in_activities("compiling"), compiling),
        SlowCause("garbage_collection", "garbage collection", 0.2, shares.collecting, _collector),
        SlowCause("cpu_contention", "a lack of cores", 0.3, shares.waiting_for_a_core, _cores),
    ]
