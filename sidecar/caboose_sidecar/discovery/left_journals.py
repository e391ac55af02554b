"""A log directory gets what dead trainers have left before it is read, so that their runs read `killed`."""

from __future__ import annotations

import contextlib
import itertools
import os
import socket

from caboose._shared import ownership, places
from caboose._shared.guard import say
from caboose._shared.spool import is_locked
from caboose_sidecar.discovery import daemon_info
from caboose_sidecar.index.database import Index
from caboose_sidecar.spool.journals import Spool, SpooledJournal


def deliver_left_journals(index: Index, spool: str) -> None:
    """If that cannot be done, it says so."""
    own = os.getpid(), places.pid_space()  # a process must not try its own locks
    left = [
        each
        for each in Spool(spool).journals()
        if each.is_for(index.logdir, None) and (each.info.pid, each.info.pid_space) != own and not each.alive
    ]
    if not left:
        return
    from caboose_sidecar.discovery.direct_delivery import DirectDelivery  # only now, as it is all of ingest

    delivery = DirectDelivery(index)
    with contextlib.suppress(OSError, daemon_info.Taken):
        ownership.check(spool)
        for journal in itertools.takewhile(_has_no_daemon, left):
            delivery.deliver(journal)
    if any(each.path.exists() for each in left):
        say("some records still wait in the spool: run `caboose sync`, and then this again")


def _has_no_daemon(journal: SpooledJournal) -> bool:
    """One at an explicit address may be in another container, with the log directory's lock."""
    if journal.address is None:
        return True
    scheme, _, place = journal.address.partition("://")
    if scheme == "ipc":
        return not is_locked(f"{place}.lock")
    host, port = places.host_and_port(place)
    try:
        socket.create_connection((host.strip("[]"), port), timeout=1).close()
    except ConnectionRefusedError:
        return True
    return False
