"""`caboose label`."""

from __future__ import annotations

import click

from caboose._shared.guard import printable
from caboose._shared.text import to_text
from caboose_sidecar.commands import options


@click.command("label")
@click.argument("glob")
@click.argument("words", metavar="KEY=VALUE...", nargs=-1, required=True)
@options.reading
def command(glob: str, words: tuple[str, ...], logdir: str, cache_dir: str, spool: str) -> None:
    """Label the runs that fit the glob, as in note="why it mattered". KEY= removes a label."""
    from caboose_sidecar.commands import reading
    from caboose_sidecar.logdir import label_file

    with reading.opened(logdir, cache_dir, spool) as index:
        # A shell expands runs/lr=* into several paths, and those can look like labels.
        paths = [word for word in words if reading.is_run_path(index, word)]
        labels = dict(_label(word) for word in words if word not in paths)
        if not labels:
            raise click.UsageError("give a label, as KEY=VALUE")
        for run in reading.whole_runs(index, [glob, *paths]):
            label_file.append(logdir, run, labels)
            click.echo(printable(f"labelled {run}"))


def _label(word: str) -> tuple[str, str | None]:
    key, sign, value = (part.strip() for part in to_text(word).partition("="))
    if not (key and sign):
        raise click.UsageError(f"{word[:100]!r} is not KEY=VALUE; put a value with spaces in quotes")
    return key.removeprefix("labels."), value or None
