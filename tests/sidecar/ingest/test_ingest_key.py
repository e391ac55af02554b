import contextlib
import pickle
import time

import pytest
import zmq
from msgspec import json

import caboose
from caboose._shared.connection import curve_pairs, monitor_events, watch
from caboose._shared.protocol import MAX_RECORD_BYTES, VERSION, Message, StreamInfo
from caboose._shared.records import Role
from support.lab import eventually
from support.system import free_ports

KEY = "the ingest key"
TRAINER = """
    run = caboose.init("r")
    for step in range(100):
        run.log({"x": step}, step=step)
    tell(); wait()
    tell(run.close(float(wait())))
"""
POINTS = [(step, step) for step in range(100)]
HEADER = json.encode(
    Message(VERSION, StreamInfo("0" * 16, "r", 0, 1, Role.TRAINER, 1, ""), 0, 0, time.time())
)


@pytest.fixture
def address():
    return f"tcp://127.0.0.1:{free_ports(1)[0]}"


def close(trainer, seconds):
    trainer.tell()
    trainer.tell(seconds)
    return trainer.hear() == "True"


@contextlib.contextmanager
def dealer():
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.set(zmq.LINGER, 0)
        with watch(socket, zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_DISCONNECTED) as monitor:
            yield socket, lambda event: eventually(lambda: event in dict(monitor_events(monitor)))
            socket.disable_monitor()


@pytest.mark.system
def test_with_no_key_a_loopback_port_takes_nothing_from_another_user(lab, address):
    daemon = lab.serve("--address", address)
    stranger = f"""
        import zmq
        os.setuid(65534)
        socket = zmq.Context().socket(zmq.DEALER)
        socket.connect({address!r})
        socket.send_multipart([{HEADER!r}, b""])
        wait()
        tell(socket.poll(0))
    """
    asking = lab.start(stranger)
    eventually(lambda: "1 connections were refused" in str(daemon.get("/status")["daemon"]["problems"]))
    lab.train('assert caboose.init("own").close(60)', {"CABOOSE_ADDRESS": address})
    lab.train('assert caboose.init("over ipc").close(60)')
    assert asking.finish().output == "0\n"
    assert [run["name"] for run in daemon.get("/api/v1/runs")["runs"]] == ["over ipc", "own"]


def test_one_key_from_a_variable_or_a_file_joins_the_two_ends(lab, address):
    (lab.root / "key").write_text(f"{KEY}\n")
    daemon = lab.serve("--address", address, env={"CABOOSE_INGEST_KEY_FILE": "key"})
    trainer = lab.start(TRAINER, {"CABOOSE_ADDRESS": address, "CABOOSE_INGEST_KEY": KEY})
    trainer.hear("ready")
    assert close(trainer, 60) and trainer.warnings == []
    assert daemon.scalars("r", "x") == POINTS
    lab.train('assert caboose.init("over ipc").close(60)')  # which needs no key
    daemon.stop()


@pytest.mark.parametrize(
    ("daemons", "trainers", "cause"),
    [
        (KEY, "another", "is not the one here"),
        (KEY, None, "not set here"),
        (None, KEY, "is not the one here"),
    ],
)
def test_a_wrong_key_is_named_and_nothing_is_written_or_lost(lab, address, daemons, trainers, cause):
    elsewhere = ["--address", address, "--spool", lab.root / "another spool"]
    daemon = lab.serve(*elsewhere, env={"CABOOSE_INGEST_KEY": daemons})
    trainer = lab.start(TRAINER, {"CABOOSE_ADDRESS": address, "CABOOSE_INGEST_KEY": trainers})
    trainer.hear("ready")
    eventually(lambda: any("CABOOSE_INGEST_KEY" in line and cause in line for line in trainer.warnings))
    assert not close(trainer, 0.1)
    trainer.finish()
    assert not (lab.logdir / "r").exists() and KEY not in trainer.said

    sync = {"CABOOSE_ADDRESS": address, "CABOOSE_LOGDIR": None}
    assert cause in lab.cli("sync", env={**sync, "CABOOSE_INGEST_KEY": trainers}, code=1).said
    lab.cli("sync", env={**sync, "CABOOSE_INGEST_KEY": daemons})
    assert daemon.scalars("r", "x") == POINTS


def test_a_trainer_goes_on_once_its_key_file_is_mended(lab, address):
    daemon = lab.serve("--address", address, env={"CABOOSE_INGEST_KEY": KEY})
    trainer = lab.start(TRAINER, {"CABOOSE_ADDRESS": address, "CABOOSE_INGEST_KEY_FILE": "key"})
    trainer.hear("ready")
    eventually(lambda: "cannot read the file that CABOOSE_INGEST_KEY_FILE names" in trainer.said)
    (lab.root / "key").write_text("another")
    eventually(lambda: "is not the one here" in trainer.said)
    eventually(lambda: "CABOOSE_INGEST_KEY" in "".join(daemon.get("/status")["daemon"]["problems"]))
    (lab.root / "key").write_text(KEY)
    assert close(trainer, 60)
    assert daemon.scalars("r", "x") == POINTS


def test_knowing_the_daemons_public_key_is_not_enough(lab, address):
    lab.serve("--address", address, env={"CABOOSE_INGEST_KEY": KEY})
    with dealer() as (socket, await_event):
        socket.curve_serverkey = curve_pairs(KEY.encode())[0][0]
        socket.curve_publickey, socket.curve_secretkey = zmq.curve_keypair()
        socket.connect(address)
        socket.send_multipart([HEADER, b""])
        await_event(zmq.EVENT_HANDSHAKE_FAILED_AUTH)
    assert not (lab.logdir / "r").exists()


def test_an_address_beyond_loopback_needs_the_key(monkeypatch):
    monkeypatch.delenv("CABOOSE_INGEST_KEY", raising=False)
    with pytest.raises(ValueError, match="both ends need CABOOSE_INGEST_KEY"):
        caboose.init("r", address="tcp://trainer.invalid:6117")


class _Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_frames_are_never_unpickled_and_are_measured_before_they_are_decoded(lab):
    daemon = lab.serve("--address", lab.address)

    def refused():
        return daemon.get("/status")["daemon"]

    with dealer() as (socket, await_event):
        socket.connect(lab.address)
        socket.send_multipart([pickle.dumps(_Trap(lab.root / "unpickled"))] * 2)
        socket.send_multipart([HEADER + b" " * (1 << 20), b""])
        eventually(lambda: refused()["refused_messages"] == 2)
        assert "header is over" in refused()["problems"][0]
        socket.send_multipart([HEADER, bytes(MAX_RECORD_BYTES + 8192)])
        await_event(zmq.EVENT_DISCONNECTED)
    assert not (lab.root / "unpickled").exists() and not (lab.logdir / "r").exists()


def test_with_no_init_and_no_key_records_for_another_host_wait_and_go_nowhere_else(lab):
    # No socket is opened without the key.
    trainer = lab.start('caboose.log({"x": 1}); wait(); die()', {"CABOOSE_ADDRESS": "tcp://127.1:9"})
    eventually(lambda: "needs CABOOSE_INGEST_KEY" in trainer.said and "wait in the spool" in trainer.said)
    trainer.finish(-9)
    assert len(lab.journals()) == 1 and lab.daemon_info() is None and not lab.logdir.exists()
