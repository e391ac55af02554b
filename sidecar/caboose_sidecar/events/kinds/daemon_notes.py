"""The kinds of record that the daemon writes itself. `events.notes` has their types."""

from __future__ import annotations

from typing import Any

from caboose._shared.profile import Profile
from caboose_sidecar.events import markup
from caboose_sidecar.events.kinds.kind import Offer, RecordKind, SeriesValue, add_string
from caboose_sidecar.events.notes import AlertNote, Alive, Dropped, Episodes, Killed, Missing

PROFILE_TAG = "profile"


def _alert_event(alert: AlertNote, event: Any) -> None:
    # Each subject has its own tag, because TensorBoard's default reader keeps one text for a tag and step.
    tag = "/".join(filter(None, ("alerts", alert.kind, alert.subject)))
    add_string(event, tag, "text", markup.alert(alert.message, alert.hardware).encode())


def _alert_offer(alert: AlertNote) -> Offer:
    return Offer(
        "alert", alert.step if alert.has_step else None, {"kind": alert.kind, "message": alert.message}
    )


ALIVE = RecordKind(Alive)
ALERT = RecordKind(AlertNote, to_event=_alert_event, to_offer=_alert_offer, shows_life=False)
EPISODES = RecordKind(Episodes, shows_life=False)
KILLED = RecordKind(
    Killed, to_offer=lambda _: Offer("end", None, {"state": "killed", "reason": None}), shows_life=False
)
DROPPED = RecordKind(Dropped, shows_life=False)
MISSING = RecordKind(Missing, shows_life=False)
PROFILE = RecordKind(
    Profile,
    to_series=lambda profile: SeriesValue("profiles", PROFILE_TAG, profile),
    is_compressed=True,
    shows_life=False,
)
