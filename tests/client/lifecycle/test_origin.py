import os
import subprocess
import sys

import psutil
import pytest

from support.lab import eventually

SOURCE = "import numpy\ncaboose.init(sys.argv[1]).log({'x': 1})"


@pytest.fixture(scope="module")
def daemon(shared_lab):
    return shared_lab.serve()


def git(directory, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=directory, text=True).strip()


@pytest.fixture
def script(tmp_path):
    (path := tmp_path / "train.py").write_text(f"import sys, caboose\n{SOURCE}")
    for command in ("init -q -b main", "add .", "commit -q -m first"):
        git(tmp_path, *command.split())
    return path


def origin(lab, daemon, script, name, *arguments, env=None):
    assert lab.spawn([sys.executable, script, name, *arguments], env).finish().warnings == []
    return daemon.run(name)["origin"]


def test_a_run_knows_its_command_commit_and_packages_and_no_secret(shared_lab, daemon, script):
    found = origin(
        shared_lab, daemon, script, "a", "--hf-token", "hf_secret", env={"SLURM_JOB_ID": 7, "MINE": "private"}
    )
    assert found["command"] == [sys.executable, str(script), "a", "--hf-token", "<redacted>"]
    assert (found["directory"], found["job_id"], found["python"]) == (
        str(shared_lab.root),
        "7",
        sys.version.split()[0],
    )
    assert sorted(found["packages"]) == ["caboose", "numpy"]
    stored = b"".join(path.read_bytes() for path in shared_lab.event_files("a"))
    assert b"hf_secret" not in stored and b"private" not in stored


def waiting_for_git(script):
    script.write_text(script.read_text() + "\ncaboose.current()._origin._done.acquire(timeout=60)")
    git(script.parent, "commit", "-qam", "second")


def test_the_commit_is_that_of_the_script_wherever_it_is_run_from(shared_lab, daemon, script):
    waiting_for_git(script)
    commit = git(script.parent, "rev-parse", "HEAD")
    (script.parent / "untracked.txt").touch()
    assert origin(shared_lab, daemon, script, "clean")["git"] == {
        "commit": commit,
        "branch": "main",
        "dirty": False,
    }
    git(script.parent, "checkout", "-q", "--detach")
    script.write_text(script.read_text() + "\n")
    assert origin(shared_lab, daemon, script, "dirty")["git"] == {
        "commit": commit,
        "branch": None,
        "dirty": True,
    }


def test_no_git_and_a_broken_repository_give_the_reason(shared_lab, daemon, script):
    waiting_for_git(script)
    found = origin(shared_lab, daemon, script, "no git", env={"PATH": "/nowhere"})
    assert (found["git"], found["why_no_git"]) == (None, "git is not installed")
    (script.parent / ".git/HEAD").write_text("nonsense")
    found = origin(shared_lab, daemon, script, "broken")
    assert (found["git"], found["why_no_git"]) == (None, "git cannot read the repository")


def test_another_owners_repository_gives_its_commit_and_runs_nothing_of_its_config(
    shared_lab, daemon, script
):
    waiting_for_git(script)
    root, commit = script.parent, git(script.parent, "rev-parse", "HEAD")
    (root / ".git/info/attributes").write_text("* filter=noted")
    git(root, "config", "filter.noted.clean", f"touch {root}/ran; cat")
    os.utime(script, (0, 0))
    another = {
        "GIT_TEST_ASSUME_DIFFERENT_OWNER": 1,
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": 1,
    }
    found = origin(shared_lab, daemon, script, "theirs", env=another)
    assert found["git"] == {"commit": commit, "branch": "main", "dirty": None} and not (root / "ran").exists()
    git(root, "status")
    assert (root / "ran").exists()


def test_a_script_that_leaves_at_once_has_its_origin(shared_lab, daemon):
    shared_lab.train("caboose.init('at once'); os._exit(0)")
    found = daemon.await_state("at once", "killed")["origin"]
    assert found["command"][0] == sys.executable and found["why_no_git"]


def test_a_git_that_hangs_holds_up_no_run(shared_lab, daemon, script):
    (hanging := script.parent / "git").write_text(
        f"#!/bin/sh\ntouch {script.parent}/called\nexec sleep 600\n"
    )
    hanging.chmod(0o755)
    script.write_text(script.read_text() + "\ninput()")
    trainer = shared_lab.spawn(
        [sys.executable, script, "hung"], {"PATH": f"{script.parent}:{os.environ['PATH']}"}
    )
    eventually((script.parent / "called").exists)
    eventually(lambda: "took over 5 s" in (daemon.run("hung")["origin"] or {}).get("why_no_git", ""))
    assert psutil.Process(trainer.pid).children() == []
    trainer.tell()
    trainer.finish()
