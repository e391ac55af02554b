"""`caboose sync`."""

from __future__ import annotations

import click

from caboose._shared import places
from caboose_sidecar.commands import options


@click.command("sync")
@options.setting(
    "--logdir", places.real_path, "DIR", "Only the journals for this log directory.", yields_to="address"
)
@options.setting(
    "--address",
    places.endpoint,
    "ENDPOINT",
    "The journals for this address; into --logdir if given.",
    yields_to="logdir",
)
@options.spool
@options.cache_dir
def command(logdir: str | None, address: str | None, spool: str, cache_dir: str) -> None:
    """Deliver the journals that dead trainers left behind."""
    from caboose_sidecar.commands.sync import delivery

    delivery.run(spool, logdir, address, cache_dir)
