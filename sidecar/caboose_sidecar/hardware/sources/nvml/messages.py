"""What the child says: one pickle for each newline that it is sent."""

from dataclasses import dataclass, field

from caboose_sidecar.hardware.sources.gpu_make import GpuPlacement, GpuSample

ANSWER_SECONDS = 30.0


@dataclass
class Answer(GpuSample):
    """One with no GPUs is the child's last. A GPU that cannot be identified has an empty UUID and name."""

    instances: list[GpuPlacement] = field(default_factory=list)  # those of MIG
    is_final: bool = False  # there is no point in starting another child
