"""The one background thread of a process, which ships its journals. It owns every socket."""

from __future__ import annotations

import contextlib
import math
import os
import posix  # for calls that gevent and eventlet replace in `os` with ones that wait in an event loop
import time

# Imported here, on the caller's thread: an import on the sender's would starve behind a busy trainer.
import zmq

from caboose._heartbeat.gpus import GpuWatcher
from caboose._heartbeat.profiler import Profiler, StackSampler
from caboose._shared import os_threads
from caboose._shared.connection import Context
from caboose._shared.guard import swallow, warn_once
from caboose._transport.daemon_link import DaemonLink, address_of
from caboose._transport.delivery import BATCH_SECONDS, Delivery
from caboose._transport.pending_work import busy
from caboose._transport.stream import arrivals

_IDLE_SECONDS = 2.0


class Sender:
    def __init__(self) -> None:
        self._links: dict[str, DaemonLink] = {}
        self._gpus = GpuWatcher()
        self._stacks = StackSampler()
        self._context: Context | None = None
        self._wake_reader, self._wake_writer = os.pipe()
        os.set_blocking(self._wake_writer, False)

    def wake(self) -> None:
        with contextlib.suppress(BlockingIOError):
            posix.write(self._wake_writer, b"!")

    def abandon(self) -> None:
        """Release a sender whose thread never started."""
        posix.close(self._wake_reader)
        posix.close(self._wake_writer)

    def run(self) -> None:
        while True:
            try:
                self._sleep(self._work())
            except (OSError, zmq.ZMQError) as error:  # out of descriptors, say
                warn_once("sender", f"cannot reach the daemon ({error}); records wait in the spool")
                time.sleep(1)
            except Exception as error:
                swallow(error)
                time.sleep(1)

    def _work(self) -> float | None:
        """Do one round of work. Returns how long to sleep, or None to sleep until woken."""
        while arrivals:
            self._admit(Delivery(arrivals[0]))
            arrivals.popleft()
        for waiting in list(busy):
            waiting.do_ready()
        gpus = self._gpus.view()
        pause = None
        for address, link in list(self._links.items()):
            more = link.exchange(gpus)
            # The last link stays connected, which tells `--exit-when-done` that another run may follow.
            if not link.deliveries and len(self._links) == 1 and link.connection.is_writable():
                pause = _IDLE_SECONDS
            elif not link.deliveries:
                self._links.pop(address).connection.close()
            for delivery in link.deliveries.values():
                delivery.tidy()
                wanted = 0.0 if more else min(delivery.pause(), BATCH_SECONDS) if busy else delivery.pause()
                pause = wanted if pause is None else min(pause, wanted)
        return pause

    def _admit(self, delivery: Delivery) -> None:
        settings = delivery.stream.settings
        self._context = self._context or zmq.Context()
        if (address := address_of(settings)) not in self._links:
            self._links[address] = DaemonLink(self._context, settings)
        self._links[address].admit(delivery)

    def _sleep(self, seconds: float | None) -> None:
        poller = zmq.Poller()
        poller.register(self._wake_reader, zmq.POLLIN)
        for link in self._links.values():
            if link.connection.socket:
                poller.register(link.connection.socket, zmq.POLLIN)
        profilers = self._profilers()
        end = math.inf if seconds is None else time.monotonic() + seconds
        while True:
            until = min(end, self._stacks.due) if profilers else end
            ready = poller.poll(
                None if until == math.inf else math.ceil(max(until - time.monotonic(), 0) * 1000)
            )
            # At once: any other call could give the GIL back, and the trainer would move on.
            if profilers and time.monotonic() >= self._stacks.due:
                self._stacks.sample(profilers)
            if ready or time.monotonic() >= end:
                break
        if self._wake_reader in dict(ready):
            posix.read(self._wake_reader, 4096)

    def _profilers(self) -> list[Profiler]:
        streams = (each.stream for link in self._links.values() for each in link.deliveries.values())
        return [stream.profiler for stream in streams if stream.profiler and not stream.journal.end()[1]]


_senders: dict[int, Sender] = {}


def sender() -> Sender:
    """This process's sender, started on first use. It takes no lock, as a signal handler may call it."""
    pid = os.getpid()
    if pid not in _senders:
        candidate = Sender()
        if _senders.setdefault(pid, candidate) is not candidate:
            candidate.abandon()
        else:
            try:
                os_threads.start(candidate.run)
            except RuntimeError as error:  # out of threads, or the interpreter is shutting down
                warn_once("sender", f"cannot reach the daemon ({error}); records wait in the spool")
    return _senders[pid]
