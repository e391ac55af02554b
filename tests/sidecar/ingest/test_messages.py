"""What the daemon answers to messages that are made by hand."""

import shutil
import time

import pytest
import zmq
from msgspec import json, structs

from caboose._shared.protocol import VERSION, Ack, Message, StreamInfo
from caboose._shared.records import Level, Parent, Role, checksummed, template_of
from caboose_sidecar.ingest.directory_worker import SILENT_SECONDS

STREAM = StreamInfo("0123456789abcdef", "r", 0, 1, Role.TRAINER, 1, "elsewhere")


def point(step):
    head, pack = template_of(["x"])
    return checksummed(head + pack(Level.BATCH, time.time(), step, step))


@pytest.fixture(scope="module")
def daemon(shared_lab):
    return shared_lab.serve("--address", shared_lab.address)


@pytest.fixture
def socket(shared_lab, daemon):
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.connect(shared_lab.address)
        socket.set(zmq.RCVTIMEO, 60_000)
        yield socket


def ask(socket, data=b"", **fields):
    fields = {"version": VERSION, "stream": STREAM, "offset": 0, "floor": 0, "time": time.time(), **fields}
    fields["round"] = time.time_ns()
    socket.send_multipart([json.encode(Message(**fields)), data])
    while (ack := json.decode(socket.recv(), type=Ack)).round != fields["round"]:
        pass
    return ack


def test_only_what_is_contiguous_is_taken_and_repeats_are_skipped(daemon, socket):
    one, two, three = point(1), point(2), point(3)
    assert ask(socket, one).received == len(one)
    refused = ask(socket, three, offset=len(one + two))
    assert (refused.accepted, refused.received) == (False, len(one))
    assert ask(socket, one + two + three).received == len(one + two + three)
    assert daemon.scalars("r", "x") == [(1, 1), (2, 2), (3, 3)]


def test_a_newer_client_is_refused_to_its_face_and_in_status(daemon, socket):
    ack = ask(socket, version=VERSION + 1)
    assert not ack.accepted and "upgrade" in ack.error
    assert any("upgrade" in problem for problem in daemon.get("/status")["daemon"]["problems"])


@pytest.mark.parametrize("name", ["../outside", "_hardware/x", "a/rank-1", "a\0b"])
def test_a_wrong_run_name_is_refused_and_writes_nothing(shared_lab, socket, name):
    assert (
        "cannot name a run"
        in ask(socket, point(1), stream=structs.replace(STREAM, id="f" * 16, run=name)).error
    )
    assert not (shared_lab.root / "outside").exists() and not (shared_lab.logdir / "a").exists()


@pytest.mark.parametrize("parent", [Parent("../outside", 1), Parent("r", 1 << 63)])
def test_a_wrong_parent_is_refused(socket, parent):
    assert "parent" in ask(socket, point(1), stream=structs.replace(STREAM, id="d" * 16, parent=parent)).error


def test_a_daemon_with_an_address_reads_no_parent_outside_its_log_directory(shared_lab, daemon, socket):
    assert not ask(socket, point(1), stream=structs.replace(STREAM, id="7" * 16, run="private")).error
    parent = Parent(str(shutil.copytree(shared_lab.logdir / "private", shared_lab.root / "other" / "r")), 1)
    fork = structs.replace(STREAM, id="8" * 16, run="fork", parent=parent)
    assert not ask(socket, point(2), stream=fork).error
    assert daemon.scalars("fork", "x") == [(2, 2)]


def test_nonsense_is_counted_and_the_daemon_goes_on(daemon, socket):
    before = daemon.get("/status")["daemon"]["refused_messages"]
    nonsense = [[b"hello"], [b"\xff", b""], [b"{}", b""], [b"[" * 100_000, b""], [b"", b"", b""]]
    for frames in nonsense:
        socket.send_multipart(frames)
    assert ask(
        socket, b"not a frame at all" + point(1), stream=structs.replace(STREAM, id="e" * 16, run="n")
    ).accepted
    assert daemon.get("/status")["daemon"]["refused_messages"] == before + len(nonsense)
    assert (daemon.run("n")["dropped"], daemon.scalars("n", "x")) == ({"damaged_bytes": 18}, [(1, 1)])


def test_a_dead_trainers_journal_is_answered_for_longer_than_a_silent_stream_is_kept(lab):
    daemon = lab.serve("--address", lab.address, "--lost-after", "5")
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.connect(lab.address)
        socket.set(zmq.RCVTIMEO, 20_000)
        end, step, offset = time.monotonic() + 2 * SILENT_SECONDS + 1, 0, 0
        while time.monotonic() < end:
            step += 1
            offset = ask(socket, point(step), offset=offset, orphan=True).received
        assert ask(socket, offset=offset, orphan=True, last=True).complete
    assert (daemon.run("r")["state"], daemon.run("r")["step"]) == ("killed", step)
