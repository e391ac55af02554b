"""The NVML calls behind each reading. A probe is what succeeds, is refused or hangs as one."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import pynvml

from caboose_sidecar.hardware.rates import Rates
from caboose_sidecar.hardware.report import Gpu
from caboose_sidecar.readings import APPLICATION_XIDS, GIB, KIB, MIB, Reading

# One entry for each of the probe's readings: a value, the error that refused it, or None for "not yet".
Values = Sequence[float | Exception | None]

# An older binding lacks the attribute, and an older driver the function or that version of it.
_TOO_OLD = (AttributeError, pynvml.NVMLError_FunctionNotFound, pynvml.NVMLError_ArgumentVersionMismatch)
_THROTTLE_MASKS = {
    Reading.GPU_THROTTLED_POWER: 0x4,
    Reading.GPU_THROTTLED_THERMAL: 0x20 | 0x40,
    Reading.GPU_THROTTLED_HARDWARE: 0x8 | 0x80,
}
_PCIE_FIELDS = (197, 198)  # bytes sent and received
_ALL_LINKS = 0xFFFFFFFF
_NVLINK_FIELDS = ((138, _ALL_LINKS), (139, _ALL_LINKS))  # KiB sent and received
_FIELD_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")  # by value type
_ACTIVITY_METRICS = {Reading.GPU_SM_ACTIVE: 2, Reading.GPU_TENSOR_ACTIVE: 5, Reading.GPU_DRAM_ACTIVE: 10}
_ACTIVITY_GAP_SECONDS = 0.11
_XIDS_A_SAMPLE = 1000
_RECENT_SECONDS = 2.0
_BUSY_PERCENT = 10


class NvmlProbe(NamedTuple):
    readings: tuple[Reading, ...]
    read: Callable[[], Values]


def gpu_probes(handle: Any, device: Gpu) -> list[NvmlProbe]:
    def probe(read: Callable[[Any], Values], *readings: Reading) -> NvmlProbe:
        return NvmlProbe(readings, partial(read, handle))

    return [
        probe(_utilization, Reading.GPU_UTILIZATION, Reading.GPU_DRAM_BUSY),
        probe(_busy_processes, Reading.GPU_BUSY_PROCESSES),
        memory_probe(handle),
        probe(lambda gpu: [pynvml.nvmlDeviceGetPowerUsage(gpu) / 1000], Reading.GPU_POWER),
        probe(lambda gpu: [pynvml.nvmlDeviceGetEnforcedPowerLimit(gpu) / 1000], Reading.GPU_POWER_LIMIT),
        probe(lambda gpu: [pynvml.nvmlDeviceGetTotalEnergyConsumption(gpu) / 1000], Reading.GPU_ENERGY),
        probe(lambda gpu: [pynvml.nvmlDeviceGetClockInfo(gpu, pynvml.NVML_CLOCK_SM)], Reading.GPU_SM_CLOCK),
        probe(_temperature, Reading.GPU_TEMPERATURE),
        probe(_throttling, *_THROTTLE_MASKS),
        probe(_ecc_errors, Reading.GPU_ECC_CORRECTED, Reading.GPU_ECC_UNCORRECTED),
        probe(
            pynvml.nvmlDeviceGetRemappedRows,
            Reading.GPU_REMAPPED_CORRECTABLE,
            Reading.GPU_REMAPPED_UNCORRECTABLE,
            Reading.GPU_REMAP_PENDING,
            Reading.GPU_REMAP_FAILED,
        ),
        probe(_Xids(device).read, Reading.GPU_XIDS, Reading.GPU_APPLICATION_XIDS, Reading.GPU_LAST_XID),
        probe(partial(_pcie, Rates()), Reading.GPU_PCIE_SENT, Reading.GPU_PCIE_RECEIVED),
        probe(partial(_nvlink, Rates()), Reading.GPU_NVLINK_SENT, Reading.GPU_NVLINK_RECEIVED),
        probe(_Activity().read, *_ACTIVITY_METRICS),
    ]


def memory_probe(handle: Any) -> NvmlProbe:
    readings = (
        Reading.GPU_MEMORY_USED,
        Reading.GPU_MEMORY_TOTAL,
        Reading.GPU_MEMORY_SHARE,
        Reading.GPU_MEMORY_RESERVED,
    )
    return NvmlProbe(readings, partial(_memory, handle))


def _utilization(handle: Any) -> Values:
    rates = pynvml.nvmlDeviceGetUtilizationRates(handle)
    return rates.gpu, rates.memory


def _busy_processes(handle: Any) -> Values:
    """One that only holds memory, such as an idle notebook, slows nobody."""
    try:
        samples = pynvml.nvmlDeviceGetProcessUtilization(handle, int((time.time() - _RECENT_SECONDS) * 1e6))
    except pynvml.NVMLError_NotFound:  # nothing has run since then
        return [0]
    except pynvml.NVMLError as error:
        # The binding asks for the size first. It raises if that succeeds, or if the size then grows.
        if error.value not in (pynvml.NVML_SUCCESS, pynvml.NVML_ERROR_INSUFFICIENT_SIZE):
            raise
        return [None]
    return [len({each.pid for each in samples if each.pid and each.smUtil >= _BUSY_PERCENT})]


def _memory(handle: Any) -> Values:
    try:
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle, version=pynvml.nvmlMemory_v2)
        reserved = memory.reserved / GIB
    except _TOO_OLD as error:
        memory, reserved = pynvml.nvmlDeviceGetMemoryInfo(handle), error
    if not memory.total:  # a GPU that has only the host's memory
        raise pynvml.NVMLError_NotSupported()
    return memory.used / GIB, memory.total / GIB, 100 * memory.used / memory.total, reserved


def _temperature(handle: Any) -> Values:
    try:
        return [pynvml.nvmlDeviceGetTemperatureV(handle, pynvml.NVML_TEMPERATURE_GPU)]
    except _TOO_OLD:
        return [pynvml.nvmlDeviceGetTemperature(handle, pynvml.NVML_TEMPERATURE_GPU)]


def _throttling(handle: Any) -> Values:
    try:
        reasons = pynvml.nvmlDeviceGetCurrentClocksEventReasons(handle)
    except _TOO_OLD:
        reasons = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle)
    # 0 or 100, so that a window's mean is the share of its samples.
    return [100 * bool(reasons & mask) for mask in _THROTTLE_MASKS.values()]


def _ecc_errors(handle: Any) -> Values:
    kinds = pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED, pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED
    return [pynvml.nvmlDeviceGetTotalEccErrors(handle, kind, pynvml.NVML_VOLATILE_ECC) for kind in kinds]


def _pcie(rates: Rates, handle: Any) -> Values:
    try:
        fields = pynvml.nvmlDeviceGetFieldValues(handle, _PCIE_FIELDS)
    except (*_TOO_OLD, pynvml.NVMLError_NotSupported):
        fields = []
    # A 32-bit count of bytes wraps unseen several times a second on a busy link.
    narrow = pynvml.NVML_VALUE_TYPE_UNSIGNED_INT
    if fields and all(not field.nvmlReturn and field.valueType != narrow for field in fields):
        return _field_rates(rates, fields, unit=1)
    # The second choice, as each call measures for 20 ms.
    directions = pynvml.NVML_PCIE_UTIL_TX_BYTES, pynvml.NVML_PCIE_UTIL_RX_BYTES
    return [pynvml.nvmlDeviceGetPcieThroughput(handle, direction) * KIB / MIB for direction in directions]


def _nvlink(rates: Rates, handle: Any) -> Values:
    return _field_rates(rates, pynvml.nvmlDeviceGetFieldValues(handle, _NVLINK_FIELDS), unit=KIB)


def _field_rates(rates: Rates, fields: Any, unit: int) -> Values:
    counters = {
        str(field.fieldId): getattr(field.value, _FIELD_MEMBERS[field.valueType]) * unit / MIB
        for field in fields
        if not field.nvmlReturn
    }
    found = rates.update(counters, time.monotonic())
    return [
        pynvml.NVMLError(field.nvmlReturn) if field.nvmlReturn else found.get(str(field.fieldId))
        for field in fields
    ]


class _Xids:
    """The driver's error events, from the first reading on."""

    def __init__(self, device: Gpu) -> None:
        self._device = device
        self._events: Any = None
        self._registered = False
        self._counts: Counter[int] = Counter()
        self._last: int | None = None

    def read(self, handle: Any) -> Values:
        if self._events is None:
            self._events = pynvml.nvmlEventSetCreate()
        if not self._registered:
            pynvml.nvmlDeviceRegisterEvents(handle, pynvml.nvmlEventTypeXidCriticalError, self._events)
            self._registered = True
        for _ in range(_XIDS_A_SAMPLE):
            try:
                self._last = pynvml.nvmlEventSetWait(self._events, 0).eventData
            except pynvml.NVMLError_Timeout:
                break
            self._counts[self._last] += 1
        self._device.xids.update({str(code): count for code, count in self._counts.items()})
        return self._counts.total(), sum(self._counts[code] for code in APPLICATION_XIDS), self._last


class _Activity:
    """How busy the SMs, tensor cores and DRAM were between two snapshots. Hopper and later."""

    def __init__(self) -> None:
        self._snapshots: list[Any] = []  # the earlier one, and room for the next
        self._taken_at: float | None = None

    def read(self, handle: Any) -> Values:
        if not self._snapshots:
            if not pynvml.nvmlGpmQueryDeviceSupport(handle).isSupportedDevice:
                raise pynvml.NVMLError_NotSupported()
            self._snapshots = [pynvml.nvmlGpmSampleAlloc(), pynvml.nvmlGpmSampleAlloc()]
        not_yet = [None] * len(_ACTIVITY_METRICS)
        earlier_at = self._taken_at
        if earlier_at is not None and time.monotonic() - earlier_at < _ACTIVITY_GAP_SECONDS:
            return not_yet
        earlier, later = self._snapshots
        pynvml.nvmlGpmSampleGet(handle, later)
        self._snapshots, self._taken_at = [later, earlier], time.monotonic()
        if earlier_at is None:
            return not_yet

        request = pynvml.c_nvmlGpmMetricsGet_t(
            version=pynvml.NVML_GPM_METRICS_GET_VERSION,
            numMetrics=len(_ACTIVITY_METRICS),
            sample1=earlier,
            sample2=later,
        )
        metrics = request.metrics[: len(_ACTIVITY_METRICS)]
        for metric, metric_id in zip(metrics, _ACTIVITY_METRICS.values(), strict=True):
            metric.metricId = metric_id
        pynvml.nvmlGpmMetricsGet(request)
        return [pynvml.NVMLError(each.nvmlReturn) if each.nvmlReturn else each.value for each in metrics]
