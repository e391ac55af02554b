"""Hiding an event from TensorBoard: its readers skip the content, and Caboose's read it as usual.

The content moves to a field number that `Event` does not have. That changes one byte, and no length.
A bit of the metadata's version says so, for those who look only at the event's end.
"""

from __future__ import annotations

from caboose_sidecar.events import old_formats
from caboose_sidecar.events.event_metadata import HIDDEN, VERSION_AT

_TIME_KEY, _STEP_KEY = 0x09, 0x10
# Of `graph_def`, `summary`, `session_log` and `tagged_run_metadata`. All are length-delimited.
_HIDDEN_KEYS = {shown << 3 | 2: hidden << 3 | 2 for shown, hidden in {4: 12, 5: 13, 7: 14, 8: 15}.items()}
_SHOWN_KEYS = {hidden: shown for shown, hidden in _HIDDEN_KEYS.items()}


def _content_at(payload: bytes) -> int:
    """After the time and the step, each of which is left out if it is 0."""
    at = 9 if payload[0] == _TIME_KEY else 0
    if payload[at] == _STEP_KEY:
        at += 1
        while payload[at] & 0x80:  # the metadata ends this, at the latest
            at += 1
        at += 1
    return at


def _rekeyed(payload: bytes, keys: dict[int, int], version: int) -> bytes:
    if (key := keys.get(payload[at := _content_at(payload)])) is None:
        return payload
    changed = bytearray(payload)
    changed[at], changed[VERSION_AT] = key, version
    return bytes(changed)


def hide(payload: bytes) -> bytes:
    """Takes an event with Caboose's metadata. One with nothing for TensorBoard stays as it is."""
    return _rekeyed(payload, _HIDDEN_KEYS, payload[VERSION_AT] | HIDDEN)


def is_hidden(version: int) -> bool:
    """Takes the byte that the metadata has its version in."""
    return bool(version & HIDDEN) or version == old_formats.HIDDEN_VERSION


def unhide(payload: bytes) -> bytes:
    version = payload[VERSION_AT]
    return _rekeyed(payload, _SHOWN_KEYS, version & ~HIDDEN) if is_hidden(version) else payload
