"""Input far past each limit, and input made to be costly, under caps on memory and CPU time.

The caps are set once the input exists, so they leave no room for a copy of it.
"""

import resource
import struct
import time

import psutil
import pytest
import zmq
from msgspec import json

from caboose._shared.protocol import MAX_RECORD_BYTES, VERSION, Ack, Message, StreamInfo
from caboose._shared.records import U32, Level, Role, checksummed, template_of
from caboose_sidecar import Reader
from caboose_sidecar.events import framing
from support.lab import eventually

MORE_BYTES = 200 << 20
MORE_SECONDS = 15
HUGE = 300 << 20


def cap(pid):
    process = psutil.Process(pid)
    seconds = int(sum(process.cpu_times()[:2])) + MORE_SECONDS
    process.rlimit(resource.RLIMIT_CPU, (seconds, seconds))
    process.rlimit(resource.RLIMIT_DATA, (size := process.memory_info().data + MORE_BYTES, size))


REPEATS = "functools.reduce(lambda inner, _: dict.fromkeys('abcd', inner), range(40), 1.0)"
PAST_A_LIMIT = {
    "text": (f"'x' * {HUGE}", "run.log_text('t', given)", "text_cut"),
    "text in log": (f"'é' * {HUGE}", "run.log({'t': given})", "text_cut"),
    "text as bytes": (f"b'x' * {HUGE}", "run.log_text('t', given)", "text_cut"),
    "table cell": (f"'x' * {HUGE}", "run.log_table('t', ['a'], [[given]])", "text_cut"),
    "endless table": (
        "itertools.repeat(['x' * 100])",
        "run.log_table('t', ['a'], given)",
        "record_too_large",
    ),
    "endless row": ("itertools.repeat('x' * 100)", "run.log_table('t', ['a'], [given])", "record_too_large"),
    "config": (f"'x' * {HUGE}", "run.update_config({'a': given})", "record_too_large"),
    "long list in a config": ("[0.5] * 10**7", "run.update_config({'a': given})", "record_too_large"),
    "array of a million rows": (
        "numpy.ones((10**6, 10))",
        "run.log_table('t', range(10), given)",
        "record_too_large",
    ),
    "array of long numbers": (
        "numpy.full((800_000, 10), 1 / 3)",
        "run.log_table('t', range(10), given)",
        "record_too_large",
    ),
    "repeats in a config": (REPEATS, "run.update_config({'a': given})", "nested_too_deep"),
    "repeats in a cell": (REPEATS, "run.log_table('t', ['a'], [[given]])", "nested_too_deep"),
    "repeats in log": (
        REPEATS,
        "run.log({'other': 1.0}); run.log({'other': 1.0, 'a': given})",
        "nested_too_deep",
    ),
    "repeats in place of a number": (
        REPEATS,
        "run.log({'a': 1.0}); run.log({'a': given})",
        "nested_too_deep",
    ),
    "long key over many": (
        "{'k' * 10**7: dict.fromkeys(range(10**5), 1.0)}",
        "run.log(given)",
        "tag_too_long",
    ),
    "record": ("{f'{n:01000}': 1.0 for n in range(30_000)}", "run.log(given)", "record_too_large"),
    "tag": (f"'x' * {HUGE}", "run.log({given: 1.0})", "tag_too_long"),
    "nesting": (
        "functools.reduce(lambda inner, _: {'a': inner}, range(20_000), 1.0)",
        "run.log(given)",
        "nested_too_deep",
    ),
    "tags": ("{str(n): 1.0 for n in range(300_000)}", "run.log(given)", "too_many_tags"),
    "spool": ("'x' * 10**6", "[run.log_text('t', given) for _ in range(1000)]", "spool_full"),
}


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_input_past_a_limit_is_refused_and_counted_within_the_caps(lab, case):
    given, call, reason = PAST_A_LIMIT[case]
    trainer = lab.start(
        f"""
        import functools, itertools{", numpy" if "numpy" in given else ""}
        run = caboose.init("r")
        run.log({{"before": 1}})
        given = {given}
        tell(); wait()
        {call}
        tell(); wait()
        assert run.flush(60)
        run.log({{"before": 2}})
        assert run.close(60)
        """,
        {"CABOOSE_ADDRESS": lab.address, "CABOOSE_SPOOL_LIMIT": "20m"},
    )
    trainer.hear()
    cap(trainer.pid)
    trainer.tell()
    trainer.hear()
    assert any("CABOOSE_" in warning and "_LIMIT=" in warning for warning in trainer.warnings)
    daemon = lab.serve("--address", lab.address)
    trainer.finish()
    assert list(daemon.run("r")["dropped"]) == [reason]
    assert [value for _, value in daemon.scalars("r", "before")] == [1, 2]


def point(step, time=1.0):
    head, pack = template_of(["x"])
    return checksummed(head + pack(Level.BATCH, time, step, step))


def other(text):
    return checksummed(U32.pack(1 + len(text)) + b"\2" + text.encode())


def config(values):
    return other(f'{{"type":"config","time":1,"hparams":true,"values":{values}}}')


COSTLY_FRAMES = {
    "false starts": lambda: (U32.pack(2 << 20) + b"\2{") * 700_000,
    "zeros": lambda: bytes(16 << 20),
    "a long key over many": lambda: config(
        json.encode({"k" * (1 << 20): dict.fromkeys(map(str, range(10_000)), 1)}).decode()
    ),
    "deep config": lambda: config('{"a":' * 400 + "1" + "}" * 400),
    "deep lists": lambda: config('{"a":' + "[" * 900 + "]" * 900 + "}"),
    "deeper config": lambda: config('{"a":' * 100_000 + "1" + "}" * 100_000),
    "deep table": lambda: other(
        '{"type":"table","time":1,"tag":"t","columns":["a"],"rows":' + "[" * 900 + "]" * 900 + "}"
    ),
    "a step beyond 64 bits": lambda: other(
        f'{{"type":"text","time":1,"step":{1 << 64},"tag":"t","text":""}}'
    ),
    "a total beyond 64 bits": lambda: other(f'{{"type":"progress","time":1,"phase":"a","total":{10**400}}}'),
    "a time beyond floats": lambda: other('{"type":"progress","time":1e999,"phase":"a"}'),
    "times far apart": lambda: point(1, -1.7e308) + point(2, 1.7e308),
    "a NaN time": lambda: point(1, float("nan")),
}


def send(socket, run, data, **fields):
    stream = StreamInfo(f"{time.time_ns():016x}", run, 0, 1, Role.TRAINER, 1, "elsewhere")
    message = Message(VERSION, stream, 0, 0, time.time(), flush=1, **fields)
    socket.send_multipart([json.encode(message), data])
    return stream.id


def stored(socket, run, data, **fields):
    stream = send(socket, run, data, **fields)
    while (ack := json.decode(socket.recv(), type=Ack)).stream != stream or (ack.accepted and not ack.flush):
        pass
    return ack.accepted


@pytest.fixture
def capped(lab):
    daemon = lab.serve("--address", lab.address)
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.set(zmq.LINGER, 0)
        socket.set(zmq.IMMEDIATE, 1)
        socket.connect(lab.address)
        socket.set(zmq.RCVTIMEO, 60_000)
        assert stored(socket, "warm", point(1)) and daemon.get("/status")
        cap(daemon.process.pid)
        yield daemon, socket
    assert daemon.get("/healthz") == {"status": "ok"}


def test_costly_frames_cost_neither_their_neighbours_nor_the_api(capped):
    daemon, socket = capped
    for name, frames in COSTLY_FRAMES.items():
        assert stored(socket, name, point(0) + frames() + point(9)), name
        assert {(0, 0), (9, 9)} <= set(daemon.scalars(name, "x")), name
        for path in ("/api/v1/runs", "/api/v1/alerts", "/metrics"):
            assert daemon.request(path)[0] == 200, (name, path)
        assert daemon.get("/status")["daemon"]["problems"] == [], name


@pytest.mark.parametrize(
    "totals", [{"spool_full": 10**400}, {"spool_full": -1}, {str(n): 1 for n in range(50_000)}]
)
def test_drop_counts_that_no_client_has_cost_no_record_and_raise_few_alerts(capped, totals):
    daemon, socket = capped
    assert stored(socket, "r", point(0), dropped=totals)
    assert daemon.scalars("r", "x") == [(0, 0)] and daemon.request("/metrics")[0] == 200
    dropped = daemon.run("r")["dropped"]
    assert len(daemon.get("/api/v1/alerts", run="r")["alerts"]) == len(dropped) < 100
    assert all(0 < count < 1 << 64 for count in dropped.values())


def test_oversize_wire_frames_are_refused_unread(capped):
    daemon, socket = capped
    socket.send_multipart([bytes(MAX_RECORD_BYTES), b""])
    eventually(
        lambda: any("its header is over" in each for each in daemon.get("/status")["daemon"]["problems"])
    )
    with socket.get_monitor_socket(zmq.EVENT_DISCONNECTED) as disconnections:
        send(socket, "oversize", bytes(HUGE))
        assert disconnections.poll(60_000)
        socket.disable_monitor()
    eventually(lambda: socket.poll(0, zmq.POLLOUT))
    assert stored(socket, "r", point(0))
    assert [run["name"] for run in daemon.get("/api/v1/runs")["runs"]] == ["r", "warm"]


def test_long_globs_and_countless_parameters_are_refused_within_the_caps(lab, capped):
    daemon, _ = capped
    for number in range(20):  # each is new, as compiled globs are cached
        glob = f"{number}{'[' * 20_000}"
        for query in ({"match": glob}, {"where": f"lr={glob}"}):
            status, body = daemon.request("/api/v1/runs", **query)
            assert status == 422 and "at most 1024 characters" in body
        status, body = daemon.request("/api/v1/runs?" + "&".join(f"{each:x}" for each in range(12_000)))
        assert status == 422 and "At most 1000 parameters" in body
    assert daemon.get("/api/v1/runs", match="[" * 1024)["runs"] == []

    for command in (["runs", glob], ["runs", "--where", f"lr={glob}"], ["export", "--tag", glob]):
        assert "at most 1024 characters" in lab.cli(*command, code=1).said
    with pytest.raises(ValueError, match="at most 1024 characters"):
        Reader(daemon.url).scalars(tags=glob)


COSTLY_FILES = {
    "long false records": lambda: framing.header(1 << 20) * 200_000,
    "endless false records": lambda: framing.header(1 << 31) * 200_000,
    "short false records": lambda: framing.header(20) * 100_000,
    "false headers": lambda: struct.pack("<Q", 1) * 300_000,
    "zeros": lambda: bytes(32 << 20),
}


@pytest.mark.parametrize("case", COSTLY_FILES)
def test_a_costly_event_file_is_reported_and_its_directory_goes_on(lab, capped, case):
    daemon, socket = capped
    (lab.logdir / "r").mkdir()
    (lab.logdir / "r" / "events.out.tfevents.1.caboose").write_bytes(COSTLY_FILES[case]())
    assert stored(socket, "r", point(0))
    assert daemon.scalars("r", "x") == [(0, 0)]
    assert any(" r " in problem for problem in daemon.get("/status")["daemon"]["problems"])
