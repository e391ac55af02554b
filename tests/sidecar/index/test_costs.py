"""What indexing and adoption read and write grows with what was logged, and old indexes go."""

import contextlib
import os
import shutil

import numpy as np
import psutil
import pytest

from caboose import Level
from caboose._shared import records
from caboose._shared.protocol import StreamInfo
from caboose._shared.records import Role
from caboose_sidecar.events.event_metadata import Origin
from caboose_sidecar.events.scalar_events import Rows, Template
from caboose_sidecar.index.database import Index
from caboose_sidecar.ingest.intake import Intake
from caboose_sidecar.query.overview import Overviews
from caboose_sidecar.query.states import Liveness
from caboose_sidecar.query.visibility import Selection
from support.lab import eventually

pytestmark = pytest.mark.extended


def test_thousands_of_tags_a_step_are_indexed_without_rewriting_them(store):
    template, logged = Template([f"layers/{number}/norm" for number in range(2000)]), 0
    with contextlib.closing(store.index.connect()):  # as in a daemon, the write-ahead log stays
        for first in range(0, 300, 5):
            steps = np.arange(first, first + 5)
            rows = Rows(steps + 1.0, steps, steps[:, None] + np.arange(2000.0))
            events = template.encode(
                rows, steps + 1, np.full(5, Level.BATCH, "u1"), Origin(1, 1, 0)
            ).tobytes()
            store.append(events)
            logged += len(events)
            if not first:
                before = psutil.Process().io_counters().write_chars
            store.view().close()
    assert psutil.Process().io_counters().write_chars - before - logged < 5 * logged
    with store.view() as view:
        series = view.series("scalars", "layers/1234/norm", 0, Selection())
        assert [point[2] for block in series.points() for point in block.tolist()] == list(range(1234, 1534))
        assert series.summary() == (1533, 299, 1234, 0, 1533, 299)


def test_many_journals_of_one_large_run_read_it_only_twice(store):
    size = store.append(store.counting(range(100_000)), file="1.caboose").stat().st_size
    before = psutil.Process().io_counters().read_chars
    with contextlib.closing(Intake(os.path.dirname(store.directory))) as intake:
        for number in range(2, 42):
            stream = intake.stream(StreamInfo(f"{number:016x}", "r", 0, 1, Role.WORKER, 1, "elsewhere"))
            intake.take(stream, 0, records.frame_of(records.Text("t", "x", time=1.0, step=number)), 0)
            intake.release(stream, retired=True)
    assert psutil.Process().io_counters().read_chars - before < 4 * size
    with store.view() as view:
        assert len(list(view.series("text", "t", 0, Selection()).text_places())) == 40


def test_between_looks_at_a_large_directory_only_what_is_written_is_read(store, monkeypatch):
    events = store.counting([1])
    for number in range(250):
        store.directory = store.directory.with_name(str(number))
        store.append(events)
    overviews = Overviews(store.index)
    eventually(lambda: overviews.overview({}, Liveness()).indexing is None)
    monkeypatch.setattr(store.index, "listing", pytest.fail)
    monkeypatch.setattr(overviews._last, "holds_until", float("inf"))
    store.directory = store.directory.with_name("new")
    store.append(store.counting([2]))
    runs = overviews.overview({"new": float("inf")}, Liveness()).runs
    assert (len(runs), runs[0].name, runs[0].step) == (10, "new", 2)


def test_the_first_look_at_many_new_runs_reads_only_some_and_says_so(store):
    overviews, events = Overviews(store.index), store.counting([1])
    store.index.opened_at = 0  # so that they all pass for live
    for number in range(200):
        store.directory = store.directory.with_name(str(number))
        store.append(events)
        for file in store.directory.iterdir():
            file.rename(f"{file}.caboose")
    first, second = (overviews.overview({}, Liveness()).indexing for _ in range(2))
    assert 0 < first.done_bytes < first.total_bytes and second is None


def test_the_index_of_a_vanished_directory_is_removed_and_the_others_stay(lab):
    for name in ("gone", "kept"):
        (lab.root / name).mkdir()
        Index(str(lab.root / name), str(lab.root / "cache")).connect().close()
    files = set((lab.root / "cache").iterdir())
    shutil.rmtree(lab.root / "gone")
    lab.serve()
    eventually(lambda: len(files & set((lab.root / "cache").iterdir())) == len(files) / 2)
    assert any(path.read_text().endswith("kept") for path in (lab.root / "cache").glob("*.logdir"))
