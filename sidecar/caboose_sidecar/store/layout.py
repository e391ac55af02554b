"""Which directory of a log directory holds what. Directories are named relative to the log directory."""

from __future__ import annotations

import os
import re

from caboose._places import HARDWARE_DIRECTORY, RANK_DIRECTORY, ROOT_RUN, run_name


def host_name() -> str:
    """This host's name, as one safe part of a path."""
    return re.sub(r"^\.|[^A-Za-z0-9._-]|tfevents", "_", os.uname().nodename) or "_"


def host_directory() -> str:
    return f"{HARDWARE_DIRECTORY}/{host_name()}"


def is_host_directory(name: str) -> bool:
    return re.fullmatch(rf"{HARDWARE_DIRECTORY}/[\w-][\w.-]*", name) is not None


def is_run_name(name: str) -> bool:
    try:
        return name == ROOT_RUN or run_name(name) == name
    except ValueError:
        return False


def rank_directory(run: str, rank: int) -> str:
    return f"{run}/rank-{rank}" if rank else run


def event_files(path: str) -> list[os.DirEntry[str]]:
    """In the order in which TensorBoard reads them."""
    try:
        with os.scandir(path) as entries:
            files = [entry for entry in entries if "tfevents" in entry.name and entry.is_file()]
    except (FileNotFoundError, NotADirectoryError):
        return []
    return sorted(files, key=lambda entry: entry.name)


def rank_directories(logdir: str, run: str) -> dict[int, str]:
    """Those of a run, or of `_hardware/<host>`, that have event files. Empty if there is no such run."""
    if not (is_run_name(run) or is_host_directory(run)) or not os.path.isdir(os.path.join(logdir, run)):
        return {}
    try:
        matches = map(RANK_DIRECTORY.fullmatch, os.listdir(os.path.join(logdir, run)))
    except FileNotFoundError:  # deleted just now
        return {}
    ranks = sorted({0, *(int(match[1]) for match in matches if match)})
    directories = {rank: rank_directory(run, rank) for rank in ranks}
    return {rank: name for rank, name in directories.items() if event_files(os.path.join(logdir, name))}


def run_and_rank(directory: str) -> tuple[str, int]:
    parent, last = os.path.split(directory)
    return (parent, int(match[1])) if (match := RANK_DIRECTORY.fullmatch(last)) else (directory, 0)


def directories(logdir: str) -> list[str]:
    """Those of runs and hosts that have event files."""
    found = (path for path, _, files in os.walk(logdir) if any("tfevents" in name for name in files))
    names = (os.path.relpath(path, logdir) for path in found)
    return sorted(name for name in names if is_run_name(run_and_rank(name)[0]) or is_host_directory(name))


def run_names(logdir: str) -> list[str]:
    return sorted({run_and_rank(name)[0] for name in directories(logdir) if not is_host_directory(name)})
