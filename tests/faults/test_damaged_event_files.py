"""An event file that is cut or has bytes changed: what is whole is kept, and the rest is reported."""

import contextlib
import shutil

import pytest
from msgspec import json

from caboose._shared.protocol import StreamInfo
from caboose._shared.records import Level, Role, Text, checksummed, frame_of, template_of
from caboose_sidecar.index.database import Index
from caboose_sidecar.ingest.intake import Intake
from caboose_sidecar.query import catalog
from caboose_sidecar.query.states import Liveness
from caboose_sidecar.query.visibility import Selection

STREAM = StreamInfo("0123456789abcdef", "r", 0, 1, Role.TRAINER, 1, "elsewhere")
STEPS = [0, 1, 2, 3]


def frame(step):
    if step == 2:
        return frame_of(Text("t", "2", time=1, step=step, flags=Level.BATCH))
    head, pack = template_of(["x"])
    return checksummed(head + pack(Level.BATCH, 1, step, step))


class Run:
    def __init__(self, root):
        self.logdir = root / "runs"
        self.index = Index(str(self.logdir), str(root / "cache"))
        self.ends = []  # of each record in the file
        with contextlib.closing(Intake(str(self.logdir))) as intake:
            stream = intake.stream(STREAM)
            for step in STEPS:
                intake.take(stream, intake.cursor(stream), frame(step), floor=0)
                (self.file,) = (self.logdir / "r").iterdir()
                self.ends.append(self.file.stat().st_size)
        self.whole = self.file.read_bytes()

    def replace(self, data):
        shutil.rmtree(self.file.parent)
        assert catalog.file_problems(self.index) == []  # which makes the index forget it
        self.file.parent.mkdir()
        self.file.write_bytes(data)

    def deliver_again(self, confirmed=0):
        """As a sender does to a new daemon. It no longer holds the records that were confirmed."""
        floor = len(b"".join(map(frame, STEPS[:confirmed])))
        with contextlib.closing(Intake(str(self.logdir))) as intake:
            intake.take(intake.stream(STREAM), floor, b"".join(map(frame, [*STEPS[confirmed:], 4])), floor)

    def steps(self):
        with catalog.RunView(self.index, "r") as view:
            scalars, texts = (
                view.series(*each, 0, Selection()) for each in (("scalars", "x"), ("text", "t"))
            )
            points = [(step, value) for block in scalars.points() for step, _, value in block.tolist()]
            points += [(step, int(json.decode(texts.text(key)))) for step, _, key in texts.text_places()]
            self.dropped = view.report(Liveness()).dropped
        assert all(step == value for step, value in points)
        return sorted(step for step, _ in points)

    def is_reported(self):
        return any(" r " in problem for problem in catalog.file_problems(self.index))


@pytest.fixture
def run(tmp_path, no_fsync):
    run = Run(tmp_path)
    with contextlib.closing(run.index.connect()):  # or SQLite syncs at each query's end
        yield run


def test_a_file_cut_at_any_byte_keeps_what_is_whole_and_the_sender_makes_good_the_rest(run):
    for cut in range(run.ends[1], run.ends[3]):
        run.replace(run.whole[:cut])
        assert run.steps() == [step for step in STEPS if run.ends[step] <= cut], cut
        run.deliver_again()
        assert (run.steps(), run.dropped) == ([*STEPS, 4], {}), cut
        assert run.is_reported() == (cut not in run.ends), cut


@pytest.mark.parametrize("kept", [0, 5, 30])
def test_a_cut_into_what_was_confirmed_is_counted(run, kept):
    run.replace(run.whole[: run.ends[2] + kept])
    run.deliver_again(confirmed=4)
    assert (run.steps(), run.dropped) == ([0, 1, 2, 4], {"missing_bytes": len(frame(3))})


@pytest.mark.parametrize("step", [1, 2, 3])
def test_a_changed_byte_costs_only_its_record_and_is_reported(run, step):
    for place in range(run.ends[step - 1], run.ends[step]):
        data = bytearray(run.whole)
        data[place] ^= 0xFF if place % 2 else 0x01
        run.replace(data)
        assert run.steps() == [each for each in STEPS if each != step], place
        assert run.is_reported(), place
        run.deliver_again()  # which goes on after the last whole record
        assert run.steps() == [each for each in [*STEPS, 4] if each != step or step == 3], place
