"""Delivers the journals of dead processes straight to a log directory that has no daemon."""

from __future__ import annotations

import contextlib
from functools import partial

from caboose._shared import ownership
from caboose_sidecar.discovery import daemon_info
from caboose_sidecar.index.database import Index
from caboose_sidecar.ingest import arrivals
from caboose_sidecar.ingest.adoption import adopt, directory_of
from caboose_sidecar.ingest.intake import Intake
from caboose_sidecar.ingest.questions import answer_to
from caboose_sidecar.ingest.recorders.stream_notes import StreamNotes
from caboose_sidecar.spool.journals import SpooledJournal


class DirectDelivery:
    """It remembers what it has read of a directory, for the next journal."""

    def __init__(self, index: Index) -> None:
        self._index, self._intake = index, Intake(index.logdir, index)

    def deliver(self, journal: SpooledJournal) -> None:
        """Raises `daemon_info.Taken` if there is a daemon, or OSError."""
        ownership.check(str(journal.path))
        intake, history = self._intake, partial(arrivals.history, journal.info.run)
        with daemon_info.sole_writer(intake.logdir, take_over=False), contextlib.closing(intake):
            for _ in adopt(StreamNotes(intake), journal):
                pass
            undecided = intake.directories[directory_of(journal)].undecided
            if undecided and (found := answer_to(history, self._index)):
                arrivals.settle(intake, list(undecided), found)
            undecided.clear()
