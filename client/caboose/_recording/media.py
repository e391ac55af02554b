"""Sends media of any kind. One that is on a GPU follows once its copy has arrived."""

from __future__ import annotations

from collections.abc import Callable

from caboose._recording.gpu_copies import WholeTensor
from caboose._recording.gpu_queue import GpuQueue
from caboose._recording.tags import quoted
from caboose._shared.guard import reraise_if_from_signal_handler
from caboose._shared.limits import Reason
from caboose._shared.media.base import Fields, Media, Source, TooLarge, is_real_gpu_tensor, on_host
from caboose._shared.records import Place
from caboose._transport.stream_handle import StreamHandle


class MediaSender:
    def __init__(
        self,
        handle: StreamHandle,
        queue: GpuQueue,
        most_bytes: int,
        shown_as: Callable[[str, str], str | None],
    ) -> None:
        self._handle = handle
        self._queue = queue
        self._most_bytes = most_bytes
        self._shown_as = shown_as
        self._latest: dict[str, tuple[int, int]] = {}  # by series: its step, and how many it has there

    def send(
        self, kind: type[Media], tag: str, value: object, caption: str, place: Place, **options: object
    ) -> None:
        name = str(kind.__struct_config__.tag)
        series = f"{tag}/{name}"

        def send_fields(fields: Fields) -> None:
            shown_as = self._tag_of_repeat(series, place.step) or self._shown_as(tag, name)
            self._handle.send_record(
                kind(tag, shown_as=shown_as, caption=caption, **fields, **place._asdict())
            )

        try:
            taken = kind.take(value, self._most_bytes, **options)
            if isinstance(taken, Source) and is_real_gpu_tensor(taken.array):
                values, to_fields = [WholeTensor(taken.array)], taken.to_fields
            else:
                fields = on_host(taken)
                values, to_fields = [], lambda *_: fields
        except TooLarge:
            self._handle.refuse_large(quoted(tag))
        except Exception as error:  # frameworks differ in what they raise
            reraise_if_from_signal_handler(error)
            self._handle.drop(Reason.UNSUPPORTED_VALUE, quoted(tag), f"cannot read the {name}: {error}"[:300])
        else:
            self._queue.submit([series], values, lambda arrays: send_fields(to_fields(*arrays)))

    def _tag_of_repeat(self, series: str, step: int) -> str | None:
        """TensorBoard keeps one value for a tag and a step, so each further one needs a tag of its own."""
        last_step, count = self._latest.get(series, (step, 0))
        count = count + 1 if step == last_step else 1
        self._latest[series] = step, count
        return f"{series}/{count}" if count > 1 else None
