"""The samples of a trainer's stack that are stored with its run, and the tree of where its time goes."""

from __future__ import annotations

import heapq
import sqlite3
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass

from msgspec import json

from caboose._shared.profile import LONGEST_WINDOW_SECONDS, Profile
from caboose_sidecar.events.kinds.daemon_notes import PROFILE_TAG
from caboose_sidecar.index.series_ids import series_id
from caboose_sidecar.index.step_times import Pause
from caboose_sidecar.query.attempts.history import History
from caboose_sidecar.query.series import Series
from caboose_sidecar.query.visibility import Selection

_MOST_PROFILES = 4320  # a day's
_decode = json.Decoder(Profile).decode

_Stack = tuple[tuple[str, ...], float]  # names from the outermost in, and the seconds


@dataclass
class Node:
    name: str
    seconds: float
    children: list[Node]  # the largest first; they add up to it


@dataclass
class ProfileTree:
    run: str
    rank: int
    attempt: int
    first_step: int
    last_step: int
    tree: Node  # activities, then the user's lines, then the innermost functions


def _node(name: str, stacks: Iterable[_Stack]) -> Node:
    total, below = 0.0, defaultdict[str, list[_Stack]](list)
    for names, seconds in stacks:
        total += seconds
        if names:
            below[names[0]].append((names[1:], seconds))
    children = (_node(*each) for each in below.items())
    return Node(name, round(total, 3), sorted(children, key=lambda each: -each.seconds))


def _stacks(profile: Profile) -> Iterator[_Stack]:
    for place in profile.places:
        names = (place.line or "(no line of yours)", place.function) if place.function else ("(elsewhere)",)
        yield (place.activity, *names), place.seconds - place.collecting
        yield ("garbage collection", *names), place.collecting


def tree_of(db: sqlite3.Connection, history: History, name: str, rank: int) -> ProfileTree | None:
    """Of the latest attempt. None if that rank has no stacks of it."""
    if history.latest is None or rank not in history.directories:
        return None
    series = Series(db, history, rank, "profiles", PROFILE_TAG, Selection(attempt=history.latest.number))
    latest = heapq.nlargest(_MOST_PROFILES, ((at, key) for _, at, key in series.text_places()))
    found = [_decode(series.text(key)) for _, key in latest]
    tree = _node("all", (stack for each in found for stack in _stacks(each) if stack[1] > 0))
    if not tree.seconds:
        return None
    return ProfileTree(name, rank, history.latest.number, found[-1].first_step, found[0].step, tree)


def overlapping(
    db: sqlite3.Connection, directory: str, streams: Container[str], pause: Pause
) -> Iterator[Profile]:
    query = "SELECT stream, value FROM texts WHERE series = ? AND step >= ? AND time BETWEEN ? AND ?"
    series, end = series_id(db, directory, "profiles", PROFILE_TAG), pause.start + pause.seconds
    rows = db.execute(query, (series, pause.step, pause.start, end + 2 * LONGEST_WINDOW_SECONDS)).fetchall()
    found = (_decode(value) for stream, value in rows if stream in streams)
    return (each for each in found if each.time - each.seconds < end)
