"""What `caboose run` records of its command."""

from __future__ import annotations

from typing import Any

from caboose._shared.records import CONSOLE_TAG, Console, Exit, UnfinishedLines
from caboose_sidecar.events import markup
from caboose_sidecar.events.kinds.kind import Offer, RecordKind, SeriesValue, add_string


def _console_event(console: Console, event: Any) -> None:
    event.step = console.number  # TensorBoard keeps one text a step
    add_string(event, CONSOLE_TAG, "text", markup.verbatim(console.text).encode())


CONSOLE = RecordKind(
    Console,
    to_event=_console_event,
    to_series=lambda console: SeriesValue("text", CONSOLE_TAG, console.text),
    to_offer=lambda console: Offer(
        "text", console.number, {"tag": CONSOLE_TAG, "text": console.text}, on_request="console"
    ),
    shows_life=False,
)
UNFINISHED_LINES = RecordKind(UnfinishedLines, shows_life=False)
EXIT = RecordKind(Exit, shows_life=False)
