"""Each trainer's memory against its cgroup's limit, and that cgroup's OOM kills, on cgroup v1 and v2."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from caboose_sidecar.hardware.source import Sample, Trainer, Watch
from caboose_sidecar.hardware.units import GIB

OOM_TAG = "hardware/cgroup/oom_kills_count"
_NO_LIMIT = 1 << 60  # v1 writes a huge number where v2 writes `max`


@dataclass(frozen=True)
class _Names:
    limit: str
    usage: str
    events: str
    page_cache: tuple[str, str]


_V1 = _Names(
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    "memory.oom_control",
    ("total_active_file", "total_inactive_file"),
)
_V2 = _Names("memory.max", "memory.current", "memory.events", ("active_file", "inactive_file"))


def _counters(path: Path) -> dict[str, int]:
    return {name: int(number) for name, number in map(str.split, path.read_text().splitlines())}


@dataclass(frozen=True)
class _Cgroup:
    names: _Names
    levels: list[Path]  # its own directory, then those above it: schedulers set the limit on a parent

    def oom_kills(self) -> int | None:
        for level in self.levels:
            with contextlib.suppress(OSError, ValueError):
                return _counters(level / self.names.events).get("oom_kill")
        return None

    def memory(self) -> dict[str, float]:
        """At the level that is nearest to its limit."""
        fills = []
        for level in self.levels:
            with contextlib.suppress(OSError, ValueError, KeyError):
                if 0 < (limit := int((level / self.names.limit).read_text())) < _NO_LIMIT:
                    # The page cache fills any cgroup that reads data, and is given back before a kill.
                    stat = _counters(level / "memory.stat")
                    cache = sum(stat[name] for name in self.names.page_cache)
                    used = max(int((level / self.names.usage).read_text()) - cache, 0)
                    fills.append((used / limit, used, limit))
        if not fills:
            return {}
        share, used, limit = max(fills)
        return {
            "hardware/cgroup/memory_used_gib": used / GIB,
            "hardware/cgroup/memory_limit_gib": limit / GIB,
            "hardware/cgroup/memory_percent": 100 * share,
        }


class CgroupSource:
    def __init__(self, root: Path = Path("/")) -> None:
        self._root = root
        self._cgroups: dict[Watch, _Cgroup | None] = {}  # replaced whole, as other threads read it

    def _find(self, pid: int | None) -> _Cgroup | None:
        try:
            lines = (self._root / f"proc/{pid}/cgroup").read_text(errors="surrogateescape").splitlines()
        except OSError:
            return None
        paths = {name: line.split(":", 2)[2] for line in lines for name in line.split(":")[1].split(",")}
        names, mount, path = (
            (_V1, "memory", paths["memory"]) if "memory" in paths else (_V2, "", paths.get(""))
        )
        if path is None or ".." in path:  # outside this process's cgroup namespace
            return None
        own = Path(path.lstrip("/"))
        levels = (self._root / "sys/fs/cgroup" / mount / level for level in (own, *own.parents))
        return _Cgroup(names, [level for level in levels if level.is_dir()])

    def sample(self, trainers: Mapping[Watch, Trainer]) -> Sample:
        self._cgroups = {
            watch: self._cgroups[watch] if watch in self._cgroups else self._find(trainer.pid)
            for watch, trainer in trainers.items()
        }
        sample = Sample("Reading each trainer's cgroup." if trainers else "No trainer is running.")
        for watch, cgroup in self._cgroups.items():
            if cgroup:
                kills = cgroup.oom_kills()
                sample.runs[watch] = cgroup.memory() | ({} if kills is None else {OOM_TAG: kills})
        return sample

    def oom_kills(self, watch: Watch) -> int | None:
        """Read now, from any thread: a kill is noticed before the next sample is due."""
        cgroup = self._cgroups.get(watch)
        return cgroup.oom_kills() if cgroup else None
