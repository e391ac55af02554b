"""`caboose export`."""

from __future__ import annotations

import click

from caboose_sidecar.commands import options


@click.command("export")
@click.argument("named", metavar="[RUN]...", nargs=-1)
@options.logdir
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
    type=click.Choice(["csv", "jsonl"], case_sensitive=False),
    help="By default csv, unless the output's name ends in .jsonl.",
)
@click.option("-o", "--output", metavar="FILE", default="-", help="By default standard output.")
@options.spool
@options.cache_dir
def command(
    named: tuple[str, ...],
    logdir: str,
    runs: tuple[str, ...],
    tags: tuple[str, ...],
    history: str,
    form: str | None,
    output: str,
    spool: str,
    cache_dir: str,
) -> None:
    """Write every point of the runs that fit these names or globs, or of all. Needs no daemon."""
    from caboose_sidecar.commands import reading
    from caboose_sidecar.commands.export import rows

    form = form or ("jsonl" if output.lower().endswith((".jsonl", ".ndjson")) else "csv")
    with reading.opened(logdir, cache_dir, spool) as index:
        rows.run(index, named + runs, tags, history == "all", form, output)
