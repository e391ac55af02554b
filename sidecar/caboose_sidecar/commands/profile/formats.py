"""The tree of where the time goes, for a terminal and for speedscope."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import json

from caboose._shared.guard import printable
from caboose_sidecar.durations import spoken
from caboose_sidecar.query.profiles import Node, ProfileTree

_LEAST_SHARE = 0.01


def _branches(node: Node, whole: float, indent: str) -> Iterator[str]:
    shown = [each for each in node.children if each.seconds >= _LEAST_SHARE * whole]
    rest = node.children[len(shown) :]
    more = Node(f"({len(rest)} more, each under 1%)", sum(each.seconds for each in rest), [])
    for each in shown + [more] * (more.seconds >= _LEAST_SHARE * whole):
        yield printable(f"{each.seconds / whole:6.1%} {spoken(each.seconds):>11}  {indent}{each.name}")
        yield from _branches(each, whole, indent + "  ")


def lines(profile: ProfileTree) -> Iterator[str]:
    yield printable(
        f"{profile.run}, rank {profile.rank}, attempt {profile.attempt}: {spoken(profile.tree.seconds)} "
        f"of stacks, from step {profile.first_step:,} to {profile.last_step:,}."
    )
    yield ""
    yield from _branches(profile.tree, profile.tree.seconds, "")


def _stacks(node: Node, callers: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], float]]:
    for each in node.children:
        yield from _stacks(each, (*callers, each.name))
    if not node.children:
        yield callers, node.seconds


def speedscope(profile: ProfileTree) -> bytes:
    stacks, frames = dict(_stacks(profile.tree, ())), dict[str, int]()
    sampled = {
        "type": "sampled",
        "name": f"{profile.run}, rank {profile.rank}",
        "unit": "seconds",
        "startValue": 0,
        "endValue": sum(stacks.values()),
        "samples": [[frames.setdefault(name, len(frames)) for name in stack] for stack in stacks],
        "weights": list(stacks.values()),
    }
    return json.encode(
        {
            "$schema": "https://www.speedscope.app/file-format-schema.json",
            "shared": {"frames": [{"name": name} for name in frames]},
            "profiles": [sampled],
        }
    )
