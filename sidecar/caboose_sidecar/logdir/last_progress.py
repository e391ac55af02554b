"""When a rank last made progress or moved its stack, from the end of its newest file and with no index."""

from __future__ import annotations

import contextlib

from google.protobuf.message import DecodeError

from caboose._shared.profile import LONGEST_MOVING_SECONDS, Profile
from caboose._shared.records import TIME_GIVEN, Progress
from caboose_sidecar.events import event_metadata, framing, scalar_events
from caboose_sidecar.logdir import layout, recovery

_TAIL_BYTES = 512 << 10  # half an hour of a quiet rank's hardware and signs of life


def last_move(path: str) -> float | None:
    with contextlib.suppress(OSError, ValueError, DecodeError, event_metadata.NewerFormat):
        for entry in layout.event_files(path)[-1:]:
            with open(entry.path, "rb", buffering=0) as file:
                block = framing.read_block(file, max(entry.stat().st_size - _TAIL_BYTES, 0), _TAIL_BYTES)
            for payload in reversed(block.payloads):
                if not (metadata := event_metadata.metadata_of(payload)) or metadata.flags & (
                    event_metadata.HARDWARE | TIME_GIVEN
                ):
                    continue
                if metadata.has_scalars:
                    return float(scalar_events.decode([payload], metadata)[1].times[0])
                record = recovery.record_of(metadata, payload)
                if isinstance(record, Progress) or (
                    isinstance(record, Profile)
                    and record.is_moving()
                    and record.quiet < LONGEST_MOVING_SECONDS
                ):
                    return record.time
    return None
