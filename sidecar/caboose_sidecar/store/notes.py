"""Records that the daemon writes about a stream, beside the stream's own."""

from __future__ import annotations

from caboose._records import Base, Record


class Alive(Base, tag="alive"):
    """The stream's owner lived at this time. It tells readers on other hosts a quiet run from a lost one."""


class Alert(Base, tag="alert"):
    """Something is wrong. The message's first line says what; the rest is evidence."""

    kind: str
    message: str
    subject: str = ""  # what tells it from others of its kind: a tag, a GPU, a reason
    has_step: bool = False
    hardware: dict[str, list[float | None]] = {}  # a post-mortem's samples: `time`, and a column for each tag


class Episodes(Base, tag="episodes"):
    """The alerts that are still true, so that the next daemon does not raise them again."""

    open: list[str]
    longest_pause: float = 0.0
    has_step: bool = False


class Killed(Base, tag="killed"):
    """The stream's owner was found gone, with no goodbye."""


class Dropped(Base, tag="dropped"):
    """The client's totals so far, by reason."""

    totals: dict[str, int]


class Missing(Base, tag="missing"):
    """A stretch of the journal, ending at this event's offset, that the daemon could not have."""

    reason: str
    count: int


Note = Alive | Alert | Episodes | Killed | Dropped | Missing
AnyRecord = Record | Note
