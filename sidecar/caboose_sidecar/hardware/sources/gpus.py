"""GPU readings under their tags: by the make's index for the host, and by its own for each trainer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field

from caboose_sidecar.hardware.report import Gpu
from caboose_sidecar.hardware.source import Sample, Trainer, Watch
from caboose_sidecar.hardware.sources.gpu_make import GpuMake, GpuPlacement, GpuSample, UnknownOrder
from caboose_sidecar.readings import TAG_PREFIX, Reading, Unit

_MEMORY_READINGS = (
    Reading.GPU_MEMORY_USED,
    Reading.GPU_MEMORY_RESERVED,
    Reading.GPU_MEMORY_TOTAL,
    Reading.GPU_MEMORY_SHARE,
)


@dataclass
class _RunGpus:
    placements: list[GpuPlacement | None] = field(default_factory=list)
    # By GPU: the driver's energy counter when last read, and what it has gained while the run had it.
    counters: dict[str, float] = field(default_factory=dict)
    joules: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    def place(self, placements: list[GpuPlacement | None]) -> None:
        self.placements = placements
        held = {place.gpu for place in placements if place}
        self.counters = {gpu: counter for gpu, counter in self.counters.items() if gpu in held}

    def values(self, found: GpuSample) -> dict[str, float]:
        by_index = {}
        for index, place in enumerate(self.placements):
            if place is None:
                continue
            readings = by_index[index] = dict(found.values.get(place.gpu, {}))
            if place.instance:
                for reading in _MEMORY_READINGS:
                    readings.pop(reading, None)
                readings |= found.values.get(place.instance, {})
            if Reading.GPU_ENERGY in readings:
                readings[Reading.GPU_ENERGY] = self._count_energy(place.gpu, readings[Reading.GPU_ENERGY])
        values = gpu_values(by_index)
        # A total that lacks one GPU would be too low. The counter makes up the gap when it is back.
        if self.placements and sum(Reading.GPU_ENERGY in gpu for gpu in by_index.values()) == len(
            self.placements
        ):
            values[Reading.RUN_ENERGY.tag] = sum(self.joules.values())
        return values

    def _count_energy(self, gpu: str, counter: float) -> float:
        # The counter starts again when the driver is reloaded.
        self.joules[gpu] += max(0.0, counter - self.counters.get(gpu, counter))
        self.counters[gpu] = counter
        return self.joules[gpu]


class GpuSource:
    def __init__(self, make: GpuMake, preferred: Sequence[GpuSource] = ()) -> None:
        """Two makes would both have a `gpu0`, so this one is read only if the `preferred` have no GPU."""
        self.make = make
        self.gpus: list[Gpu] | None = None  # the last that were seen; replaced whole, for other threads
        self._preferred = preferred
        self._runs: dict[Watch, _RunGpus] = {}

    def models(self, watch: Watch, readings: Container[str]) -> dict[str, str]:
        """By UUID, where torch holds memory or else of its only GPU. Empty unless each is whole and seen."""
        seen = run.placements if (run := self._runs.get(watch)) else []
        used = [each for n, each in enumerate(seen) if Reading.GPU_TORCH_RESERVED.on_gpu(n) in readings]
        used = seen if len(seen) == 1 else used
        names = {each.uuid: each.name for each in self.gpus or ()}
        whole = {each.gpu: names.get(each.gpu, "") for each in used if each and not each.instance}
        return whole if len(whole) == len(used) else {}

    def sample(self, trainers: Mapping[Watch, Trainer]) -> Sample:
        self._runs = {watch: self._runs.get(watch) or _RunGpus() for watch in trainers}
        if any(each.gpus != [] for each in self._preferred):
            self.gpus = None
            return Sample("Not read while the host may have GPUs of another make.", "absent")
        found = self.make.read()
        self.gpus = found.gpus or self.gpus or []
        by_index = {gpu.index: found.values.get(gpu.uuid, {}) for gpu in found.gpus}
        sample = Sample(found.detail, found.state, gpu_values(by_index), unavailable=found.unavailable)
        if found.gpus:
            for watch, trainer in trainers.items():
                self._add_run(watch, trainer, found, sample)
        return sample

    def _add_run(self, watch: Watch, trainer: Trainer, found: GpuSample, sample: Sample) -> None:
        try:
            placements = self.make.place(trainer)
        except UnknownOrder as error:
            sample.unavailable[watch.label(f"{TAG_PREFIX}gpu")] = str(error)
            return
        for index, place in enumerate(placements):
            if place is None:
                sample.unavailable[watch.label(f"{TAG_PREFIX}gpu{index}")] = "The daemon cannot see this GPU."
        run = self._runs[watch]
        if placements != run.placements:
            run.place(placements)
            sample.remapped.add(watch)
        sample.runs[watch] = run.values(found)


def gpu_values(by_index: Mapping[int, Mapping[Reading, float]]) -> dict[str, float]:
    """Each GPU's readings, and under `gpu` the mean of each over the GPUs that have it."""
    values = {}
    of_all_gpus = defaultdict(list)
    for index, readings in by_index.items():
        for reading, value in readings.items():
            values[reading.on_gpu(index)] = value
            if reading.unit is not Unit.CODE:
                of_all_gpus[reading].append(value)
    return values | {reading.tag: sum(each) / len(each) for reading, each in of_all_gpus.items()}
