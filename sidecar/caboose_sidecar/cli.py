"""The `caboose` command, which is a group of the commands in `commands/`."""

from __future__ import annotations

import json
import sys
from typing import NoReturn

import click

from caboose import __version__
from caboose._shared import posix_support
from caboose._shared.guard import say
from caboose_sidecar.commands import (
    demo,
    diff,
    export,
    label,
    list_runs,
    logs,
    plot,
    profile,
    report,
    run,
    serve,
    show,
    status,
    stop,
    sync,
    tidying,
    watch,
    why,
)
from caboose_sidecar.errors import Refusal

COMMANDS = {
    "Record a run": [demo.command, run.command],
    "See how it is going": [watch.command, status.command, why.command, profile.command, logs.command],
    "Use the results": [
        list_runs.command,
        plot.command,
        show.command,
        diff.command,
        export.command,
        report.command,
    ],
    "Keep the log directory tidy": [label.command, tidying.mv, tidying.rm],
    "Manage the daemon": [serve.command, stop.command, sync.command],
}


class _ByTask(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for task, commands in COMMANDS.items():
            with formatter.section(task):
                formatter.write_dl([(f"{each.name:6}", each.get_short_help_str(200)) for each in commands])


@click.group(
    cls=_ByTask,
    commands=[command for commands in COMMANDS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, prog_name="caboose")
def caboose() -> None:
    """A telemetry sidecar for model training."""


def main() -> None:
    try:
        if not posix_support.IS_SUPPORTED:
            raise Refusal(posix_support.UNSUPPORTED)
        sys.exit(caboose.main(prog_name="caboose", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        _refuse(" ".join(error.format_message().split()), error.exit_code)
    except click.Abort:
        sys.exit(130)
    except (Refusal, OSError) as error:
        _refuse(str(error), 1)


def _refuse(cause: str, code: int) -> NoReturn:
    say(cause)
    # The output of `caboose run` is its command's, and so are these flags.
    if sys.argv[1:2] != ["run"] and any(
        word.partition("=")[0] in ("--json", "--fields") for word in sys.argv
    ):
        click.echo(json.dumps({"detail": cause}))
    sys.exit(code)
