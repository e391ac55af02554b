"""The latest readings and the health of their sources, as the API serves them."""

from dataclasses import dataclass, field
from typing import Literal

State = Literal["starting", "ok", "absent", "degraded", "slow", "hung", "failed"]
HUNG_SECONDS = 10.0


@dataclass(frozen=True)
class LatestValue:
    value: float
    age_seconds: float


@dataclass(frozen=True)
class Gpu:
    index: int  # as nvidia-smi shows it; AMD's are in the order of the bus
    uuid: str
    name: str
    xids: dict[str, int] = field(default_factory=dict)  # by code, since the daemon last started NVML


@dataclass(frozen=True)
class Link:
    """An InfiniBand or RoCE port."""

    name: str  # the device and the port's number, as in NCCL_IB_HCA
    is_up: bool
    downs: int | None  # how often it has gone down since the daemon started


@dataclass(frozen=True)
class SourceHealth:
    state: State
    detail: str
    unavailable: dict[str, str] = field(default_factory=dict)  # the reason, by reading
    sample_seconds: float | None = None  # how long the last sample took


@dataclass(frozen=True)
class HardwareReport:
    host: str
    readings: dict[str, LatestValue]
    gpus: list[Gpu]
    sources: dict[str, SourceHealth]
    gpu_source: str | None = None  # the one of `sources` that reads the GPUs
    links: list[Link] = field(default_factory=list)
