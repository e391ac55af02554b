"""`caboose why`."""

from __future__ import annotations

import textwrap

import click

from caboose._shared.guard import printable
from caboose_sidecar.commands import options


@click.command("why")
@click.argument("run", required=False)
@options.as_json
@options.reading
def command(run: str | None, as_json: bool, **places: str) -> None:
    """Say why a run is slow, stuck, diverging or dead: by default the latest. Needs no daemon."""
    from caboose_sidecar.alerts.diagnosis.answer import diagnose
    from caboose_sidecar.commands import reading, tables
    from caboose_sidecar.query.states import Liveness

    with reading.opened(**places) as index, reading.one_run(index, run or reading.latest_run(index)) as view:
        diagnosis = diagnose(view, Liveness())
        if as_json:
            reading.print_json(diagnosis)
        else:
            wrapper = textwrap.TextWrapper(
                tables.terminal_width(),
                subsequent_indent="  ",
                break_long_words=False,
                break_on_hyphens=False,
            )
            click.echo("\n".join(wrapper.fill(printable(line)) for line in diagnosis.text))
