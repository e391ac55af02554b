"""Looks through the spool for this daemon's journals, and hands each to its directory's worker."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from functools import partial

from caboose._shared import ownership
from caboose_sidecar.awake_clock import awake
from caboose_sidecar.ingest import forks
from caboose_sidecar.ingest.adoption import directory_of
from caboose_sidecar.ingest.directory_worker import SILENT_SECONDS, DirectoryWorker
from caboose_sidecar.settings import DaemonSettings
from caboose_sidecar.spool.journals import Spool, SpooledJournal

_MISSED_HEARTBEAT_SECONDS = 1.5
_FEW = 32
_DIRECTORIES_AT_ONCE = 16
_HELD_UP_SECONDS = 1.0


class SpoolWatch:
    """For the server's thread."""

    def __init__(
        self,
        settings: DaemonSettings,
        worker_for: Callable[[str], DirectoryWorker],
        workers: Mapping[str, DirectoryWorker],
        heard_at: Mapping[str, float],
    ) -> None:
        self.spool = Spool(settings.spool)
        self.live: set[str] = set()  # the streams whose locks were held at the last look
        self.has_dead = False
        self.has_more = False  # some dead journals wait for their turn
        self._settings = settings
        self._worker_for = worker_for
        self._workers = workers
        self._heard_at = heard_at
        self._first_seen: dict[str, float] = {}

    def look(self) -> None:
        now, ours = awake.now(), self.spool.journals()
        # With many ranks, asking each lock every second is costly. One that has just spoken was alive.
        speaking = (
            {each for each, at in self._heard_at.items() if now - at < _MISSED_HEARTBEAT_SECONDS}
            if len(ours) > _FEW
            else set()
        )
        live = {each.info.id for each in ours} & speaking
        ours = [each for each in ours if each.info.id not in live and self._is_ours(each)]
        self._first_seen = {each.info.id: self._first_seen.get(each.info.id, now) for each in ours}
        self.has_dead = self.has_more = False
        adopting = {name for name, each in self._workers.items() if each.orphans}
        room = _DIRECTORIES_AT_ONCE - sum(self._is_getting_on(self._workers[name]) for name in adopting)
        for journal in ours:
            name = directory_of(journal)
            if name in self._workers and self._workers[name].lag > _HELD_UP_SECONDS:
                self.has_dead |= not journal.alive
                live |= {journal.info.id} if journal.alive else set()
            elif journal.alive:
                live.add(journal.info.id)
                self._hand_over_live(journal, at_once=False)
            elif name in adopting or room > 0:
                room -= name not in adopting
                adopting.add(name)
                self._hand_over_dead(journal)
            else:
                self.has_dead = self.has_more = True
        self.live = live

    def look_before(self, directories: Collection[str], newcomer: str = "") -> None:
        """These directories first get what other streams have left, or a sign that those live."""
        for journal in self._journals_of(directories):
            if journal.info.id == newcomer:
                continue
            if journal.alive:
                self._hand_over_live(journal, at_once=True)
            else:
                self._hand_over_dead(journal)

    def _journals_of(self, directories: Collection[str]) -> list[SpooledJournal]:
        journals = self.spool.journals() if directories else ()
        return [each for each in journals if directory_of(each) in directories and self._is_ours(each)]

    def _is_getting_on(self, worker: DirectoryWorker) -> bool:
        return worker.lag < _HELD_UP_SECONDS and not worker.is_failing

    def _hand_over_live(self, journal: SpooledJournal, at_once: bool) -> None:
        now, stream = awake.now(), journal.info.id
        if (heard_at := self._heard_at.get(stream)) is not None:
            is_due = at_once or now - heard_at > _MISSED_HEARTBEAT_SECONDS
        else:
            is_due = now - self._first_seen.get(stream, now) > SILENT_SECONDS
        if is_due:
            worker = self._worker_for(directory_of(journal))
            worker.post(partial(worker.note_alive, journal, at_once))

    def _hand_over_dead(self, journal: SpooledJournal) -> None:
        self.has_dead = True
        worker, info = self._worker_for(directory_of(journal)), journal.info
        if info.id in worker.undeletable or info.id in worker.orphans:
            return
        for earlier in self._journals_of(forks.parent_directories(info)):
            if earlier.info.opened < info.opened and not earlier.alive:
                self._hand_over_dead(earlier)
        worker.orphans[info.id] = journal
        worker.post()

    def _is_ours(self, journal: SpooledJournal) -> bool:
        settings = self._settings
        if not (journal.info.id in self._heard_at or journal.is_for(settings.logdir, settings.address)):
            return False
        try:
            ownership.check(str(journal.path))  # in a spool that all can write to
        except OSError as error:
            self.spool.refused = {
                **self.spool.refused,
                journal.path.name: f"a journal is left alone: {error}",
            }
            return False
        return True
