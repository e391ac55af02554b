"""TensorBoard in a child process, on loopback. It can fail without harm to its parent, and never outlives it.

It answers the same callers as the daemon. The child reads the token from its standard input, and leaves when
that ends, which the kernel sees to however the parent dies.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from http import HTTPStatus
from types import ModuleType, SimpleNamespace
from typing import Any

from caboose._shared.guard import say

_LISTENING = "listening at "
# The fast loader is a second server, which would answer any user of the host.
_FLAGS = ("--host=127.0.0.1", "--load_fast=false", "--reload_multifile=true")

_WsgiApp = Callable[[dict[str, Any], Callable[..., object]], Iterable[bytes]]


class Server:
    def __init__(self) -> None:
        self.url: Future[str | None] = Future()  # None if it did not start
        self.ended = threading.Event()
        self.wanted = True

    def live_url(self) -> str | None:
        return self.url.result() if self.url.done() and not self.ended.is_set() else None

    def follow(self, child: subprocess.Popen[str]) -> None:
        """Of all that TensorBoard prints, only its URL and its last words are of use."""
        last_words = ""
        for line in filter(None, map(str.strip, child.stdout or ())):
            if line.startswith(_LISTENING) and not self.url.done():
                say(f"TensorBoard at {line.removeprefix(_LISTENING)}")
                self.url.set_result(line.removeprefix(_LISTENING))
                last_words = ""
            else:
                last_words = line
        code = child.wait()
        self.end(f"signal {-code}" if code < 0 else last_words or f"exit code {code}")

    def end(self, cause: str) -> None:
        if self.wanted:
            say(f"TensorBoard {'has stopped' if self.url.done() else 'did not start'}: {cause}")
        if not self.url.done():
            self.url.set_result(None)
        self.ended.set()


@contextlib.contextmanager
def running(logdir: str, token: bytes | None = None) -> Iterator[Server]:
    """Waits neither for its start nor for its end."""
    server = Server()
    try:
        child = subprocess.Popen(
            [sys.executable, "-m", __name__, logdir],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            cwd="/",  # `-m` imports from here
            start_new_session=True,  # Ctrl-C is for the parent
        )
    except OSError as error:
        server.end(str(error))
        yield server
        return
    with contextlib.suppress(BrokenPipeError):  # `follow` says why it has gone
        assert child.stdin
        os.write(child.stdin.fileno(), (token or b"") + b"\n")
    threading.Thread(target=server.follow, args=(child,), name="tensorboard", daemon=True).start()
    try:
        yield server
    finally:
        server.wanted = False
        child.kill()


def _leave_with_the_parent() -> None:
    os.read(0, 1)
    os.killpg(os.getpid(), signal.SIGKILL)


def _stand_in_for_pkg_resources() -> None:
    """Up to 2.20, TensorBoard finds its plugins with this module, which setuptools no longer has."""
    from importlib.metadata import entry_points
    from importlib.util import find_spec

    from packaging.version import parse  # TensorBoard needs that package too

    def iter_entry_points(group: str) -> list[SimpleNamespace]:
        return [SimpleNamespace(name=each.name, resolve=each.load) for each in entry_points(group=group)]

    if find_spec("pkg_resources") is None:
        sys.modules["pkg_resources"] = module = ModuleType("pkg_resources")
        vars(module).update(iter_entry_points=iter_entry_points, parse_version=parse)


def _checking_callers(app: _WsgiApp, token: bytes) -> _WsgiApp:
    from caboose_sidecar.api.access import refusal_for

    def checked(environ: dict[str, Any], start_response: Callable[..., object]) -> Iterable[bytes]:
        headers = {name: environ.get(f"HTTP_{name.upper()}", "") for name in ("host", "authorization")}
        connection = environ["werkzeug.socket"]
        if (
            refusal := refusal_for(token, headers, connection.getpeername(), connection.getsockname())
        ) is None:
            return app(environ, start_response)
        status = HTTPStatus(refusal.status_code)
        start_response(f"{status.value} {status.phrase}", refusal.headers.items())
        return [bytes(refusal.body)]

    return checked


def _serve(logdir: str) -> None:
    token = sys.stdin.buffer.readline().strip()
    threading.Thread(target=_leave_with_the_parent, daemon=True).start()
    _stand_in_for_pkg_resources()
    from tensorboard import program

    def make_server(app: _WsgiApp, flags: object) -> object:
        """It takes the first free port from 6006."""
        return program.create_port_scanning_werkzeug_server(_checking_callers(app, token), flags)

    tensorboard = program.TensorBoard(server_class=make_server)
    tensorboard.configure(["tensorboard", f"--logdir={logdir}", *_FLAGS])
    print(f"\n{_LISTENING}{tensorboard.launch()}", flush=True)
    threading.Event().wait()


if __name__ == "__main__":
    _serve(sys.argv[1])
