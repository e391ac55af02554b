"""Sounds. Caboose's own become WAV files here, the only format that TensorBoard plays."""

from __future__ import annotations

import io
import re
import struct
import wave
from dataclasses import dataclass
from typing import Any

from caboose._shared.media.audio import HIGHEST_RATE, SAMPLE_BYTES, Audio
from caboose_sidecar.events.media.kind import Item, MediaKind

_MEDIA_TYPE = "audio/wav"


@dataclass
class SoundLink:
    url: str
    caption: str
    rate: int | None  # these three are null unless the samples are integers
    channels: int | None
    seconds: float | None


def _fill(audio: Audio, value: Any) -> None:
    if audio.channels not in (1, 2) or not 0 < audio.rate <= HIGHEST_RATE:
        raise ValueError("the channels or the rate are out of range")
    frames, rest = divmod(len(audio.content), SAMPLE_BYTES * audio.channels)
    if rest or not frames:
        raise ValueError("the samples do not match the channels")
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((audio.channels, SAMPLE_BYTES, audio.rate, frames, "NONE", ""))
        sound.writeframes(audio.content)
    shown = value.audio
    shown.sample_rate, shown.num_channels, shown.length_frames = audio.rate, audio.channels, frames
    shown.content_type, shown.encoded_audio_string, audio.content = _MEDIA_TYPE, file.getvalue(), b""


def _measures(content: bytes) -> dict[str, Any]:
    try:
        with wave.open(io.BytesIO(content)) as sound:
            rate = sound.getframerate()
            return {"rate": rate, "channels": sound.getnchannels(), "seconds": sound.getnframes() / rate}
    except (wave.Error, struct.error, EOFError, RuntimeError, ZeroDivisionError):
        return dict.fromkeys(("rate", "channels", "seconds"))


def _read(value: Any) -> list[Item]:
    """A tensor has a row for each sound, with its file and its label."""
    cells = [value.audio.encoded_audio_string, b""] if value.HasField("audio") else value.tensor.string_val
    return [
        Item({"caption": label.decode(errors="replace"), **_measures(content)}, content, _MEDIA_TYPE)
        for content, label in zip(cells[::2], cells[1::2], strict=False)
        if re.match(rb"RIFF....WAVE", content, re.DOTALL)
    ]


AUDIO = MediaKind("audio", Audio, _fill, _read, SoundLink, field="audio", file_route="sound")
