"""`caboose serve`."""

from __future__ import annotations

import contextlib
import logging
import os
import sys
import tempfile

from caboose import _places
from caboose._guard import say
from caboose_sidecar import presence
from caboose_sidecar.errors import Refusal
from caboose_sidecar.settings import Settings


def check_writable(what: str, path: str, private: bool = False) -> None:
    try:
        if private:
            _places.make_private(path)
        os.makedirs(path, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        cause = "it is not a directory" if isinstance(error, FileExistsError) else error.strerror or error
        raise Refusal(f"cannot write to the {what} {path}: {cause}") from None


def run(settings: Settings) -> None:
    logging.basicConfig(format="caboose: %(message)s")
    if settings.self_started:
        _run_detached(settings)
        return
    check_writable("log directory", settings.logdir)
    check_writable("cache directory", settings.cache_dir, private=True)
    with presence.sole_writer(settings.logdir, take_over=True):
        _serve(settings)


def _run_detached(settings: Settings) -> None:
    # Hold nothing of the trainer's: a pipe kept open here would keep its launcher waiting.
    os.closerange(3, min(os.sysconf("SC_OPEN_MAX"), 1 << 20))
    os.chdir("/")
    check_writable("log directory", settings.logdir)
    with contextlib.suppress(presence.Taken), presence.sole_writer(settings.logdir, take_over=False):
        _serve(settings)
        with contextlib.suppress(OSError):
            if not os.path.getsize(log := _places.daemon_file(settings.logdir, "log")):
                os.unlink(log)


def _serve(settings: Settings) -> None:
    # The daemon multiplies no matrices, and a pool of BLAS threads would only cost memory.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # Ingest gives up the GIL at every system call, and must get it back soon from a thread that computes.
    sys.setswitchinterval(0.001)
    from caboose_sidecar import daemon

    def on_ready(url: str) -> None:
        if not settings.self_started:
            say(f"serving {settings.logdir}, status at {url}/status")

    daemon.serve(settings, on_ready)
