"""A run's details as text for a terminal."""

from __future__ import annotations

import textwrap
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from caboose._shared.guard import printable
from caboose_sidecar.alerts.rules.post_mortem import gist
from caboose_sidecar.commands import chart, tables
from caboose_sidecar.query.catalog import RunView
from caboose_sidecar.query.details import LaunchReport, RunDetails
from caboose_sidecar.query.listed_runs import TagSummary, differences
from caboose_sidecar.query.main_tags import main_tags
from caboose_sidecar.query.matching import flattened
from caboose_sidecar.readings import DAEMON_TAGS

_MOST_ATTEMPTS = 8
_MOST_CHANGES = 3
_LONGEST_NOTE = 200
_CURVE_COLUMNS, _CURVE_ROWS = 72, 6


def curve(view: RunView, run: RunDetails) -> list[str]:
    """Of its loss, or else of another of the scalars that are shown."""
    tag = next(iter(main_tags(run.summary).main), None)
    if tag is None or (series := view.main_series(tag)) is None:
        return []
    width = min(tables.terminal_width(), _CURVE_COLUMNS)
    points = [point for block in series.thinned(chart.POINTS_A_COLUMN * width) for point in block.tolist()]
    return chart.small(tag, [each[0] for each in points], [each[2] for each in points], width, _CURVE_ROWS)


def lines(run: RunDetails, drawn: Sequence[str], left_out: Sequence[str]) -> Iterator[str]:
    at = "" if run.step is None else f" at step {run.step}"
    yield printable(f"{run.name}: {run.state}{at}, after {tables.duration(run.seconds)}")
    if run.non_finite:
        yield printable(f"  non-finite: the last value is NaN or infinite in {tables.some(run.non_finite)}")
    if run.parent:
        yield printable(f"  a fork of {run.parent.run} at step {run.parent.step}")
    yield from (printable(f"  {line}") for line in (run.reason or "").splitlines())
    yield from (printable(f"  dropped {count} ({reason})") for reason, count in run.dropped.items())
    if run.account:
        yield from textwrap.wrap(
            str(run.account), tables.terminal_width(), initial_indent="  ", subsequent_indent="  "
        )
    for title, settings in (("Labels", run.labels), ("Origin", run.origin or {}), *_configs(run)):
        # These are left whole, for copying.
        pairs = [
            (printable(key), printable(tables.named_setting(key, value)))
            for key, value in flattened(settings)
        ]
        width = min(max((len(key) for key, _ in pairs), default=0), 40)
        yield from ("", title, *(f"  {key:{width}}  {value}" for key, value in pairs)) if pairs else ()
    yield from _attempts(run)
    yield from ("", *drawn) if drawn else ()
    readings = {tag: each for tag, each in run.summary.items() if tag.startswith(DAEMON_TAGS)}
    yield from _results("TAG", {tag: each for tag, each in run.summary.items() if tag not in readings})
    for number in sorted({each.attempt for each in run.earlier.values()}, reverse=True):
        own = {tag: each for tag, each in run.earlier.items() if each.attempt == number}
        yield from _results(f"UNDER THE SETTINGS OF ATTEMPT {number}", own)
    yield from _results("HARDWARE", readings)
    others = [
        printable(
            f"{kind.capitalize()}: {tables.some(tags)}{' (--json has all)' * (len(tags) > tables.NAMED)}"
        )
        for kind, tags in run.other_tags.items()
        if tags
    ]
    yield from ("", *others, *left_out) if others or left_out else ()


def _configs(run: RunDetails) -> list[tuple[str, dict[str, Any]]]:
    last = run.launches[-1] if run.launches else None
    if last is None or last.has_trained or not last.config or last.config.items() <= run.config.items():
        return [("Config", run.config)]
    return [
        (f"Config of attempt {run.config_attempt}, whose results these are", run.config),
        (f"Config of attempt {last.attempt}, which has not trained", last.config),
    ]


def _attempts(run: RunDetails) -> Iterator[str]:
    launches = run.launches
    pairs = list(zip([None, *launches], launches, strict=False))[-_MOST_ATTEMPTS:]
    table = _table(("ATTEMPT", "STARTED", "STATE", "STEP", "COMMIT"), [_row(each) for _, each in pairs])
    # What sets an attempt apart is not cut to fit.
    rows, notes = list(table), ["", "", *(_note(*each) for each in pairs)]
    yield from (
        f"{row:{max(map(len, rows))}}  {note}".rstrip() for row, note in zip(rows, notes, strict=False)
    )
    if len(launches) > len(pairs):
        counts = Counter(each.state for each in launches).most_common()
        states = ", ".join(f"{count} {state}" for state, count in counts)
        yield printable(f"These are the last {len(pairs)} of {len(launches)} attempts: {states}.")
    if len(launches) > 1:
        yield printable(f"`caboose show {run.run}@N` shows the run as it stood after attempt N.")


def _row(launch: LaunchReport) -> Sequence[str]:
    started = time.strftime("%Y-%m-%d %H:%M", time.localtime(launch.started))
    return (
        str(launch.attempt),
        started,
        launch.state,
        tables.result(launch.step),
        str(launch.commit or "-")[:8],
    )


def _note(before: LaunchReport | None, launch: LaunchReport) -> str:
    notes = _beginning(launch), _changes(before.config, launch.config) if before else "", gist(launch.reason)
    return tables.shortened(printable("; ".join(filter(None, notes))), _LONGEST_NOTE)


def _beginning(launch: LaunchReport) -> str:
    if launch.parent:
        return f"forked at {launch.parent.step}"
    resumed = "" if launch.resumed_at is None else f"resumed at {launch.resumed_at}"
    how = "started over" if launch.starts_over else resumed
    return f"{how} (inferred)" if how and launch.is_guess else how


def _changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> str:
    changed = list(differences([before, after]).items()) if before and after else []
    named = [f"{key} {tables.setting(old)} -> {tables.setting(new)}" for key, (old, new) in changed]
    more = [f"{len(named) - _MOST_CHANGES} more"] if len(named) > _MOST_CHANGES else []
    return ", ".join(named[:_MOST_CHANGES] + more)


def _results(title: str, summaries: Mapping[str, TagSummary]) -> Iterator[str]:
    rows = [
        (
            tag,
            *(
                tables.result_at(getattr(each, way), getattr(each, f"{way}_step"))
                for way in ("last", "min", "max")
            ),
        )
        for tag, each in summaries.items()
    ]
    return _table((title, "LAST (STEP)", "MIN (STEP)", "MAX (STEP)"), rows)


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    if rows:
        yield ""
        yield from tables.lines([header, *rows], tables.terminal_width())
