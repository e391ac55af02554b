"""`caboose show`."""

from __future__ import annotations

import click

from caboose_sidecar.commands import options


@click.command("show")
@click.argument("run")
@click.option("--tag", "globs", metavar="GLOB", multiple=True, help="Only these scalars. Repeatable.")
@options.as_json
@options.reading
def command(run: str, globs: tuple[str, ...], as_json: bool, **places: str) -> None:
    """Show a run's state, origin, config, attempts and results. Needs no daemon."""
    from caboose_sidecar.commands import reading
    from caboose_sidecar.commands.show import text
    from caboose_sidecar.commands.shown_tags import shown_tags
    from caboose_sidecar.query.details import details

    with reading.opened(**places) as index, reading.one_run(index, run) as view:
        tags, left_out = shown_tags([view], globs, as_json, with_hardware=True)
        run_details = details(view, tags)
        if as_json:
            reading.print_json(run_details)
        else:
            click.echo("\n".join(text.lines(run_details, text.curve(view, run_details), left_out)))
