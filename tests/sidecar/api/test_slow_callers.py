"""No HTTP caller can hold the index, fill its disk, or take the descriptors that ingest needs."""

import contextlib
import http.client
import resource
import select
import socket
import sqlite3

import psutil
import pytest

from support.lab import eventually, strict_json

pytestmark = pytest.mark.extended

POINTS = 400_000
LONG_ANSWER = "/api/v1/scalars?run=r&tag=x"


def log(lab, steps):
    lab.train(f"""
        run = caboose.init("r", resume_step={steps.start or None})
        for step in {steps}:
            run.log({{"x": step / 3}}, step=step)
        assert run.close(60)
    """)


def ask(daemon, path=LONG_ANSWER):
    """A caller that has asked, and takes almost nothing until it is read from."""
    host, port = daemon.url.removeprefix("http://").split(":")
    connection = http.client.HTTPConnection(host)
    connection.sock = socket.socket()
    connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.sock.connect((host, int(port)))
    connection.request("GET", path)
    return connection


def test_a_caller_that_stops_reading_holds_no_snapshot_and_gets_a_consistent_answer(lab):
    daemon = lab.serve()
    log(lab, range(POINTS + 7))
    with contextlib.closing(ask(daemon)) as caller:
        answer = caller.getresponse()
        log(lab, range(POINTS + 7, POINTS + 20_000))
        assert daemon.run("r")["step"] == POINTS + 19_999
        (path,) = lab.root.glob("cache/*.sqlite")
        with contextlib.closing(sqlite3.connect(path, timeout=1)) as db:
            # A checkpoint cannot empty the log while any reader holds a snapshot.
            eventually(lambda: db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] == 0)
        series = strict_json(answer.read())
    assert series["steps"] == list(range(POINTS + 7)) and len(series["values"]) == POINTS + 7


def test_hundreds_of_slow_callers_leave_ingest_its_descriptors(lab):
    def limit_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 512))

    daemon = lab.serve(preexec_fn=limit_descriptors)
    process = psutil.Process(daemon.process.pid)
    log(lab, range(POINTS))
    assert daemon.run("r")["step"] == POINTS - 1 and process.rlimit(psutil.RLIMIT_NOFILE) == (512, 512)
    with contextlib.ExitStack() as stack:
        callers = [stack.enter_context(contextlib.closing(ask(daemon))) for _ in range(500)]
        assert 503 in {caller.getresponse().status for caller in callers[-40:]}
        log(lab, range(POINTS, POINTS + 10))
        assert daemon.get("/healthz") and daemon.run("r")["step"] == POINTS + 9
        assert process.num_fds() < 400
    eventually(lambda: daemon.request(LONG_ANSWER)[0] == 200)


def test_questions_that_wait_for_the_index_hold_up_neither_ingest_nor_the_probes(lab):
    daemon = lab.serve()
    log(lab, range(5))
    assert daemon.run("r")["step"] == 4
    (path,) = lab.root.glob("cache/*.sqlite")
    with contextlib.closing(sqlite3.connect(path, timeout=60)) as db, contextlib.ExitStack() as stack:
        db.execute("BEGIN IMMEDIATE")
        log(lab, range(5, 10))
        # They are more than the server has threads.
        callers = [stack.enter_context(contextlib.closing(ask(daemon, "/status"))) for _ in range(50)]
        lab.train('run = caboose.init("new"); run.log({"x": 1}, step=1); assert run.close(60)')
        assert daemon.get("/healthz") and daemon.get("/readyz")
        assert not select.select([each.sock for each in callers], [], [], 0)[0]
        db.rollback()
        assert {each.getresponse().status for each in callers} == {200}
