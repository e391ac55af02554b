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
    """The word that a tag ends in, and the factor that gives Prometheus's base unit."""

    PERCENT = "percent", 0.01
    GIB = "gib", GIB
    MIB_PER_SECOND = "mib_per_second", MIB
    WATTS = "watts", 1
    JOULES = "joules", 1
    CELSIUS = "celsius", 1
    MHZ = "mhz", 1e6
    COUNT = "count", 1
    FLAG = "flag", 1
    CODE = "code", 1  # names something, so it has no mean over GPUs

    def __init__(self, ending: str, base_factor: float) -> None:
        self.ending = ending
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
    """Each member gives its tag after `hardware/`, its unit, its reduction, its metric and its meaning.

    The metric is Prometheus's name after `caboose_`. Its first word says whether it is reported for the
    `host`, for each `gpu` or for each `rank`. A `gpu/` tag is the mean over GPUs; `on_gpu` gives one GPU's.
    """

    def __init__(self, short_tag: str, unit: Unit, reduction: Reduction, metric: str, meaning: str) -> None:
        self.short_tag = short_tag
        self.tag = TAG_PREFIX + short_tag
        self.unit = unit
        self.reduction = reduction
        self.metric = metric
        self.meaning = meaning

    def on_gpu(self, index: int) -> str:
        return self.tag.replace("/gpu/", f"/gpu{index}/")

    # fmt: off
    # The host
    CPU_BUSY = (
        "cpu/percent", Unit.PERCENT, mean, "host_cpu_busy_ratio",
        "Busy share of all the host's cores.")
    CPU_IOWAIT = (
        "cpu/iowait_percent", Unit.PERCENT, mean, "host_cpu_iowait_ratio",
        "Share of all the host's cores that waited for I/O.")
    RAM_USED = (
        "ram/used_gib", Unit.GIB, peak, "host_ram_used_bytes",
        "The host's memory less what is available.")
    RAM_AVAILABLE = (
        "ram/available_gib", Unit.GIB, lowest, "host_ram_available_bytes",
        "Memory that the host can give without swapping.")
    RAM_SHARE = (
        "ram/used_percent", Unit.PERCENT, peak, "host_ram_used_ratio",
        "Share of the host's memory that is not available.")
    DISK_READ = (
        "disk/read_mib_per_second", Unit.MIB_PER_SECOND, mean, "host_disk_read_bytes_per_second",
        "Read from physical disks.")
    DISK_WRITE = (
        "disk/write_mib_per_second", Unit.MIB_PER_SECOND, mean, "host_disk_write_bytes_per_second",
        "Written to physical disks.")
    DISK_AVAILABLE = (
        "disk/available_gib", Unit.GIB, lowest, "host_disk_available_bytes",
        "Room on the log directory's filesystem.")
    DISK_SHARE = (
        "disk/used_percent", Unit.PERCENT, peak, "host_disk_used_ratio",
        "Used share of the log directory's filesystem.")
    SPOOL_AVAILABLE = (
        "spool/available_gib", Unit.GIB, lowest, "host_spool_available_bytes",
        "Room on the spool's filesystem.")
    SPOOL_SHARE = (
        "spool/used_percent", Unit.PERCENT, peak, "host_spool_used_ratio",
        "Used share of the spool's filesystem.")
    NETWORK_RECEIVED = (
        "network/received_mib_per_second", Unit.MIB_PER_SECOND, mean,
        "host_network_received_bytes_per_second",
        "Received over the network, without RDMA.")
    NETWORK_SENT = (
        "network/sent_mib_per_second", Unit.MIB_PER_SECOND, mean, "host_network_sent_bytes_per_second",
        "Sent over the network, without RDMA.")
    RDMA_RECEIVED = (
        "rdma/received_mib_per_second", Unit.MIB_PER_SECOND, mean, "host_rdma_received_bytes_per_second",
        "Received over all InfiniBand and RoCE ports.")
    RDMA_SENT = (
        "rdma/sent_mib_per_second", Unit.MIB_PER_SECOND, mean, "host_rdma_sent_bytes_per_second",
        "Sent over all InfiniBand and RoCE ports.")
    RDMA_CAPACITY = (
        "rdma/capacity_mib_per_second", Unit.MIB_PER_SECOND, lowest, "host_rdma_capacity_bytes_per_second",
        "The sum of the speeds of the links that are up.")
    RDMA_ERRORS = (
        "rdma/errors_count", Unit.COUNT, last, "host_rdma_errors_total",
        "Damaged and lost RDMA packets since the daemon started.")
    RDMA_LINK_DOWNS = (
        "rdma/link_downs_count", Unit.COUNT, last, "host_rdma_link_downs_total",
        "How often a link has gone down since the daemon started.")
    PRESSURE_CPU = (
        "pressure/cpu_percent", Unit.PERCENT, mean, "host_pressure_cpu_ratio",
        "Share of time that some of the host's threads waited for a core.")
    PRESSURE_MEMORY = (
        "pressure/memory_percent", Unit.PERCENT, mean, "host_pressure_memory_ratio",
        "Share of time that some of the host's threads waited for memory.")
    PRESSURE_IO = (
        "pressure/io_percent", Unit.PERCENT, mean, "host_pressure_io_ratio",
        "Share of time that some of the host's threads waited for I/O.")

    # Each GPU
    GPU_UTILIZATION = (
        "gpu/utilization_percent", Unit.PERCENT, mean, "gpu_utilization_ratio",
        "Share of time that a kernel ran.")
    GPU_DRAM_BUSY = (
        "gpu/dram_busy_percent", Unit.PERCENT, mean, "gpu_dram_busy_ratio",
        "Share of time that memory was accessed.")
    GPU_BUSY_PROCESSES = (
        "gpu/busy_processes_count", Unit.COUNT, mean, "gpu_busy_processes",
        "Processes that each keep its SMs at least a tenth busy.")
    GPU_MEMORY_USED = (
        "gpu/memory_used_gib", Unit.GIB, peak, "gpu_memory_used_bytes",
        "Memory in use.")
    GPU_MEMORY_RESERVED = (
        "gpu/memory_reserved_gib", Unit.GIB, peak, "gpu_memory_reserved_bytes",
        "Memory that the driver keeps for itself.")
    GPU_MEMORY_TOTAL = (
        "gpu/memory_total_gib", Unit.GIB, peak, "gpu_memory_total_bytes",
        "All the memory.")
    GPU_MEMORY_SHARE = (
        "gpu/memory_percent", Unit.PERCENT, peak, "gpu_memory_ratio",
        "Share of the memory in use.")
    GPU_POWER = (
        "gpu/power_watts", Unit.WATTS, mean, "gpu_power_watts",
        "Power drawn.")
    GPU_POWER_LIMIT = (
        "gpu/power_limit_watts", Unit.WATTS, mean, "gpu_power_limit_watts",
        "The enforced power limit.")
    GPU_TEMPERATURE = (
        "gpu/temperature_celsius", Unit.CELSIUS, mean, "gpu_temperature_celsius",
        "Temperature of the die.")
    GPU_SM_CLOCK = (
        "gpu/sm_clock_mhz", Unit.MHZ, mean, "gpu_sm_clock_hertz",
        "The clock of the SMs.")
    GPU_ENERGY = (
        "gpu/energy_joules", Unit.JOULES, last, "gpu_energy_joules_total",
        "Energy used since the driver was loaded.")
    GPU_THROTTLED_POWER = (
        "gpu/throttled_power_percent", Unit.PERCENT, mean, "gpu_throttled_power_ratio",
        "1 while slowed by the power limit.")
    GPU_THROTTLED_THERMAL = (
        "gpu/throttled_thermal_percent", Unit.PERCENT, mean, "gpu_throttled_thermal_ratio",
        "1 while slowed by heat.")
    GPU_THROTTLED_HARDWARE = (
        "gpu/throttled_hardware_percent", Unit.PERCENT, mean, "gpu_throttled_hardware_ratio",
        "1 while slowed by the hardware.")
    GPU_ECC_CORRECTED = (
        "gpu/ecc_corrected_count", Unit.COUNT, last, "gpu_ecc_corrected_total",
        "Corrected ECC errors since the driver was loaded.")
    GPU_ECC_UNCORRECTED = (
        "gpu/ecc_uncorrected_count", Unit.COUNT, last, "gpu_ecc_uncorrected_total",
        "Uncorrected ECC errors since the driver was loaded.")
    GPU_REMAPPED_CORRECTABLE = (
        "gpu/remapped_correctable_count", Unit.COUNT, last, "gpu_remapped_correctable_total",
        "Memory rows taken out of use after correctable errors.")
    GPU_REMAPPED_UNCORRECTABLE = (
        "gpu/remapped_uncorrectable_count", Unit.COUNT, last, "gpu_remapped_uncorrectable_total",
        "Memory rows taken out of use after uncorrectable errors.")
    GPU_REMAP_PENDING = (
        "gpu/remap_pending_flag", Unit.FLAG, last, "gpu_remap_pending",
        "1 while a row's remapping waits for a reset.")
    GPU_REMAP_FAILED = (
        "gpu/remap_failed_flag", Unit.FLAG, last, "gpu_remap_failed",
        "1 if a row could not be remapped.")
    GPU_XIDS = (
        "gpu/xid_count", Unit.COUNT, last, "gpu_xid_total",
        "Driver errors since the daemon last started NVML.")
    GPU_APPLICATION_XIDS = (
        "gpu/application_xid_count", Unit.COUNT, last, "gpu_application_xid_total",
        "Those of the driver errors that a program caused, on a sound GPU.")
    GPU_LAST_XID = (
        "gpu/last_xid_code", Unit.CODE, last, "gpu_last_xid_code",
        "The number of the latest driver error.")
    GPU_PCIE_SENT = (
        "gpu/pcie_sent_mib_per_second", Unit.MIB_PER_SECOND, mean, "gpu_pcie_sent_bytes_per_second",
        "Sent over PCIe.")
    GPU_PCIE_RECEIVED = (
        "gpu/pcie_received_mib_per_second", Unit.MIB_PER_SECOND, mean, "gpu_pcie_received_bytes_per_second",
        "Received over PCIe.")
    GPU_NVLINK_SENT = (
        "gpu/nvlink_sent_mib_per_second", Unit.MIB_PER_SECOND, mean, "gpu_nvlink_sent_bytes_per_second",
        "Payload sent over all NVLinks.")
    GPU_NVLINK_RECEIVED = (
        "gpu/nvlink_received_mib_per_second", Unit.MIB_PER_SECOND, mean,
        "gpu_nvlink_received_bytes_per_second",
        "Payload received over all NVLinks.")
    GPU_SM_ACTIVE = (
        "gpu/sm_active_percent", Unit.PERCENT, mean, "gpu_sm_active_ratio",
        "Share of time that the SMs were active.")
    GPU_TENSOR_ACTIVE = (
        "gpu/tensor_active_percent", Unit.PERCENT, mean, "gpu_tensor_active_ratio",
        "Share of time that the tensor cores were active.")
    GPU_DRAM_ACTIVE = (
        "gpu/dram_active_percent", Unit.PERCENT, mean, "gpu_dram_active_ratio",
        "Share of the memory's bandwidth in use.")

    # Each trainer
    PROCESS_CPU = (
        "process/cpu_percent", Unit.PERCENT, mean, "rank_process_cpu_cores",
        "Cores that the trainer and its descendants keep busy.")
    PROCESS_MEMORY = (
        "process/rss_gib", Unit.GIB, peak, "rank_process_rss_bytes",
        "Memory of the trainer and its descendants, with shared pages counted once.")
    PROCESS_MAIN_MEMORY = (
        "process/main_rss_gib", Unit.GIB, peak, "rank_process_main_rss_bytes",
        "The trainer's own resident memory.")
    PROCESS_MAIN_CPU = (
        "process/main_cpu_percent", Unit.PERCENT, mean, "rank_process_main_cpu_cores",
        "Cores that the trainer itself keeps busy, where its descendants cannot be seen.")
    PROCESS_CHILDREN = (
        "process/children_count", Unit.COUNT, last, "rank_process_children",
        "The trainer's descendants.")
    PROCESS_DISK_READ = (
        "process/disk_read_mib_per_second", Unit.MIB_PER_SECOND, mean,
        "rank_process_disk_read_bytes_per_second",
        "What the trainer and its descendants read from storage.")
    PROCESS_DISK_WRITE = (
        "process/disk_write_mib_per_second", Unit.MIB_PER_SECOND, mean,
        "rank_process_disk_write_bytes_per_second",
        "What the trainer and its descendants write to storage.")
    PROCESS_READ = (
        "process/read_mib_per_second", Unit.MIB_PER_SECOND, mean, "rank_process_read_bytes_per_second",
        "All reads by the trainer and its descendants, the page cache and pipes included.")
    PROCESS_WRITE = (
        "process/write_mib_per_second", Unit.MIB_PER_SECOND, mean, "rank_process_write_bytes_per_second",
        "All writes by the trainer and its descendants, the page cache and pipes included.")
    CGROUP_MEMORY_USED = (
        "cgroup/memory_used_gib", Unit.GIB, peak, "rank_cgroup_memory_used_bytes",
        "Memory of the trainer's cgroup, without the page cache.")
    CGROUP_MEMORY_LIMIT = (
        "cgroup/memory_limit_gib", Unit.GIB, peak, "rank_cgroup_memory_limit_bytes",
        "The memory limit of the trainer's cgroup.")
    CGROUP_MEMORY_SHARE = (
        "cgroup/memory_percent", Unit.PERCENT, peak, "rank_cgroup_memory_ratio",
        "Share of the cgroup's memory limit in use.")
    CGROUP_OOM_KILLS = (
        "cgroup/oom_kills_count", Unit.COUNT, last, "rank_cgroup_oom_kills_total",
        "Processes that the OOM killer has ended in the trainer's cgroup.")
    CGROUP_CPU_LIMIT = (
        "cgroup/cpu_limit_count", Unit.COUNT, last, "rank_cgroup_cpu_limit_cores",
        "The CPU quota of the trainer's cgroup.")
    CGROUP_CPU = (
        "cgroup/cpu_percent", Unit.PERCENT, mean, "rank_cgroup_cpu_cores",
        "Cores that the trainer's cgroup keeps busy.")
    CGROUP_CPU_THROTTLED = (
        "cgroup/cpu_throttled_percent", Unit.PERCENT, mean, "rank_cgroup_cpu_throttled_ratio",
        "Share of the quota's periods in which it ran out.")
    RUN_ENERGY = (
        "run/energy_joules", Unit.JOULES, last, "rank_gpu_energy_joules_total",
        "Energy used by the trainer's GPUs since this daemon began to watch it.")
    GPU_TORCH_ALLOCATED = (
        "gpu/torch_allocated_gib", Unit.GIB, peak, "rank_gpu_torch_allocated_bytes",
        "What the trainer's tensors take, as the mean over the GPUs that it uses.")
    GPU_TORCH_RESERVED = (
        "gpu/torch_reserved_gib", Unit.GIB, peak, "rank_gpu_torch_reserved_bytes",
        "What torch's allocator holds, as the mean over the GPUs that the trainer uses.")
    # fmt: on


@functools.lru_cache(maxsize=1024)
def reading_of(tag: str) -> Reading | None:
    """The reading that a tag holds, whichever GPU it names."""
    general = re.sub(r"/gpu\d+/", "/gpu/", tag)
    return next((reading for reading in Reading if reading.tag == general), None)


def by_tag(values: Mapping[Reading, float | None]) -> dict[str, float]:
    """The known values under their tags. None stands for a reading that is absent."""
    return {reading.tag: float(value) for reading, value in values.items() if value is not None}
