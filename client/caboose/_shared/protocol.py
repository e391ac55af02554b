"""What a sender and a daemon say to each other.

A request is two ZeroMQ frames: a `Message` as JSON, and a range of journal bytes that may be empty.
A reply is one frame, an `Ack` as JSON. Every message describes its stream in full, so there is no
handshake to redo when either side restarts. Unknown fields are ignored: adding one needs no new version.
"""

from __future__ import annotations

from typing import Any

from msgspec import UNSET, Raw, Struct, field, structs

from caboose._shared.records import FORMAT, Parent, Role

# A message's version is the format of its journal. An ack's is the newest that its daemon reads.
VERSION = FORMAT

# The daemon drops the connection on a larger frame, so no record limit may be set above this.
MAX_RECORD_BYTES = 64 << 20

_REQUIRED: Any = UNSET  # for fields that follow `role`, which an older stream lacks


class Versioned(Struct):
    """The one field that every version of a message, an ack or a journal's description has."""

    version: int


class StreamInfo(Struct, frozen=True, omit_defaults=True):
    """Whose journal this is. Fixed when the stream opens."""

    id: str  # 16 hex digits
    run: str
    rank: int
    opened: int = field(name="attempt")  # the time of `init`, in nanoseconds since the epoch
    role: Role = _REQUIRED
    pid: int = _REQUIRED
    pid_space: str = _REQUIRED  # a pid means something only to a process with the same value
    parent: Parent | None = None  # whose points the directory must have before this stream's
    forks_anew: bool = False  # even if the run is a fork of that parent already
    helper: bool | None = None  # journals of formats 1 and 2 have this in place of a role

    def __post_init__(self) -> None:
        if self.helper is not None:
            structs.force_setattr(self, "role", Role.WORKER if self.helper else Role.TRAINER)
        if _REQUIRED in (self.role, self.pid, self.pid_space):
            raise ValueError("the stream lacks its role, pid or pid_space")

    @property
    def is_trainer(self) -> bool:
        return self.role is Role.TRAINER

    @property
    def parent_names(self) -> set[str]:
        """Those that its parent may have in this log directory. A parent may be `NAME@N`, or a path."""
        if self.parent is None or self.parent.run.startswith("/"):
            return set()
        return {self.parent.run, self.parent.run.rpartition("@")[0] or self.parent.run}


class GpuView(Struct, frozen=True):
    """What the trainer's process knows of the GPUs it can use."""

    uuids: tuple[str, ...] | None = None  # in CUDA's order, once the framework has started CUDA
    visible: str | None = None  # CUDA_VISIBLE_DEVICES
    order: str | None = None  # CUDA_DEVICE_ORDER
    container: str | None = None  # NVIDIA_VISIBLE_DEVICES
    device_files: tuple[str, ...] | None = None  # its /dev/nvidia<N>, where that variable names no GPU
    hip: str | None = None  # HIP_VISIBLE_DEVICES
    rocr: str | None = None  # ROCR_VISIBLE_DEVICES


class Message(Versioned):
    stream: StreamInfo
    offset: int  # of the first byte in the second frame
    floor: int  # the lowest offset that the sender can still send
    time: float  # when the owner was alive to send this, by its own clock
    round: int = 0  # echoed, so that the sender rewinds once for a run of refused messages
    flush: int = 0  # a new value asks for an fsync now, and is echoed after it
    first: bool = False  # nothing of this stream was ever sent, so no event file need be searched
    last: bool = False  # the journal ends here
    behind: bool = False  # the journal has more that is still to be sent
    orphan: bool = False  # `caboose sync` sends this for a process that is gone
    dropped: dict[str, int] = {}  # the stream's totals, by reason
    gpus: GpuView = GpuView()
    resting: bool = False  # training is over and the process lives on, as a notebook does
    stepless: bool = False  # `caboose run`'s own run, whose hardware goes by seconds
    stacks: str | None = None  # the threads' Python stacks, once they were asked for
    # A new reading of `HeartbeatStats`, or null. Decoded apart, so that a bad one costs no record.
    figures: Raw = Raw(b"null")
    profile: Raw = Raw(b"null")  # the same for a `Profile`
    monotonic: float | None = None  # tells a daemon on the same host for how long this was under way


class Ack(Versioned):
    stream: str
    round: int = 0
    accepted: bool = False  # if not, send again from `received`
    received: int = 0  # written up to here
    durable: int = 0  # fsynced up to here
    flush: int = 0
    complete: bool = False  # the whole journal is durable, and may be deleted
    error: str | None = None
    logdir: str = ""
    url: str = ""
    stacks: int = 0  # a new value asks for the stacks
    notices: list[str] = []  # for the trainer to print, each once
    notice_follows: bool = False  # one is being worked out, and may come after the journal is complete


# In place of a message, this asks where a run stands. The second frame is its name, and the reply a `Recap`.
RECAP_REQUEST = b"recap"


class Recap(Struct):
    """What a script needs to continue a run."""

    state: str | None  # None if there is no such run
    step: int | None = None  # the last of the attempts that show
    config: dict[str, Any] = {}
    scalars: dict[str, str] = {}  # each tag's last value, as text since JSON has no NaN
    texts: dict[str, str] = {}
    counter: int = 0  # where the counter of a launch that continues the run begins
