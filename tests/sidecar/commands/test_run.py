import errno
import fcntl
import os
import pty
import re
import resource
import select
import shlex
import signal
import subprocess
import sys
import termios

import psutil
import pytest

from support.lab import CABOOSE, PATIENCE, eventually
from support.terminal import Terminal

COUNTING = """
    seen = []
    signal.signal(signal.SIGINT, lambda *_: seen.append(1))
    tell()
    while not seen: time.sleep(0.01)
    time.sleep(1)
    print("seen", len(seen), os.isatty(0), os.isatty(1), os.isatty(2))
"""


@pytest.fixture
def daemon(lab):
    return lab.serve()


def wrapped(lab, source, *flags, arguments=(), env=None):
    return lab.spawn([*CABOOSE, "run", *flags, "--", sys.executable, lab.script(source), *arguments], env)


def console(daemon, run, **query):
    lines = "\n".join(text for _, text in daemon.texts(run, "console", **query)).splitlines()
    return [line for line in lines if not line.startswith("caboose: logging to ")]


def names(daemon):
    return [run["name"] for run in daemon.get("/api/v1/runs")["runs"]]


def test_a_command_that_knows_nothing_of_caboose_gets_a_live_run(lab, daemon):
    source = """
        print("key", os.environ["API_KEY"], sys.argv[2], "\\r", end="\\n", flush=True)
        for n in range(100): print(f"\\r{n + 1}%", end="", file=sys.stderr)
        wait(); sys.exit(3)
    """
    process = wrapped(
        lab, source, "--name", "plain", arguments=["--password", "open sesame"], env={"API_KEY": "k-12345"}
    )
    process.hear("key k-12345 open sesame")
    daemon.await_state("plain", "running")
    eventually(lambda: "console" in daemon.tags("plain")["text"])
    process.finish(3)
    run = daemon.run("plain")
    assert (run["state"], run["exit_status"], run["reason"]) == (
        "failed",
        3,
        "the command exited with status 3",
    )
    assert run["origin"]["command"][2:] == ["--password", "<redacted>"]
    assert console(daemon, "plain") == ["key <redacted> <redacted>", "100%"]
    assert "hardware/process/rss_gib" in daemon.tags("plain")["scalars"]
    wrapped(lab, "print('again')", "--name", "plain").finish()
    assert (daemon.run("plain")["state"], console(daemon, "plain", attempt=2)) == ("finished", ["again"])
    assert lab.cli("logs", "plain").output.splitlines()[-3:] == ["100%", "--- attempt 2 ---", "again"]
    assert lab.cli("logs", "plain@1").output.splitlines() == ["key <redacted> <redacted>", "100%"]


@pytest.mark.parametrize("flags", [(), ("--name", "mine")])
def test_a_run_that_the_command_opens_late_is_the_only_one(lab, daemon, flags):
    source = """
        tell("before"); wait()
        with caboose.init("mine", config={"lr": 1}) as run:
            run.log({"x": 1}, step=1)
        print("after", os.environ.get("CABOOSE_RUN"), flush=True)
        os.kill(os.getpid(), signal.SIGSEGV)
    """
    process = wrapped(lab, source, *flags)
    process.hear("before")
    eventually(lambda: names(daemon))
    process.tell()
    process.finish(-signal.SIGSEGV)
    run = daemon.run("mine")
    assert (names(daemon), run["attempts"], run["config"], run["step"]) == (["mine"], 1, {"lr": 1}, 1)
    assert (run["state"], run["reason"]) == ("killed", "the command was ended by SIGSEGV")
    assert console(daemon, "mine") == ["before", f"after {'mine' if flags else None}"]
    assert sorted(path.name for path in lab.logdir.iterdir()) == ["_hardware", "mine"]


def test_each_run_of_a_sweep_has_its_own_output_and_only_the_last_fails(lab, daemon):
    source = """
        for name in "ab":
            with caboose.init(name) as run:
                run.log({"x": 1}); run.flush(60); time.sleep(1); tell(name); wait()
        sys.exit(1)
    """
    process = wrapped(lab, source)
    for name in "ab":
        process.hear(name)
        eventually(lambda name=name: "console" in daemon.tags(name)["text"] and name in console(daemon, name))
        process.tell()
    process.finish(1)
    assert [(daemon.run(name)["state"], daemon.run(name)["exit_status"]) for name in "ab"] == [
        ("finished", 1),
        ("failed", 1),
    ]
    assert "b" not in console(daemon, "a") and "a" not in console(daemon, "b")


def kill_all(pid, number):
    """As a scheduler does."""
    for each in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
        each.send_signal(number)


@pytest.mark.parametrize(
    ("send", "start"),
    [(os.kill, "pass"), (os.killpg, "pass"), (os.killpg, "os.setpgrp()"), (kill_all, "os.setpgrp()")],
)
def test_a_signal_arrives_once(lab, daemon, send, start):
    process = wrapped(lab, f"    {start}{COUNTING}")
    process.hear()
    eventually(lambda: len(psutil.Process(process.pid).children(recursive=True)) == 5)  # with the witnesses
    send(process.pid, signal.SIGINT)
    process.hear("seen 1 False False False")
    process.finish()


def test_a_terminal_stays_one_and_its_ctrl_c_arrives_once(lab, daemon):
    master, slave = pty.openpty()
    command = [*CABOOSE, "run", "--name", "t", sys.executable, lab.script(COUNTING)]
    streams = {"stdin": slave, "stdout": slave, "stderr": slave}

    def take_terminal():
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    with (
        subprocess.Popen(
            command, env=lab.environment(), start_new_session=True, preexec_fn=take_terminal, **streams
        ) as process,
        open(master, "r+b", 0) as terminal,
    ):
        lines = iter(terminal.readline, b"")
        assert b"ready\r\n" in lines
        terminal.write(b"\x03")
        assert next(line for line in lines if b"seen" in line).endswith(b"seen 1 True True True\r\n")
        assert process.wait() == 0
    os.close(slave)


def test_a_command_in_a_group_of_its_own_has_ctrl_z_the_keyboard_and_ctrl_c(lab, daemon):
    script = lab.script("""
        os.setpgrp(); tell(f"pid {os.getpid()}.")
        while not os.path.exists("go"): time.sleep(0.05)
        while True: tell(f"got {wait()}")
    """)
    master, slave = pty.openpty()
    shown = bytearray()

    def see(pattern):
        def found():
            while select.select([master], [], [], 0)[0]:
                shown.extend(os.read(master, 4096))
            match = re.search(pattern, bytes(shown))
            assert match, shown
            del shown[: match.end()]
            return match

        return eventually(found)

    shell = subprocess.Popen(
        ["bash", "--norc", "+o", "history", "-i"],
        env=lab.environment({"PS1": "$ "}),
        cwd=lab.root,
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        **dict.fromkeys(("stdin", "stdout", "stderr"), slave),
    )
    try:
        os.write(master, f"{shlex.join([*CABOOSE, 'run', sys.executable, str(script)])}\n".encode())
        command = psutil.Process(int(see(rb"pid (\d+)\.")[1]))
        for word in b"one", b"two":  # before it has the terminal, and then with it
            os.write(master, b"\x1a")
            see(b"Stopped")
            eventually(lambda: command.status() == psutil.STATUS_STOPPED)
            (lab.root / "go").touch()
            os.write(master, b"fg\n")
            eventually(lambda: os.tcgetpgrp(master) == command.pid)
            os.write(master, word + b"\n")
            see(b"got " + word)
        os.write(master, b"\x03")
        see(rb"(?s)KeyboardInterrupt.*\$ ")
        os.write(master, b"echo status $?\n")
        see(b"status 130")
    finally:
        shell.kill()
        shell.wait()
        os.close(master)
        os.close(slave)


@pytest.mark.parametrize("victim", ["front", "recorder"])
def test_the_command_outlives_a_killed_wrapper_and_can_print(lab, daemon, victim):
    source = (
        "tell(); wait(); print('x' * 200_000); print('error', file=sys.stderr); tell('done'); sys.exit(3)"
    )
    process = wrapped(lab, source, "--name", "r")
    process.hear()
    front = psutil.Process(process.pid)
    (front if victim == "front" else front.children()[0]).kill()
    assert process.finish(-signal.SIGKILL).output == f"{'x' * 200_000}\ndone\n"
    assert "error" in process.said
    if victim == "front":
        assert (daemon.await_state("r", "failed")["exit_status"], "done" in console(daemon, "r")) == (3, True)


def test_a_failed_write_is_what_it_would_be_alone(lab, daemon):
    script = lab.script("""
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))
        try:
            for _ in range(5): os.write(1, b"line\\n")
        except OSError as error:
            sys.exit(error.errno)
    """)
    for redirection, status in ("> /dev/full", errno.ENOSPC), (">&-", errno.EBADF), ("> out", errno.EFBIG):
        for wrapper in [], [*CABOOSE, "run", "--name", "r"]:
            command = shlex.join([*wrapper, sys.executable, str(script)])
            lab.spawn(["sh", "-c", f"exec {command} {redirection}"]).finish(status)
    assert ((lab.root / "out").read_text(), console(daemon, "r")) == ("line\n" * 2, ["line"] * 2)


def test_a_shared_file_that_fills_up_stops_neither_the_command_nor_the_storing(lab, daemon):
    with open(lab.root / "out", "wb") as file:
        file.truncate(1 << 28)
    command = shlex.join([*CABOOSE, "run", "--name", "r", "sh", "-c", "echo a; sleep 0.3; echo b"])
    process = lab.spawn(
        ["sh", "-c", f"exec {command} >> out"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 28, 1 << 28)),
    )
    assert "cannot write all of the command's output" in process.finish().said
    assert console(daemon, "r") == ["a", "b"]


def test_a_flood_keeps_its_traceback_and_counts_the_lines_that_it_leaves_out(lab, daemon):
    boot = """
        from caboose._wrapper import command, console
        console.BACKLOG_BYTES = console.END_BYTES = console.PORTION_BYTES = 1000
        command.main(True, ["sh", "-c", "seq 100000; echo Traceback; exit 1"])
    """
    assert len(lab.train(boot, {"CABOOSE_RUN": "r"}, code=1).output.split()) == 100_001
    eventually(lambda: not lab.journals())
    lines = console(daemon, "r")
    kept = [line for line in lines if not line.startswith("[caboose: ")]
    assert (kept[0], kept[-2:]) == ("1", ["100000", "Traceback"])
    assert daemon.run("r")["dropped"] == {"too_much_output": 100_001 - len(kept)}


def test_a_burst_before_any_run_is_open_is_stored_whole(lab, daemon):
    boot = """
        from caboose._wrapper import command, console, runs
        console.PORTION_BYTES, runs._HELD_CHARACTERS, runs._OWN_RUN_SECONDS = 1, 100_000, 1000
        command.main(True, ["seq", "100000"])
    """
    printed = lab.train(boot, {"CABOOSE_RUN": "r"}).output.split()
    eventually(lambda: not lab.journals())
    assert console(daemon, "r") == printed


def test_logs_shows_a_bar_as_it_stands(lab, daemon):
    source = """
        from tqdm import tqdm
        for n in tqdm(range(10), mininterval=0, miniters=1):
            if n == 5: wait()
    """
    process = wrapped(lab, source, "--name", "r")
    daemon.await_state("r", "running")
    eventually(lambda: " 5/10 " in lab.cli("logs", "r").output)
    process.finish()
    (bar,) = lab.cli("logs", "r").output.splitlines()
    assert " 10/10 " in bar


def test_a_curses_program_gets_its_keys_and_leaves_the_terminal_as_it_was(lab, daemon):
    source = """
        import curses
        def main(screen):
            screen.addstr("press a key")
            return screen.getkey()
        print("got", curses.wrapper(main))
    """
    with Terminal(lab, "run", "--name", "t", sys.executable, lab.script(source)) as terminal:
        terminal.await_line("press a key")
        terminal.type(b"q")
        assert any("got q" in line for line in terminal.finish())
        assert terminal.reads_whole_lines()


def test_in_a_shells_sweep_a_trial_has_its_first_lines_and_not_the_next_ones_failure(lab, daemon):
    script = lab.script("""
        time.sleep(0.5); print("loading", sys.argv[1], flush=True); time.sleep(0.5)
        caboose.init(sys.argv[1]).log({"x": 1}, step=1)
    """)
    sweep = 'for name in a b; do "$0" "$1" $name; done; sleep 6; exit 3'
    lab.spawn([*CABOOSE, "run", "--", "sh", "-c", sweep, sys.executable, script]).finish(3)
    eventually(lambda: not lab.journals())
    assert console(daemon, "b") == ["loading b"]
    assert [daemon.run(name)["state"] for name in "ab"] == ["finished", "finished"]


def test_the_wrappers_own_run_counts_its_time_from_the_commands_start(lab, daemon):
    wrapped(lab, "time.sleep(2.5)", "--name", "t").finish()
    assert daemon.await_state("t", "finished")["seconds"] > 2.4


def test_a_frozen_daemon_blocks_no_output_and_loses_none(lab, daemon):
    daemon.process.send_signal(signal.SIGSTOP)
    process = wrapped(lab, "for n in range(200_000): print(n)\nsys.stdout.flush(); wait()", "--name", "r")
    expected = list(map(str, range(200_000)))
    assert [process.stdout.readline().strip() for _ in expected] == expected
    daemon.process.send_signal(signal.SIGCONT)
    process.finish()
    eventually(lambda: not lab.journals())
    assert console(daemon, "r") == expected


def test_no_console_a_missing_program_and_a_closed_pipe(lab, daemon):
    assert wrapped(lab, "print('x')", "--no-console", "--name", "r").finish().output == "x\n"
    assert (daemon.run("r")["exit_status"], daemon.tags("r")["text"]) == (0, [])
    assert "cannot run nothing-here" in lab.cli("run", "nothing-here", code=127).said
    endless = lab.spawn([*CABOOSE, "run", "--", "yes"])
    endless.hear("y")
    endless.stdout.close()
    assert endless.wait() == -signal.SIGPIPE


def test_a_reader_that_is_stuck_does_not_keep_a_signal_from_ending_it(lab, daemon):
    process = lab.spawn([*CABOOSE, "run", "--name", "r", "yes"])
    daemon.await_state("r", "running")
    process.terminate()
    assert process.wait(PATIENCE) == -signal.SIGTERM


def test_a_script_that_exits_at_once_has_an_origin(lab, daemon):
    wrapped(lab, "caboose.init('r'); os._exit(0)").finish()
    assert daemon.await_state("r", "finished")["origin"]["command"][0] == sys.executable


def test_logs_follows_until_the_end_and_destinations_get_output_only_on_request(lab):
    daemon = lab.serve(
        "--destination", "jsonl:plain.jsonl", "--destination", "jsonl:all.jsonl?with=console,origin"
    )
    process = wrapped(
        lab, "run = caboose.init('r'); run.logger.info('noted'); wait(); print('printed \\x9b')"
    )
    daemon.await_state("r", "running")
    follower = lab.spawn([*CABOOSE, "logs", "r", "--follow"])
    assert "INFO noted\n" in iter(follower.stdout.readline, "")
    process.finish()
    assert "printed \\x9b" in follower.finish().output
    eventually(
        lambda: all(f'"tag":"{tag}"' in (lab.root / "all.jsonl").read_text() for tag in ("console", "origin"))
    )
    daemon.stop()
    plain = (lab.root / "plain.jsonl").read_text()
    assert '"end"' in plain and "printed" not in plain and "trainer_" not in plain


@pytest.mark.framework
def test_around_torchrun(lab, daemon):
    script = lab.script("""
        with caboose.init("job") as run:
            run.log({"x": 1}, step=1); print(f"rank {run.rank}\\n", end="", flush=True)
    """)
    launch = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    lab.cli("run", "--", sys.executable, *launch, script)
    run = daemon.run("job")
    assert (names(daemon), run["attempts"], run["exit_status"]) == (["job"], 1, 0)
    assert [rank["state"] for rank in run["ranks"]] == ["finished"] * 2
    assert {"rank 0", "rank 1"} <= set(console(daemon, "job"))
