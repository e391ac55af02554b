"""`caboose plot`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from caboose._shared.guard import say
from caboose_sidecar.commands import options

_FORMATS = ".svg", ".pdf", ".png"


@click.command("plot")
@click.argument("globs", metavar="[GLOB]...", nargs=-1)
@click.option("--tag", "tags", metavar="GLOB", multiple=True, help="By default the losses. Repeatable.")
@click.option("--where", metavar="KEY=VALUE", multiple=True, help="Only these runs. Repeatable.")
@click.option(
    "--group", metavar="KEY", multiple=True, help="A mean curve for each value of a setting. Repeatable."
)
@click.option("--x", metavar="TAG", help="Draw against this scalar, or `step`.")
@click.option("--smooth", is_flag=True, help="Average the noise away.")
@click.option("--log", is_flag=True, help="Use a logarithmic scale for the values.")
@click.option("-o", "--output", type=Path, metavar="FILE", help="Write an .svg, .pdf or .png file.")
@options.reading
def command(output: Path | None, logdir: str, cache_dir: str, spool: str, **asked: Any) -> None:
    """Draw curves in the terminal, or as a figure. Needs no daemon."""
    from caboose_sidecar.commands import reading
    from caboose_sidecar.commands.plot import panels, terminal

    if output and output.suffix.lower() not in _FORMATS:
        raise click.UsageError(f"{output.name!r} must end in {', '.join(_FORMATS[:-1])} or {_FORMATS[-1]}")
    if output:
        try:
            from caboose_sidecar.commands.plot import figure
        except ImportError as error:
            raise click.ClickException(
                f"a figure needs matplotlib: install caboose[plot] ({error})"
            ) from None
    question, points = panels.Question(**asked), figure.POINTS if output else terminal.points()
    with reading.opened(logdir, cache_dir, spool) as index:
        found = index.repairing(lambda: panels.ask(index, question, points))
    if output:
        warned = figure.save(found, question, output)
        for note in dict.fromkeys([*(note for panel in found for note in panel.notes), *warned]):
            say(note)
    else:
        click.echo("\n\n".join("\n".join(terminal.rows(panel, question)) for panel in found))
