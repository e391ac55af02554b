"""`caboose mv` and `caboose rm`."""

from __future__ import annotations

import click

from caboose_sidecar.commands import options


@click.command("mv")
@click.argument("old")
@click.argument("new")
@options.reading
def mv(old: str, new: str, logdir: str, cache_dir: str, spool: str) -> None:
    """Rename a run, or a folder of runs. If NEW ends in a slash, OLD goes into that folder."""
    from caboose_sidecar.commands import reading
    from caboose_sidecar.commands.tidying import renaming

    with reading.opened(logdir, cache_dir, spool) as index:
        renaming.rename(index, spool, old, new)


@click.command("rm")
@click.argument("globs", metavar="[GLOB]...", nargs=-1)
@click.option("--where", metavar="KEY=VALUE", multiple=True, help="Only these runs, as in `caboose runs`.")
@click.option("--dry-run", "-n", is_flag=True, help="List the runs, and change nothing.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
@click.option("--undo", is_flag=True, help="Bring these runs back, or with no glob those of the last rm.")
@click.option("--forever", is_flag=True, help="Delete these runs, or with no glob or filter empty the trash.")
@options.reading
def rm(
    globs: tuple[str, ...],
    where: tuple[str, ...],
    dry_run: bool,
    yes: bool,
    undo: bool,
    forever: bool,
    logdir: str,
    cache_dir: str,
    spool: str,
) -> None:
    """Move runs to the trash, or bring them back. Checkpoints and other files stay where they are."""
    from caboose_sidecar.commands import reading
    from caboose_sidecar.commands.tidying import removing

    if undo and (where or forever):
        raise click.UsageError("--undo cannot be given with --where or --forever")
    if not (globs or where or undo or forever):
        raise click.UsageError("name the runs to remove, or give --where")
    with reading.opened(logdir, cache_dir, spool) as index:
        if undo:
            removing.undo(index, spool, globs, dry_run)
        else:
            removing.remove(index, spool, globs, where, forever, dry_run, yes)
