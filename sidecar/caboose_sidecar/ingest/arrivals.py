"""Tells a new stream's trainer what it has met, and TensorBoard when a launch has started its run over.

Whether a launch that declares nothing starts over is for `query` to say. So that no acknowledgement waits for
the index, it is asked afterwards, several times as the launch's first points come, and once more at its end.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from functools import partial

from caboose._shared.protocol import Message
from caboose._shared.records import Role
from caboose_sidecar.index.database import Index
from caboose_sidecar.ingest.encoding import EncodedBatch
from caboose_sidecar.ingest.intake import Intake
from caboose_sidecar.ingest.questions import Questions
from caboose_sidecar.ingest.streams import Directory, ReceivedStream, Undecided
from caboose_sidecar.logdir import layout
from caboose_sidecar.logdir.listing import run_names
from caboose_sidecar.query.attempts.history import History
from caboose_sidecar.query.catalog import RunView, near_matches

_AWAITED_CHECKS = 8  # after which a trainer's exit waits for no notice
_FIRST_PAUSE_SECONDS = 0.1  # it doubles, since a run's first points nearly always decide


def history(run: str, index: Index) -> History:
    with RunView(index, run) as view:
        return view.history


def settle(intake: Intake, undecided: list[Undecided], found: History) -> None:
    """Act on what is known of those by now. Each that needs no further check leaves its directory's list."""
    starting_over: dict[int, Undecided] = {}  # by attempt, the first
    for each in undecided:
        stream, info = each.stream, each.stream.info
        trainers = (item for item in found.streams.get(info.rank, {}).items() if item[1].role is Role.TRAINER)
        # Logging after `close` opens a further stream, which begins nothing.
        is_first = info.id == next((key for key, own in trainers if own.opened == info.opened), None)
        attempt = found.attempt_of(info.rank, info.id) if is_first else None
        before = attempt.number - 1 if attempt else found.number_of(info.rank, info.id)
        starts_over = attempt is not None and attempt.starts_over
        if each.is_owed_a_notice and is_first and before and not (attempt and attempt.is_declared):
            from_start = found.streams[info.rank][info.id].from_start
            if notice := _notice(stream, f"{info.run}@{before}", starts_over, from_start):
                stream.notices.append(notice)
                each.is_owed_a_notice = stream.notice_follows = False
        if attempt and starts_over:
            starting_over.setdefault(attempt.number, each)
        if starts_over or not is_first or not before:
            stream.directory.undecided.remove(each)
    if starting_over and (latest := starting_over[max(starting_over)]).place:
        with contextlib.suppress(OSError):  # the intake has noted it
            intake.start_over(latest.stream.info, latest.place)


def _is_writer(stream: ReceivedStream) -> bool:
    return stream.hello is not None and stream.hello.summary_writer


def _notice(stream: ReceivedStream, before: str, starts_over: bool, from_start: bool) -> str | None:
    """A SummaryWriter has no `resume`, and a framework that trains from step 0 has said enough."""
    run, kept = stream.info.run, f"what it held stays readable as {before}"
    if not (from_start or _is_writer(stream)):
        return (
            f"{run} exists, and {kept}. This launch starts it over if it logs the first steps again, "
            "and otherwise continues it: pass resume=True or resume=False to say which"
        )
    advice = ". Pass purge_step when you mean to continue a run" if _is_writer(stream) else ""
    return f"{run} starts over, and {kept}{advice}" if starts_over else None


class Arrivals:
    """Of one directory, in its turn. `post` gives work to a later turn, and `tell` answers a sender."""

    def __init__(
        self,
        intake: Intake,
        questions: Questions,
        post: Callable[[Callable[[], None]], None],
        tell: Callable[[ReceivedStream], None],
    ) -> None:
        self.is_asking = False
        self._intake, self._questions = intake, questions
        self._post, self._tell = post, tell

    def observe(self, stream: ReceivedStream, batch: EncodedBatch, message: Message) -> None:
        if batch.hello and stream.info.role is Role.ATTACHED and stream.directory.writer.began_directory:
            self._warn_if_no_such_run(stream)
        undecided = next((each for each in stream.directory.undecided if each.stream is stream), None)
        if undecided and batch.hello:
            undecided.is_owed_a_notice = stream.info.rank == 0 and not message.stepless
        if undecided and undecided.is_owed_a_notice and batch.records and undecided.checks < _AWAITED_CHECKS:
            undecided.steps.update(mark.step for mark in batch.marks if len(undecided.steps) < 2)
            # Scripts open a writer for each point, and those have nothing to wait for.
            stream.notice_follows = len(undecided.steps) > 1 or not _is_writer(stream)

    def follow_up(self, directory: Directory) -> None:
        if self.is_asking or not (due := list(filter(self._is_due, directory.undecided))):
            return
        run, hear = due[0].stream.info.run, partial(self._hear, due, list(filter(self._has_gone, due)))
        question = partial(history, run)
        self.is_asking = self._questions.ask(run, question, lambda found: self._post(partial(hear, found)))
        for each in due if self.is_asking else ():
            each.next_check_at = time.monotonic() + _FIRST_PAUSE_SECONDS * 2**each.checks
            each.checks, each.cursor, each.flushed = each.checks + 1, each.stream.cursor, each.stream.flushed

    def _has_gone(self, undecided: Undecided) -> bool:
        return self._intake.streams.get(undecided.stream.info.id) is not undecided.stream

    def _is_due(self, undecided: Undecided) -> bool:
        """Not before it logs, as `load_state_dict` or an adapter may yet say that it resumes."""
        stream = undecided.stream
        has_logged = stream.health is not None and stream.health.position.step is not None
        if self._has_gone(undecided) or (stream.notice_follows and stream.flushed != undecided.flushed):
            return True  # its process may be waiting to exit
        has_news = has_logged and stream.cursor != undecided.cursor
        return has_news and time.monotonic() >= undecided.next_check_at

    def _hear(self, asked: list[Undecided], gone: list[Undecided], found: History | None) -> None:
        self.is_asking = False
        if found:
            settle(self._intake, asked, found)
        for each in asked:
            stream, left = each.stream, each.stream.directory.undecided
            if each in gone and each in left:
                left.remove(each)
            stream.notice_follows &= each in left and each.cursor != stream.cursor
            self._tell(stream)

    def _warn_if_no_such_run(self, stream: ReceivedStream) -> None:
        info, logdir = stream.info, self._intake.logdir
        if any(each.info.is_trainer for each in stream.directory.streams.values()):
            return
        with contextlib.suppress(OSError):
            if layout.rank_directories(logdir, info.run).keys() <= {info.rank}:
                near = near_matches(info.run, [name for name in run_names(logdir) if name != info.run])
                hint = f" Did you mean {' or '.join(map(repr, near))}?" if near else ""
                stream.notices.append(
                    f"there was no run {info.run!r} to attach to, so its records are kept in a new one.{hint}"
                )
