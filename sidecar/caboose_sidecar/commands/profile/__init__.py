"""`caboose profile`."""

from __future__ import annotations

from typing import IO

import click

from caboose_sidecar.commands import options


@click.command("profile")
@click.argument("run")
@click.option("--rank", type=click.IntRange(0), help="By default the lowest that has stacks.")
@click.option("-o", "--output", type=click.File("wb"), help="Write speedscope's format to this file.")
@options.as_json
@options.reading
def command(run: str, rank: int | None, output: IO[bytes] | None, as_json: bool, **places: str) -> None:
    """Show where the time of a run's latest attempt goes, from its stored stacks. Needs no daemon."""
    from caboose_sidecar.commands import reading
    from caboose_sidecar.commands.profile import formats

    with reading.opened(**places) as index, reading.one_run(index, run) as view:
        profile = view.profile(rank)
    if output:
        output.write(formats.speedscope(profile))
    elif as_json:
        reading.print_json(profile)
    else:
        click.echo("\n".join(formats.lines(profile)))
