"""`caboose status`."""

from __future__ import annotations

import json

import click

from caboose_sidecar.commands import options


@click.command("status")
@options.logdir
@options.daemon_http
@click.option("--json", "as_json", is_flag=True, help="Print /status as JSON.")
def command(logdir: str, http: tuple[str, int] | None, as_json: bool) -> None:
    """Show the daemon's URL, its runs and the hardware."""
    from caboose_sidecar.commands import status_text
    from caboose_sidecar.discovery import requests

    url = requests.daemon_url(logdir, http)
    status = requests.fetch_status(url, logdir)
    # The JSON is ASCII, which leaves a terminal nothing to act on.
    click.echo(json.dumps(status, indent=2) if as_json else status_text.render(status, url))
