"""A private log directory and spool, with real daemons and trainers that are all gone when the test ends."""

import contextlib
import http.client
import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from urllib.parse import urlencode

import psutil

from caboose._shared import places
from caboose_sidecar.discovery import daemon_info

PATIENCE = int(os.environ.get("TEST_PATIENCE", 60))  # lower it to see a failure sooner
CABOOSE = [sys.executable, "-m", "caboose_sidecar"]
LAUNCHER_VARIABLES = (
    "CABOOSE_",
    "RANK",
    "LOCAL_",
    "WORLD_SIZE",
    "SLURM_",
    "OMPI_",
    "PMI",
    "TORCHELASTIC_",
    "MASTER_",
    "MPI_",
    "TPU_",
)

# Scripts talk to their test through these.
PRELUDE = """\
import os, signal, sys, time
import caboose
def tell(word="ready"): print(word, flush=True)
def wait(): return sys.stdin.readline().strip()
def die(): os.kill(os.getpid(), signal.SIGKILL)
"""


def eventually(check, timeout=PATIENCE):
    """The first true result of `check`. Until the timeout, a failed assertion in it counts as false."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            result = check()
            assert result, f"still {result!r} after {timeout} s"
            return result
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        time.sleep(0.05)


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


class Process(subprocess.Popen):
    def __init__(self, command, stderr_path, **options):
        self._stderr_path = stderr_path
        with open(stderr_path, "w") as stderr:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
            super().__init__(command, text=True, start_new_session=True, **pipes, **options)

    @property
    def said(self):
        """What it has written to stderr so far."""
        return self._stderr_path.read_text(errors="replace")

    @property
    def warnings(self):
        lines = self.said.splitlines()
        return [line for line in lines if line.startswith("caboose: ") and "caboose: logging to " not in line]

    def hear(self, expected=None):
        line = self.stdout.readline().strip()
        assert line and expected in (None, line), f"heard {line!r}; stderr: {self.said}"
        return line

    def tell(self, word="go"):
        self.stdin.write(f"{word}\n")
        self.stdin.flush()

    def finish(self, code=0):
        self.stdin.close()
        self.output = self.stdout.read()
        assert self.wait() == code, f"exit code {self.returncode}; stderr: {self.said}"
        return self

    def sigkill(self):
        self.kill()
        assert self.wait() == -signal.SIGKILL


class Api:
    def __init__(self, url):
        self.url = url

    def request(self, path, **query):
        """The status and the body."""
        connection = http.client.HTTPConnection(self.url.removeprefix("http://"), timeout=PATIENCE)
        with contextlib.closing(connection):
            connection.request("GET", f"{path}?{urlencode(query)}" if query else path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def get(self, path, **query):
        status, body = self.request(path, **query)
        assert status == 200, body
        return strict_json(body)

    def run(self, name):
        runs = {run["name"]: run for run in self.get("/api/v1/runs")["runs"]}
        assert name in runs, list(runs)
        return runs[name]

    def await_state(self, name, state):
        def reached():
            run = self.run(name)
            assert run["state"] == state
            return run

        return eventually(reached)

    def tags(self, run):
        return self.get("/api/v1/tags", run=run)

    def scalars(self, run, tag, **query):
        """(step, value) pairs."""
        series = self.get("/api/v1/scalars", run=run, tag=tag, **query)
        return list(zip(series["steps"], series["values"], strict=True))

    def texts(self, run, tag, **query):
        series = self.get("/api/v1/text", run=run, tag=tag, **query)
        return list(zip(series["steps"], series["values"], strict=True))


class Daemon(Api):
    def __init__(self, url, process):
        super().__init__(url)
        self.process = process

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        self.process.finish()


class Lab:
    def __init__(self, root):
        self.root = Path(root).resolve()
        self.logdir = self.root / "runs"
        self.spool = self.root / "spool"
        # An explicit address, at which no client starts a daemon. Short, wherever `root` is.
        places.make_private(places.runtime_directory())
        self.address = f"ipc://{places.daemon_file(str(self.root), 'test')}"
        self.settings = {
            "CABOOSE_LOGDIR": str(self.logdir),
            "CABOOSE_SPOOL": str(self.spool),
            "CABOOSE_CACHE_DIR": str(self.root / "cache"),
            "CABOOSE_HTTP": "127.0.0.1:0",
        }
        self._processes = []

    def environment(self, changes=None):
        """A value of None unsets the variable."""
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(LAUNCHER_VARIABLES)
        }
        inherited.pop("PYTHONDONTWRITEBYTECODE", None)  # or each process would compile all of Caboose
        inherited.pop("COLUMNS", None)  # pytest's workers set it, and tables would be cut to it
        merged = {**inherited, **self.settings, **(changes or {})}
        return {name: str(value) for name, value in merged.items() if value is not None}

    def spawn(self, command, env=None, **options):
        stderr = self.root / f"stderr-{len(self._processes)}.txt"
        options.setdefault("cwd", self.root)
        self._processes.append(Process(list(map(str, command)), stderr, env=self.environment(env), **options))
        return self._processes[-1]

    def script(self, source):
        path = self.root / f"trainer_{len(self._processes)}.py"
        path.write_text(PRELUDE + textwrap.dedent(source))
        return path

    def start(self, source, env=None, **options):
        """Start a trainer. Its source can use what `PRELUDE` defines."""
        return self.spawn([sys.executable, self.script(source)], env, **options)

    def train(self, source, env=None, code=0, **options):
        return self.start(source, env, **options).finish(code)

    def cli(self, *arguments, env=None, code=0):
        return self.spawn([*CABOOSE, *arguments], env).finish(code)

    def serve(self, *arguments, env=None, **options):
        process = self.spawn([*CABOOSE, "serve", *arguments], env, **options)
        eventually(lambda: "/status\n" in process.said or process.poll() is not None)
        assert process.poll() is None, process.said
        return Daemon(process.said.split("status at ")[1].split("/status")[0], process)

    def daemon_info(self):
        """What this log directory's daemon says of itself, or None."""
        return daemon_info.find(str(self.logdir))

    def api(self):
        """Of the daemon that a trainer started."""
        return Api(eventually(self.daemon_info).url)

    def journals(self):
        return sorted(self.spool.glob("[0-9a-f]*"))

    def event_files(self, directory):
        return sorted((self.logdir / directory).glob("*tfevents*"))

    def _descendants(self):
        """Self-started daemons too, which are nobody's children: they inherit this lab's settings."""
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                cache = process.environ().get("CABOOSE_CACHE_DIR", "")
                if cache.startswith(f"{self.root}/") and process.pid != os.getpid():
                    yield process

    def close(self):
        for process in self._processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            for pipe in filter(None, (process.stdin, process.stdout)):
                with contextlib.suppress(BrokenPipeError):
                    pipe.close()
        while left := list(self._descendants()):
            for process in left:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            time.sleep(0.02)

        outputs = [process.said for process in self._processes]
        for logdir in (self.root, self.logdir):
            for path in Path(places.runtime_directory()).glob(f"{places.digest(str(logdir))}.*"):
                if path.suffix == ".log":
                    outputs.append(path.read_text())
                path.unlink()
        for output in outputs:
            assert "caboose: internal error" not in output, output
            assert "/caboose_sidecar/" not in output or "Traceback" not in output, output
