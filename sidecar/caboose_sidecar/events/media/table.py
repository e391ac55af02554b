"""The table of the kinds of media. To add one, declare its `MediaKind` in a file beside this one."""

from __future__ import annotations

from typing import Any

from caboose_sidecar.events.media import audio, histograms, images
from caboose_sidecar.events.media.kind import MediaKind

_KINDS: tuple[MediaKind[Any], ...] = (
    images.IMAGES,
    histograms.HISTOGRAMS,
    audio.AUDIO,
)

MEDIA = {kind.name: kind for kind in _KINDS}
