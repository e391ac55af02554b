"""A record's bytes in a journal. All numbers are little-endian.

    frame    u32 length of the payload | payload | u32 zlib.crc32 of the length and payload
    payload  u8 SCALARS | u32 count | the tags, a JSON list | u8 flags | f64 time | i64 step | count f64
         or  u8 OTHER | a record as JSON | for a `WithContent`, a zero byte and its content

Scalars of the same tags have the same bytes up to their flags. The client keeps that head ready, and
the daemon reads all records that share one as a single array.
"""

from __future__ import annotations

import enum
import struct
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple
from zlib import crc32

from msgspec import Struct, json, structs

# Of journals, messages and events alike. A new kind of record takes a new format, and so does any other
# change that the last release would misread.
FORMAT = 3

SCALARS = 1
OTHER = 2

LEVEL_BITS = 0x03
COUNTED = 0x04  # the step came from the client's counter, not from the caller
TIME_GIVEN = 0x20  # the time came from the caller, so it is no sign of life

# These count their own batches, so their progress leaves the run's step alone.
EVALUATION_PHASES = ("eval", "val", "test", "predict")
# Only this phase's progress outranks a step that is logged later. Another may count something else.
TRAINING_PHASE = "train"

CONSOLE_TAG = "console"
MESSAGES_TAG = "log"
NORMS_PREFIX = "norms/"  # of the tags that `watch` logs

U32 = struct.Struct("<I")
SCALARS_HEAD = struct.Struct("<IBI")
POINT = struct.Struct("<Bdq")
FRAME_OVERHEAD = 2 * U32.size

Template = tuple[bytes, Callable[..., bytes]]


class Level(enum.IntEnum):
    """How often a value is logged, from the coarsest to the finest."""

    FIT = 1
    EPOCH = 2
    BATCH = 3


class Role(enum.IntEnum):
    """Whose records a stream holds. Only a trainer's stream hides points, and gives a run its state.

    The values are bits of an event's flags. Formats 1 and 2 have `WORKER` for every stream but a trainer's.
    """

    TRAINER = 0x00
    WORKER = 0x08  # a forked or unpickled copy of a run
    ATTACHED = 0x40  # `init(attach=True)`
    BULK = 0x48  # a process's images and the like, in a journal of their own
    WRAPPER = 0x80  # `caboose run`, beside a run that its command has opened
    INHERITED = 0x88  # what a fork has copied from its parent


ROLE_BITS = 0xC8


class Parent(Struct, frozen=True):
    """The run that a fork begins with, and the last step that it takes from it."""

    run: str
    step: int


class Base(Struct, kw_only=True, omit_defaults=True):
    # Bulky kinds go to a journal of their own, so that they cannot crowd out the scalars.
    is_bulky: ClassVar[bool] = False

    time: float
    step: int = 0
    flags: int = 0


class Hello(Base, tag="hello"):
    host: str
    pid: int
    world_size: int
    resume_step: int | None = None
    process: str = ""  # the same for all the streams of one process
    resume: bool | None = None
    parent: Parent | None = None
    counter: int = 0  # the step at which the client's counter begins
    summary_writer: bool = False  # scripts also open one of those just to add a result
    process_age: float = 0.0  # the seconds that its process took to get to its first run


class Goodbye(Base, tag="goodbye"):
    state: str
    reason: str | None = None
    withdrawn: bool = False  # `caboose run` opened this attempt, and then its command opened a run


class Text(Base, tag="text"):
    tag: str
    text: str
    markdown: bool = False
    shown_as: str | None = None  # TensorBoard cannot show text under a scalar's tag


class Table(Base, tag="table"):
    tag: str
    columns: list[str]
    rows: list[list[Any]]
    shown_as: str | None = None


class Progress(Base, tag="progress"):
    phase: str
    total: int | None = None
    epoch: float | None = None
    moves_step: bool = True
    from_start: bool = False  # a framework says that it has begun to train, with no step done
    tokens: float | None = None  # that the whole job has seen
    flops: float | None = None  # this rank's share of a step's


class Config(Base, tag="config"):
    values: dict[str, Any]
    hparams: bool = False


class About(Base, tag="about"):
    """What describes the run and is no setting. Later values of a part are added to the earlier ones."""

    part: str  # `origin`, `labels`, `axes` or `resume`
    values: dict[str, Any]


class LossCharts(Base, tag="loss_charts"):
    scopes: list[str]


class Summary(Base, tag="summary"):
    event: bytes  # a serialised TensorBoard `Event` with a histogram, an image, a graph or the like
    is_copy: bool = False  # the daemon has repeated an earlier event, for TensorBoard alone


class WithContent(Base):
    """Media. Its content follows its JSON as it is, which spares the trainer an encoding."""

    is_bulky = True

    tag: str
    content: bytes = b""
    shown_as: str | None = None


class Console(Base, tag="console"):
    """Whole lines that a command has printed."""

    is_bulky = True

    text: str
    number: int = 0  # of this record among its command's


class UnfinishedLines(Base, tag="unfinished_lines"):
    """What a command has printed and may still change, such as a progress bar. It replaces the one before."""

    is_bulky = True

    text: str


class Exit(Base, tag="exit"):
    """How the command that opened this attempt ended."""

    status: int  # minus the signal's number, if one killed it
    is_own: bool = False  # the command's own process logged this attempt, and not a child of it
    is_last: bool = False  # no run was opened after this one had ended


# What a trainer can send, apart from scalars.
RECORD_TYPES: tuple[type[Base], ...] = (
    Hello,
    Goodbye,
    Text,
    Table,
    Progress,
    Config,
    About,
    LossCharts,
    Summary,
    WithContent,  # each kind in `media`
    Console,
    UnfinishedLines,
    Exit,
)


class Place(NamedTuple):
    """What every record has. The order is `POINT`'s."""

    flags: int
    time: float
    step: int


def template_of(tags: Sequence[str]) -> Template:
    """The constant head of these tags' frames, and the function that packs the rest."""
    names = json.encode(tags)
    rest = struct.Struct(f"{POINT.format}{len(tags)}d")
    length = SCALARS_HEAD.size - U32.size + len(names) + rest.size
    return SCALARS_HEAD.pack(length, SCALARS, len(tags)) + names, rest.pack


def checksummed(body: bytes) -> bytes:
    return body + U32.pack(crc32(body))


def frame_of(record: Base) -> bytes:
    if isinstance(record, WithContent) and (content := record.content):
        start = bytes([OTHER]) + json.encode(structs.replace(record, content=b"")) + b"\0"
        start = U32.pack(len(start) + len(content)) + start
        return b"".join((start, content, U32.pack(crc32(content, crc32(start)))))
    payload = bytes([OTHER]) + json.encode(record)
    return checksummed(U32.pack(len(payload)) + payload)


def split_content(payload: bytes) -> tuple[bytes, bytes]:
    """The JSON and the content, from what follows a payload's first byte. JSON holds no zero byte."""
    text, _, content = payload.partition(b"\0")
    return text, content
