import os
import shutil
import stat
import time

import pytest
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from caboose._shared.records import Config, Goodbye, Hello
from caboose_sidecar.logdir import label_file
from caboose_sidecar.logdir.listing import run_names
from support import forwarding
from support.forwarding import event, leave, scalars
from support.lab import eventually, strict_json
from support.tensorboard_readers import Accumulator, each_reader
from support.terminal import Terminal


def ended(lab, directory, ending="", **config):
    records = Hello("host", 1, 1, time=1.0), Config(config, time=1.0), Goodbye("finished", time=2.0)
    return leave(lab, directory, b"".join(map(event, records)) + scalars(range(3)), ending=ending)


def foreign(lab, directory):
    writer = EventFileWriter(str(lab.root / "written"))
    writer.add_event(Event(step=1, summary={"value": [{"tag": "x", "simple_value": 1}]}))
    writer.close()
    (lab.root / "written").rename(lab.logdir / directory)


def files(lab, hidden_too=False):
    paths = (path for path in lab.logdir.rglob("*") if path.is_file())
    found = {str(path.relative_to(lab.logdir)): path.read_bytes() for path in paths}
    return {name: data for name, data in found.items() if hidden_too or not name.startswith("_hardware")}


def runs(lab):
    return run_names(str(lab.logdir))


def columns(lab):
    return b"".join(path.read_bytes() for path in lab.logdir.glob("_hardware/_hparams.*/*"))


def test_a_run_takes_its_ranks_and_labels_and_leaves_the_rest(lab):
    for directory in ("a", "a/rank-1", "a/nested", "sweep/1", "sweep/deep/2"):
        ended(lab, directory)
    (lab.logdir / "a/model.pt").write_text("weights")
    (lab.logdir / "a").chmod(0o700)
    lab.cli("label", "a", "note=kept")
    moved = lab.cli("mv", "runs/a/", "archive/")
    assert moved.output == "moved a to archive/a\n" and "still has model.pt, nested" in moved.said
    assert stat.S_IMODE((lab.logdir / "archive/a").stat().st_mode) == 0o700
    lab.cli("mv", "sweep", "sweep/old")
    listed = {run["name"]: run for run in strict_json(lab.cli("runs", "--json").output)["runs"]}
    assert list(listed) == ["a/nested", "archive/a", "sweep/old/1", "sweep/old/deep/2"]
    assert listed["archive/a"]["labels"] == {"note": "kept"}
    assert (lab.logdir / "archive/a/rank-1").is_dir() and os.listdir(lab.logdir / "sweep") == ["old"]
    assert (lab.logdir / "a/model.pt").read_text() == "weights"


def test_removed_runs_leave_tensorboard_and_come_back_whole(lab):
    ended(lab, "good", lr=1)
    ended(lab, "debug/1", lr=2, only_in_debug=1)
    ended(lab, "debug/1/rank-1")
    label_file.append(str(lab.logdir), "debug/1", {"note": "x"})
    before = files(lab)
    assert lab.cli("rm", "--where", "lr>1", "--dry-run").output == "would remove debug/1\n"
    assert "add --yes" in lab.cli("rm", "debug", code=1).said
    with Terminal(lab, "rm", "debug") as terminal:
        terminal.await_line("Move to the trash?")
        terminal.type(b"n\n")
        terminal.finish(code=1)
    assert files(lab, hidden_too=True) == before
    with Terminal(lab, "rm", "debug/*") as terminal:
        terminal.await_line("Move to the trash?")
        terminal.type(b"y\n")
        terminal.finish()
    assert sorted(os.listdir(lab.logdir)) == ["_hardware", "good"]
    assert not list(lab.logdir.glob("_hardware/.trash/**/*tfevents*"))
    assert b"lr" in columns(lab) and b"only_in_debug" not in columns(lab)
    assert lab.cli("rm", "--undo").output == "brought back debug/1\n"
    assert files(lab) == before and b"only_in_debug" in columns(lab)
    with each_reader(lab.logdir) as readers:
        for reader in readers.values():
            assert reader.scalars("debug/1", "x") == [(0, 0), (1, 1), (2, 2)]


def test_other_loggers_runs_with_odd_names_and_deleting_for_ever(lab, refusal):
    odd = [".", "50% tfevents ", os.fsdecode(b"caf\xe9"), "x@1"]
    for directory in odd:
        foreign(lab, directory)
    before = files(lab)
    lab.cli("rm", "*", "--yes")
    assert not files(lab) and not list(lab.logdir.rglob("*tfevents*"))
    foreign(lab, "x@1")
    assert "there is a run 'x@1' already" in refusal(lab, "rm", "--undo")
    assert lab.cli("rm", "x@1", "--forever", "--yes").output == "deleted x@1\n"
    lab.cli("rm", "--undo", "*")
    assert files(lab) == before
    lab.cli("mv", ".", "root")
    lab.cli("mv", odd[2], "café")
    assert runs(lab) == ["50% tfevents ", "café", "root", "x@1"]
    assert Accumulator(lab.logdir / "root").scalars(".", "x") == [(1, 1)]
    lab.cli("rm", "root", "café", "--yes")
    assert lab.cli("rm", "root", "--forever", "--yes").output == "deleted root (in the trash)\n"
    assert lab.cli("rm", "--forever", "--yes").output == "deleted café (in the trash)\n"
    assert "the trash is empty" in refusal(lab, "rm", "--undo")
    assert runs(lab) == ["50% tfevents ", "x@1"] and len(files(lab)) == 2


def test_what_cannot_be_done_changes_nothing(lab, refusal):
    for directory in ("a", "b", "f/1", "f/2", "_hardware/host", "../outside/x"):
        ended(lab, directory)
    leave(lab, "remote", event(Hello("other", 1, 1, time=time.time())), host="other")
    (lab.logdir / "linked").symlink_to(lab.root / "outside")
    (lab.logdir / "g").mkdir()
    (lab.logdir / "g/2").write_text("a file in the way of the second run")
    before = files(lab)
    for arguments, cause in [
        (("mv", "a", "b"), "there is a run 'b' already"),
        (("mv", "a", "../outside/y"), "leave the log directory"),
        (("mv", "a", "b/rank-1"), "Caboose's own"),
        (("mv", "a", "linked/y"), "symbolic link"),
        (("mv", "f/*", "h"), "is a glob"),
        (("mv", "f", "g"), "g/2"),
        (("rm", "-y", "a", "linked/x"), "symbolic link"),
        (("rm", "-y", "a", "../outside/x"), "no run"),
        (("rm", "-y", "a@1"), "one attempt"),
        (("rm", "-y", ""), "no run"),
        (("rm", "-y", "_hardware/host"), "is no run"),
        (("rm", "-y", "a", "remote"), "'remote' is still running"),
    ]:
        assert cause in refusal(lab, *arguments)
    assert "name the runs" in refusal(lab, "rm", "--yes", code=2)
    assert files(lab) == before and len(list((lab.root / "outside").rglob("*"))) == 2


def test_beside_a_daemon_a_destination_gets_each_point_once(lab, refusal):
    forwarding.plugin(
        lab,
        """
        class Gate(Keeper):
            def log_metrics(self, run, metrics, step):
                while "x" in metrics and step == 3 and not os.path.exists("open"):
                    open("waiting", "w").close()
                    time.sleep(0.02)
                super().log_metrics(run, metrics, step)
        """,
    )
    daemon = forwarding.serve(lab, "python:plugin.Gate")
    trainer = lab.start("""
        with caboose.init("r") as run:
            for step in range(6):
                run.log({"x": step}, step=step)
                if step in (2, 3):
                    run.flush(); tell(); wait()
        """)
    trainer.hear()
    assert "'r' is still running" in refusal(lab, "mv", "r", "s")
    trainer.tell()
    eventually((lab.root / "waiting").exists)
    trainer.finish()
    lab.cli("mv", "r", "s")  # while the destination is behind
    assert [run["name"] for run in daemon.get("/api/v1/runs")["runs"]] == ["s"]
    (lab.root / "open").touch()
    sent = [["r", step] for step in range(4)] + [["s", 4], ["s", 5]]
    eventually(lambda: forwarding.calls(lab) == sent)

    lab.cli("mv", "s", "t")
    lab.cli("rm", "t", "--yes")
    assert daemon.get("/api/v1/runs")["runs"] == []
    lab.cli("rm", "--undo", "t")
    daemon.stop()
    daemon = forwarding.serve(lab, "python:plugin.Gate")
    forwarding.count(lab, range(6, 8), "t")
    eventually(lambda: len(forwarding.calls(lab)) >= 8)
    assert forwarding.calls(lab) == [*sent, ["t", 6], ["t", 7]]
    assert daemon.scalars("t", "x") == [(step, step) for step in range(8)]


def test_records_that_wait_for_a_daemon_keep_their_run_in_place(lab, refusal):
    ended(lab, "r")
    trainer = lab.start('caboose.init("r").log({"x": 1}); die()', {"CABOOSE_ADDRESS": lab.address})
    trainer.finish(code=-9)
    assert "records waiting" in refusal(lab, "rm", "r", "--yes")


# Runs a command in a fork, which is killed just before its Nth change to the log directory.
_KILLER = """
    from caboose_sidecar import cli
    from caboose_sidecar.commands.tidying import removing, renaming
    def count(name, arguments):
        global left
        is_change = name in ("os.rename", "os.mkdir", "os.rmdir", "os.remove")
        if is_change and not any(place in str(arguments[0]) for place in ("/cache", "__pycache__")):
            left -= 1
            if left == 0:
                die()
    while words := wait().split():
        if not (pid := os.fork()):
            left, sys.argv[1:] = int(words[0]), words[1:]
            sys.stdout = sys.stderr
            sys.addaudithook(count)
            cli.main()
        tell(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    """


@pytest.mark.parametrize("command", ["mv f g/h", "rm f -y", "rm f -y --forever", "rm --undo"])
def test_a_kill_at_any_stage_leaves_all_or_nothing(lab, command):
    killer = lab.start(_KILLER)

    def status_of(words, killed_at=0):
        killer.tell(f"{killed_at} {words}")
        return int(killer.hear())

    for directory in ("f/1", "f/1/rank-1", "f/2"):
        ended(lab, directory)
    ended(lab, "f/1", ending="2")
    (lab.logdir / "f/1/model.pt").write_text("weights")
    whole = files(lab)
    assert "--undo" not in command or status_of("rm f -y") == 0
    before = files(lab)
    shutil.copytree(lab.logdir, lab.root / "before")
    assert status_of(command) == 0
    after, interrupted = files(lab), 0
    for stage in range(1, 100):
        shutil.rmtree(lab.logdir)
        shutil.copytree(lab.root / "before", lab.logdir)
        if (status := status_of(command, killed_at=stage)) == 0:
            break
        assert status == -9
        interrupted += files(lab) not in (before, after)
        assert status_of("runs") == 0 and files(lab) in (before, after)
        if "--forever" in command:
            assert not (lab.logdir / "_hardware/.trash/deleted").exists()
        elif not runs(lab):
            assert status_of("rm --undo") == 0 and files(lab) == whole
    assert status == 0 and before != after and interrupted >= 3


def test_a_daemon_finishes_what_a_killed_command_began(lab):
    for directory in ("f/1", "f/2"):
        ended(lab, directory)
    daemon = lab.serve()
    lab.train(
        """
        from caboose_sidecar import cli
        sys.addaudithook(lambda name, paths: name == "os.rename" and "/g/2/" in str(paths[1]) and die())
        sys.argv[1:] = ["mv", "f", "g"]
        cli.main()
        """,
        code=-9,
    )
    eventually(lambda: [run["name"] for run in daemon.get("/api/v1/runs")["runs"]] == ["g/1", "g/2"])
