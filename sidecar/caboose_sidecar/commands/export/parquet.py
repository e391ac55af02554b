"""`caboose export --format parquet`: a file of points for each run, and one table of the runs.

A file is written under another name and then renamed, so the data set can be read at any moment. Its
metadata says what it was made from, which tells the next export whether to write it again.
"""

from __future__ import annotations

import contextlib
import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
import pyarrow as pa
from msgspec import json
from pyarrow import parquet

from caboose import __version__
from caboose._shared.guard import printable
from caboose_sidecar.commands import reading
from caboose_sidecar.index.database import Index
from caboose_sidecar.logdir import directory_lock
from caboose_sidecar.logdir.writer import fsync_path
from caboose_sidecar.query import listed_runs, remembered
from caboose_sidecar.query.catalog import RunView
from caboose_sidecar.query.listed_runs import Chosen, ListedRun
from caboose_sidecar.query.whole_series import parts_of

_ROWS_A_GROUP = 1 << 18
_SERIES_A_GROUP = 2000  # each costs memory of its own, however short it is
_SOURCE = b"caboose.source"
_OWN_NAME = re.compile(r"caboose-[0-9a-f]{32}\.parquet")
_NAME = pa.dictionary(pa.int32(), pa.string())
_POINTS = pa.schema(
    {
        "run": _NAME,
        "rank": pa.int64(),
        "tag": _NAME,
        "step": pa.int64(),
        "time": pa.float64(),
        "value": pa.float64(),
    }
)
_FACTS = {
    "name": pa.string(),
    "state": pa.string(),
    "step": pa.int64(),
    "seconds": pa.float64(),
    "attempts": pa.int64(),
}
_AS_JSON = ("config", "labels", "origin")  # so that the columns are the same whatever the runs


def write(
    index: Index, chosen: Chosen, tags: set[str], globs: Sequence[str], hidden_too: bool, output: Path
) -> None:
    """`tags` are those that fit the `globs`."""
    # These come first, so that what a run logs during the export is taken for a change by the next.
    stats = index.stats(directory for ranks in chosen.values() for directory in ranks.values())
    runs = reading.lister(index)(chosen, listed_runs.Wanted())
    schema = _POINTS.append(pa.field("attempt", pa.int64())) if hidden_too else _POINTS
    # The file with no name's points is there so that a query works before there is any run.
    paths = {
        name: output / "scalars" / f"caboose-{_digest([name, hidden_too])}.parquet"
        for name in ("", *(run.name for run in runs))
    }
    # `bytes` counts what was read, so a run that could not be read is written again once it can.
    sources = {
        run.name: _digest(
            [__version__, sorted(globs), run.bytes, remembered.signature(chosen[run.name], stats)]
        )
        for run in runs
    }
    with directory_lock.held(str(output / "scalars"), f"another export is writing to {output}"):
        own = {path for path in (output / "scalars").glob("*") if _OWN_NAME.fullmatch(path.name)}
        for path in (dropped := own - set(paths.values())):
            path.unlink()
        _store(paths[""], "", schema, [])
        _store_runs(output / "runs" / "runs.parquet", runs)
        changed = {name: chosen[name] for name in sources if _source_of(paths[name]) != sources[name]}
        for view in listed_runs.views(index, changed):
            points = _grouped(_points(view, tags, hidden_too, schema))
            _store(paths[view.name], sources[view.name], schema, points)
    counts = f"{len(changed)} written, {len(runs) - len(changed)} unchanged, {len(dropped)} dropped"
    click.echo(printable(f"runs in {output}: {counts}"))


def _digest(value: object) -> str:
    return hashlib.blake2b(json.encode(value), digest_size=16).hexdigest()


def _source_of(path: Path) -> str | None:
    with contextlib.suppress(FileNotFoundError, pa.ArrowInvalid, KeyError), path.open("rb") as file:
        return str((parquet.read_metadata(file).metadata or {})[_SOURCE].decode())
    return None


def _store(path: Path, source: str, schema: Any, tables: Iterable[Any]) -> None:
    if _source_of(path) == source:
        return
    path.parent.mkdir(exist_ok=True)
    draft = path.parent.with_name(".unfinished")  # a kill's is written over
    # Spark reads these encodings too.
    with (
        draft.open("wb") as file,
        parquet.ParquetWriter(
            file,
            schema,
            compression="zstd",
            use_dictionary=["run", "rank", "tag", "attempt"],
            column_encoding={"step": "DELTA_BINARY_PACKED"},
            store_schema=False,
        ) as writer,
    ):
        for table in tables:
            writer.write_table(table)
        writer.add_key_value_metadata({_SOURCE: source})
    fsync_path(str(draft))
    draft.replace(path)


def _store_runs(path: Path, runs: Sequence[ListedRun]) -> None:
    columns = {key: [getattr(run, key) for run in runs] for key in _FACTS}
    columns |= {key: [json.encode(getattr(run, key) or {}).decode() for run in runs] for key in _AS_JSON}
    schema = pa.schema(_FACTS | dict.fromkeys(_AS_JSON, pa.string()))
    _store(path, _digest(columns), schema, [pa.table(columns, schema)])


def _points(view: RunView, tags: set[str], hidden_too: bool, schema: Any) -> Iterator[Any]:
    wanted = (tag for tag in view.tags("scalars", hidden_too) if not tags or tag in tags)
    for part in parts_of(view, "scalars", wanted, hidden_too):
        zeros = np.zeros(len(part.steps), np.int32)
        run, tag = (pa.DictionaryArray.from_arrays(zeros, [name]) for name in (part.run, part.tag))
        columns = [run, np.full(len(zeros), part.rank), tag, part.steps, part.times, part.values]
        yield pa.record_batch(columns + [part.attempts] * hidden_too, schema)


def _grouped(batches: Iterable[Any]) -> Iterator[Any]:
    """Each table becomes a row group."""
    held, rows = [], 0
    for batch in batches:
        held.append(batch)
        rows += len(batch)
        if rows >= _ROWS_A_GROUP or len(held) >= _SERIES_A_GROUP:
            yield pa.Table.from_batches(held).combine_chunks()
            held, rows = [], 0
    if rows:
        yield pa.Table.from_batches(held).combine_chunks()
