"""Puts the question of `caboose runs` to a log directory, and says where the answer may mislead."""

from __future__ import annotations

from collections.abc import Sequence

from caboose._shared.guard import say
from caboose_sidecar.commands import reading
from caboose_sidecar.index.database import Index
from caboose_sidecar.query import listed_runs, study
from caboose_sidecar.query.declared_axes import declared_axis
from caboose_sidecar.query.filters import Filter
from caboose_sidecar.query.judging import Asked
from caboose_sidecar.query.matching import matching
from caboose_sidecar.query.study import Question, Study


def ask(index: Index, globs: Sequence[str], where: Sequence[str], question: Question) -> Study:
    conditions = Filter(where)
    list_runs = reading.lister(index)
    chosen = study.filtered(list_runs, named := reading.find_runs(index, globs), conditions)
    found = study.study(index, list_runs, chosen, question)
    reading.name_unread(index, named)
    shown = [column.tag for column in found.columns]
    for text in question.tags if found.runs else ():
        if not matching(shown, [text, Asked.of(text).tag]):  # a slip, or a sweep that has only just begun
            say(str(listed_runs.no_such_tag(index, chosen, Asked.of(text).tag)))
    for column in [each for each in found.columns if each.at is not None][:1]:
        if axis := declared_axis(listed_runs.views(index, chosen), column.tag):
            say(f"the runs draw {column.tag} against {axis}, but --at goes by the step")
    return found
