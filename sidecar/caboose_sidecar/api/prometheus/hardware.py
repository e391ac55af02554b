"""Hardware tags as metrics in base units."""

from __future__ import annotations

from collections.abc import Mapping

from caboose_sidecar.api.prometheus.families import Family, MetricSamples
from caboose_sidecar.hardware.report import HardwareReport
from caboose_sidecar.readings import Reading


def _families(reported_for: str) -> dict[Reading, Family]:
    readings = (each for each in Reading if each.metric.startswith(f"{reported_for}_"))
    return {each: Family(f"caboose_{each.metric}", each.meaning) for each in readings}


_HOST = _families("host")
_GPU = _families("gpu")
# Of the readings that it shares with other ranks, a rank repeats only these two.
_RANK = _families("rank") | {
    each: Family(f"caboose_rank_{each.metric}", f"{each.meaning} The mean over the trainer's GPUs.")
    for each in (Reading.GPU_UTILIZATION, Reading.GPU_MEMORY_SHARE)
}

_GPU_INFO = Family("caboose_gpu_info", "Always 1. Stays while a GPU gives no readings.")
_LINK_UP = Family("caboose_rdma_link_up", "1 while an InfiniBand or RoCE port is active.")
_SOURCE_STATE = Family("caboose_source_state", "1 for the state that a source of hardware readings is in.")
_SOURCE_SECONDS = Family("caboose_source_sample_duration_seconds", "How long its last sample took.")
_SOURCE_UNAVAILABLE = Family("caboose_source_unavailable_readings", "Readings that it cannot give.")


def _in_base_unit(reading: Reading, value: float | None) -> float | None:
    return None if value is None else value * reading.unit.base_factor


def add_host(samples: MetricSamples, report: HardwareReport) -> None:
    values = {tag: latest.value for tag, latest in report.readings.items()}
    for reading, family in _HOST.items():
        samples.add(family, _in_base_unit(reading, values.get(reading.tag)))
    for gpu in report.gpus:
        samples.add(_GPU_INFO, 1, gpu=gpu.index, uuid=gpu.uuid, model=gpu.name)
        for reading, family in _GPU.items():
            value = _in_base_unit(reading, values.get(reading.on_gpu(gpu.index)))
            samples.add(family, value, gpu=gpu.index, uuid=gpu.uuid)
    for link in report.links:
        samples.add(_LINK_UP, int(link.is_up), link=link.name)
    for source, health in report.sources.items():
        samples.add(_SOURCE_STATE, 1, source=source, state=health.state)
        samples.add(_SOURCE_SECONDS, health.sample_seconds, source=source)
        samples.add(_SOURCE_UNAVAILABLE, len(health.unavailable), source=source)


def add_trainer(samples: MetricSamples, values: Mapping[str, float], **labels: object) -> None:
    for reading, family in _RANK.items():
        samples.add(family, _in_base_unit(reading, values.get(reading.tag)), **labels)
