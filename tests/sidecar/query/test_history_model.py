"""Random weeks of one run, through the real intake and index, against a plain model of what must show."""

import contextlib
import itertools
import os
import time
from dataclasses import dataclass, field
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from caboose._shared import records
from caboose._shared.protocol import StreamInfo
from caboose_sidecar.ingest.intake import Intake
from caboose_sidecar.ingest.recorders.stream_notes import StreamNotes
from caboose_sidecar.logdir.writer import EventWriter
from caboose_sidecar.query.states import Liveness
from caboose_sidecar.query.visibility import Selection

LAUNCHES = st.fixed_dictionaries(
    {
        "kind": st.sampled_from(["rerun", "resume", "silent resume", "attach", "early failure"]),
        "length": st.integers(2, 6),
        "back": st.integers(0, 2),  # how far the checkpoint lies behind the last step
        "end": st.sampled_from(["finished", "failed", "killed"]),
        "clock": st.sampled_from([0, 0, -3, 3, -3600, 3600]),
        "late": st.booleans(),
    }
)


@dataclass
class Model:
    loss: dict = field(default_factory=dict)  # by step, the number of the launch that logged it
    results: dict = field(default_factory=dict)  # by tag, its step
    own_points: list = field(default_factory=list)  # of each attempt
    config: int | None = None
    state: str = "unknown"

    def launch(self, number, kind, length, back, end):
        """Returns its `resume_step`, and the tag and step of each point."""
        last = max(self.loss, default=0)
        if kind == "attach":
            self.results[f"added/{number}"] = 1
            return None, [(f"added/{number}", 1)]
        self.state = "failed" if kind == "early failure" else end
        if kind == "early failure":
            self.own_points.append([])
            self.config = self.config if self.loss else number
            return None, []
        start = 0 if kind == "rerun" or not self.loss else max(last - back, 2)
        resume_step = start if kind == "resume" and start else None
        if self.loss and not start:
            self.loss, self.results = {}, {}
        elif resume_step:
            self.results = {tag: step for tag, step in self.results.items() if step <= start}
        steps = range(start + 1, start + 1 + length)
        self.loss = {step: by for step, by in self.loss.items() if step <= start} | dict.fromkeys(
            steps, number
        )
        self.results[f"result/{number}"] = steps[-1]
        self.own_points.append(list(steps))
        self.config = number
        return resume_step, [*(("loss", step) for step in steps), (f"result/{number}", steps[-1])]


def journal(number, began, resume_step, points, end):
    times = itertools.count(began + 0.01, 0.01)
    frames = [records.Hello("host", number, 1, resume_step, str(number), time=next(times))]
    frames += [records.Config({"number": number}, time=next(times))] if end else []
    data = b"".join(map(records.frame_of, frames))
    for tag, step in points:
        head, pack = records.template_of([tag])
        data += records.checksummed(head + pack(records.Level.BATCH, next(times), step, number))
    return data + (
        b"" if end == "killed" else records.frame_of(records.Goodbye(end or "finished", time=next(times)))
    )


def deliver(logdir, info, data, now, clock, is_live):
    """By a daemon on the trainer's host. The file system's clock is the true one."""
    with (
        mock.patch.object(time, "time", lambda: now + clock),
        mock.patch.object(EventWriter, "clock_offset", lambda self: (-clock, -clock)),
        contextlib.closing(Intake(logdir)) as intake,
    ):
        stream, notes = intake.stream(info), StreamNotes(intake)
        stream.is_live = is_live
        notes.observe(stream, intake.take(stream, 0, data, 0))
        notes.killed(stream)


@settings(max_examples=60)
@given(st.lists(LAUNCHES, min_size=1, max_size=7))
def test_the_api_shows_what_the_model_does(new_store, launches):
    store, model, late = new_store(), Model(), []
    logdir, now = os.path.dirname(store.directory), time.time() - 100
    for number, each in enumerate(launches, 1):
        is_attached, now = each["kind"] == "attach", now + 1.01
        resume_step, points = model.launch(number, each["kind"], each["length"], each["back"], each["end"])
        began = now + each["clock"]
        info = StreamInfo(
            f"{number:016x}",
            "r",
            0,
            int(began * 1e9),
            records.Role.ATTACHED if is_attached else records.Role.TRAINER,
            number,
            "elsewhere",
        )
        data = journal(number, began, resume_step, points, None if is_attached else model.state)
        if each["late"]:
            late.append((info, data, each["clock"]))
        else:
            deliver(logdir, info, data, now + 0.5, each["clock"], is_live=True)
    for info, data, clock in reversed(late):
        deliver(logdir, info, data, now := now + 1, clock, is_live=False)

    with store.view() as view:

        def points(tag, **selection):
            blocks = view.series("scalars", tag, 0, Selection(**selection)).points()
            return [(step, value) for block in blocks for step, _, value in block.tolist()]

        report = view.report(Liveness())
        assert (report.state, report.attempts) == (model.state, len(model.own_points))
        assert report.config.get("number") == model.config
        assert points("loss") == sorted(model.loss.items())
        results = {tag: points(tag) for tag in view.tags("scalars", hidden_too=True) if tag != "loss"}
        assert {tag: found[0][0] for tag, found in results.items() if found} == model.results
        for attempt, steps in enumerate(model.own_points, 1):
            assert [step for step, _ in points("loss", attempt=attempt)] == steps
