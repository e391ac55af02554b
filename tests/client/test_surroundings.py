"""The client where Python, the platform or the settings are not what it would like."""

import os
import sys

import pytest

from caboose._shared.limits import Limits
from support.lab import CABOOSE, eventually
from support.system import program

STORE_ONE = 'run = caboose.init("r"); run.log({"x": 1}, step=1); assert run.close(60)'
WAIT = 'run = caboose.init("r"); run.log({"x": 1}, step=1); wait(); os._exit(0)'
PATCHES = {
    "gevent": "import gevent.monkey; gevent.monkey.patch_all()",
    "eventlet": "import eventlet; eventlet.monkey_patch()",
}
WITHOUT_POSIX = """\
import mmap, os, pathlib, shutil, subprocess, sys
sys.modules["fcntl"] = sys.modules["posix"] = sys.modules["resource"] = None
for name in "uname geteuid fork register_at_fork sysconf posix_spawn posix_fallocate pread waitid".split():
    delattr(os, name)
del mmap.MAP_PRIVATE
"""


@pytest.mark.framework
@pytest.mark.parametrize("library", PATCHES)
@pytest.mark.parametrize("place", [0, 1, 2], ids=["before the import", "before init", "after init"])
def test_a_trainer_with_green_threads_logs_and_is_heard_while_it_computes(lab, library, place):
    lines = ["import caboose, os", 'run = caboose.init("r")']
    lines.insert(place, PATCHES[library])
    lines += [
        'run.log({"x": 1}, step=1)',
        'while not os.path.exists("seen"): pass',
        'run.log({"x": 2}, step=2)',
        "assert run.close(60)",
    ]
    trainer = lab.spawn([sys.executable, "-c", "\n".join(lines)], {"CABOOSE_STALL_AFTER": "200ms"})
    api = lab.api()
    api.await_state("r", "stalled")  # which only a trainer that still sends heartbeats can be
    eventually(lambda: "in <module>" in str(api.get("/api/v1/alerts", run="r")))
    (lab.root / "seen").touch()
    assert trainer.finish().warnings == []
    assert api.scalars("r", "x") == [(1, 1), (2, 2)] and api.run("r")["state"] == "finished"


@pytest.mark.framework
@pytest.mark.parametrize("library", PATCHES)
def test_the_exit_status_of_a_trainer_with_green_threads_is_seen(train, daemon, name, library):
    train(f"{PATCHES[library]}; caboose.init(); sys.exit(5)", code=5)
    assert "status 5" in daemon.run(name)["reason"]


def test_wrong_optional_settings_cost_a_warning_each_and_no_records(lab):
    (lab.root / "file").touch()
    wrong = {
        "CABOOSE_RECORD_INTERVAL": "often",
        "CABOOSE_TENSORBOARD": "maybe",
        "CABOOSE_HTTP_TOKEN_FILE": "missing",
        "CABOOSE_SPOOL_LIMIT": "1,5G",
        "CABOOSE_DESTINATION": "jsnol:x",
    }
    others = {"CABOOSE_SAMPLE_INTERVAL": "500ms", "CABOOSE_CACHE_DIR": lab.root / "file"}
    warnings = lab.train(STORE_ONE, wrong | others).warnings
    assert len(warnings) == 6
    assert all(name in "".join(warnings) for name in [*wrong, "cache directory"])
    assert lab.api().scalars("r", "x") == [(1, 1)]


@pytest.mark.parametrize(
    ("text", "value"), [("1T", 1 << 40), ("1.5 GiB", 3 << 29), ("1,000,000", 10**6), ("100_000", 10**5)]
)
def test_a_limit_is_read_as_people_write_it(monkeypatch, text, value):
    monkeypatch.setenv("CABOOSE_SPOOL_LIMIT", text)
    assert Limits().spool.value == value


@pytest.mark.parametrize("text", ["1,5G", "0,500G", "1,50 G"])
def test_a_decimal_comma_in_a_limit_is_named(monkeypatch, capsys, text):
    monkeypatch.setenv("CABOOSE_SPOOL_LIMIT", text)
    assert Limits().spool.value == 1 << 30 and "comma" in capsys.readouterr().err


@pytest.mark.parametrize("env", [{}, {"CABOOSE_DISABLED": 1}, {"RANK": 0, "WORLD_SIZE": 2}])
def test_without_posix_one_line_says_so_and_training_goes_on(lab, env):
    source = """
import pickle, caboose
with caboose.init(config={"lr": 1}) as run, run.name_scope("a"):
    caboose.log({"x": 1}, step=1)
    run.add_losses({"x": 1}); run.log_losses(); run.progress(1); run.logger.info("hello"); run.flush()
    run.load_state_dict(run.state_dict())
    pickle.loads(pickle.dumps(run)).log({"x": 1})
"""
    (warning,) = lab.spawn([sys.executable, "-c", WITHOUT_POSIX + source], env).finish().warnings
    assert "this platform records nothing" in warning
    assert not lab.logdir.exists() and not lab.spool.exists()


@pytest.mark.framework
def test_without_posix_every_adapter_imports_and_a_summary_writer_goes_on(lab):
    frameworks = "import keras, lightning, torch.utils.tensorboard, transformers.trainer, accelerate\n"
    source = """
from caboose.integrations import accelerate, keras, lightning, tensorboard, transformers
with tensorboard.SummaryWriter("runs/w") as writer:
    writer.add_scalar("x", 1, 1)
    writer.add_histogram("h", torch.ones(3), 1)
"""
    trainer = lab.spawn(
        [sys.executable, "-c", frameworks + WITHOUT_POSIX + source], {"KERAS_BACKEND": "torch"}
    )
    (warning,) = trainer.finish().warnings
    assert "this platform records nothing" in warning and not lab.spool.exists()


def test_without_posix_the_command_refuses_in_one_line(lab):
    source = WITHOUT_POSIX + "from caboose_sidecar.cli import main; main()"
    (line,) = lab.spawn([sys.executable, "-c", source, "status"]).finish(1).said.splitlines()
    assert "this platform records nothing" in line


def without_proc(*command):
    return [
        program("unshare"),
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs none /proc && exec "$@"',
        "sh",
        *command,
    ]


@pytest.mark.system
def test_without_proc_the_main_job_works_and_the_missing_readings_are_absent(lab):
    source = """
        assert not os.listdir("/proc")
        run = caboose.init("r"); run.log({"x": 1}, step=1); assert run.flush(60)
        tell(); wait()
    """
    trainer = lab.spawn(without_proc(sys.executable, lab.script(source)), {"CABOOSE_RECORD_INTERVAL": 0.1})
    trainer.hear("ready")
    api = lab.api()
    assert api.scalars("r", "x") == [(1, 1)] and api.run("r")["state"] == "running"
    assert "running" in lab.spawn(without_proc(*CABOOSE, "status")).finish().output
    curl = [program("curl"), "--silent", "--noproxy", "*", f"{api.url}/status"]
    assert "only its own user" in lab.spawn(curl, user=65534, cwd="/").finish().output
    assert all(api.request(path)[0] == 200 for path in ("/", "/status", "/metrics"))
    readings = eventually(lambda: [tag for tag in api.tags("r")["scalars"] if tag.startswith("hardware/")])
    assert not [tag for tag in readings if tag.split("/")[1] in ("cpu", "ram", "process", "cgroup")]
    assert "has ended" not in api.request("/api/v1/hardware")[1]

    trainer.sigkill()
    api.await_state("r", "killed")
    assert trainer.warnings == []
    assert "stopped the daemon" in lab.spawn(without_proc(*CABOOSE, "stop")).finish().output
    assert lab.daemon_info() is None


def test_on_macos_the_daemon_runs_a_new_interpreter_after_its_fork(lab):
    source = """
import os, sys
from caboose_sidecar.cli import main
if os.getsid(0) == os.getpid():
    open("executed", "w").close()
else:
    sys.platform = "darwin"
main()
"""
    command = [sys.executable, "-c", source, "serve", "--self-started"]
    lab.spawn(["sh", "-c", '"$@" >/dev/null; exit $?', "sh", *command]).finish()
    assert lab.api().get("/api/v1/runs")["runs"] == []
    assert (lab.root / "executed").exists() and os.getsid(pid := lab.daemon_info().pid) == pid


@pytest.mark.framework
def test_the_documented_line_keeps_a_hydra_multirun_in_one_log_directory(lab):
    source = """
        import hydra
        @hydra.main(version_base=None)
        def train(cfg):
            assert "multirun" in os.getcwd()
            with caboose.init(f"lr{cfg.lr}", logdir=hydra.utils.to_absolute_path("runs")) as run:
                run.log({"lr": cfg.lr}, step=1)
                assert run.flush(60)
        train()
    """
    flags = ["--multirun", "+lr=1,2", "hydra.job.chdir=True"]
    assert (
        lab.spawn([sys.executable, lab.script(source), *flags], {"CABOOSE_LOGDIR": None}).finish().warnings
        == []
    )
    assert [lab.api().scalars(f"lr{lr}", "lr") for lr in (1, 2)] == [[(1, 1)], [(1, 2)]]
    assert list(lab.root.rglob("runs")) == [lab.logdir]


def only_warning(trainer):
    eventually(lambda: trainer.warnings)
    (warning,) = trainer.finish().warnings
    print(warning)
    return warning


def test_with_only_the_client_installed_the_warning_says_what_to_install(lab):
    hide = "import zmq; sys.path = [p for p in sys.path if not os.path.isdir(p + '/caboose_sidecar')]\n"
    warning = only_warning(lab.start(hide + WAIT, {"PATH": lab.root}))
    assert "only the client is installed" in warning and "CABOOSE_ADDRESS" in warning


@pytest.mark.parametrize("module", ["click", "numpy"], ids=["before its fork", "after its fork"])
def test_the_warning_has_the_error_of_a_daemon_that_dies_at_its_start(lab, module):
    (lab.root / "broken").mkdir()
    (lab.root / "broken" / f"{module}.py").write_text("raise SystemExit('built for another Python')")
    warning = only_warning(lab.start(WAIT, {"PYTHONPATH": lab.root / "broken"}))
    assert "does not start: built for another Python" in warning and "caboose sync" in warning


@pytest.mark.parametrize(
    ("variable", "expected"),
    [("CABOOSE_LOGDIR", "cannot write to the log directory"), ("CABOOSE_RUNTIME_DIR", "CABOOSE_RUNTIME_DIR")],
)
def test_the_warning_names_a_directory_that_cannot_be_made(lab, variable, expected):
    (lab.root / "file").touch()
    warning = only_warning(lab.start(WAIT, {variable: lab.root / "file" / "below"}))
    assert expected in warning and "file/below" in warning
