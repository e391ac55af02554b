"""The templated encoder, with TensorBoard's protobuf classes and record writer as the oracle."""

import io
import struct

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from caboose._shared import records as journal_records
from caboose._shared.records import Role
from caboose_sidecar.events import event_metadata, scalar_events
from caboose_sidecar.events.scalar_events import Rows, Template
from caboose_sidecar.ingest.encoding import Converter

steps = st.integers(-(2**63), 2**63 - 1) | st.sampled_from([0, -1, 127, 128, -(2**63), 2**63 - 1])
times = st.floats(0, 4e9)
values = st.floats() | st.sampled_from([16777217.0, 1e39, -0.0, 5e-324])
flags = st.sampled_from([1, 2, 3, 3 | journal_records.COUNTED])
# The long ones take a length's varint past one byte.
tag_lists = st.lists(st.text(max_size=8) | st.text("a损", min_size=60, max_size=130), min_size=1, max_size=5)
origins = st.builds(
    event_metadata.Origin,
    st.integers(0, 2**64 - 1),
    st.integers(0, 2**63 - 1),
    st.sampled_from(Role),
)


def scalar_records(tags):
    numbers = st.lists(values, min_size=len(tags), max_size=len(tags))
    return st.tuples(st.just(tags), flags, times, steps, numbers)


def payloads_of(data):
    """Having checked that TensorBoard's writer frames them to the same bytes, checksums and all."""
    payloads, position, reframed = [], 0, io.BytesIO()
    writer = RecordWriter(reframed)
    while position < len(data):
        (length,) = struct.unpack_from("<Q", data, position)
        payloads.append(data[position + 12 : position + 12 + length])
        writer.write(payloads[-1])
        position += length + 16
    assert reframed.getvalue() == data
    return payloads


def as_tensorboard_sees(payload):
    event = Event.FromString(payload)
    event.DiscardUnknownFields()
    return event


def check_scalars(payload, record, origin, offset):
    tags, record_flags, time, step, numbers = record
    expected = Event(wall_time=time, step=step)
    with np.errstate(all="ignore"):
        for tag, number in zip(tags, np.array(numbers).astype(np.float32), strict=True):
            expected.summary.value.add(tag=tag, simple_value=number)
    assert str(as_tensorboard_sees(payload)) == str(expected)  # as text, in which NaN equals NaN

    found = event_metadata.metadata_of(payload)
    assert (found.stream, found.opened, found.offset) == (origin.stream, origin.opened, offset)
    assert found.flags == record_flags | origin.flags
    decoded_tags, rows = scalar_events.decode([payload], found)
    assert (decoded_tags, rows.times.tolist(), rows.steps.tolist()) == (tags, [time], [step])
    assert rows.values.tobytes() == struct.pack(f"<{len(tags)}d", *numbers)


@given(tag_lists.flatmap(lambda tags: st.lists(scalar_records(tags), min_size=1, max_size=6)), origins)
def test_a_filled_template_equals_protobuf_and_keeps_every_bit(records, origin):
    tags, all_flags, all_times, all_steps, numbers = zip(*records, strict=True)
    rows = Rows(np.array(all_times), np.array(all_steps, np.int64), np.array(numbers))
    offsets = np.arange(len(records)) + 2**40

    template = Template(tags[0])
    encoded = template.encode(rows, offsets, np.array(all_flags, np.uint8), origin)
    each = zip(all_times, all_steps, numbers, offsets.tolist(), all_flags, strict=True)
    assert [template.encode_one(*row, origin) for row in each] == [bytes(row) for row in encoded]

    for payload, record, offset in zip(payloads_of(encoded.tobytes()), records, offsets, strict=True):
        check_scalars(payload, record, origin, offset)


@st.composite
def mixed_batches(draw):
    shapes = draw(st.lists(tag_lists, min_size=1, max_size=3))
    texts = st.builds(journal_records.Text, st.just("t"), st.text(), st.just(True), time=times, step=steps)
    return draw(st.lists(st.one_of(texts, *map(scalar_records, shapes)), min_size=1, max_size=40))


def journal_frame(record):
    if isinstance(record, journal_records.Text):
        return journal_records.frame_of(record)
    tags, *point, numbers = record
    head, pack = journal_records.template_of(tags)
    return journal_records.checksummed(head + pack(*point, *numbers))


@given(mixed_batches(), origins, st.integers(0, 2**50))
def test_a_mixed_batch_becomes_one_event_a_record_in_order(records, origin, offset):
    frames = list(map(journal_frame, records))

    batch = Converter().convert(b"".join(frames), offset, origin)

    assert batch.records == len(records)
    for payload, record, frame in zip(payloads_of(bytes(batch.events)), records, frames, strict=True):
        offset += len(frame)
        if isinstance(record, journal_records.Text):
            event = as_tensorboard_sees(payload)
            assert (event.wall_time, event.step) == (record.time, record.step)
            assert event.summary.value[0].tensor.string_val == [record.text.encode()]
            assert event_metadata.metadata_of(payload).offset == offset
        else:
            check_scalars(payload, record, origin, offset)


def test_a_long_stretch_gives_the_same_events_as_one_record_at_a_time_but_for_a_damaged_one():
    tags, origin, damaged = ["a", "bc"], event_metadata.Origin(1, 1, 0), 7777
    frames = [journal_frame((tags, 3, 1.0, step, [step / 3, -step])) for step in range(10_000)]
    size, template = len(frames[0]), Template(tags)
    expected = [
        template.encode_one(1.0, step, [step / 3, -step], (step + 1) * size, 3, origin)
        for step in range(len(frames))
    ]
    assert bytes(Converter().convert(b"".join(frames), 0, origin).events) == b"".join(expected)

    frames[damaged] = frames[damaged][:-5] + b"\xff" + frames[damaged][-4:]
    batch = Converter().convert(b"".join(frames), 0, origin)
    assert batch.missing == {"damaged_bytes": size}
    assert batch.events.startswith(b"".join(expected[:damaged]))
    assert batch.events.endswith(b"".join(expected[damaged + 1 :]))
