"""Which directory of a log directory holds what. Directories are named relative to the log directory.

Other loggers' runs have names that Caboose would refuse to write to, and those are read all the same.
In a name, a byte that is not UTF-8 is spelt `\\xNN`.
"""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator

from caboose._shared.places import HARDWARE_DIRECTORY, ROOT_RUN, run_name
from caboose_sidecar.events import framing

HPARAMS_PREFIX = (
    f"{HARDWARE_DIRECTORY}/_hparams."  # begins the name of a directory that only TensorBoard reads
)
TRASH = f"{HARDWARE_DIRECTORY}/.trash"
_BLOCK_BYTES = 1 << 20
_RANK = re.compile(r"rank-([1-9][0-9]{0,8})")
_SPELT_BYTE = re.compile(rb"\\x([89a-f][0-9a-f])")


def host_name() -> str:
    """This host's name, as one safe part of a path."""
    return re.sub(r"^\.|[^A-Za-z0-9._-]|tfevents", "_", os.uname().nodename) or "_"


def host_directory() -> str:
    return f"{HARDWARE_DIRECTORY}/{host_name()}"


def is_host_directory(name: str) -> bool:
    return re.fullmatch(rf"{HARDWARE_DIRECTORY}/[\w-][\w.-]*", name) is not None


@functools.lru_cache(64)  # every message is checked
def is_run_name(name: str) -> bool:
    """Whether Caboose may write to it."""
    try:
        return name == ROOT_RUN or run_name(name) == name
    except ValueError:
        return False


def spelt(name: str) -> str:
    return name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")


def path_of(logdir: str, directory: str) -> str:
    path = os.path.join(logdir, directory)
    if "\\x" not in directory or os.path.lexists(path):
        return path
    raw = _SPELT_BYTE.sub(lambda match: bytes([int(match[1], 16)]), directory.encode())
    return os.path.join(logdir, os.fsdecode(raw))


def rank_directory(run: str, rank: int) -> str:
    return f"{run}/rank-{rank}".removeprefix("./") if rank else run


def run_and_rank(directory: str) -> tuple[str, int]:
    parent, last = os.path.split(directory)
    match = _RANK.fullmatch(last)
    if not match or parent == HARDWARE_DIRECTORY or _RANK.fullmatch(os.path.basename(parent)):
        return directory, 0
    return parent or ROOT_RUN, int(match[1])


def is_event_file(entry: os.DirEntry[str]) -> bool:
    return "tfevents" in entry.name and (os.path.isfile(entry) if entry.is_symlink() else entry.is_file())


def is_caboose_file(name: str) -> bool:
    return ".caboose" in name


def event_files(path: str) -> list[os.DirEntry[str]]:
    """In the order in which TensorBoard reads them."""
    try:
        with os.scandir(path) as entries:
            files = list(filter(is_event_file, entries))
    except (FileNotFoundError, NotADirectoryError):
        return []
    return sorted(files, key=lambda entry: entry.name)


def blocks_of(path: str, start: int, end: int, size: int = _BLOCK_BYTES) -> Iterator[list[bytes]]:
    """The payloads of an event file's whole records in that range, a block at a time."""
    with open(path, "rb", buffering=0) as file:
        while start < end:
            if (block := framing.read_block(file, start, min(end - start, size))).end <= start:
                return
            yield block.payloads
            start = block.end


def rank_directories(logdir: str, run: str) -> dict[int, str]:
    """Those of a run, or of `_hardware/<host>`, that have event files. Empty if there is no such run."""
    if run != ROOT_RUN and ({"", ".", ".."} & set(run.split("/")) or run_and_rank(run)[1]):
        return {}
    if not os.path.isdir(path := path_of(logdir, run)):
        return {}
    try:
        matches = map(_RANK.fullmatch, os.listdir(path))
    except FileNotFoundError:  # deleted just now
        return {}
    ranks = sorted({0, *(int(match[1]) for match in matches if match)})
    names = {rank: rank_directory(run, rank) for rank in ranks}
    return {
        rank: name
        for rank, name in names.items()
        if run_and_rank(name) == (run, rank) and event_files(path_of(logdir, name))
    }
