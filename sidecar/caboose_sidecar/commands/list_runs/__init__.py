"""`caboose runs`. A folder called `runs` would be taken for a log directory by git's ignore rules."""

from __future__ import annotations

from typing import Any

import click

from caboose_sidecar.commands import options


@click.command("runs")
@click.argument("globs", metavar="[GLOB]...", nargs=-1)
@click.option(
    "--where",
    metavar="KEY=VALUE",
    multiple=True,
    help="Only these runs. Also !=, <, <=, > and >=. Repeatable.",
)
@click.option(
    "--sort", metavar="TAG[:min|:max|:last|:mean]", help="Put the best first. It can also be a setting."
)
@click.option("--reverse", is_flag=True, help="Turn the order round.")
@click.option(
    "--tag",
    "tags",
    metavar="GLOB[:min|:max|:mean]",
    multiple=True,
    help="Show its last value too. Repeatable.",
)
@click.option("--window", metavar="N|N%", help="The last steps, over which :mean is taken.  [default: 10%]")
@click.option("--at", metavar="STEP|common|TAG:min|TAG:max", help="Judge each run as of this step.")
@click.option(
    "--group", metavar="KEY", multiple=True, help="Mean and spread for each value of a setting. Repeatable."
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["md", "latex", "csv"], case_sensitive=False),
    help="Print a table for a paper or a spreadsheet.",
)
@options.as_json
@click.option("--fields", metavar="A,B", help="Print JSON with only these fields, such as name,config.lr.")
@options.reading
def command(
    globs: tuple[str, ...],
    where: tuple[str, ...],
    form: str | None,
    as_json: bool,
    fields: str | None,
    logdir: str,
    cache_dir: str,
    spool: str,
    **asked: Any,
) -> None:
    """Compare the runs that fit these globs, or all. Needs no daemon."""
    from caboose_sidecar.commands import reading
    from caboose_sidecar.commands.list_runs import asking, json_answer, table
    from caboose_sidecar.query.study import Question

    if form and (as_json or fields is not None):
        raise click.UsageError("--format cannot be given with --json or --fields")
    question = Question(**asked)
    with reading.opened(logdir, cache_dir, spool) as index:
        found = index.repairing(lambda: asking.ask(index, globs, where, question))
        if as_json or fields is not None:
            reading.print_json(json_answer.answer(found, question, fields))
        else:
            table.show(found, question, form)
