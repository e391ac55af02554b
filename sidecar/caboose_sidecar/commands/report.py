"""`caboose report`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from caboose._shared.guard import printable
from caboose_sidecar.commands import options


def _parts(text: str) -> list[str]:
    parts = text.lower().replace(",", " ").split()
    if not set(parts) <= {"console", "origin"}:
        raise ValueError(f"{text!r} is not console, origin or both")
    return parts


@click.command("report")
@click.argument("globs", metavar="[GLOB]...", nargs=-1)
@click.option("--where", metavar="KEY=VALUE", multiple=True, help="Only these runs. Repeatable.")
@click.option("--group", metavar="KEY", multiple=True, help="Mean and spread by this setting. Repeatable.")
@click.option("--tag", "tags", metavar="GLOB", multiple=True, help="Only these scalars. Repeatable.")
@click.option("--at", metavar="STEP|common|TAG:min|TAG:max", help="Judge each run as of this step.")
@click.option(
    "--with",
    "parts",
    metavar="console,origin",
    type=options.click_type(_parts),
    multiple=True,
    help="Include these too. With origin, host names and directories stay.",
)
@click.option("-o", "--output", type=Path, metavar="FILE.html", required=True, help="The file to write.")
@options.reading
def command(
    globs: tuple[str, ...],
    parts: tuple[list[str], ...],
    output: Path,
    logdir: str,
    cache_dir: str,
    spool: str,
    **asked: Any,
) -> None:
    """Write the page as one file that opens with no daemon and no network."""
    from caboose_sidecar.commands import reading
    from caboose_sidecar.report.answers import Question, contents
    from caboose_sidecar.report.document import Report

    question = Question(**asked, including=[part for each in parts for part in each])
    with reading.opened(logdir, cache_dir, spool) as index:
        chosen = reading.find_runs(index, globs)
        index.repairing(
            lambda: reading.catch_up(index, (each for ranks in chosen.values() for each in ranks.values()))
        )
        reading.name_unread(index, chosen)
        report = Report(index.repairing(lambda: contents(index, chosen, question)))
    size = output.write_bytes(report.html.encode())
    click.echo("\n".join(map(printable, [f"Wrote {output}, {size / 1e6:.1f} MB.", *report.notes])))
