"""`caboose watch`."""

from __future__ import annotations

from typing import Any

import click

from caboose_sidecar.commands import options


@click.command("watch")
@click.argument("name", metavar="[RUN]", required=False)
@options.logdir
@options.daemon_http
@click.option("-m", "--metric", "tags", metavar="TAG", multiple=True, help="Show this scalar. Repeatable.")
@click.option(
    "--interval", type=options.click_type(options.duration(0.05)), metavar="SECONDS", help="Between updates."
)
def command(**given: Any) -> None:
    """Show a run's live progress, by default the latest run's."""
    from caboose_sidecar.commands.watch import session

    session.run(**given)
