"""Asks the daemon where a run stands. Unlike all that the sender does, this waits."""

from __future__ import annotations

import contextlib
import time
from functools import partial

from msgspec import DecodeError, json, structs

from caboose._config.settings import Settings
from caboose._shared.guard import say
from caboose._shared.protocol import RECAP_REQUEST, Recap
from caboose._transport.stream_handle import undelivered

_WAIT_SECONDS = 5.0


def continued(settings: Settings) -> Settings:
    """With `resume=True` and no step to resume at, the counter goes on from the run's last step."""
    if not settings.resume or settings.resume_step is not None or settings.disabled:
        return settings
    if (recap := ask(settings)) is None:
        say(f"no daemon has said where {settings.name} stands, so give your steps: the counter cannot go on")
        return settings
    return structs.replace(settings, counter=max(recap.counter, settings.counter))


def ask(settings: Settings) -> Recap | None:
    """None if no daemon answers in time."""
    import zmq  # not at the top, so that `import caboose` does not load ZeroMQ

    from caboose._shared.connection import Connection
    from caboose._transport.daemon_link import address_of
    from caboose._transport.launch import Launcher

    deadline = time.monotonic() + _WAIT_SECONDS
    for stream in list(undelivered.values()):
        if stream.info.run == settings.name and stream.journal.end()[1]:  # this process has just closed it
            stream.wait(None, deadline - time.monotonic())
    launch = None if settings.address else Launcher(settings).ensure_daemon
    with (
        contextlib.suppress(OSError, zmq.ZMQError),
        zmq.Context() as context,
        contextlib.closing(Connection(context, address_of(settings))) as connection,
    ):
        request = partial(connection.send, RECAP_REQUEST, settings.name.encode())
        for reply in connection.replies(request, deadline, launch):
            with contextlib.suppress(DecodeError):
                return json.decode(reply, type=Recap)
    return None
