"""What is fuzzed, what must hold of it, and the valid input from which the fuzzer starts.

No fuzzer guesses a checksum. So an input is pieces between `CUT`s, and each piece gets a valid frame
unless it starts with `RAW`.
"""

import contextlib
import functools
import math
import shutil
import tempfile
from pathlib import Path

import click
from msgspec import json
from pydantic import TypeAdapter
from tensorboard.compat.proto.event_pb2 import Event

from caboose._shared.protocol import VERSION, Message, StreamInfo
from caboose._shared.records import U32, Level, Role, checksummed
from caboose._shared.spool import DROPPED, SEGMENT_HEADER, SEGMENT_MAGIC
from caboose_sidecar.destinations import records, tail
from caboose_sidecar.events import event_metadata, framing, hidden_events
from caboose_sidecar.events.event_metadata import Origin
from caboose_sidecar.hardware.monitor import HardwareMonitor
from caboose_sidecar.index.database import Index
from caboose_sidecar.ingest import messages
from caboose_sidecar.ingest.adoption import adopt
from caboose_sidecar.ingest.directory_worker import DirectoryWorker
from caboose_sidecar.ingest.encoding import Converter
from caboose_sidecar.ingest.intake import Intake
from caboose_sidecar.ingest.listener import Listener
from caboose_sidecar.ingest.recorders.stream_notes import StreamNotes
from caboose_sidecar.ingest.server import IngestServer
from caboose_sidecar.logdir import layout
from caboose_sidecar.logdir.listing import own_directories
from caboose_sidecar.query import alerts, catalog
from caboose_sidecar.query.runs import RunReport
from caboose_sidecar.query.states import Liveness
from caboose_sidecar.query.visibility import Selection
from caboose_sidecar.settings import DaemonSettings
from caboose_sidecar.spool.frame_scan import spans
from caboose_sidecar.spool.journals import Spool

CUT, RAW, NEXT_FILE = b"~|~", b"!", b"~#~"

FIXTURES = Path(__file__).parents[1] / "compatibility" / "format-1"
JOURNAL = next((FIXTURES / "spool").iterdir())
ORIGIN = Origin(stream=1, opened=1, flags=0)

_report_json = TypeAdapter(RunReport).dump_json  # as the API writes it


def _framed(data, frame):
    return b"".join(each[1:] if each.startswith(RAW) else frame(each) for each in data.split(CUT))


def _frames(data):
    return _framed(data, lambda payload: checksummed(U32.pack(len(payload)) + payload))


@functools.cache
def _root_and_index():
    """One for all inputs, and held open: making an index takes longer than all the rest."""
    root = Path(tempfile.mkdtemp())
    index = Index(str(root / "logs"), str(root / "cache"))
    return root, index, index.connect()


@contextlib.contextmanager
def _scratch():
    root, index, _ = _root_and_index()
    yield root
    for name in ("logs", "spool"):
        shutil.rmtree(root / name, ignore_errors=True)
    assert catalog.file_problems(index) == []  # which makes it forget them


def _payloads(events):
    start = 0
    while start < len(events):
        length = int.from_bytes(events[start : start + 8], "little")
        record = events[start : (start := start + framing.HEADER_BYTES + length + framing.FOOTER_BYTES)]
        payload = record[framing.HEADER_BYTES : -framing.FOOTER_BYTES]
        assert framing.frame(payload) == record
        yield payload


def _check_written(events):
    """What would stop one of TensorBoard's readers. Returns the stamps."""
    stamps = []
    for payload in _payloads(events):
        event = Event.FromString(payload)
        assert math.isfinite(event.wall_time)
        assert all(isinstance(value.tag, str) for value in event.summary.value)
        if found := event_metadata.metadata_of(payload):
            assert Event.FromString(hidden_events.hide(payload)).WhichOneof("what") is None
            assert hidden_events.unhide(hidden_events.hide(payload)) == hidden_events.unhide(payload)
            stamps.append(found)
    return stamps


def _query():
    """All that the API would ask of the index. Returns the files' problems."""
    index = _root_and_index()[1]
    for view in catalog.each_run(index, index.listing().runs()):
        _report_json(view.report(Liveness()))
        for kind in ("scalars", "text"):
            for tag in view.tags(kind):
                series = view.series(kind, tag, view.ranks_with(kind, tag)[0], Selection())
                list(series.points())
                series.last_value()
                for _, _, key in series.text_places():
                    json.decode(series.text(key), type=str | dict)
    json.encode(alerts.later_than(index, own_directories(index.logdir), -math.inf, None, 100))
    return catalog.file_problems(index)


def _check_log_directory(root):
    for path in root.glob("logs/**/*tfevents*"):
        _check_written(path.read_bytes())
    assert not (problems := [each for each in _query() if "kept for a newer Caboose" not in each]), problems


def frames(data):
    """Every byte is accounted for, in order, by events that TensorBoard can read."""
    data = _frames(data)
    offsets = [each.offset for each in _check_written(bytes(Converter().convert(data, 100, ORIGIN).events))]
    assert offsets == sorted(set(offsets)) and offsets[-1:] == ([100 + len(data)] if data else [])


def journal(data):
    """Its files are `stream.json`, `dropped` and segments. It is delivered and readable, or refused."""
    description, counters, *segments = [*data.split(NEXT_FILE), b""]
    with _scratch() as root:
        (path := root / "spool" / JOURNAL.name).mkdir(parents=True)
        (path / "lock").touch()
        (path / "stream.json").write_bytes(description or (JOURNAL / "stream.json").read_bytes())
        (path / "dropped").write_bytes(counters.ljust(DROPPED.size, b"\0"))
        for number, each in enumerate(segments):
            header, rest = each[: SEGMENT_HEADER.size], each[SEGMENT_HEADER.size :]
            (path / f"{number}.segment").write_bytes(header + (rest and _frames(rest)) + bytes(64))
        spool = Spool(str(root / "spool"))
        with contextlib.closing(Intake(str(root / "logs"))) as intake:
            for each in spool.journals():
                list(adopt(StreamNotes(intake), each))
        assert path.exists() == bool(spool.refused)
        _check_log_directory(root)


@functools.cache
def _services():
    """Of a server that never runs and is bound to nothing."""
    root, index, _ = _root_and_index()
    paths = {"logdir": str(root / "logs"), "spool": str(root / "spool"), "cache_dir": str(root / "cache")}
    settings = DaemonSettings(**{**_default_settings(), **paths})
    services = IngestServer(settings, Listener(None), HardwareMonitor(1), index, "").services
    services.send, services.is_finishing = lambda route, ack: json.encode(ack), True
    services.questions.ask = lambda *_: False  # its thread would outlast the scratch directory
    return services


def wire(data):
    """Messages, each a header and frames. Each is stored and readable, or refused."""
    services, intake = _services(), _services().notes.intake
    worker_for = functools.cache(lambda directory: DirectoryWorker(directory, services))
    with _scratch() as root:
        for message in data.split(NEXT_FILE):
            header, _, rest = message.partition(CUT)
            with contextlib.suppress(messages.BadMessage):
                received = messages.check([b"route", header, rest and _frames(rest)], services.namespaces)
                info = received.message.stream
                worker_for(layout.rank_directory(info.run, info.rank)).handle([received])
        for stream in list(intake.streams.values()):
            intake.release(stream, retired=False)
            services.monitor.forget(stream.info.id)
        intake.directories.clear()
        intake.retired_at.clear()
        _check_log_directory(root)


@functools.cache
def _default_settings():
    from unittest import mock

    from caboose_sidecar import cli

    with mock.patch("caboose_sidecar.daemon.startup.run") as run, contextlib.suppress(click.exceptions.Exit):
        cli.caboose.main(["serve"], standalone_mode=False)
    return vars(run.call_args.args[0])


def _with_sizes(payload):
    """A stamp gives its event's size, which is as good as a checksum against a fuzzer."""
    if len(payload) < event_metadata.FIELD_BYTES or not payload.endswith(event_metadata.MAGIC):
        return framing.frame(payload)
    fields = list(event_metadata.LAYOUT.unpack(payload[-event_metadata.LAYOUT.size :]))
    if not fields[3] & 1 and (body := payload.find(b'{"type"')) >= 0:
        fields[4] = max(len(payload) - event_metadata.FIELD_BYTES - body, 0)
    fields[5] = len(payload)
    return framing.frame(payload[: -event_metadata.LAYOUT.size] + event_metadata.LAYOUT.pack(*fields))


def events(data):
    """Whatever event files hold, the index, a destination and a daemon that writes on can all read them."""
    with _scratch() as root:
        (directory := root / "logs" / "r").mkdir(parents=True)
        streams = {}
        for number, each in enumerate(data.split(NEXT_FILE)):
            path = directory / f"events.out.tfevents.{number}.caboose"
            size = path.write_bytes(_framed(each, _with_sizes))
            with path.open("rb") as file, contextlib.suppress(event_metadata.NewerFormat):
                block = framing.read_block(file, 0, size)
                ends = list(range(len(block.payloads)))
                piece = tail.Piece(tail.EventFile("r", path.name, 0, size), 0, size, block.payloads, ends, 0)
                records.decode(piece, Level.BATCH, records.Type.__args__)
                streams |= {
                    each.stream: each.opened
                    for each in map(event_metadata.metadata_of, block.payloads)
                    if each
                }
        _query()
        with contextlib.closing(Intake(str(root / "logs"))) as intake:
            for number, attempt in [*list(streams.items())[:2], (ORIGIN.stream, ORIGIN.opened)]:
                stream = intake.stream(StreamInfo(f"{number:016x}", "r", 0, attempt, Role.TRAINER, 1, ""))
                if (cursor := intake.cursor(stream)) < 1 << 62:
                    intake.take(stream, cursor, _frames(CUT.join(_frame_seeds()[:4])), 0)


def _one_of_each(payloads, kind):
    return list({kind(each): each for each in payloads}.values())


@functools.cache
def _frame_seeds():
    data = b"".join(path.read_bytes()[SEGMENT_HEADER.size :] for path in sorted(JOURNAL.glob("*.segment")))
    payloads = [data[start + 4 : end - 4] for start, end, whole in spans(data) if whole]
    return _one_of_each(payloads, lambda payload: payload[:20] if payload[0] == 1 else payload)


def _wire_seeds():
    info = StreamInfo(JOURNAL.name, "r", 0, 1, Role.TRAINER, 1, "example")
    hello, *others = _frame_seeds()
    first = json.encode(Message(VERSION, info, 0, 0, 1e9, first=True)) + CUT + hello
    for each in others:
        offset = len(_frames(hello))
        second = Message(
            VERSION, info, offset, 0, 1e9, flush=1, last=True, dropped={"spool_full": 1}, stacks=""
        )
        yield first + NEXT_FILE + json.encode(second) + CUT + each


def _journal_seeds():
    hello, *others = _frame_seeds()
    for each in others:
        first, second = (SEGMENT_HEADER.pack(SEGMENT_MAGIC, base) for base in (0, len(_frames(hello))))
        yield NEXT_FILE.join([b"", b"\1", first + hello, second + each + CUT + each])
    yield NEXT_FILE.join([(JOURNAL / "stream.json").read_bytes(), b"", first + hello])


def _event_seeds():
    data = b"".join(path.read_bytes() for path in sorted(FIXTURES.glob("logs/r/*tfevents*")))
    payloads = _one_of_each(_payloads(data), lambda payload: payload[-38:])
    foreign = Event(wall_time=1, step=1)
    foreign.summary.value.add(tag="x", simple_value=1)
    for one, other in zip(payloads, [foreign.SerializeToString(), *payloads], strict=False):
        yield CUT.join([other, one, hidden_events.hide(one) if event_metadata.metadata_of(one) else one])


TARGETS = {
    "frames": (frames, lambda: [CUT.join([each] * count) for each in _frame_seeds() for count in (1, 12)]),
    "wire": (wire, _wire_seeds),
    "journal": (journal, _journal_seeds),
    "events": (events, _event_seeds),
}
WORDS = [
    *(CUT, CUT + RAW, NEXT_FILE, event_metadata.MAGIC, SEGMENT_MAGIC),
    *(b"null", b"true", b"-1", b"1e308", b"1e999", b"9223372036854775807", b"18446744073709551616"),
    *(b'"step":', b'"flags":', b'"resume_step":', b'"total":', b'"epoch":', b'"hparams":true', b"\\ud800"),
    *(b"[[[[[[[[", b'{"a":', bytes.fromhex("000000000000f87f"), bytes.fromhex("000000000000f07f")),
]
