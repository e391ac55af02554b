"""Finds the row by which the index knows a series."""

from __future__ import annotations

import sqlite3

from caboose_sidecar.events.media.table import MEDIA

Kind = str  # one of these, or "profiles"
KINDS_OF_SERIES = ("scalars", "text", *MEDIA)  # those that users log


def series_id(db: sqlite3.Connection, directory: str, kind: str, tag: str) -> int | None:
    query = "SELECT id FROM series WHERE directory = ? AND kind = ? AND tag = ?"
    row = db.execute(query, (directory, kind, tag)).fetchone()
    return int(row[0]) if row else None
