"""`caboose diff`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import click

from caboose_sidecar.commands import options, tables

_KEY_WIDTH = 30
_CONTEXT = 8


@click.command("diff")
@click.argument("runs", metavar="RUN RUN", nargs=2)
@click.option("--tag", "globs", metavar="GLOB", multiple=True, help="Only these scalars. Repeatable.")
@options.as_json
@options.reading
def command(runs: tuple[str, str], globs: tuple[str, ...], as_json: bool, **places: str) -> None:
    """Show the settings, origins and results in which two runs differ. Needs no daemon."""
    from caboose_sidecar.commands import reading
    from caboose_sidecar.commands.shown_tags import shown_tags
    from caboose_sidecar.query import details, listed_runs
    from caboose_sidecar.query.states import Liveness

    with (
        reading.opened(**places) as index,
        reading.one_run(index, runs[0]) as one,
        reading.one_run(index, runs[1]) as other,
    ):
        tags, left_out = shown_tags([one, other], globs, as_json, with_hardware=False)
        both = [listed_runs.listed(each, Liveness(), tags) for each in (one, other)]
    names = [run.name for run in both]
    found = details.difference(*both)
    if as_json:
        plain = {
            section: {key: [None if each is ... else each for each in values] for key, values in rows.items()}
            for section, rows in found.items()
        }
        reading.print_json({"runs": names, **plain})
    elif rows := [row for section, of_section in found.items() for row in _rows(section, of_section, both)]:
        click.echo("\n".join([*tables.lines([["", *names], *rows], tables.terminal_width()), *left_out]))
    else:
        click.echo(
            "\n".join(
                [f"The two runs do not differ{' in what was compared' * bool(globs or left_out)}.", *left_out]
            )
        )


def _common_length(*texts: str) -> int:
    places = enumerate(zip(*texts, strict=False))
    return next((place for place, (one, other) in places if one != other), min(map(len, texts)))


def _where_they_differ(texts: list[str]) -> list[str]:
    """Texts that must be shortened lose what they share, or they could look the same."""
    if 2 * max(map(len, texts)) + _KEY_WIDTH <= tables.terminal_width():
        return texts
    start = max(_common_length(*texts) - _CONTEXT, 0)
    end = max(_common_length(*(each[start:][::-1] for each in texts)) - _CONTEXT, 0)
    return ["~" * bool(start) + each[start : len(each) - end] + "~" * bool(end) for each in texts]


def _rows(section: str, found: dict[str, list[Any]], runs: Sequence[Any]) -> list[list[str]]:
    from caboose_sidecar.query.goals import goal_of

    rows = [[section.upper(), "", ""]] if found else []
    for key, values in found.items():
        if section != "results":
            rows.append(
                [f"  {key}", *_where_they_differ([tables.named_setting(key, each) for each in values])]
            )
            continue
        goal = goal_of(key, runs).best
        last, best = ([getattr(each, way, None) for each in values] for way in ("last", goal))
        rows.append([f"  {key}", *map(tables.result, last)])
        if best[0] != best[1] and any(each not in (None, own) for each, own in zip(best, last, strict=True)):
            rows.append([f"  {key}:{goal}", *map(tables.result, best)])
    return rows
