"""`caboose sync`: deliver the journals that processes left behind."""

from __future__ import annotations

import contextlib
import functools
import itertools
import time
from collections.abc import Callable, Iterator

import click
import zmq
from msgspec import json

from caboose._shared import ownership, places
from caboose._shared.connection import Connection
from caboose._shared.guard import printable, say
from caboose._shared.protocol import Ack, Message
from caboose_sidecar.discovery import daemon_info
from caboose_sidecar.discovery.direct_delivery import DirectDelivery
from caboose_sidecar.errors import Refusal
from caboose_sidecar.index.database import Index
from caboose_sidecar.ingest import forks
from caboose_sidecar.ingest.adoption import directory_of
from caboose_sidecar.spool.journals import Spool, SpooledJournal

_ANSWER_SECONDS = 5.0
_BUSY_SECONDS = 120.0
_rounds = itertools.count(1)


def run(spool_path: str, logdir: str | None, address: str | None, cache_dir: str) -> None:
    ownership.check(spool_path)
    spool = Spool(spool_path)
    delivered = 0
    failed: set[tuple[str, str | None]] = set()
    direct = functools.cache(lambda target: DirectDelivery(Index(target, cache_dir)))
    for journal in spool.journals():
        name = directory_of(journal)
        if not _is_chosen(journal, logdir, address):
            if journal.logdir is None and not journal.alive:
                say(f"{name} was logged for {journal.address}: give that as --address to deliver it")
        elif journal.alive:
            say(f"{name} is still running, and delivers its own records")
        # Neither a later attempt nor a fork may get there before what it follows.
        elif failed.isdisjoint(
            (each, journal.logdir) for each in (name, *forks.parent_directories(journal.info))
        ):
            try:
                ownership.check(str(journal.path))
                click.echo(printable(f"delivered {name} to {_deliver(journal, logdir, direct)}"))
                delivered += 1
            except (Refusal, OSError) as error:
                if journal.path.exists():  # else a daemon adopted it first
                    say(f"cannot deliver {name}: {error}")
                    failed.add((name, journal.logdir))
    for refusal in spool.refused.values():
        say(refusal)
    if failed or spool.refused:
        raise Refusal(f"some journals still wait in {spool_path}")
    if not delivered:
        click.echo(printable(f"nothing to deliver in {spool_path}"))


def _is_chosen(journal: SpooledJournal, logdir: str | None, address: str | None) -> bool:
    if address is not None and journal.address == address:
        return True
    if logdir is not None:
        return (journal.logdir or journal.named_logdir) == logdir
    return address is None


def _deliver(journal: SpooledJournal, logdir: str | None, direct: Callable[[str], DirectDelivery]) -> str:
    if journal.address and not logdir:
        try:
            _ship(journal, journal.address)
            return journal.address
        except Refusal as error:
            # Another host's log directory need not be the one of that name here.
            if journal.logdir is None or not places.is_local(journal.address):
                raise Refusal(f"{error}; mend that, or give --logdir DIR as well as --address") from None
    target = logdir or journal.logdir or journal.named_logdir
    try:
        direct(target).deliver(journal)
    except daemon_info.Taken:
        _ship(journal, places.derived_address(target))
    return target


def _messages(journal: SpooledJournal) -> Iterator[tuple[Message, bytes]]:
    def message(offset: int, last: bool) -> Message:
        dropped = journal.dropped()
        return Message(
            journal.format, journal.info, offset, floor, time.time(), last=last, orphan=True, dropped=dropped
        )

    # Only a hole in the journal raises the floor: a daemon that loses its place must refuse, not skip.
    floor = end = 0
    for offset, data in journal.ranges():
        floor = offset if offset > end else floor
        yield message(offset, last=False), data
        end = offset + len(data)
    yield message(end, last=True), b""


def _ship(journal: SpooledJournal, address: str) -> None:
    """To a running daemon, as the journal's own sender would have, but one message at a time."""
    deadline = time.monotonic() + _BUSY_SECONDS
    with zmq.Context() as context, contextlib.closing(Connection(context, address)) as connection:
        while journal.path.exists():
            try:
                if all(_exchange(connection, *each) for each in _messages(journal)):
                    journal.delete()
                    return
            except TimeoutError:
                raise Refusal(f"no daemon answers at {address}") from None
            except FileNotFoundError:  # the daemon has adopted it itself
                continue
            if time.monotonic() > deadline:
                raise Refusal(f"the daemon at {address} stays busy")
            time.sleep(0.2)


def _exchange(connection: Connection, message: Message, data: bytes) -> bool:
    deadline = time.monotonic() + _ANSWER_SECONDS
    while not connection.is_writable():
        if connection.refusal:
            raise Refusal(f"cannot use the daemon at {connection.address}: {connection.refusal}")
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.01)
    message.round = next(_rounds)
    connection.send(json.encode(message), data)
    while reply := connection.receive(wait=4 * _ANSWER_SECONDS):
        ack = json.decode(reply, type=Ack)
        if ack.error:
            raise Refusal(ack.error)
        if ack.round == message.round and (ack.complete or not ack.accepted or not message.last):
            return ack.accepted
    raise TimeoutError
