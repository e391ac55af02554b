"""Runs the examples of the task pages that need no framework, and checks what the pages say of them."""

import json
import re

from support.lab import eventually
from support.manual import Shell, examples

FIRST_RUN = """
    with caboose.init("first") as run:
        for step in range(1, 201):
            run.log({"loss": 1 / step}, step=step)
"""


def run_python_of(lab, page, warnings=0):
    """Runs all of the page's examples as one script, and returns the daemon."""
    daemon = lab.serve()
    assert len(lab.train("\n".join(examples(page, "python"))).warnings) == warnings
    return daemon


def test_readme(lab):
    assert len(run_python_of(lab, "README.md").scalars("t5/lr3e-4", "loss")) == 1000


def test_logging(lab):
    daemon = run_python_of(lab, "docs/logging.md")
    assert len(daemon.scalars("t5/lr3e-4", "loss")) == 100
    promised = {"loss/ce": 2.0, "loss/kl": 0.5, "loss/total": 2.5, "eval/accuracy": 0.91, "grad_norm": 0.7}
    for tag, value in promised.items():
        assert daemon.scalars("vae", tag) == [(1, value)]
    assert sorted(daemon.tags("vae")["text"]) == ["log", "sample", "scores", "translations"]


def test_resuming(lab):
    daemon = run_python_of(lab, "docs/resuming.md")
    difference = Shell(lab).run(*examples("docs/resuming.md", "sh"))
    assert re.search(r"lr +0.1 +0.01", difference) and "value,text,attempt" in difference
    assert [step for step, _ in daemon.scalars("t5-low-lr", "loss")] == list(range(1, 201))
    assert [tag for tag in daemon.tags("again")["scalars"] if tag.startswith("test/")] == ["test/after_30"]
    assert [step for step, _ in daemon.scalars("t5", "loss")] == list(range(1, 201))
    assert len(daemon.scalars("t5", "loss", history="all")) == 230
    assert daemon.scalars("t5", "test/bleu") == [(200, 27.3)]
    unnamed = [run["name"] for run in daemon.get("/api/v1/runs")["runs"] if run["step"] == 101]
    assert [daemon.scalars(name, "loss") for name in unnamed] == [[(100, 0.5), (101, 0.4)]]


def test_reading(lab):
    lab.serve()
    lab.train(FIRST_RUN)
    shell = Shell(lab)
    shell.run(*examples("docs/reading.md", "sh", "Export to a file"))
    assert (lab.root / "everything.csv").read_text().startswith("run,rank,tag,step,time,value,text\n")
    assert len((lab.root / "loss.jsonl").read_text().splitlines()) == 200

    runs, tags_and_series, chart = map(shell.run, examples("docs/reading.md", "sh", "Query over HTTP"))
    assert json.loads(runs)["runs"][0]["latest"] == 1 / 200
    tags, end = json.JSONDecoder().raw_decode(tags_and_series)
    assert "loss" in tags["scalars"]
    assert len(json.loads(tags_and_series[end:])["steps"]) == 200
    assert 0 < len(json.loads(chart)["steps"]) <= 50


def test_own_destination(lab):
    (source,) = examples("docs/destinations.md", "python", "Write your own")
    (serve,) = examples("docs/destinations.md", "sh", "Write your own")
    (lab.root / "mine.py").write_text(source)
    Shell(lab).run(f"{serve.strip()} > printed.txt &")
    lab.api()
    lab.train(FIRST_RUN)
    eventually(lambda: "first 200 0.005\n" in (lab.root / "printed.txt").read_text())


def test_wandb(lab):
    daemon = run_python_of(lab, "docs/wandb.md")
    [run] = daemon.get("/api/v1/runs", match="mnist/baseline-*", where="group=adam")["runs"]
    assert daemon.scalars(run["name"], "loss") == [(0, 1), (1, 0.5), (2, 1 / 3)]


def test_wrapping(lab):
    (lab.root / "train.py").write_text("print('epoch 1')")
    printed = Shell(lab).run(*examples("docs/wrapping.md", "sh"))
    assert printed.count("epoch 1\n") == 2 and "baseline: finished" in printed
