"""The values that wandb has classes for. Each hands itself to a `Run`."""

from __future__ import annotations

import contextlib
import copy
import importlib
import itertools
import math
import os
import sys
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from caboose import Run
from caboose._recording.tags import quoted
from caboose._shared.guard import reraise_if_from_signal_handler, warn_once
from caboose._shared.limits import Limits, Reason
from caboose._shared.media import image as images
from caboose._shared.media.base import on_host
from caboose._shared.media.histogram import BINS, Bins
from caboose._shared.media.image import drawn, is_figure
from caboose.integrations.wandb._not_stored import NotStored, ignored, warn_ignored, warn_of_arguments
from caboose.integrations.wandb._wav import read_wav

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}  # PIL's, by the number of channels
_DEFAULT_COLUMNS = ("Input", "Output", "Expected")
_MOST_BINS = 512  # as in wandb


def _snapshot(data: Any) -> Any:
    """A script may write over an array, or clear a figure, before it logs what it has made of it."""
    if is_figure(data):
        return _drawn_now(data)
    if hasattr(data, "detach"):
        return data.detach().clone()
    return copy.copy(data) if hasattr(data, "__array_interface__") or isinstance(data, list) else data


def _drawn_now(figure: Any) -> Any:
    """The figure itself if it cannot be drawn, for the run to refuse and count."""
    try:
        return sys.modules["numpy"].array(drawn(figure))
    except Exception as error:
        reraise_if_from_signal_handler(error)
        return figure


class Image:
    _images: list[Any]  # several for a batch, which wandb shows side by side

    def __init__(
        self,
        data_or_path: Any,
        mode: str | None = None,
        caption: str | None = None,
        *,
        normalize: bool = True,
        file_type: str | None = None,
        **more: Any,
    ) -> None:
        warn_of_arguments("Image", {"file_type": None if file_type == "png" else file_type, **more})
        self._caption = caption
        if isinstance(data_or_path, Image):
            self._images, self._caption = data_or_path._images, caption or data_or_path._caption
            return
        pyplot: Any = sys.modules.get("matplotlib.pyplot")
        if pyplot is not None and data_or_path is pyplot:
            data = _snapshot(pyplot.gcf())
        elif isinstance(data_or_path, (str, os.PathLike)):
            data = _opened(data_or_path)
        elif not normalize and hasattr(data_or_path, "clip"):
            data = _as_bytes(_snapshot(data_or_path))
        else:
            data = _snapshot(data_or_path)
        self._images = list(data) if getattr(data, "ndim", None) == 4 else [data]
        if mode not in (None, "RGB", "RGBA"):
            self._convert(mode)

    def _convert(self, mode: str | None) -> None:
        try:
            self._images = [_as_pil(each).convert(mode) for each in self._images]
        except Exception as error:
            reraise_if_from_signal_handler(error)
            warn_ignored(f"Image(mode={mode!r})")

    @property
    def image(self) -> Any:
        """A PIL image. Of a batch, it is the first."""
        return _as_pil(self._images[0])

    def _log_to(self, run: Run, tag: str, step: int) -> None:
        for each in self._images:
            run.log_image(tag, each, step, caption=self._caption)


def _as_bytes(data: Any) -> Any:
    """For values that are already on the scale from 0 to 255."""
    clipped = data.clip(0, 255)
    return clipped.byte() if hasattr(clipped, "byte") else clipped.astype("uint8")


def _as_pil(data: Any) -> Any:
    pixels = on_host(images.Image.take(data, sys.maxsize))
    content, width, height = pixels["content"], pixels["width"], pixels["height"]
    mode = _MODES[len(content) // (width * height)]
    return importlib.import_module("PIL.Image").frombytes(mode, (width, height), content)


def _opened(path: str | os.PathLike[str]) -> Any:
    """The path itself if it cannot be read, for the run to refuse and count."""
    try:
        with importlib.import_module("PIL.Image").open(path) as image:
            return image.copy()
    except (ImportError, OSError, ValueError):
        return os.fspath(path)


class Audio:
    def __init__(self, data_or_path: Any, sample_rate: Any = None, caption: str | None = None) -> None:
        self._samples, self._rate, self._caption = _snapshot(data_or_path), sample_rate, caption
        is_path = isinstance(data_or_path, (str, os.PathLike))
        if is_path or hasattr(data_or_path, "read"):
            try:
                with open(data_or_path, "rb") if is_path else contextlib.nullcontext(data_or_path) as file:
                    # A sample of a file takes up to four times the bytes that it does in a record.
                    self._samples, self._rate = read_wav(file, 4 * Limits().record.value)
            except (ImportError, OSError, ValueError) as error:
                self._samples = error

    def _log_to(self, run: Run, tag: str, step: int) -> None:
        if not isinstance(self._samples, Exception):
            run.log_audio(tag, self._samples, step, rate=self._rate, caption=self._caption)
        elif run._enabled:
            run._handle.drop(Reason.UNSUPPORTED_VALUE, quoted(tag), f"cannot read the audio: {self._samples}")


class Histogram:
    MAX_LENGTH = _MOST_BINS

    def __init__(self, sequence: Any = None, np_histogram: Any = None, num_bins: int = BINS) -> None:
        self._values = _snapshot(sequence) if np_histogram is None else _bins(np_histogram)
        if num_bins not in range(1, _MOST_BINS + 1):
            warn_once(
                "wandb num_bins", f"num_bins={num_bins!r:.80} is not from 1 to {_MOST_BINS}; using {BINS}"
            )
            num_bins = BINS
        self._num_bins = int(num_bins)

    @cached_property
    def _counted(self) -> Bins:
        values: Any = self._values
        if isinstance(values, Bins):
            return values
        numpy = importlib.import_module("numpy")
        numbers = numpy.asarray(values.cpu().double() if hasattr(values, "cpu") else values, float)
        counts, edges = numpy.histogram(numbers[numpy.isfinite(numbers)], self._num_bins)
        return Bins(edges.tolist(), counts.tolist())

    @property
    def bins(self) -> list[float]:
        return self._counted.edges

    @property
    def histogram(self) -> list[float]:
        return self._counted.counts

    def _log_to(self, run: Run, tag: str, step: int) -> None:
        """The daemon counts the usual number of bins, which spares the trainer."""
        values = self._values
        if self._num_bins != BINS:
            with contextlib.suppress(ImportError, TypeError, ValueError):  # the run says what is wrong
                values = self._counted if any(self._counted.counts) else values
        run.log_histogram(tag, values, step)


def _bins(counts_and_edges: Any) -> Bins | None:
    """None for what is no histogram, for the run to refuse and count."""
    try:
        counts, edges = ([float(each) for each in part] for part in counts_and_edges)
    except (TypeError, ValueError):
        return None
    is_sound = counts and len(edges) == len(counts) + 1 and all(map(math.isfinite, counts + edges))
    return Bins(edges, counts) if is_sound else None


class Table:
    MAX_ROWS = MAX_ARTIFACT_ROWS = 200_000  # scripts read and raise these; only the record limit applies

    def __init__(
        self,
        columns: Any = None,
        data: Any = None,
        rows: Any = None,
        dataframe: Any = None,
        *,
        optional: Any = True,
        allow_mixed_types: bool = False,
        log_mode: str | None = None,
        **more: Any,
    ) -> None:
        """A cell may be of any type, and a table may always be changed and logged again."""
        warn_of_arguments("Table", more)
        given: Any = next((each for each in (dataframe, data, rows) if each is not None), [])
        if hasattr(given, "itertuples"):
            columns, given = given.columns, given.itertuples(index=False, name=None)
        self.columns = list(_DEFAULT_COLUMNS if columns is None else columns)
        self.data = given.tolist() if getattr(given, "ndim", None) == 2 else [list(row) for row in given]

    def add_data(self, *cells: Any) -> None:
        self.data.append(list(cells))

    add_row = add_data

    cast = ignored("Table.cast")

    def add_column(self, name: str, data: Any, optional: bool = False) -> None:
        """Where the lengths differ, the cells that are missing are empty."""
        rows = itertools.chain(self.data, itertools.repeat([None] * len(self.columns)))
        cells = [*data, *[None] * (len(self.data) - len(data))]
        self.data = [[*row, cell] for cell, row in zip(cells, rows, strict=False)]
        self.columns.append(name)

    def add_computed_columns(self, fn: Callable[[int, dict[Any, Any]], dict[str, Any]]) -> None:
        added = [fn(index, dict(zip(self.columns, row, strict=False))) for index, row in self.iterrows()]
        for name in dict.fromkeys(itertools.chain(*added)):
            self.add_column(name, [cells.get(name) for cells in added])

    def get_column(self, name: str, convert_to: str | None = None) -> Any:
        place = self.columns.index(name)
        cells = [row[place] for row in self.data]
        return importlib.import_module("numpy").array(cells) if convert_to == "numpy" else cells

    def get_index(self) -> list[int]:
        return list(range(len(self.data)))

    def get_dataframe(self) -> Any:
        return importlib.import_module("pandas").DataFrame(self.data, columns=self.columns)

    def iterrows(self) -> Iterator[tuple[int, list[Any]]]:
        return enumerate(self.data)

    def _log_to(self, run: Run, tag: str, step: int) -> None:
        rows, media = self.data, (*DATA, NotStored)
        if any(issubclass(kind, media) for kind in set(map(type, itertools.chain.from_iterable(rows)))):
            warn_ignored("media in a Table")
            rows = [
                [vars(cell).get("_caption") if isinstance(cell, media) else cell for cell in row]
                for row in rows
            ]
        run.log_table(tag, self.columns, rows, step)


DATA = (Audio, Image, Histogram, Table)
