"""The exceptions that scripts catch around wandb's calls, and its functions that print."""

from types import SimpleNamespace

from caboose._shared.guard import say
from caboose._shared.text import to_text


class Error(Exception):
    pass


class CommError(Error):
    pass


class AuthenticationError(CommError):
    pass


class UsageError(Error):
    pass


class UnsupportedError(UsageError):
    pass


def _print(string: object = "", *_: object, **__: object) -> None:
    say(to_text(string))


term = SimpleNamespace(termlog=_print, termwarn=_print, termerror=_print)
