"""`caboose runs --json` and `--fields`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import msgspec

from caboose_sidecar.errors import Refusal
from caboose_sidecar.query.catalog import NotFound
from caboose_sidecar.query.run_keys import RunKeys, whole_key
from caboose_sidecar.query.study import Question, Study


def answer(found: Study, question: Question, fields: str | None) -> dict[str, Any]:
    name, rows = ("groups", found.groups) if question.group else ("runs", found.runs)
    if fields is not None:
        return {name: _only(msgspec.to_builtins(rows), [each.strip() for each in fields.split(",")])}
    differing = {} if question.group else {"differing": list(RunKeys(found.runs).differing())}
    return {name: rows, "columns": found.columns, **differing}


def _only(rows: list[dict[str, Any]], fields: list[str]) -> list[dict[str, Any]]:
    parts = [dict(_parts(row)) for row in rows]
    known = {key: None for each in parts for key in each}
    try:
        keys = {field: whole_key(field, known, "field") for field in fields if field and rows}
    except NotFound as error:
        raise Refusal(f"{error}. A tag has fields only if --tag or --sort names it") from None
    return [{field: each.get(key) for field, key in keys.items()} for each in parts]


def _parts(row: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in row.items():
        yield prefix + key, value
        if isinstance(value, dict):
            yield from _parts(value, f"{prefix}{key}.")
