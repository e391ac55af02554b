"""Spoiling a run's event files in each way that the audit is there to find."""

import time

from caboose_sidecar.events import event_metadata, framing, other_events, scalar_events
from caboose_sidecar.events.notes import Dropped

KINDS = {"missing", "repeated", "invented", "miscounted"}


def sabotage(files):
    """Takes out one record, repeats another, changes a value of a third by a hair, and adds to a count."""
    largest = max(files, key=lambda path: path.stat().st_size)
    with largest.open("rb") as file:
        payloads = framing.read_block(file, 0, largest.stat().st_size).payloads
    records = [
        (payload, found)
        for payload in payloads
        if (found := event_metadata.metadata_of(payload))
        and found.has_scalars
        and not found.flags & event_metadata.HARDWARE
    ]
    # Several are taken out, as one that was stored and yet still in memory at a kill has an excuse.
    lost = {payload for payload, _ in records[2 :: max(len(records) // 50, 1)]}
    (repeated, _), (changed, found) = records[:2]
    tags, rows = scalar_events.decode([changed], found)
    origin = event_metadata.Origin(found.stream, found.opened, found.flags)
    values = [rows.values[0, 0] + 1e-9, *rows.values[0, 1:]]
    added = [
        framing.frame(repeated),
        scalar_events.Template(tags).encode_one(time.time(), int(rows.steps[0]), values, 0, 0, origin),
        other_events.encode(Dropped({"spool_full": 10**9}, time=time.time()), origin, 0),
    ]
    kept = [framing.frame(each) for each in payloads if each not in lost and each != changed]
    largest.write_bytes(b"".join(added + kept + added[-1:]))
