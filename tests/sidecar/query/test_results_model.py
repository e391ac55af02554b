"""Random launches of one run, with ranks, counted steps, renamed tags, overlaps and forks.

Each value is the number of the launch that logged it, so the promise can be asserted of every summary.
"""

import contextlib
import itertools
import os
import time
from dataclasses import dataclass, field

from hypothesis import given, settings
from hypothesis import strategies as st

from caboose._shared import records
from caboose._shared.protocol import StreamInfo
from caboose_sidecar.ingest.intake import Intake
from caboose_sidecar.query import listed_runs
from caboose_sidecar.query.catalog import RunView
from caboose_sidecar.query.states import Liveness
from caboose_sidecar.query.visibility import Selection

OF_PARENT, FORK_STEP, LENGTH = 0, 2, 3
RESUMES = ("resume_step", "resume=True")
KINDS = ("rerun", "silent resume", *RESUMES, "resume=False", "false start", "fork")


@dataclass
class Launch:
    kind: str
    lr: int
    has_extra_key: bool
    is_counted: bool
    loss: str
    ranks: int
    overlaps: bool
    end: str
    number: int = OF_PARENT
    points: list = field(default_factory=list)  # tags and steps

    @property
    def config(self):
        return {"lr": self.lr} | ({"ema": True} if self.has_extra_key else {})


LAUNCHES = st.builds(
    Launch,
    st.sampled_from(KINDS),
    st.integers(0, 2),
    st.booleans(),
    st.booleans(),
    st.sampled_from(["loss", "train/loss"]),
    st.integers(1, 3),
    st.booleans(),
    st.sampled_from(["finished", "failed"]),
)


def plan(launch, last_step):
    """Gives it its points, and returns what its hello says."""
    first = {"fork": FORK_STEP + 1}.get(launch.kind, last_step + 1 if "resume" in launch.kind else 0)
    first = 0 if launch.kind == "resume=False" else first
    launch.is_counted &= launch.kind != "silent resume"  # the counter would begin at 0
    launch.points = [("parameters", 0)]
    if launch.kind == "false start":
        launch.end = "failed"
    else:
        launch.points += [(launch.loss, first + each) for each in range(LENGTH)]
        launch.points += [(f"score/{launch.number % 3}", first + LENGTH - 1)]
    return {
        "resume_step": {"resume_step": last_step},
        "resume=True": {"resume": True},
        "resume=False": {"resume": False},
        "fork": {"resume": False, "parent": records.Parent("parent", FORK_STEP)},
    }.get(launch.kind, {})


def deliver(store, name, launch, said, began, lives_for):
    flags = records.Level.BATCH | (records.COUNTED if launch.is_counted else 0)
    for rank in reversed(range(launch.ranks)):
        times = itertools.count(opened := began + (launch.ranks - rank) / 100, 0.01)
        hello = records.Hello("host", 1, launch.ranks, process=f"{launch.number}", **said, time=next(times))
        data = records.frame_of(hello) + records.frame_of(records.Config(launch.config, time=next(times)))
        for tag, step in launch.points:
            head, pack = records.template_of([tag])
            data += records.checksummed(head + pack(flags, next(times), step, launch.number))
        data += records.frame_of(records.Goodbye(launch.end, time=began + lives_for))
        info = StreamInfo(
            os.urandom(8).hex(),
            name,
            rank,
            int(opened * 1e9),
            role=records.Role.TRAINER,
            pid=1,
            pid_space="elsewhere",
            parent=said.get("parent"),
            forks_anew=True,
        )
        with contextlib.closing(Intake(store.index.logdir, store.index)) as intake:
            intake.take(intake.stream(info), 0, data, 0)


def points(view, tag, rank=0, **selection):
    blocks = view.series("scalars", tag, rank, Selection(**selection)).points()
    return [(step, value) for block in blocks for step, _, value in block.tolist()]


def check_the_promise(view, launches):
    run = listed_runs.listed(view, Liveness(), view.tags("scalars", hidden_too=True))
    for tag, summary in run.summary.items():
        for number in {int(summary.last), int(summary.min), int(summary.max)}:
            later = launches[number:]
            if number == OF_PARENT:
                assert run.parent, tag
            elif launches[number - 1].config != run.config:
                declared = any(each.kind in RESUMES for each in later)
                carried = any(each.kind != "false start" and tag in dict(each.points) for each in later)
                assert declared or carried, (tag, number)
    return run


@settings(max_examples=50)
@given(st.lists(LAUNCHES, min_size=1, max_size=5))
def test_no_summary_holds_a_value_of_other_settings(new_store, launches):
    store, began, last_step = new_store(), time.time() - 1000, LENGTH
    parent = Launch("rerun", 9, False, False, "loss", 3, False, "finished")
    deliver(store, "parent", parent, plan(parent, 0), began, 1)
    for number, (launch, following) in enumerate(itertools.zip_longest(launches, launches[1:]), 1):
        launch.number = number
        said = plan(launch, last_step)
        last_step = last_step if launch.kind == "false start" else launch.points[-1][1]
        if following:
            # Only another setting tells a launch beside a live one from a process that adds to it.
            trains = "false start" not in (launch.kind, following.kind)
            following.overlaps &= trains and following.lr != launch.lr
        deliver(store, "r", launch, said, began + 10 * number, 15 if following and following.overlaps else 5)

    for number, launch in enumerate(launches, 1):
        with RunView(store.index, f"r@{number}" if number < len(launches) else "r") as view:
            run = check_the_promise(view, launches[:number])
            assert (run.attempts, run.state) == (number, launch.end)
            own = [(step, number) for tag, step in launch.points if tag == launch.loss]
            for rank in range(launch.ranks):
                assert points(view, launch.loss, rank, attempt=number) == own
            if launch.kind == "false start":
                continue
            assert (run.config, run.summary[launch.loss].last) == (launch.config, number)
            assert bool(run.parent) or launch.kind != "fork"
            if launch.kind in ("rerun", "resume=False", "fork"):
                inherits = (launch.kind, launch.loss) == ("fork", "loss")
                before = [(step, OF_PARENT) for step in range(FORK_STEP + 1)] if inherits else []
                assert points(view, launch.loss) == before + own
