"""Prints Caboose's messages on stderr, and keeps its errors from reaching the trainer."""

from __future__ import annotations

import functools
import signal
import sys
from collections.abc import Callable, Hashable, Iterator
from types import FrameType, TracebackType
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_MAX_WARNINGS = 200
_warned: set[Hashable] = set()


def printable(text: str) -> str:
    """`text` on one line, with nothing in it that a terminal would act on."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def say(message: str) -> None:
    # Not `warnings`, which a filter can turn into exceptions, nor `logging`, which the trainer owns.
    try:
        sys.stderr.write(f"caboose: {printable(message)}\n")
        sys.stderr.flush()
    except Exception as error:
        reraise_if_from_signal_handler(error)


def warn_once(key: Hashable, message: str) -> None:
    if key not in _warned:
        _warned.add(key)
        say(message)


def warn_of_tag(key: Hashable, message: str) -> None:
    """Tags can be countless, so warnings about them are capped, lest they hide one about an outage."""
    if len(_warned) < _MAX_WARNINGS:
        warn_once(key, message)
    elif key not in _warned:
        warn_once("tags", "no more warnings about tags; /status still counts whatever is dropped")


def _calls(error: BaseException) -> Iterator[TracebackType]:
    call = error.__traceback__
    while call:
        yield call
        call = call.tb_next


def _received_frame(callee: FrameType, caller: FrameType) -> bool:
    """A handler is called with the frame that it interrupts, even one that has since removed itself."""
    for value in list(callee.f_locals.values()):
        if value is caller or (type(value) is tuple and value and value[-1] is caller):
            return True
    return False


def _is_from_signal_handler(error: BaseException) -> bool:
    frames = [call.tb_frame for call in _calls(error)]
    if len(frames) < 2:
        return False
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    codes = {getattr(getattr(handler, "func", handler), "__code__", None) for handler in handlers}
    return any(frame.f_code in codes for frame in frames[1:]) or any(map(_received_frame, frames[1:], frames))


def _may_read_frames(error: BaseException) -> bool:
    try:
        return bool(error.__traceback__ and error.__traceback__.tb_frame.f_code)
    except Exception:  # an audit hook forbids it
        return False


def reraise_if_from_signal_handler(error: BaseException) -> None:
    """A handler runs on whatever stack it interrupts, and what it raises is meant for the trainer."""
    if _may_read_frames(error) and _is_from_signal_handler(error):
        raise error


def swallow(error: Exception) -> None:
    """Report a bug in Caboose. Bad input and faults of the surroundings never come here."""
    reraise_if_from_signal_handler(error)
    *_, call = _calls(error)
    place = f"{call.tb_frame.f_code.co_filename if _may_read_frames(error) else 'line'}:{call.tb_lineno}"
    warn_once(place, f"internal error, ignored: {error!r} at {place}")


def never_raises(fallback: T) -> Callable[[Callable[P, T]], Callable[P, T]]:
    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(function)
        def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
            try:
                return function(*args, **kwargs)
            except Exception as error:
                swallow(error)
                return fallback

        return guarded

    return decorate
