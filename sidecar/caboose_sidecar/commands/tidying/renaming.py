"""`caboose mv`."""

from __future__ import annotations

import os

import click

from caboose._shared import places
from caboose._shared.guard import printable
from caboose_sidecar.commands import reading
from caboose_sidecar.commands.tidying import safeguards
from caboose_sidecar.destinations import tail
from caboose_sidecar.errors import Refusal
from caboose_sidecar.index.database import Index
from caboose_sidecar.logdir import layout, moves, trash


def rename(index: Index, spool: str, typed_old: str, typed_new: str) -> None:
    logdir, chosen = index.logdir, reading.whole_runs(index, [typed_old])
    old = layout.spelt(reading.as_name(index, typed_old))
    old = old if old in chosen else old.strip().removeprefix("./").rstrip("/")
    if not all(run == old or run.startswith(f"{old}/") for run in chosen):
        raise Refusal(f"{typed_old!r} is a glob, and mv takes the name of one run or folder")
    new = _new_name(index, old, typed_new)
    names = {run: new + run.removeprefix(old) for run in chosen}
    with moves.locked(logdir):
        safeguards.refuse_taken(index, spool, {new, *names.values()})
        safeguards.refuse_busy(index, spool, chosen)
        start = layout.path_of(logdir, old)
        plan = [
            (file, f"{new}/{os.path.relpath(os.path.join(logdir, file), start)}")
            for run in chosen
            for file in trash.files_of(logdir, run)
        ]
        tail.note_moves(logdir, plan)
        moves.carry_out(logdir, plan)
    for run, name in names.items():
        click.echo(printable(f"moved {run} to {name}"))
    safeguards.after_leaving(index, chosen)


def _new_name(index: Index, old: str, typed: str) -> str:
    if typed.strip().endswith("/"):
        typed = typed.strip() + os.path.basename(old)
    try:
        return places.run_name(reading.as_name(index, typed))
    except ValueError as error:
        raise Refusal(str(error)) from None
