"""The child's main loop. Its standard input is a socket to the daemon, and carries both directions.

It imports only the standard library and the binding, as it lives as long as the daemon does.
"""

from __future__ import annotations

import ctypes
import os
import pickle
import signal
import sys

from caboose_sidecar.hardware.sources.nvml.messages import Answer

_PR_SET_PDEATHSIG = 1


def main(daemon_pid: int) -> None:
    if sys.platform == "linux":
        # The kernel sends this, so it also works while NVML has this process stuck.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    try:
        if os.getppid() == daemon_pid and os.read(0, 1):
            _serve()
    except Exception as error:  # the binding raises more than NVMLError, on a version mismatch for one
        _send(Answer(f"NVML failed: {type(error).__name__}: {error}.", "failed"))
    finally:
        os._exit(0)  # the library's exit handlers can hang like any other call


def _serve() -> None:
    # Imported here so that a broken binding is reported to the daemon.
    from caboose_sidecar.hardware.sources.nvml.devices import discover
    from caboose_sidecar.hardware.sources.nvml.sweep import Sweeper

    found, probes = discover()
    sweeper = Sweeper(found, probes)
    _send(sweeper.sweep() if found.gpus else found)
    while os.read(0, 1):
        _send(sweeper.sweep())


def _send(answer: Answer) -> None:
    with open(0, "wb", closefd=False) as daemon:
        daemon.write(pickle.dumps(answer))
