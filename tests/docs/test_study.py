"""Follows the study of the manual from its launch to its table, its figure and a tidy log directory."""

import json
import re

import pytest
from PIL import Image

from support.manual import Shell, examples

PAGE = "docs/study.md"
BLUE_BAND = 204, 227, 240  # the first colour, a fifth as strong


@pytest.mark.framework
def test_study(lab):
    shell = Shell(lab, COLUMNS=None)
    study, frames = examples(PAGE, "python")
    launch, table, plots, single, clear_up, undo, report = examples(PAGE, "sh")

    def notes():
        runs = json.loads(shell.run("caboose runs --json"))["runs"]
        return {run["name"]: run["labels"].get("note") for run in runs}

    (lab.root / "study.py").write_text(study)
    shell.run(launch)
    lab.cli("stop")
    assert shell.run(table).startswith(examples(PAGE, "text")[0])

    assert re.findall(r"^[ABC]  (\w+) \(n=3\) .* ± ", shell.run(plots), re.MULTILINE) == [
        "base",
        "clip",
        "gae",
    ]
    with Image.open(lab.root / "study.png") as figure:
        colours = figure.convert("RGB").getcolors(1 << 24)
    assert sum(count for count, colour in colours if colour == pytest.approx(BLUE_BAND, abs=1)) > 10_000

    rows = [line.split() for line in shell.run(single).splitlines()]
    assert rows[1][0] == "ppo/gae-0" and ["variant", "gae", "clip"] in rows

    before = notes()
    shell.run(clear_up)
    after = notes()
    assert before.keys() - after.keys() == {"debug-1", "debug-2"} and len(after) == 9
    assert {name for name, note in after.items() if note} == {f"ppo/gae-{seed}" for seed in range(3)}
    shell.run(undo)
    assert notes() == before | after

    assert shell.run(report).startswith("Wrote study.html")
    assert "return.mean" in lab.train(frames).output
