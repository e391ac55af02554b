"""`caboose export`: every point of a log directory, with or without a daemon."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import click
from msgspec import Raw, json

from caboose._shared.guard import printable, say
from caboose_sidecar.commands import reading
from caboose_sidecar.index.database import Index
from caboose_sidecar.index.series_ids import Kind
from caboose_sidecar.logdir.listing import Listing
from caboose_sidecar.query import catalog, listed_runs, output_formats
from caboose_sidecar.query.catalog import NotFound
from caboose_sidecar.query.matching import matching
from caboose_sidecar.query.overview import directory_problems
from caboose_sidecar.query.whole_series import Part, parts_of

_KINDS: tuple[Kind, ...] = ("scalars", "text")


def run(
    index: Index, runs: Sequence[str], globs: Sequence[str], hidden_too: bool, form: str, output: str
) -> None:
    # All that can be refused comes before anything is written.
    listing = Listing() if runs else index.listing()
    chosen = reading.find_runs(index, runs) if runs else listing.runs()
    tags = index.repairing(lambda: _prepare(index, chosen, globs))
    with index.deleted_if_corrupt():
        if form == "parquet":
            from caboose_sidecar.commands.export import parquet

            parquet.write(index, chosen, tags, globs, hidden_too, Path(output).expanduser())
        else:
            _write_lines(index, chosen, tags, hidden_too, form, output)
    for problem in index.repairing(lambda: catalog.file_problems(index)) + directory_problems(listing):
        say(problem)


def _write_lines(
    index: Index, chosen: listed_runs.Chosen, tags: set[str], hidden_too: bool, form: str, output: str
) -> None:
    on_terminal = output == "-" and sys.stdout.isatty()
    with click.open_file(output, "wb") as file:
        if form == "csv":
            header = ["run", "rank", "tag", "step", "time", "value", "text"] + ["attempt"] * hidden_too
            file.write(output_formats.csv_lines([header]))
        for view in listed_runs.views(index, chosen):
            for kind in _KINDS:
                wanted = (tag for tag in view.tags(kind, hidden_too=True) if not tags or tag in tags)
                for part in parts_of(view, kind, wanted, hidden_too):
                    lines = _csv(part, kind) if form == "csv" else _json_lines(part, kind)
                    file.write(_for_terminal(lines) if on_terminal else lines)
        file.flush()  # here, where a closed pipe or a full disk is handled, and not at exit


def _prepare(index: Index, chosen: dict[str, dict[int, str]], globs: Sequence[str]) -> set[str]:
    """Returns the tags that fit the globs, or none if there is no glob."""
    reading.catch_up(index, (directory for ranks in chosen.values() for directory in ranks.values()))
    # With no tags to check, this still finds a damaged index while it is early enough to start again.
    views = catalog.each_run(index, chosen)
    found = {tag for view in views for kind in _KINDS for tag in view.tags(kind, hidden_too=True)}
    if missing := [glob for glob in globs if not matching(found, [glob])]:
        raise NotFound("tag", missing[0], found)
    return set(matching(found, globs)) if globs else set()


def _points(part: Part, kind: Kind) -> Iterable[tuple[int, float, Any]]:
    values = output_formats.numbers(part.values) if kind == "scalars" else part.values
    return zip(part.steps.tolist(), part.times.tolist(), values, strict=True)


def _csv(part: Part, kind: Kind) -> bytes:
    start = output_formats.spreadsheet_text(part.run), part.rank, output_formats.spreadsheet_text(part.tag)
    points = _points(part, kind)
    lines: Iterable[tuple[Any, ...]]
    if kind == "scalars":
        lines = ((*start, *point, "") for point in points)
    else:
        lines = ((*start, step, time, "", output_formats.text_cell(text)) for step, time, text in points)
    if part.attempts:
        lines = ((*line, number) for line, number in zip(lines, part.attempts, strict=True))
    return output_formats.csv_lines(lines)


def _json_lines(part: Part, kind: Kind) -> bytes:
    start = {"run": part.run, "rank": part.rank, "tag": part.tag, "kind": kind.removesuffix("s")}
    lines: Iterable[dict[str, Any]] = (
        {**start, "step": step, "time": time, "value": value if kind == "scalars" else Raw(value)}
        for step, time, value in _points(part, kind)
    )
    if part.attempts:
        lines = (line | {"attempt": number} for line, number in zip(lines, part.attempts, strict=True))
    return json.Encoder().encode_lines(lines)


def _for_terminal(lines: bytes) -> bytes:
    return "\n".join(map(printable, re.split("\r?\n", lines.decode()))).encode()
