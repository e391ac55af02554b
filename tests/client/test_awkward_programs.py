"""A program prints the same and ends with the same status, with Caboose and without it."""

import sys
import textwrap

import pytest

# `start()` opens a run and lets Caboose's threads get going. `work()` logs for long enough to be sampled.
WITH_CABOOSE = """\
import caboose
def start(): assert caboose.init(config={"lr": 1}).flush(60)
def log(): caboose.log({"x": 1.0, "text": "a"})
"""
WITHOUT = """\
pass
def start(): pass
def log(): pass
"""
COMMON = """\
import atexit, gc, os, signal, sys, threading, time
def work():
    for _ in range(15): log(); time.sleep(0.02)
"""
FORBID = """
    def hook(event, arguments):
        if event in {events}:
            raise RuntimeError(event + " is forbidden")
    start(); sys.addaudithook(hook); work()
    print("done")
    sys.exit({status})
"""
PROGRAMS = {
    "SIGTERM blocked around a checkpoint": """
        start()
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        os.kill(os.getpid(), signal.SIGTERM); work()
        print("saved", signal.sigpending(), flush=True)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
    """,
    "sigwait for any signal": """
        start()
        wanted = {signal.SIGUSR1, signal.SIGINT, signal.SIGHUP, signal.SIGALRM, signal.SIGRTMIN}
        signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
        for number in sorted(wanted):
            os.kill(os.getpid(), number); time.sleep(0.02)
            print(signal.sigwait(wanted))
    """,
    "its mask and its handlers": """
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR2})
        start(); work()
        print(signal.pthread_sigmask(signal.SIG_BLOCK, ()), signal.set_wakeup_fd(-1))
        print([signal.getsignal(number) for number in signal.valid_signals()])
    """,
    "an exit with SIGPIPE and SIGCHLD set otherwise": """
        signal.signal(signal.SIGPIPE, signal.SIG_DFL); signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        start(); sys.exit(4)
    """,
    "a count of its children's ends": """
        start(); work()
        signal.signal(signal.SIGCHLD, lambda *_: print("a child has ended"))
        sys.exit(0)
    """,
    "an uncaught Ctrl-C": "start(); signal.default_int_handler(2, None)",
    "sys.exit as a method": "class App: quit = sys.exit\nstart(); App().quit()",
    "the built-ins as they were": """
        start()
        print(sys.exit, type(vars(SystemExit)["code"]), sys.excepthook, sys.unraisablehook, sys.stderr.name)
        print(threading.excepthook is threading.__excepthook__, sys.gettrace(), sys.getprofile())
    """,
    "a file that is left for the interpreter to close": """
        class Model:
            def __del__(self): print("freed", flush=True)
        model, results = Model(), open(os.dup(1), "w")
        results.write("the results")
        start(); work(); sys.exit(0)
    """,
    "an exit with a message": "start(); sys.exit('no data')",
    "an error that is looked at": """
        start()
        try:
            try: raise ValueError("bad")
            finally: "caboose" in globals() and caboose.current().close()
        except ValueError as error:
            print(vars(error), error.__context__)
            raise
    """,
    "forks that exit in each way": """
        import warnings; warnings.simplefilter("ignore")
        start()
        for leave in (sys.exit, os._exit):
            sys.stdout.flush()
            if not os.fork():
                log(); leave(5)
            print(os.wait()[1])
        sys.exit(0)
    """,
    "a tracer and a profiler of all threads": """
        seen = set()
        def note(*_): seen.add(threading.get_ident())
        threading.settrace(note); threading.setprofile(note); sys.settrace(note); sys.setprofile(note)
        start(); work()
        print(len(seen), sys.gettrace() is sys.getprofile() is note)
        sys.settrace(None); sys.setprofile(None)
        sys.exit(0)
    """,
    "no reading of frames": FORBID.format(
        events=("sys._getframe", "sys._current_frames", "object.__getattr__"), status=0
    ),
    "no new process and no ctypes": FORBID.format(
        events=("os.posix_spawn", "subprocess.Popen", "os.fork", "ctypes.dlopen"), status=3
    ),
    "the collector's settings and callbacks": """
        gc.disable(); gc.callbacks.append(note := lambda phase, info: print(phase))
        start(); work(); gc.collect()
        print(gc.callbacks.pop() is note, gc.isenabled(), gc.get_threshold(), sys.getswitchinterval())
    """,
    "its surroundings": """
        import logging, random, warnings
        def look():
            return dict(os.environ), os.getcwd(), os.umask(0o27), [*sys.path], [*warnings.filters], [
                random.getstate(), logging.root.handlers[:], os.getpgrp(), sys.getrecursionlimit()
            ]
        look(); before = look()
        start(); work()
        print(look() == before)
    """,
    "the descriptors of a child": """
        start(); work()
        os.system("ls /proc/self/fd")
    """,
    "no standard streams": "start(); os.closerange(0, 3); work(); sys.exit(6)",
    "a terminal": """
        import fcntl, termios
        os.dup2(terminal := os.openpty()[1], 0); fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        before = termios.tcgetattr(0)
        start(); work()
        print(termios.tcgetattr(0) == before, os.tcgetpgrp(0) == os.getpgrp(), os.get_blocking(0))
        sys.exit(0)
    """,
    "a join of every thread": """
        start()
        threading.Thread(target=work).start()
        for thread in threading.enumerate()[1:]:
            thread.join(10)
        print(threading.active_count())
    """,
    "threads that log through the exit": """
        start()
        def forever():
            while True: work(); time.sleep(0.002)
        threading.Thread(target=forever, daemon=True).start()
        threading.Thread(target=lambda: (work(), print("last"))).start()
        sys.exit(7)
    """,
    "warnings as errors": """
        import warnings; warnings.simplefilter("error")
        start(); work(); gc.collect(); sys.exit(0)
    """,
}
# It runs after Caboose's own, and must find no child of Caboose's to wait for.
LAST_HANDLER = """\
import atexit, os
@atexit.register
def reap():
    try: print(os.wait())
    except ChildProcessError: pass
"""


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_behaves_as_it_does_without_caboose(shared_lab, daemon, name, program):
    results, script = [], shared_lab.root / f"{name}.py"
    for start in (WITHOUT, WITH_CABOOSE):
        script.write_text(LAST_HANDLER + start + COMMON + textwrap.dedent(PROGRAMS[program]))
        process = shared_lab.spawn([sys.executable, script], {"CABOOSE_RUN": name})
        output, status = process.stdout.read(), process.wait()
        errors = [line for line in process.said.splitlines() if not line.startswith("caboose: logging to")]
        results.append((status, output, errors))
    assert results[1] == results[0]
    assert "Traceback" not in str(errors) or program in ("an uncaught Ctrl-C", "an error that is looked at")
    assert "SyntaxError" not in str(errors)
    assert daemon.run(name)["config"] == {"lr": 1}


def test_an_audit_hook_that_keeps_zeromq_from_loading_stops_nothing_and_loses_nothing(train, daemon, name):
    trainer = train("""
        sys.addaudithook(lambda event, arguments: event == "import" and arguments[0] == "zmq" and 1 / 0)
        sys.addaudithook(lambda event, _: event == "sys._getframe" and 1 / 0)
        caboose.init(config={"lr": 1}).log({"x": 1}, step=1)
        sys.exit(0)
    """)
    assert "records wait in the spool" in trainer.warnings[0]
    assert daemon.await_state(name, "unknown")["config"] == {"lr": 1}
    assert daemon.scalars(name, "x") == [(1, 1)]
