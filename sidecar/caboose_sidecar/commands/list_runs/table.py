"""The table of `caboose runs`: a row for each run with the settings that differ, or one for each group."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from typing import Any

import click

from caboose._shared.guard import printable, say
from caboose_sidecar.commands import tables
from caboose_sidecar.commands.list_runs import formats, notes
from caboose_sidecar.commands.list_runs.formats import MeanCell, SettingCell
from caboose_sidecar.query.listed_runs import ListedRun
from caboose_sidecar.query.run_keys import RunKeys
from caboose_sidecar.query.study import Column, Question, Study

_WIDEST_SETTING = 28
_WIDEST_NAME = 40  # a longer one is shortened to make room for settings

Cells = list[Any]  # a heading, and a cell for each row


def show(found: Study, question: Question, form: str | None) -> None:
    parts = _of_groups(found, question) if question.group else _of_runs(found, form)
    remarks = list(notes.notes(found, question))
    if form:
        click.echo(formats.FORMATS[form]([column for part in parts for column in part]), nl=False)
    elif not found.runs:
        click.echo("No runs.")
    else:
        click.echo("\n".join(_lines(*([list(map(formats.text, each)) for each in part] for part in parts))))
    for remark in remarks:
        if question.group and not form:  # the verdict is a part of the answer
            click.echo(textwrap.fill(printable(remark), tables.terminal_width(), break_on_hyphens=False))
        else:
            say(remark)


def _of_runs(found: Study, form: str | None) -> tuple[list[Cells], list[Cells], list[Cells]]:
    """The columns that come first, the settings, and the results."""
    runs = found.runs
    first: list[Cells] = [
        ["RUN", *(run.name for run in runs)],
        ["STATE", *(run.state + (",non-finite" if run.non_finite else "") for run in runs)],
        ["STEP", *(run.step for run in runs)],
        ["SECONDS", *(run.seconds for run in runs)]
        if form == "csv"
        else ["TIME", *(tables.duration(run.seconds) for run in runs)],
    ]
    at = [["AT", *(run.best_step for run in runs)]] if any(run.best_step is not None for run in runs) else []
    settings = [[key, *map(SettingCell, values)] for key, values in RunKeys(runs).differing().items()]
    results = [[_heading(column), *(_result(run, column) for run in runs)] for column in found.columns]
    return first, settings, at + results


def _of_groups(found: Study, question: Question) -> tuple[list[Cells], list[Cells], list[Cells]]:
    groups = found.groups
    keys = [[key, *(SettingCell(each.key[key]) for each in groups)] for key in dict.fromkeys(question.group)]
    results = [
        [_heading(column), *(MeanCell(each.summary[column.name], len(each.runs)) for each in groups)]
        for column in found.columns
    ]
    return [*keys, ["RUNS", *(len(each.runs) for each in groups)]], [], results


def _heading(column: Column) -> str:
    return f"{column.tag}:{column.statistic}"


def _result(run: ListedRun, column: Column) -> Any:
    """With no finite point, the last one says why there is no extreme."""
    summary, value = run.summary.get(column.tag), column.value(run)
    value = summary.last if summary and value is None else value
    return None if value is None else formats.ResultCell(value)


def _width(column: list[str]) -> int:
    return min(max(map(tables.width_of, column)), _WIDEST_NAME) + len(tables.GAP)


def _lines(first: list[list[str]], settings: list[list[str]], results: list[list[str]]) -> Iterator[str]:
    width, left_out = tables.terminal_width(), []
    room = width - sum(map(_width, first + results)) + len(tables.GAP)
    for whole in settings:
        if _width(column := [tables.shortened(cell, _WIDEST_SETTING) for cell in whole]) <= room:
            first.append(column)
            room -= _width(column)
        else:
            left_out.append(column[0])
    yield from tables.lines(list(zip(*first, *results, strict=True)), width)
    if left_out:
        names = tables.some(left_out)
        yield from textwrap.wrap(f"These differ too, as `caboose diff` shows: {names}", width)
