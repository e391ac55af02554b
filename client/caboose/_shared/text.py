"""Makes valid text of any value, and cuts text to a limit."""

from __future__ import annotations

from caboose._shared.guard import reraise_if_from_signal_handler


def to_text(value: object) -> str:
    """`str(value)`, with what UTF-8 cannot hold replaced."""
    try:
        text = str(value)
    except Exception as error:
        reraise_if_from_signal_handler(error)
        text = f"<{type(value).__name__}>"
    return text if text.isascii() and type(text) is str else text.encode("utf-8", "replace").decode()


def start_of(value: object, limit: int) -> object:
    """Enough of a text for `cut`, so that the rest is never copied."""
    return value[: limit + 1] if type(value) is str or type(value) is bytes else value


def cut(text: str, limit: int) -> str:
    """`text` itself if it fits in `limit` bytes, else its start and a note of the cut."""
    start = text[: limit + 1].encode()
    if len(start) <= limit:
        return text
    return f"{start[:limit].decode(errors='ignore')}\n[cut by Caboose at {limit} bytes]"
