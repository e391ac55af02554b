"""What the code for one make of GPU provides. `gpus` turns that into tags, for the host and each trainer."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from caboose_sidecar.hardware.report import Gpu, State
from caboose_sidecar.readings import Reading

if TYPE_CHECKING:  # NVML's process imports this module, and has no use for the client's
    from caboose_sidecar.hardware.source import Trainer


class GpuPlacement(NamedTuple):
    gpu: str  # the physical GPU's UUID
    instance: str | None = None  # the MIG instance's, if the trainer has only that part


class UnknownOrder(Exception):
    """Any answer would be a guess. The message says why."""


@dataclass
class GpuSample:
    detail: str
    state: State = "ok"
    gpus: list[Gpu] = field(default_factory=list)  # none if nothing could be read
    values: dict[str, dict[Reading, float]] = field(default_factory=dict)  # by a GPU's or instance's UUID
    unavailable: dict[str, str] = field(default_factory=dict)  # the reason, by tag


class GpuMake(ABC):
    @abstractmethod
    def read(self) -> GpuSample:
        """Read every GPU once. Always called from the same thread, which it may block."""

    @abstractmethod
    def place(self, trainer: Trainer) -> list[GpuPlacement | None]:
        """The trainer's GPUs by its own index, among those last read, or raise `UnknownOrder`.

        None stands for a GPU that the trainer has and the daemon cannot see.
        """

    def close(self) -> None:  # noqa: B027
        """For a make that holds something. Any thread may call this."""
