import os

import numpy as np
import pytest

from caboose import Level
from caboose_sidecar.events import other_events
from caboose_sidecar.events.event_metadata import Origin
from caboose_sidecar.events.scalar_events import Rows, Template
from caboose_sidecar.index.database import Index
from caboose_sidecar.query import catalog
from caboose_sidecar.query.visibility import Selection

FIRST_ATTEMPT = Origin(stream=1, opened=1, flags=0)


class Store:
    """A log directory with one run, `r`, whose files a test writes byte by byte, and its index."""

    def __init__(self, root):
        self.directory = root / "runs" / "r"
        self.index = Index(str(root / "runs"), str(root / "cache"))

    def events(self, points, origin=FIRST_ATTEMPT, flags=Level.BATCH):
        """Of the tag `x`, from (step, time, value) triples."""
        steps, times, values = zip(*points, strict=True)
        rows = Rows(np.array(times, float), np.array(steps, np.int64), np.array(values, float)[:, None])
        offsets = np.arange(len(steps)) + 1
        return Template(["x"]).encode(rows, offsets, np.full(len(steps), flags, np.uint8), origin).tobytes()

    def counting(self, steps):
        return self.events([(step, step, step) for step in steps])

    def record(self, record, origin=FIRST_ATTEMPT):
        return other_events.encode(record, origin, 0)

    def append(self, data, file=1):
        os.makedirs(self.directory, exist_ok=True)
        with open(path := self.directory / f"events.out.tfevents.{file}", "ab") as events:
            events.write(data)
        return path

    def view(self):
        return catalog.RunView(self.index, "r")

    def points(self, **selection):
        with self.view() as view:
            blocks = view.series("scalars", "x", 0, Selection(**selection)).points()
            return [point for block in blocks for point in block.tolist()]

    def steps(self):
        return [step for step, _, _ in self.points()]

    def problems(self):
        return catalog.file_problems(self.index)


@pytest.fixture(scope="session")
def new_store(tmp_path_factory):
    """For property tests, whose every example needs its own."""
    return lambda: Store(tmp_path_factory.mktemp("store"))


@pytest.fixture
def store(new_store):
    return new_store()
