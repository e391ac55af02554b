"""How a run ended: the real exit status, errors that a framework catches, and a notebook's cells."""

import sys

import pytest

CLICK_EXIT = """import click
@click.command()
def main():
  with caboose.current(): raise click.exceptions.Exit
main()"""
CLICK_CTRL_C = """import click, signal
@click.command()
def main():
  signal.signal(signal.SIGINT, signal.default_int_handler)
  {}signal.raise_signal(signal.SIGINT)
main({})"""
CLOSED_DURING_AN_ERROR = """try:
  try: 1 / 0
  finally: caboose.current().close(60)
except Exception: sys.exit({})"""
ENDINGS = {
    "sys.exit(1)": (1, "failed", "status 1"),
    "raise SystemExit(3)": (3, "failed", "status 3"),
    "exit('no data')": (1, "failed", "status 1"),
    "sys.exit(0)": (0, "finished", None),
    "raise SystemExit": (0, "finished", None),
    "try: sys.exit(2)\nexcept SystemExit as error: assert error.code == 2": (0, "finished", None),
    "sys.exit(10)": (10, "failed", "status 10"),
    "sys.exit(256)": (0, "finished", None),
    "try: sys.exit(3)\nfinally: caboose.current().close(60)": (3, "failed", "SystemExit: 3"),
    CLOSED_DURING_AN_ERROR.format(1): (1, "failed", "ZeroDivisionError"),
    CLOSED_DURING_AN_ERROR.format(0): (0, "finished", None),
    "caboose.current().close(60, state='killed', reason='why'); sys.exit(1)": (1, "killed", "why"),
    "sys.executable = '/nowhere'; sys.exit(0)": (0, "unknown", "status is unknown"),
    "try: raise KeyboardInterrupt\nexcept BaseException: sys.exit(130)": (130, "interrupted", "status 130"),
    "import threading; threading.Thread(target=sys.exit, args=[1]).start()": (0, "finished", None),
    CLICK_EXIT: (0, "finished", None),
    CLICK_CTRL_C.format("", "standalone_mode=False"): (1, "interrupted", "KeyboardInterrupt"),
    CLICK_CTRL_C.format("caboose.init(); ", ""): (1, "interrupted", "KeyboardInterrupt"),
    CLICK_CTRL_C.format("caboose.init()\n  try: ", "").replace(
        "\nmain(", "\n  finally: caboose.current().close()\nmain("
    ): (1, "interrupted", "KeyboardInterrupt"),
    CLICK_CTRL_C.format("with caboose.current(): ", ""): (1, "interrupted", "KeyboardInterrupt"),
    "try: raise KeyboardInterrupt\nexcept BaseException: 1 / 0": (1, "failed", "ZeroDivisionError"),
    "caboose.current().close(60); sys.exit(1)": (1, "finished", None),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_state_follows_the_exit_status(train, daemon, name, ending):
    code, state, reason = ENDINGS[ending]
    train(f"caboose.init().log({{'x': 1}})\n{ending}", code=code)
    assert (run := daemon.run(name))["state"] == state
    assert reason in run["reason"] if reason else run["reason"] is None


def test_an_exit_that_was_looked_up_before_the_run_opened_is_seen(train, daemon, name):
    train("def main():\n  caboose.init()\n  return 4\nsys.exit(main())", code=4)
    assert "status 4" in daemon.run(name)["reason"]


def test_an_exit_ends_every_open_run_on_a_daemon_that_sees_no_spool(shared_lab, train, daemon, name):
    source = f"""
        for number in range(3):
            caboose.init(f"{name}/{{number}}", current=False).log({{"x": number}}, step=7)
        sys.exit(3)
    """
    assert train(source, {"CABOOSE_SPOOL": (spool := shared_lab.root / "elsewhere")}, code=3).warnings == []
    runs = [daemon.run(f"{name}/{number}") for number in range(3)]
    assert [(run["state"], run["step"], run["dropped"]) for run in runs] == [("failed", 7, {})] * 3
    assert list(spool.glob("[0-9a-f]*")) == []


def test_an_exit_with_no_daemon_leaves_its_state_in_the_spool(lab):
    lab.settings["CABOOSE_ADDRESS"] = lab.address
    lab.train("caboose.init('r').log({'x': 1}, step=1); sys.exit(3)", code=3)
    daemon = lab.serve()
    run = daemon.await_state("r", "failed")
    assert "status 3" in run["reason"] and run["dropped"] == {} and daemon.scalars("r", "x") == [(1, 1)]


@pytest.mark.parametrize(("then", "code", "state"), [("pass", 3, "failed"), ("os._exit(0)", 0, "unknown")])
def test_a_run_has_no_end_until_its_status_is_known(shared_lab, daemon, name, then, code, state):
    source = f"""\
import atexit, os, sys
@atexit.register
def after_cabooses():
    print("ready", flush=True); input(); {then}
import caboose
caboose.init("{name}").log({{"x": 1}})
sys.exit(3)
"""
    trainer = shared_lab.spawn([sys.executable, "-c", source])
    trainer.hear("ready")
    assert daemon.run(name)["state"] == "running"
    trainer.tell()
    trainer.finish(code)
    assert daemon.await_state(name, state)["reason"].endswith("3" if code else "unknown")


HYDRA = """
    import hydra

    @hydra.main(version_base=None)
    def main(config):
        run = caboose.init(f"{os.environ['CABOOSE_RUN']}/{config.n}", config=config)
        try:
            if config.n % 2:
                raise RuntimeError("the loss exploded")
        finally:
            if config.n == 5:
                run.close()

    os.environ.pop("HYDRA_FULL_ERROR", None)
    sys.argv[1:] = ARGUMENTS
    main()
"""


@pytest.mark.framework
@pytest.mark.parametrize(
    ("arguments", "states"),
    [
        (["+n=1"], {1: "failed"}),
        (["-m", "+n=0,1,5,3,2"], {0: "finished", 1: "failed", 5: "failed", 3: "failed", 2: "finished"}),
    ],
)
def test_under_hydra_every_job_that_raised_has_failed(train, daemon, name, arguments, states):
    train(HYDRA.replace("ARGUMENTS", repr(arguments)), code=1)
    assert {n: daemon.run(f"{name}/{n}")["state"] for n in states} == states
    assert "RuntimeError: the loss exploded" in daemon.run(f"{name}/1")["reason"]


@pytest.mark.framework
def test_a_cell_that_raises_while_it_logs_fails_the_run_unless_it_goes_on(train, daemon, name):
    train(f"""
        from IPython.core.interactiveshell import InteractiveShell
        os.environ["IPYTHONDIR"] = os.path.abspath("ipython")
        cell = InteractiveShell.instance().run_cell
        cell("import caboose")
        cases = {{"crash": [], "goes-on": ["run.log({{'x': 2}})"], "typo": None, "stop": []}}
        cases["noted"] = ["run.update_config({{'note': 'it crashed'}})", "run.flush()"]
        for case, more in cases.items():
            error = "KeyboardInterrupt" if case == "stop" else "RuntimeError('the loss exploded')"
            cell(f"run = caboose.init('{name}/{{case}}')")
            if more is None:
                cell("run.log({{'x': 1}})")
                assert not cell("no_such_name").success
            else:
                assert not cell(f"run.log({{{{'x': 1}}}}); raise {{error}}").success
                assert all(cell(each).success for each in [*more, "1 + 1"])
    """)
    states = {"crash": "failed", "goes-on": "finished", "typo": "finished", "stop": "interrupted"}
    states["noted"] = "failed"
    assert {case: daemon.run(f"{name}/{case}")["state"] for case in states} == states
    assert "the loss exploded" in daemon.run(f"{name}/crash")["reason"]


@pytest.mark.framework
def test_a_trial_that_optuna_prunes_has_not_failed(train, daemon, name):
    train("""
        import optuna

        def objective(trial):
            with caboose.init():
                raise optuna.TrialPruned

        study = optuna.create_study()
        study.optimize(objective, n_trials=1)
        assert study.trials[0].state.name == "PRUNED"
    """)
    assert daemon.await_state(name, "finished")["reason"] == "pruned"
    assert daemon.get("/api/v1/alerts", run=name)["alerts"] == []
