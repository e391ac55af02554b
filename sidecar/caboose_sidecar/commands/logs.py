"""`caboose logs`."""

from __future__ import annotations

import shutil
import sys
import time

import click

from caboose._shared.guard import printable, say
from caboose_sidecar.commands import options

_POLL_SECONDS = 0.5
_LAST_LINES_SECONDS = 2.0  # a command prints its traceback after its run has ended
_CLEAR_LINE = "\r\x1b[K"


def _shown(line: str) -> str:
    return line if line.isprintable() else printable(line.expandtabs())


@click.command("logs")
@click.argument("run")
@click.option("-f", "--follow", is_flag=True, help="Go on until the run ends.")
@options.reading
def command(run: str, follow: bool, **places: str) -> None:
    """Print a run's console output and its logger's messages, of all attempts. Needs no daemon."""
    from caboose_sidecar.commands import reading
    from caboose_sidecar.query import messages
    from caboose_sidecar.query.states import LIVE_STATES, Liveness

    seen: set[tuple[str, float]] = set()
    attempt, until, is_last = 0, 0.0, False
    redraws = follow and sys.stdout.isatty()
    with reading.opened(**places) as index:
        while not is_last:
            with reading.one_run(index, run) as view:
                run, report, found = view.name, view.report(Liveness()), messages.printed(view, seen)
            if report.state in LIVE_STATES or (until and not all(each.is_unfinished for each in found)):
                until = time.monotonic() + _LAST_LINES_SECONDS
            is_last, bar = not follow or time.monotonic() > until, ""
            click.echo(_CLEAR_LINE if redraws else "", nl=False)
            for each in found:
                mark = f"[rank {each.rank}] " if each.rank else ""
                lines = [mark + _shown(line) for line in each.text.split("\n")]
                if each.is_unfinished and not is_last and each.attempt == report.attempts:
                    bar = lines[-1]
                    continue
                seen.add((each.source, each.time))
                if each.attempt not in (0, attempt) and report.attempts > 1:
                    click.echo(f"--- attempt {each.attempt} ---")
                attempt = each.attempt or attempt
                click.echo("\n".join(lines))
            if not is_last:
                click.echo(bar[: shutil.get_terminal_size().columns - 1] if redraws else "", nl=False)
                time.sleep(_POLL_SECONDS)
    if not seen:
        say(f"{run} has no console output or messages; `caboose run -- COMMAND` records a command's")
