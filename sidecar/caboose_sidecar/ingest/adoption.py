"""Delivers a journal that a dead process left in the spool."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from caboose_sidecar.ingest.recorders.stream_notes import StreamNotes
from caboose_sidecar.ingest.streams import ReceivedStream
from caboose_sidecar.logdir.layout import rank_directory
from caboose_sidecar.spool.journals import SpooledJournal


def directory_of(journal: SpooledJournal) -> str:
    return rank_directory(journal.info.run, journal.info.rank)


def adopt(
    notes: StreamNotes,
    journal: SpooledJournal,
    before_end: Callable[[ReceivedStream], None] = lambda stream: None,
) -> Iterator[None]:
    """Drain, write `killed`, fsync, delete. It pauses after each segment, and is safe to begin again."""
    intake = notes.intake
    stream = intake.stream(journal.info)
    stream.is_live = False
    for offset, data in journal.ranges():
        notes.observe(stream, intake.take(stream, offset, data, floor=offset))
        yield
    notes.drops(stream, journal.dropped())
    notes.killed(stream)
    before_end(stream)
    intake.sync(stream.directory)
    journal.delete()
    intake.release(stream, retired=True)
