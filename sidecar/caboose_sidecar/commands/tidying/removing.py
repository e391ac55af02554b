"""`caboose rm`."""

from __future__ import annotations

import sys
from collections.abc import Sequence

import click

from caboose._shared.guard import printable, say
from caboose_sidecar.commands import reading
from caboose_sidecar.commands.tidying import safeguards
from caboose_sidecar.daemon import hparams_columns
from caboose_sidecar.errors import Refusal
from caboose_sidecar.index.database import Index
from caboose_sidecar.logdir import moves, trash
from caboose_sidecar.logdir.trash import Removed
from caboose_sidecar.query import study
from caboose_sidecar.query.catalog import NotFound
from caboose_sidecar.query.filters import Filter
from caboose_sidecar.query.listed_runs import Chosen
from caboose_sidecar.query.matching import matching


def remove(
    index: Index,
    spool: str,
    globs: Sequence[str],
    where: Sequence[str],
    forever: bool,
    dry_run: bool,
    yes: bool,
) -> None:
    chosen, removed = _to_delete(index, globs) if forever and not where else (_kept(index, globs, where), [])
    names = [*chosen, *(f"{each.run} (in the trash)" for each in removed)]
    if not names:
        say("no run fits" if globs or where else "the trash is empty")
        return

    def checked_plan() -> list[moves.Move]:
        safeguards.refuse_busy(index, spool, chosen)
        files = [file for run in chosen for file in trash.files_of(index.logdir, run)]
        plan = trash.way_in([*files, *(file for each in removed for file, _ in each.way_back)], forever)
        moves.check(index.logdir, plan)
        return plan

    if dry_run or not yes:
        checked_plan()
        _print("would delete" if forever else "would remove", names)
        if dry_run:
            return
        if not sys.stdin.isatty():
            raise Refusal("there is no terminal to ask at, so add --yes")
        if not click.confirm("Delete for ever?" if forever else "Move to the trash?", err=True):
            raise Refusal("nothing was changed")
    with moves.locked(index.logdir):
        moves.carry_out(index.logdir, checked_plan())  # anew, as a run can start while the question waits
    _print("deleted" if forever else "removed", names)
    if not forever:
        say("`caboose rm --undo` brings back what was removed")
    if chosen:
        safeguards.after_leaving(index, chosen)
        index.repairing(lambda: hparams_columns.renew(index))


def undo(index: Index, spool: str, globs: Sequence[str], dry_run: bool) -> None:
    if not (removed := trash.contents(index.logdir)):
        raise Refusal("the trash is empty")
    if globs:
        removed = _named(index, removed, globs)
    else:
        removed = [each for each in removed if each.folder == removed[-1].folder]
    latest = {each.run: each.way_back for each in removed}
    if dry_run:
        _print("would bring back", list(latest))
        return
    with moves.locked(index.logdir):
        safeguards.refuse_taken(index, spool, latest)
        moves.carry_out(index.logdir, [move for way_back in latest.values() for move in way_back])
    _print("brought back", list(latest))
    index.repairing(lambda: hparams_columns.renew(index))


def _kept(index: Index, globs: Sequence[str], where: Sequence[str]) -> Chosen:
    list_runs = reading.lister(index)
    return index.repairing(lambda: study.filtered(list_runs, reading.whole_runs(index, globs), Filter(where)))


def _to_delete(index: Index, globs: Sequence[str]) -> tuple[Chosen, list[Removed]]:
    """A glob means the runs in the trash only if it fits no other."""
    chosen, others, removed = {}, [], trash.contents(index.logdir)
    for glob in globs:
        try:
            chosen.update(reading.whole_runs(index, [glob]))
        except NotFound:
            if not matching({each.run for each in removed}, [reading.as_name(index, glob)]):
                raise
            others.append(glob)
    return chosen, _named(index, removed, others) if others or not globs else []


def _named(index: Index, removed: list[Removed], globs: Sequence[str]) -> list[Removed]:
    known, globs = {each.run for each in removed}, [reading.as_name(index, glob) for glob in globs]
    if missing := [glob for glob in globs if not matching(known, [glob])]:
        raise NotFound("run", missing[0], known, " in the trash")
    wanted = set(matching(known, globs))
    return [each for each in removed if each.run in wanted]


def _print(verb: str, names: Sequence[str]) -> None:
    click.echo("\n".join(printable(f"{verb} {name}") for name in names))
