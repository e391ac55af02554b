"""Listed runs that the index keeps until their files change, so that a large sweep is sorted quickly."""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Callable, Mapping

from msgspec import json

from caboose_sidecar.index import indexer
from caboose_sidecar.index.database import Index
from caboose_sidecar.logdir.listing import Stats
from caboose_sidecar.query import labels, listed_runs
from caboose_sidecar.query.catalog import run_of
from caboose_sidecar.query.listed_runs import Chosen, ListedRun, Wanted
from caboose_sidecar.query.states import LIVE_STATES, Liveness

_MOST_QUESTIONS = 8
_decode = json.Decoder(ListedRun).decode


def list_runs(
    index: Index, version: str, catch_up: Callable[[list[str]], None], chosen: Chosen, wanted: Wanted
) -> list[ListedRun]:
    """Another `version` of Caboose may answer otherwise. `catch_up` gets the directories to be read."""
    question = json.encode([version, *ListedRun.__dataclass_fields__, wanted])
    stats = index.stats(directory for ranks in chosen.values() for directory in ranks.values())
    given = labels.given_to(index, map(run_of, chosen.values()))
    signatures = {
        name: signature(ranks, stats) + repr(given.get(run_of(ranks))) for name, ranks in chosen.items()
    }
    with contextlib.closing(index.connect()) as db:
        rows = db.execute("SELECT run, signature, answer FROM remembered WHERE question = ?", (question,))
        found = {name: _decode(answer) for name, kept, answer in rows if signatures.get(name) == kept}
        rest = {name: ranks for name, ranks in chosen.items() if name not in found}
        catch_up([directory for ranks in rest.values() for directory in ranks.values()])
        fresh = listed_runs.list_runs(index, Liveness(), False, rest, wanted)
        _keep(
            db,
            [
                (min(rest[run.name].values()), question, run.name, signatures[run.name], json.encode(run))
                for run in fresh
                if _is_settled(db, run, rest[run.name], stats)
            ],
        )
    found |= {run.name: run for run in fresh}
    return [found[name] for name in chosen if name in found]


def signature(ranks: Mapping[int, str], stats: Mapping[str, Stats]) -> str:
    return repr(
        [
            (rank, name, indexer.signature(stat))
            for rank, directory in ranks.items()
            for name, stat in stats.get(directory, {}).items()
        ]
    )


def _is_settled(
    db: sqlite3.Connection, run: ListedRun, ranks: Mapping[int, str], stats: Mapping[str, Stats]
) -> bool:
    """Whether its files were read whole, and its state will not change with time alone."""
    return all(rank.state not in (*LIVE_STATES, "lost") for rank in run.ranks) and all(
        each in stats and indexer.is_as_known(indexer.known_files(db, each), stats[each])
        for each in ranks.values()
    )


def _keep(db: sqlite3.Connection, rows: list[tuple[str, bytes, str, str, bytes]]) -> None:
    if rows:
        with contextlib.suppress(sqlite3.OperationalError), db:  # a full disk must not cost the answer
            db.execute("BEGIN IMMEDIATE")
            db.executemany("REPLACE INTO remembered VALUES (?, ?, ?, ?, ?)", rows)
            db.execute(
                f"""DELETE FROM remembered WHERE question NOT IN (SELECT question FROM remembered
                    GROUP BY question ORDER BY max(rowid) DESC LIMIT {_MOST_QUESTIONS})"""
            )
