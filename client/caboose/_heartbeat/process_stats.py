"""Reads the trainer's own use of CPU and memory for its heartbeat, on the sender's thread."""

from __future__ import annotations

import functools
import os
import time

from msgspec import structs

from caboose._heartbeat.gpus import allocator
from caboose._shared.cgroup import MAX_FILE_BYTES, Cgroup
from caboose._shared.guard import never_raises
from caboose._shared.process_stats import READING_SECONDS, HeartbeatStats, ProcessStats


def _is_childless() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # neither waits nor reaps
    except ChildProcessError:
        return True
    return False


class StatsReader:
    def __init__(self) -> None:
        self._descriptors: dict[str, int] = {}
        self._cgroup = Cgroup(read=self._read)
        self._stats: HeartbeatStats | None = None
        self._due = 0.0
        self._cpu_before: tuple[float, float, float | None] | None = None

    def _read(self, path: str) -> bytes:
        """The file stays open: that is one system call in place of three."""
        if path not in self._descriptors:
            self._descriptors[path] = os.open(path, os.O_RDONLY)
        return os.pread(self._descriptors[path], MAX_FILE_BYTES, 0)

    def stats(self, now: float, ending: bool) -> HeartbeatStats | None:
        """Returns the same object until there is a new reading."""
        if now >= self._due:
            self._due, self._stats = now + READING_SECONDS, None
            self._read_all()
        elif ending:
            self._recount_oom_kills()
        return self._stats

    @never_raises(None)
    def _read_all(self) -> None:
        self._stats = HeartbeatStats(
            self._cgroup.figures(time.monotonic()), self._process(), allocator.memory
        )
        allocator.request()

    def _recount_oom_kills(self) -> None:
        """A trainer fails within moments of its worker's OOM kill, and the post-mortem needs to know."""
        if (last := self._stats) and (kills := self._cgroup.oom_kills()) != last.cgroup.oom_kills:
            self._stats = structs.replace(last, cgroup=structs.replace(last.cgroup, oom_kills=kills))

    def _process(self) -> ProcessStats | None:
        try:
            rss = int(self._read("/proc/self/statm").split()[1]) * os.sysconf("SC_PAGE_SIZE")
            childless = _is_childless()
        except (OSError, ValueError, IndexError):
            return None
        now, own, times = time.monotonic(), time.process_time(), os.times()
        tree = own + times.children_user + times.children_system if childless else None
        before, self._cpu_before = self._cpu_before, (now, own, tree)
        if before is None:
            return ProcessStats(rss, childless=childless)
        then, own_before, tree_before = before
        scale = 100 / (now - then)
        tree_percent = None if tree is None or tree_before is None else (tree - tree_before) * scale
        return ProcessStats(rss, (own - own_before) * scale, childless, tree_percent)


@functools.cache
def stats_reader(pid: int) -> StatsReader:
    """All streams of a process share a reader. A forked child needs its own set of open files."""
    return StatsReader()
