"""`caboose export`."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path

import click

from caboose_sidecar.commands import options
from caboose_sidecar.errors import Refusal

_FORMS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet"}


@click.command("export")
@click.argument("named", metavar="[RUN]...", nargs=-1)
@click.option("--run", "runs", metavar="RUN", multiple=True, help="The same as naming the run.")
@click.option(
    "--tag",
    "tags",
    metavar="TAG",
    multiple=True,
    help="Only this tag, or those that fit this glob. Repeatable.",
)
@click.option(
    "--history",
    type=click.Choice(["current", "all"]),
    default="current",
    help="all: hidden points too, and the attempt of each.",
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["csv", "jsonl", "parquet"], case_sensitive=False),
    help="By default csv, unless the output's name ends in .jsonl or .parquet.",
)
@click.option(
    "-o",
    "--output",
    metavar="PATH",
    default="-",
    help="A file, or for parquet a folder. By default standard output.",
)
@options.reading
def command(
    named: tuple[str, ...],
    runs: tuple[str, ...],
    tags: tuple[str, ...],
    history: str,
    form: str | None,
    output: str,
    **places: str,
) -> None:
    """Write every point of the runs that fit these names or globs, or of all. Needs no daemon."""
    from caboose_sidecar.commands import reading
    from caboose_sidecar.commands.export import rows

    form = form or _FORMS.get(Path(output).suffix.lower(), "csv")
    if form == "parquet" and output == "-":
        raise click.UsageError("--format parquet writes a folder, so name one with -o")
    if form == "parquet" and not find_spec("pyarrow"):
        raise Refusal("--format parquet needs pyarrow: install caboose[parquet]")
    with reading.opened(**places) as index:
        rows.run(index, named + runs, tags, history == "all", form, output)
