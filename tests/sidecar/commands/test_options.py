"""What all commands have in common: durations, flags against variables, and a quick start."""

import sys

import pytest

from caboose_sidecar import cli
from caboose_sidecar.commands import options
from caboose_sidecar.commands.sync import delivery


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("2", 2), ("1e-1", 0.1), ("500ms", 0.5), (" 3 S", 3), ("5m", 300), ("1.5min", 90), ("1h 30m", 5400)],
)
def test_a_duration_may_have_units(text, seconds):
    assert options.duration(0)(text) == seconds


@pytest.mark.parametrize("text", ["", "ms", "1ms", "-5m", "1,5s", "1h30", "1..2s", "inf", "nan", "5 weeks"])
def test_a_wrong_duration_is_refused_with_examples(text):
    with pytest.raises(ValueError, match="such as 500ms"):
        options.duration(0.01)(text)


def test_the_logdir_flag_outranks_the_http_variable(lab):
    env = {"CABOOSE_HTTP": lab.serve().url}
    other = lab.root / "other"
    assert str(lab.logdir) in lab.cli("status", env=env | {"CABOOSE_LOGDIR": other}).output
    assert f"no daemon serves {other}" in lab.cli("status", "--logdir", other, env=env, code=1).said


def test_with_the_http_variable_a_second_project_gets_its_own_runs_or_is_told_whose(lab):
    second = lab.root / "second"
    env = {"CABOOSE_HTTP": lab.serve().url, "CABOOSE_LOGDIR": second}
    (warning,) = lab.cli("status", env=env).warnings
    assert f"these are the runs of {lab.logdir}" in warning and f"not those of {second}" in warning

    lab.serve("--logdir", second)
    shown = lab.cli("status", env=env)
    assert str(second) in shown.output and not shown.warnings
    assert str(lab.logdir) in lab.cli("status", "--http", env["CABOOSE_HTTP"], env=env).output


def test_for_sync_each_flag_outranks_the_variable_of_the_other(monkeypatch):
    chosen = []
    monkeypatch.setattr(delivery, "run", lambda spool, *choice: chosen.append(choice[:2]))
    monkeypatch.setenv("CABOOSE_LOGDIR", "/variable")
    monkeypatch.setenv("CABOOSE_ADDRESS", "ipc:///variable")
    for flags in ([], ["--logdir=/flag"], ["--address=ipc:///flag"]):
        cli.caboose.main(["sync", *flags], standalone_mode=False)
    assert chosen == [("/variable", "ipc:///variable"), ("/flag", None), (None, "ipc:///flag")]


def test_help_lists_every_command_and_imports_nothing_slow(lab):
    shown = lab.spawn([sys.executable, "-X", "importtime", "-m", "caboose_sidecar", "--help"]).finish()
    imported = {line.split("|")[-1].strip() for line in shown.said.splitlines()}
    assert all(f"  {name} " in shown.output for name in cli.caboose.commands)
    assert shown.output.index("Use the results:") < shown.output.index("  plot ")
    assert "click" in imported
    assert not imported & {"fastapi", "http.client", "numpy", "psutil", "sqlite3", "tensorboard", "zmq"}
