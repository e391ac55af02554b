"""Records that the daemon writes about a stream, beside the stream's own."""

from __future__ import annotations

from caboose._records import Base, Record


class Alive(Base, tag="alive"):
    """The stream's owner lived at this time. It tells readers on other hosts a quiet run from a lost one."""


class Killed(Base, tag="killed"):
    """The stream's owner was found gone, with no goodbye."""


class Dropped(Base, tag="dropped"):
    """The client's totals so far, by reason."""

    totals: dict[str, int]


class Missing(Base, tag="missing"):
    """A stretch of the journal, ending at this event's offset, that the daemon could not have."""

    reason: str
    count: int


Note = Alive | Killed | Dropped | Missing
AnyRecord = Record | Note
