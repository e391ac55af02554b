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

COMMANDS = [
    module.command
    for module in (
        demo,
        diff,
        export,
        label,
        list_runs,
        logs,
        run,
        serve,
        show,
        status,
        stop,
        sync,
        watch,
        why,
    )
] + [tidying.mv, tidying.rm]


@click.group(
    commands=COMMANDS, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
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
