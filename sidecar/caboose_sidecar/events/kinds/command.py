"""What `caboose run` records of its command."""

from __future__ import annotations

from typing import Any

from msgspec import structs

from caboose._shared.records import CONSOLE_TAG, Console, Exit, UnfinishedLines
from caboose_sidecar.events import markup
from caboose_sidecar.events.kinds.kind import Offer, RecordKind, SeriesValue, add_string


def _console_event(console: Console, event: Any) -> Console:
    event.step = console.number  # TensorBoard keeps one text a step
    add_string(event, CONSOLE_TAG, "text", markup.verbatim(console.text).encode())
    return structs.replace(console, text="")


def _with_text(console: Console, event: Any) -> Console:
    """A stored body has a text of its own only in formats 1 and 2."""
    shown = b"".join(each for value in event.summary.value for each in value.tensor.string_val)
    return structs.replace(console, text=console.text or markup.text_of(shown.decode()))


CONSOLE = RecordKind(
    Console,
    to_event=_console_event,
    from_event=_with_text,
    to_series=lambda console: SeriesValue("text", CONSOLE_TAG, console.text),
    to_offer=lambda console: Offer(
        "text", console.number, {"tag": CONSOLE_TAG, "text": console.text}, on_request="console"
    ),
    shows_life=False,
)
UNFINISHED_LINES = RecordKind(UnfinishedLines, shows_life=False)
EXIT = RecordKind(Exit, shows_life=False)
