"""Trainers, daemons and pickles of released commits, which come from git history, together with this one."""

import io
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from caboose._shared.records import FORMAT
from support.lab import eventually

ROOT = Path(__file__).parents[2]
COMMITS = {1: "f64a912", 2: "61556bc"}  # by the format that they write

TRAINER = """
    run = caboose.init("r", config={"lr": 1})
    def log(step):
        run.log({"x": step, "t": "good"}, step=step)
        if hasattr(run, "log_histogram"):
            run.log_histogram("h", [step], step)
"""
POINTS, TEXTS = [(1, 1), (2, 2)], [(1, "good"), (2, "good")]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """By format, the environment in which a process imports that commit."""
    environments = {}
    for number, commit in COMMITS.items():
        tree = tmp_path_factory.mktemp(commit)
        archive = subprocess.check_output(["git", "archive", commit, "client", "sidecar"], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            tar.extractall(tree, **({"filter": "data"} if hasattr(tarfile, "data_filter") else {}))
        environments[number] = env = {"PYTHONPATH": f"{tree}/client:{tree}/sidecar"}
        where = [sys.executable, "-c", "import caboose, caboose_sidecar as s; print(caboose, s)"]
        assert subprocess.check_output(where, env=env, text=True).count(str(tree)) == 2
    return environments


def serve(lab, release):
    return lab.serve("--address", lab.address, env=release)


def start(lab, release, source):
    return lab.start(source, {**release, "CABOOSE_ADDRESS": lab.address})


def problems(daemon):
    return " ".join(daemon.get("/status")["daemon"]["problems"])


def check_the_run(daemon, state, histograms=True):
    run = daemon.await_state("r", state)
    assert (daemon.scalars("r", "x"), daemon.texts("r", "t")) == (POINTS, TEXTS)
    assert (run["config"], run["dropped"], problems(daemon)) == ({"lr": 1}, {}, "")
    if histograms:
        eventually(lambda: daemon.get("/api/v1/histograms", run="r", tag="h")["steps"] == [1, 2])


def test_an_older_daemon_refuses_a_trainer_which_is_told_and_an_upgrade_stores_all(lab, released):
    daemon = serve(lab, released[2])
    trainer = start(lab, {}, TRAINER + "    log(1); wait(); log(2); assert run.close(60)")
    eventually(lambda: trainer.warnings and problems(daemon).count(f"it has format {FORMAT}") == 2)
    assert len(trainer.warnings) == 1 and "upgrade" in trainer.warnings[0]
    assert not (lab.logdir / "r").exists()

    daemon.process.sigkill()
    daemon = serve(lab, {})
    trainer.finish()
    check_the_run(daemon, "finished")
    assert lab.journals() == []


def test_an_older_daemon_leaves_a_newer_journal_unharmed_and_misreads_no_newer_event(lab, released):
    def spooled():
        return {path: path.read_bytes() for path in lab.spool.glob("[0-9a-f]*/*")}

    start(lab, {}, TRAINER + "    log(1); log(2); die()").finish(-signal.SIGKILL)
    before = spooled()
    daemon = serve(lab, released[2])
    eventually(lambda: problems(daemon).count(f"it has format {FORMAT}") == 2)
    daemon.stop()
    assert spooled() == before and not (lab.logdir / "r").exists()

    daemon = serve(lab, {})
    eventually(lambda: not lab.journals())
    check_the_run(daemon, "killed")
    daemon.stop()

    daemon = serve(lab, released[2])
    assert daemon.request("/api/v1/scalars", run="r", tag="x")[0] == 404
    eventually(lambda: f"events of format {FORMAT}" in problems(daemon))


@pytest.mark.parametrize(("number", "ending"), [(1, "finished"), (2, "finished"), (2, "killed")])
def test_an_older_client_logs_to_this_daemon(lab, released, number, ending):
    daemon = serve(lab, {})
    end, code = ("die()", -signal.SIGKILL) if ending == "killed" else ("assert run.close(60)", 0)
    trainer = start(lab, released[number], TRAINER + f"    log(1); assert run.flush(60); log(2); {end}")
    assert trainer.finish(code).warnings == []
    check_the_run(daemon, ending, histograms=number > 1)


@pytest.mark.parametrize("number", COMMITS)
def test_pickles_of_released_commits_load_and_log(lab, released, number):
    daemon = lab.serve()
    lab.train(
        """
        import pathlib, pickle
        from caboose.integrations._reporter import Reporter
        run = caboose.init("given", current=False)
        run.log({"x": 1}, step=1)
        saved = run, caboose.Level.EPOCH, Reporter(run, None, None), Reporter(None, "named", None)
        pathlib.Path("saved").write_bytes(pickle.dumps(saved))
        assert run.close(60)
        """,
        released[number],
    )
    trainer = lab.train("""
        import pathlib, pickle
        run, level, with_run, with_name = pickle.loads(pathlib.Path("saved").read_bytes())
        assert level is caboose.Level.EPOCH and (run.name, run.step) == ("given", 1)
        run.log({"x": 2}, step=2, level=level)
        with_run.log_once({"x": 3}, 3)
        with_name.configure({"lr": 1})
        with_name.begin_training()
        with_name.log_once({"x": 1}, 1)
        with_name.end_training()
        assert run.flush(60) and with_name.run.close(60)
    """)
    assert trainer.warnings == []
    assert daemon.scalars("given", "x") == [(1, 1), (2, 2), (3, 3)]
    assert daemon.scalars("named", "x") == [(1, 1)] and daemon.run("named")["state"] == "finished"


def test_a_pickled_wandb_run_of_format_2_has_its_config_and_summary_and_logs(lab, released):
    daemon = lab.serve()
    imports = "import pathlib, pickle; from caboose.integrations import wandb\n"
    saving = "run = wandb.init(project='p', id='r', config={'lr': 1}); run.log({'x': 1})\n"
    lab.train(imports + saving + "pathlib.Path('saved').write_bytes(pickle.dumps(run))", released[2])
    loading = "run = pickle.loads(pathlib.Path('saved').read_bytes())\n"
    logging = "assert (run.config.lr, run.summary['x']) == (1, 1); run.log({'x': 2}); run.finish()"
    assert lab.train(imports + loading + logging).warnings == []
    assert daemon.scalars("p/r", "x") == [(0, 1), (1, 2)]
