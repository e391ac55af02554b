"""A dead journal that is cut or has bytes changed: what is whole is kept, and the rest is reported."""

import contextlib
import itertools
import shutil

import pytest
from msgspec import json

from caboose._shared.protocol import StreamInfo
from caboose._shared.records import Hello, Level, Role, Text, checksummed, frame_of, template_of
from caboose._shared.spool import DROPPED, SEGMENT_HEADER, SEGMENT_MAGIC, Description
from caboose_sidecar.index.database import Index
from caboose_sidecar.ingest.adoption import adopt
from caboose_sidecar.ingest.intake import Intake
from caboose_sidecar.ingest.recorders.stream_notes import StreamNotes
from caboose_sidecar.query import catalog
from caboose_sidecar.query.states import Liveness
from caboose_sidecar.query.visibility import Selection
from caboose_sidecar.spool.journals import Spool
from support.lab import eventually

ID = "0123456789abcdef"
SEGMENT_BYTES = 4096
A_SEGMENT = 4  # records
STEPS = range(3 * A_SEGMENT)


def frame(step):
    """Every fourth is a text, and the first segment ends in a checksum that ends in a zero."""
    if step % A_SEGMENT == 1:
        return frame_of(Text("t", str(step), time=1, step=step, flags=Level.BATCH))
    head, pack = template_of(["x"])
    frames = (checksummed(head + pack(Level.BATCH, time, step, step)) for time in itertools.count(1))
    return next(each for each in frames if (each[-1] == 0) == (step == A_SEGMENT - 1))


class Journal:
    """Three segments and a spare. Each use is a run of its own in one log directory."""

    def __init__(self, root):
        self.spool, self.logdir = root / "spool", root / "runs"
        self.path = self.spool / ID
        self.index = Index(str(self.logdir), str(root / "cache"))
        self.files = {"lock": b"", "dropped": DROPPED.pack(5, *[0] * 63), "3.segment": bytes(SEGMENT_BYTES)}
        self.places = {}  # by step: the segment, and where the frame starts and ends in it
        self._runs = (f"r{number}" for number in itertools.count())
        base, hello = 0, frame_of(Hello("host", 1, 1, time=1))
        for number in range(3):
            data = SEGMENT_HEADER.pack(SEGMENT_MAGIC, base) + (b"" if number else hello)
            for step in STEPS[number * A_SEGMENT :][:A_SEGMENT]:
                self.places[step] = f"{number}.segment", len(data), len(data := data + frame(step))
            base += len(data) - SEGMENT_HEADER.size
            self.files[f"{number}.segment"] = data.ljust(SEGMENT_BYTES, b"\0")

    def write(self, changes=None, run=None):
        self.run = run or next(self._runs)
        info = StreamInfo(ID, self.run, 0, 1, Role.TRAINER, 1, "elsewhere")
        description = json.encode(Description(1, info, bytes(self.logdir), None))
        shutil.rmtree(self.spool, ignore_errors=True)
        self.path.mkdir(mode=0o700, parents=True)
        for name, data in {**self.files, "stream.json": description, **(changes or {})}.items():
            if data is not None:
                (self.path / name).write_bytes(data)

    def deliver(self, changes=None, run=None):
        """The steps that are stored, and what is reported beside the owner's own count."""
        self.write(changes, run)
        (journal,) = Spool(str(self.spool)).journals()
        with contextlib.closing(Intake(str(self.logdir))) as intake:
            list(adopt(StreamNotes(intake), journal))
        assert not self.path.exists()
        with catalog.RunView(self.index, self.run) as view:
            scalars = view.series("scalars", "x", 0, Selection())
            texts = view.series("text", "t", 0, Selection())
            points = [(step, value) for block in scalars.points() for step, _, value in block.tolist()]
            points += [(step, int(json.decode(texts.text(key)))) for step, _, key in texts.text_places()]
            dropped = view.report(Liveness()).dropped
        assert all(step == value for step, value in points)
        self.own_count = dropped.pop("unsupported_value", None)
        return sorted(step for step, _ in points), dropped

    def flipped(self, name, place, bits=0xFF):
        data = bytearray(self.files[name])
        data[place] ^= bits
        return {name: bytes(data)}

    def steps_without(self, name, start, end):
        return [s for s, (file, a, b) in self.places.items() if file != name or b <= start or end <= a]


@pytest.fixture
def journal(lab, no_fsync):
    journal = Journal(lab.root)
    with contextlib.closing(journal.index.connect()):  # or SQLite syncs at each query's end
        yield journal


def test_an_undamaged_journal_reports_nothing(journal):
    assert (journal.deliver(), journal.own_count) == ((list(STEPS), {}), 5)


@pytest.mark.parametrize("rest", ["gone", "zeros"])
@pytest.mark.parametrize("last_step", [7, 11], ids=["middle segment", "last segment"])
def test_a_journal_cut_at_any_byte_keeps_what_is_whole(journal, last_step, rest):
    name, _, end = journal.places[last_step]
    starts = [journal.places[step][1] for step in range(last_step - 2, last_step + 1)]
    for cut in range(starts[0], end):
        kept = journal.files[name][:cut].ljust(SEGMENT_BYTES if rest == "zeros" else 0, b"\0")
        steps, dropped = journal.deliver({name: kept})
        assert steps == journal.steps_without(name, cut, end), cut
        if cut not in starts:
            assert dropped and dropped.keys() <= {"missing_bytes", "damaged_bytes", "torn_bytes"}, cut
        else:  # a cut between two frames at the very end leaves a journal like any other
            assert bool(dropped) == (last_step == 7), cut


@pytest.mark.parametrize("step", [3, 5, 6, 7, 11])
def test_a_changed_byte_in_a_frame_costs_only_that_frame_and_is_reported(journal, step):
    name, start, end = journal.places[step]
    for place in range(start, end):
        steps, dropped = journal.deliver(journal.flipped(name, place, 0xFF if place % 2 else 0x01))
        assert steps == journal.steps_without(name, start, end), place
        assert end - start - 4 <= sum(dropped.values()) <= end - start, place


@pytest.mark.parametrize("name", ["0.segment", "1.segment", "2.segment"])
def test_a_changed_byte_in_a_segments_header_costs_nothing_and_is_reported(journal, name):
    for place, bits in itertools.product(range(SEGMENT_HEADER.size), (0x01, 0x80, 0xFF)):
        result = journal.deliver(journal.flipped(name, place, bits))
        assert result == (list(STEPS), {"damaged_files": 1}), (place, bits)


@pytest.mark.parametrize("name", ["1.segment", "2.segment"])
def test_a_segment_whose_header_is_wiped_is_put_in_its_place(journal, name):
    wiped = bytes(SEGMENT_HEADER.size) + journal.files[name][SEGMENT_HEADER.size :]
    assert journal.deliver({name: wiped}) == (list(STEPS), {"damaged_files": 1})


def test_a_changed_header_repeats_nothing_that_was_delivered_before(journal):
    for place in range(8, SEGMENT_HEADER.size):
        journal.deliver()
        steps, dropped = journal.deliver(
            {"0.segment": None, **journal.flipped("2.segment", place)}, journal.run
        )
        assert (steps, dropped) == (list(STEPS), {"damaged_files": 1}), place


def test_a_missing_segment_is_counted_and_its_neighbours_are_kept(journal):
    missing = journal.places[7][2] - SEGMENT_HEADER.size
    assert journal.deliver({"1.segment": None}) == ([0, 1, 2, 3, 8, 9, 10, 11], {"missing_bytes": missing})


@pytest.mark.parametrize("name", ["1.segment", "2.segment", "3.segment"])
def test_a_changed_byte_after_the_frames_costs_nothing(journal, name):
    assert journal.deliver(journal.flipped(name, 3000))[0] == list(STEPS)


@pytest.mark.parametrize("counters", [None, b"", b"\5" + bytes(20), b"\5" + bytes(14) + b"\xff" + bytes(496)])
def test_damaged_drop_counts_cost_no_record_and_are_reported(journal, counters):
    assert journal.deliver({"dropped": counters}) == (list(STEPS), {"damaged_files": 1})
    assert journal.own_count == (5 if counters else None)


def test_a_count_in_a_place_that_this_daemon_does_not_know_is_kept(journal):
    assert journal.deliver(journal.flipped("dropped", 8 * 60, 7)) == (list(STEPS), {"damaged_files": 1})


def test_a_journal_with_a_damaged_description_is_named_and_left_alone(journal):
    journal.write()
    whole = journal.files["stream.json"] = (journal.path / "stream.json").read_bytes()
    cuts = [{"stream.json": each} for each in (None, *(whole[:cut] for cut in range(len(whole))))]
    flips = [journal.flipped("stream.json", place) for place in range(len(whole))]
    for change in [*cuts, *flips, journal.flipped("stream.json", whole.index(ID.encode()), 1)]:
        journal.write(change)
        spool = Spool(str(journal.spool))
        assert spool.journals() == [] and str(journal.path) in spool.refused[ID], change


@pytest.mark.parametrize("by", ["daemon", "sync to a daemon"])
def test_the_damage_reaches_the_api_and_raises_alerts(lab, journal, by):
    name, start, end = journal.places[11]
    if by == "sync to a daemon":
        journal.spool, journal.path = lab.root / "far", lab.root / "far" / ID
    journal.write({**journal.flipped("1.segment", 0), **journal.flipped(name, start + 12)})
    daemon = lab.serve()
    if by == "sync to a daemon":
        lab.cli("sync", "--spool", journal.spool)
    eventually(lambda: not journal.path.exists())

    dropped = {"damaged_files": 1, "damaged_bytes": end - start, "unsupported_value": 5}
    assert daemon.run(journal.run)["dropped"] == dropped
    assert [step for step, _ in daemon.scalars(journal.run, "x")] == [0, 2, 3, 4, 6, 7, 8, 10]
    said = " ".join(alert["message"] for alert in daemon.get("/api/v1/alerts")["alerts"])
    assert all(reason in said for reason in dropped)


def test_a_gap_in_a_live_stream_leaves_its_resume_step(journal):
    hello = frame_of(Hello("host", 1, 1, resume_step=5, time=1))
    with contextlib.closing(Intake(str(journal.logdir))) as intake:
        for attempt, ranges in enumerate([{0: frame(6)}, {0: hello, 1000: frame(8)}], start=1):
            stream = intake.stream(
                StreamInfo(f"{attempt:016x}", "r", 0, attempt, Role.TRAINER, 1, "elsewhere")
            )
            for offset, data in ranges.items():
                intake.take(stream, offset, data, floor=offset)
    with catalog.RunView(journal.index, "r") as view:
        assert view.report(Liveness()).dropped == {"missing_bytes": 1000 - len(hello)}
        assert [block["step"].tolist() for block in view.series("scalars", "x", 0, Selection()).points()] == [
            [8]
        ]
