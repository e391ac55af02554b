"""The kinds of flag that commands use, and the flags that several of them have."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any

import click
from click.core import ParameterSource

from caboose._shared import places
from caboose._shared.guard import say

Decorator = Callable[[Any], Any]

_SECONDS_IN = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_AMOUNT = re.compile(r"(?<![0-9.])([0-9.]+)\s*(ms|s|min|m|h|d)\s*")


def duration(least: float) -> Callable[[str], float]:
    """Parses seconds, or amounts with units such as `500ms` and `1h30m`."""

    def parse(text: str) -> float:
        spelled = str(text).strip().lower()
        amounts = [(spelled, "s")] if _AMOUNT.sub("", spelled) else _AMOUNT.findall(spelled)
        try:
            seconds = sum(float(number) * _SECONDS_IN[unit] for number, unit in amounts)
        except ValueError:
            seconds = math.nan
        if not (amounts and least <= seconds < math.inf):
            raise ValueError(
                f"{text!r} is not a number of seconds from {least:g} up, or a duration such as 500ms or 5m"
            )
        return seconds

    return parse


def http_address(text: str) -> tuple[str, int]:
    text = text.strip().removeprefix("http://").rstrip("/")
    return places.host_and_port(f"127.0.0.1:{text.lstrip(':')}" if text.lstrip(":").isdigit() else text)


def click_type(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    """Keeps the message of `parse`'s ValueError, which some releases of click leave out."""

    def convert(text: str) -> Any:
        try:
            return parse(text)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return convert


class _Setting(click.Option):
    """A flag that also has a variable: `--idle-exit` has `CABOOSE_IDLE_EXIT`."""

    def __init__(self, declarations: list[str], yields_to: str = "", **attributes: Any) -> None:
        variable = "CABOOSE_" + declarations[0].removeprefix("--").replace("-", "_").upper()
        super().__init__(declarations, envvar=variable, show_envvar=True, **attributes)
        self._yields_to = yields_to

    def value_from_envvar(self, ctx: click.Context) -> Any:
        # click handles the flags that were given first, so their sources and values are known here.
        if ctx.get_parameter_source(self._yields_to) is ParameterSource.COMMANDLINE:
            return None
        value = super().value_from_envvar(ctx)
        if value is not None and ctx.params.get("self_started"):
            try:
                self.type_cast_value(ctx, value)
            except click.BadParameter as error:  # the trainer's records must be stored even so
                say(f"ignoring {self.envvar}: {error.message}")
                return None
        return value


class _DaemonAddress(_Setting):
    """The variable also says where daemons listen, and only one project's daemon can have that port."""

    def value_from_envvar(self, ctx: click.Context) -> Any:
        if (value := super().value_from_envvar(ctx)) is None:
            return None
        from caboose_sidecar.discovery import daemon_info

        return None if daemon_info.find(ctx.params["logdir"]) else value


def switch(flag: str, help: str) -> Decorator:
    return click.option(flag, cls=_Setting, is_flag=True, help=help)


def setting(
    flag: str, parse: Callable[[str], Any], metavar: str, help: str, default: Any = None, yields_to: str = ""
) -> Decorator:
    """Its variable is ignored when the flag `yields_to`, which chooses the same thing, is given."""
    return click.option(
        flag,
        cls=_Setting,
        yields_to=yields_to,
        type=click_type(parse),
        metavar=metavar,
        help=help,
        default=default,
        show_default=default is not None,
    )


logdir = setting("--logdir", places.real_path, "DIR", "The log directory.", "runs")
spool = setting(
    "--spool", places.real_path, "DIR", "Where trainers keep their journals.", places.default_spool()
)
cache_dir = setting(
    "--cache-dir", places.real_path, "DIR", "Local disk for the index.", f"{places.state_directory()}/cache"
)
daemon_http = click.option(
    "--http",
    cls=_DaemonAddress,
    yields_to="logdir",
    type=click_type(http_address),
    metavar="HOST:PORT",
    help="Ask here, not the log directory's daemon.",
)
tensorboard = switch("--tensorboard", "Start TensorBoard too.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def reading(command: Any) -> Any:
    """The flags of a command that reads the log directory itself."""
    return logdir(spool(cache_dir(command)))
