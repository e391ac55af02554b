"""Every hardware reading, declared once. Other code names a member of `Reading`, and never spells a tag.

To add a reading, add a member here and have a source in `hardware/sources` report it. The event files, the
API and `/metrics` then have it. NVML's process imports this module, so it uses only the standard library.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping
from enum import Enum

TAG_PREFIX = "hardware/"
PACE_TAG = "pace/step_seconds"
TOKENS_TAG, MFU_TAG, PEAK_TAG = "pace/tokens_per_second", "pace/mfu_percent", "pace/peak_tflops"
# How the scalars begin that no trainer has logged.
DAEMON_TAGS = (TAG_PREFIX, PACE_TAG, TOKENS_TAG, MFU_TAG, PEAK_TAG)

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
# The driver's errors that NVIDIA's own device plugin does not count against a GPU's health.
APPLICATION_XIDS = frozenset({13, 31, 43, 45, 68, 109})


class Unit(Enum):
    """The word that a tag ends in, its metric's ending, and the factor that gives Prometheus's base unit."""

    PERCENT = "percent", "_ratio", 0.01
    GIB = "gib", "_bytes", GIB
    MIB_PER_SECOND = "mib_per_second", "_bytes_per_second", MIB
    WATTS = "watts", "_watts", 1
    JOULES = "joules", "_joules", 1
    CELSIUS = "celsius", "_celsius", 1
    MHZ = "mhz", "_hertz", 1e6
    COUNT = "count", "", 1
    FLAG = "flag", "", 1
    CODE = "code", "_code", 1  # names something, so it has no mean over GPUs

    def __init__(self, ending: str, metric_ending: str, base_factor: float) -> None:
        self.ending = ending
        self.metric_ending = metric_ending
        self.base_factor = base_factor


# A reduction makes one recorded value of many samples. It takes the result so far, the number of samples
# in that result, and the next sample.
Reduction = Callable[[float, int, float], float]


def mean(so_far: float, samples: int, value: float) -> float:
    return so_far + (value - so_far) / (samples + 1)


def peak(so_far: float, samples: int, value: float) -> float:
    return max(so_far, value)


def lowest(so_far: float, samples: int, value: float) -> float:
    return min(so_far, value)


def last(so_far: float, samples: int, value: float) -> float:
    return value


class Reading(Enum):
    """Each member gives its tag after `hardware/`, its reduction and its meaning. The tag ends in its unit.

    The metric is Prometheus's name after `caboose_`, and follows from the tag unless it is given last. Its
    first word says whether it is reported for the `host`, for each `gpu` or for each `rank`. A `gpu/` tag is
    the mean over GPUs; `on_gpu` gives one GPU's.
    """

    def __init__(self, short_tag: str, reduction: Reduction, meaning: str, metric: str = "") -> None:
        self.short_tag = short_tag
        self.tag = TAG_PREFIX + short_tag
        [self.unit] = (unit for unit in Unit if short_tag.endswith(unit.ending))
        self.reduction = reduction
        self.meaning = meaning
        owner = {"gpu": "", "process": "rank_", "cgroup": "rank_"}.get(short_tag.partition("/")[0], "host_")
        subject = short_tag.replace("/", "_").removesuffix(f"_{self.unit.ending}")
        total = "_total" if reduction is last and self.unit in (Unit.COUNT, Unit.JOULES) else ""
        self.metric = metric or owner + subject + self.unit.metric_ending + total

    def on_gpu(self, index: int) -> str:
        return self.tag.replace("/gpu/", f"/gpu{index}/")

    # fmt: off
    # The host
    CPU_BUSY = "cpu/percent", mean, "Busy share of all the host's cores.", "host_cpu_busy_ratio"
    CPU_IOWAIT = "cpu/iowait_percent", mean, "Share of all the host's cores that waited for I/O."
    RAM_USED = "ram/used_gib", peak, "The host's memory less what is available."
    RAM_AVAILABLE = "ram/available_gib", lowest, "Memory that the host can give without swapping."
    RAM_SHARE = "ram/used_percent", peak, "Share of the host's memory that is not available."
    DISK_READ = "disk/read_mib_per_second", mean, "Read from physical disks."
    DISK_WRITE = "disk/write_mib_per_second", mean, "Written to physical disks."
    DISK_AVAILABLE = "disk/available_gib", lowest, "Room on the log directory's filesystem."
    DISK_SHARE = "disk/used_percent", peak, "Used share of the log directory's filesystem."
    SPOOL_AVAILABLE = "spool/available_gib", lowest, "Room on the spool's filesystem."
    SPOOL_SHARE = "spool/used_percent", peak, "Used share of the spool's filesystem."
    NETWORK_RECEIVED = "network/received_mib_per_second", mean, "Received over the network, without RDMA."
    NETWORK_SENT = "network/sent_mib_per_second", mean, "Sent over the network, without RDMA."
    RDMA_RECEIVED = "rdma/received_mib_per_second", mean, "Received over all InfiniBand and RoCE ports."
    RDMA_SENT = "rdma/sent_mib_per_second", mean, "Sent over all InfiniBand and RoCE ports."
    RDMA_CAPACITY = "rdma/capacity_mib_per_second", lowest, "The sum of the speeds of the links that are up."
    RDMA_ERRORS = "rdma/errors_count", last, "Damaged and lost RDMA packets since the daemon started."
    RDMA_LINK_DOWNS = (
        "rdma/link_downs_count", last, "How often a link has gone down since the daemon started.")
    PRESSURE_CPU = (
        "pressure/cpu_percent", mean, "Share of time that some of the host's threads waited for a core.")
    PRESSURE_MEMORY = (
        "pressure/memory_percent", mean, "Share of time that some of the host's threads waited for memory.")
    PRESSURE_IO = "pressure/io_percent", mean, "Share of time that some of the host's threads waited for I/O."

    # Each GPU
    GPU_UTILIZATION = "gpu/utilization_percent", mean, "Share of time that a kernel ran."
    GPU_DRAM_BUSY = "gpu/dram_busy_percent", mean, "Share of time that memory was accessed."
    GPU_BUSY_PROCESSES = (
        "gpu/busy_processes_count", mean, "Processes that each keep its SMs at least a tenth busy.")
    GPU_MEMORY_USED = "gpu/memory_used_gib", peak, "Memory in use."
    GPU_MEMORY_RESERVED = "gpu/memory_reserved_gib", peak, "Memory that the driver keeps for itself."
    GPU_MEMORY_TOTAL = "gpu/memory_total_gib", peak, "All the memory."
    GPU_MEMORY_SHARE = "gpu/memory_percent", peak, "Share of the memory in use."
    GPU_POWER = "gpu/power_watts", mean, "Power drawn."
    GPU_POWER_LIMIT = "gpu/power_limit_watts", mean, "The enforced power limit."
    GPU_TEMPERATURE = "gpu/temperature_celsius", mean, "Temperature of the die."
    GPU_SM_CLOCK = "gpu/sm_clock_mhz", mean, "The clock of the SMs."
    GPU_ENERGY = "gpu/energy_joules", last, "Energy used since the driver was loaded."
    GPU_THROTTLED_POWER = "gpu/throttled_power_percent", mean, "1 while slowed by the power limit."
    GPU_THROTTLED_THERMAL = "gpu/throttled_thermal_percent", mean, "1 while slowed by heat."
    GPU_THROTTLED_HARDWARE = "gpu/throttled_hardware_percent", mean, "1 while slowed by the hardware."
    GPU_ECC_CORRECTED = "gpu/ecc_corrected_count", last, "Corrected ECC errors since the driver was loaded."
    GPU_ECC_UNCORRECTED = (
        "gpu/ecc_uncorrected_count", last, "Uncorrected ECC errors since the driver was loaded.")
    GPU_REMAPPED_CORRECTABLE = (
        "gpu/remapped_correctable_count", last, "Memory rows taken out of use after correctable errors.")
    GPU_REMAPPED_UNCORRECTABLE = (
        "gpu/remapped_uncorrectable_count", last, "Memory rows taken out of use after uncorrectable errors.")
    GPU_REMAP_PENDING = "gpu/remap_pending_flag", last, "1 while a row's remapping waits for a reset."
    GPU_REMAP_FAILED = "gpu/remap_failed_flag", last, "1 if a row could not be remapped."
    GPU_XIDS = "gpu/xid_count", last, "Driver errors since the daemon last started NVML."
    GPU_APPLICATION_XIDS = (
        "gpu/application_xid_count", last,
        "Those of the driver errors that a program caused, on a sound GPU.")
    GPU_LAST_XID = "gpu/last_xid_code", last, "The number of the latest driver error."
    GPU_PCIE_SENT = "gpu/pcie_sent_mib_per_second", mean, "Sent over PCIe."
    GPU_PCIE_RECEIVED = "gpu/pcie_received_mib_per_second", mean, "Received over PCIe."
    GPU_NVLINK_SENT = "gpu/nvlink_sent_mib_per_second", mean, "Payload sent over all NVLinks."
    GPU_NVLINK_RECEIVED = "gpu/nvlink_received_mib_per_second", mean, "Payload received over all NVLinks."
    GPU_SM_ACTIVE = "gpu/sm_active_percent", mean, "Share of time that the SMs were active."
    GPU_TENSOR_ACTIVE = "gpu/tensor_active_percent", mean, "Share of time that the tensor cores were active."
    GPU_DRAM_ACTIVE = "gpu/dram_active_percent", mean, "Share of the memory's bandwidth in use."

    # Each trainer
    PROCESS_CPU = (
        "process/cpu_percent", mean,
        "Cores that the trainer and its descendants keep busy.", "rank_process_cpu_cores")
    PROCESS_MEMORY = (
        "process/rss_gib", peak, "Memory of the trainer and its descendants, with shared pages counted once.")
    PROCESS_MAIN_MEMORY = "process/main_rss_gib", peak, "The trainer's own resident memory."
    PROCESS_MAIN_CPU = (
        "process/main_cpu_percent", mean,
        "Cores that the trainer itself keeps busy, where its descendants cannot be seen.",
        "rank_process_main_cpu_cores")
    PROCESS_CHILDREN = "process/children_count", last, "The trainer's descendants.", "rank_process_children"
    PROCESS_DISK_READ = (
        "process/disk_read_mib_per_second", mean, "What the trainer and its descendants read from storage.")
    PROCESS_DISK_WRITE = (
        "process/disk_write_mib_per_second", mean, "What the trainer and its descendants write to storage.")
    PROCESS_READ = (
        "process/read_mib_per_second", mean,
        "All reads by the trainer and its descendants, the page cache and pipes included.")
    PROCESS_WRITE = (
        "process/write_mib_per_second", mean,
        "All writes by the trainer and its descendants, the page cache and pipes included.")
    CGROUP_MEMORY_USED = (
        "cgroup/memory_used_gib", peak, "Memory of the trainer's cgroup, without the page cache.")
    CGROUP_MEMORY_LIMIT = "cgroup/memory_limit_gib", peak, "The memory limit of the trainer's cgroup."
    CGROUP_MEMORY_SHARE = "cgroup/memory_percent", peak, "Share of the cgroup's memory limit in use."
    CGROUP_OOM_KILLS = (
        "cgroup/oom_kills_count", last, "Processes that the OOM killer has ended in the trainer's cgroup.")
    CGROUP_CPU_LIMIT = (
        "cgroup/cpu_limit_count", last,
        "The CPU quota of the trainer's cgroup.", "rank_cgroup_cpu_limit_cores")
    CGROUP_CPU = (
        "cgroup/cpu_percent", mean, "Cores that the trainer's cgroup keeps busy.", "rank_cgroup_cpu_cores")
    CGROUP_CPU_THROTTLED = (
        "cgroup/cpu_throttled_percent", mean, "Share of the quota's periods in which it ran out.")
    RUN_ENERGY = (
        "run/energy_joules", last,
        "Energy used by the trainer's GPUs since this daemon began to watch it.",
        "rank_gpu_energy_joules_total")
    GPU_TORCH_ALLOCATED = (
        "gpu/torch_allocated_gib", peak,
        "What the trainer's tensors take, as the mean over the GPUs that it uses.",
        "rank_gpu_torch_allocated_bytes")
    GPU_TORCH_RESERVED = (
        "gpu/torch_reserved_gib", peak,
        "What torch's allocator holds, as the mean over the GPUs that the trainer uses.",
        "rank_gpu_torch_reserved_bytes")
    # fmt: on


@functools.lru_cache(maxsize=1024)
def reading_of(tag: str) -> Reading | None:
    """The reading that a tag holds, whichever GPU it names."""
    general = re.sub(r"/gpu\d+/", "/gpu/", tag)
    return next((reading for reading in Reading if reading.tag == general), None)


def by_tag(values: Mapping[Reading, float | None]) -> dict[str, float]:
    """The known values under their tags. None stands for a reading that is absent."""
    return {reading.tag: float(value) for reading, value in values.items() if value is not None}
