"""NVIDIA's GPUs, as NVML tells of them."""

from __future__ import annotations

from caboose_sidecar.hardware.report import Gpu, State
from caboose_sidecar.hardware.sampler import HUNG_SECONDS
from caboose_sidecar.hardware.source import Trainer
from caboose_sidecar.hardware.sources.cuda_order import trainer_gpus
from caboose_sidecar.hardware.sources.gpu_make import GpuMake, GpuPlacement, GpuSample
from caboose_sidecar.hardware.sources.nvml.messages import Answer, Device
from caboose_sidecar.hardware.sources.nvml.supervisor import NvmlUnavailable, Supervisor
from caboose_sidecar.readings import TAG_PREFIX, Reading


class Nvidia(GpuMake):
    def __init__(self) -> None:
        self._nvml = Supervisor()
        self._devices: list[Device] = []

    def read(self) -> GpuSample:
        try:
            answer = self._nvml.ask()
        except NvmlUnavailable as error:
            return GpuSample(error.detail, error.state)
        self._devices = answer["devices"]
        sample = GpuSample(*_health(answer))
        for uuid, values in answer["values"].items():
            sample.values[uuid] = {Reading[name]: value for name, value in values.items()}
        for device in self._devices:
            sample.gpus.append(Gpu(device["index"], device["uuid"], device["name"], device["xids"]))
            if device["error"]:
                sample.unavailable[f"{TAG_PREFIX}gpu{device['index']}"] = device["error"]
            for name, reason in answer["unavailable"].get(device["uuid"], {}).items():
                sample.unavailable[Reading[name].on_gpu(device["index"])] = reason
        return sample

    def place(self, trainer: Trainer) -> list[GpuPlacement | None]:
        return trainer_gpus(trainer.gpus, self._devices, trainer.same_gpus)

    def close(self) -> None:
        self._nvml.close()


def _health(answer: Answer) -> tuple[str, State]:
    if answer["late"]:
        call, seconds = max(answer["late"].items(), key=lambda item: item[1])
        state: State = "hung" if seconds >= HUNG_SECONDS else "slow"
        return f"NVML has taken {seconds:.0f} s over {call}. Other readings go on where they can.", state
    if answer["faults"]:
        return f"{'; '.join(answer['faults'])}.", "degraded"
    count = len(answer["devices"])
    return f"Reading {count} NVIDIA GPU{'' if count == 1 else 's'}.", "ok"
