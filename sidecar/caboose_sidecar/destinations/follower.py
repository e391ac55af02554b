"""One destination's thread: it reads on from the cursors, sends, saves them, and backs off on errors.

All of the destination's code runs here, its import included. Other threads only add to the backlog and
read, so nothing that it does can hold them up. It walks the log directory once, at its start, and again
when runs have been moved. Otherwise it looks only where the daemon has written.
"""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Callable, Collection, Iterator

from caboose._shared.guard import say
from caboose._shared.text import to_text
from caboose_sidecar.destinations import kinds, refused_records, specs
from caboose_sidecar.destinations.cursors import Cursors
from caboose_sidecar.destinations.pending_directories import PendingDirectories
from caboose_sidecar.destinations.records import Record
from caboose_sidecar.destinations.refused_records import RefusedRecord
from caboose_sidecar.destinations.sink import Rejected, RetryLater, Setup, Sink
from caboose_sidecar.destinations.specs import Spec, Wrong
from caboose_sidecar.destinations.tail import Piece, Tail
from caboose_sidecar.logdir import layout, moves
from caboose_sidecar.logdir.listing import own_directories

_REST_SECONDS = 1.0
_SLICE_SECONDS = 1.0  # a slow destination saves its cursors, and turns to the next run, this often
_STUCK_SECONDS = 20.0
_ERROR_CHARACTERS = 600


class Follower(threading.Thread):
    def __init__(self, spec: Spec, logdir: str, is_live: Callable[[str], bool]) -> None:
        super().__init__(name="destination", daemon=True)
        self.spec = spec
        self.loaded = threading.Event()  # whether it is `wrong` is known, for now
        self.wrong = spec.problem is not None
        self.last_error = spec.problem
        self.last_error_time = time.time() if spec.problem else None
        self.sent = 0
        self.skipped = 0
        self._logdir = logdir
        self._is_live = is_live
        self._host_directory = layout.host_directory()
        self._cursors = Cursors(logdir, spec.key)
        self._tail = Tail(logdir, self._cursors)
        self._backlog = PendingDirectories()
        self._inherited: set[str] | None = None  # the directories that were there at the start, until read
        self._moved_at: int | None = None
        self._sink: Sink | None = None
        self._refusals: dict[str, RefusedRecord] = {}
        self._failures = 0  # in a row
        self._pause = 0.0
        self._not_before = 0.0  # the end of a wait that the other side asked for
        self._refused: Record | None = None
        self._unflushed = False
        self._called_at: float | None = None
        self._wake = threading.Event()
        self._finishing = threading.Event()
        self._stop_at = math.inf

    # For any thread.

    def notice(self, directories: Collection[str]) -> None:
        if not self.wrong:
            self._backlog.add(directories)
            self._wake.set()

    def finish(self, by: float) -> None:
        self._stop_at = by
        self._finishing.set()
        self._wake.set()

    @property
    def seconds_in_call(self) -> float:
        called_at = self._called_at
        return 0.0 if called_at is None else time.monotonic() - called_at

    @property
    def state(self) -> str:
        if self.wrong:
            return "wrong"
        if self.seconds_in_call > _STUCK_SECONDS:
            return "stuck"
        if self._failures or any(refused.failures for refused in self._refusals.copy().values()):
            return "retrying"
        return "ok" if self._sink else "starting"

    @property
    def is_wrong_from_start(self) -> bool:
        """Whether it could not even be made, unlike one that turns out wrong while sending."""
        return self.wrong and self._sink is None

    @property
    def is_catching_up(self) -> bool:
        if self.wrong or self._failures > 1 or self.seconds_in_call > _STUCK_SECONDS:
            return False
        return self._sink is None or bool(self._due(self._sink))

    def lag(self) -> tuple[int, float]:
        """The bytes of event files that wait, and for how many seconds it has been behind."""
        total, oldest = 0, math.inf
        for directory, since in self._backlog.waiting().items():
            with contextlib.suppress(OSError):  # the thread meets it too, and reports it
                for file in self._tail.unread(directory):
                    total += max(file.size - self._cursors.position(file.id), 0)
                    oldest = min(oldest, since)
        return total, max(time.monotonic() - oldest, 0.0)

    def _due(self, sink: Sink) -> list[str]:
        """Those that fail come last, so that they starve no other."""
        now, due = time.monotonic(), {}
        for directory in self._backlog.waiting():
            growing = directory == self._host_directory or self._is_live(directory)
            gathering = growing and not self._finishing.is_set() and not sink.is_due(directory)
            refused = self._refusals.get(directory)
            if not gathering and (refused is None or refused.retry_at <= now):
                due[directory] = refused.failures if refused else 0
        return sorted(due, key=due.__getitem__)

    # The rest is this thread's.

    def run(self) -> None:
        while not (self.wrong or self._finishing.is_set()):
            self._wake.clear()
            busy = self._try_turn()
            if busy is None:
                self._finishing.wait(self._pause)
            elif not busy and not self._finishing.is_set():
                self._wake.wait(_REST_SECONDS)
        self.loaded.set()
        if not self.wrong:
            self._catch_up_and_close()

    def _catch_up_and_close(self) -> None:
        for refused in self._refusals.values():
            refused.retry_at = 0.0
        self._failures = 0
        # A first failure can be one run's bad record. A second in a row is an outage.
        while self._failures < 2 and max(time.monotonic(), self._not_before) < self._stop_at:
            time.sleep(max(self._not_before - time.monotonic(), 0))
            if self._try_turn() is False:
                break
        if self._sink:
            try:
                with self._calling():
                    self._sink.close()
            except Exception as error:
                say(f"destination {self.spec.name}: {self._note(error)}")

    def _try_turn(self) -> bool | None:
        """Whether there was work, or None after an error."""
        try:
            busy = self._turn()
        except Wrong as error:
            self.last_error = str(error) if self._sink else specs.with_valid_kinds(error)
            self.last_error_time, self.wrong = time.time(), True
            if self._sink:
                say(f"destination {self.spec.name} is wrong, and is sent no more: {error}")
            return False
        except BaseException as error:  # a hook's `sys.exit()` too
            self._failures += 1
            # A directory backs off by itself. All wait long only if many fail, or the sink as a whole does.
            failing = sum(refused.failures > 0 for refused in self._refusals.values())
            self._pause = refused_records.pause(
                min(self._failures, failing) if self._refused else self._failures
            )
            if isinstance(error, RetryLater):
                self._pause = max(self._pause, error.seconds)
                self._not_before = time.monotonic() + error.seconds
            message = self._note(error)
            if self._failures == 1 and all(refused.failures <= 1 for refused in self._refusals.values()):
                say(f"destination {self.spec.name} will be tried again: {message}")
            return None
        finally:
            self.loaded.set()
        if busy or not any(refused.failures for refused in self._refusals.values()):
            self._failures = 0
        return busy

    def _describe(self, error: BaseException) -> str:
        text = to_text(error)
        if self.spec.target and self.spec.target not in self.spec.name:
            text = text.replace(self.spec.target, "<target>")
        return f"{type(error).__name__}: {text[:_ERROR_CHARACTERS]}"

    def _note(self, error: BaseException) -> str:
        record, self._refused = self._refused, None
        self.last_error = self._describe(error) + (f" (at {record.place})" if record else "")
        self.last_error_time = time.time()
        return self.last_error

    @contextlib.contextmanager
    def _calling(self) -> Iterator[None]:
        self._called_at = time.monotonic()
        try:
            yield
        finally:
            self._called_at = None

    def _open(self) -> Sink:
        if self._inherited is None:
            self._cursors.load(time.time())
            self._moved_at = moves.last_finished(self._logdir)
            directories = own_directories(self._logdir)
            self._backlog.add(directories)
            self._inherited = set(directories)
        with self._calling():
            make = kinds.load(self.spec)
            self.loaded.set()
            return make(Setup(self.spec, self._logdir, self._cursors.since, self._cursors.bookmark))

    def _turn(self) -> bool:
        sink = self._sink = self._sink or self._open()
        self._commit(sink)
        if (moved_at := moves.last_finished(self._logdir)) != self._moved_at:
            self._backlog.add(own_directories(self._logdir))
            self._moved_at = moved_at
        if self._tail.unread(self._host_directory):  # whose writer tells nobody
            self._backlog.add([self._host_directory])
        due = self._due(sink)
        for directory in due:
            if time.monotonic() < self._stop_at:
                self._serve(sink, directory)
        if not due and not self._finishing.is_set():
            with self._calling():
                sink.rest()
        return bool(due)

    def _serve(self, sink: Sink, directory: str) -> None:
        refused = self._refusals.setdefault(directory, RefusedRecord())
        self._backlog.begin(directory)
        try:
            files = self._tail.unread(directory)
            if piece := self._tail.read(files[0], sink.piece_bytes(directory)) if files else None:
                self._deliver(sink, piece, refused)
        except BaseException:
            refused.failed()
            with contextlib.suppress(Exception):  # the next turn begins with this, and reports it
                self._commit(sink)
            raise
        refused.cleared()
        self._commit(sink)
        if len(files) <= 1 and (piece is None or self._cursors.position(piece.file.id) >= piece.file.size):
            self._backlog.finish(directory)
            if self._inherited:
                self._inherited.discard(directory)
            if not refused.has_history:
                del self._refusals[directory]

    def _deliver(self, sink: Sink, piece: Piece, refused: RefusedRecord) -> None:
        file, records = piece.file.id, sink.records(piece, self.spec)
        until = time.monotonic() + _SLICE_SECONDS
        for number, record in enumerate(records):
            if number and time.monotonic() > until:
                return
            if record.type == "unreadable":
                self._skip(f"an unreadable record of {record.directory}")
            elif not refused.was_sent_early(record):
                self._offer(sink, records, number, refused)
            self._cursors.move(file, record.end)
        if piece.damaged_bytes:
            self._skip(f"{piece.damaged_bytes} damaged bytes of {piece.file.directory}")
        self._cursors.move(file, piece.end)

    def _offer(self, sink: Sink, records: list[Record], number: int, refused: RefusedRecord) -> None:
        def send(record: Record) -> None:
            self._called_at = time.monotonic()  # not `_calling`, which costs more than most sinks do
            try:
                sink.send(record)
            finally:
                self._called_at = None
            self._unflushed, self._failures = True, 0
            self.sent += 1

        record = records[number]
        try:
            send(record)
        except Wrong:
            raise
        except Rejected as error:
            self._skip(f"{record.place}: {error}")
        except Exception as error:
            if not refused.sink_works(error, record, records[number + 1 :], send):
                self._refused = record
                raise
            try:
                send(record)
            except Exception as again:
                if isinstance(again, OSError) or type(again) is not type(error):
                    raise
                self._skip(f"{record.place}: {self._describe(again)}")
        refused.cleared()

    def _skip(self, what: str) -> None:
        self.skipped += 1
        self.last_error, self.last_error_time = f"skipped {what}", time.time()
        if self.skipped == 1:
            say(f"destination {self.spec.name} {self.last_error}")

    def _commit(self, sink: Sink) -> None:
        if self._unflushed:
            with self._calling():
                sink.flush()
            self._unflushed = False
        if not self._inherited:  # until then, what a killed daemon sent last may be offered again
            self._cursors.bookmark = sink.bookmark
        self._cursors.save()
