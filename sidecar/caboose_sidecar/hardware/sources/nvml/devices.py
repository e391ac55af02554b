"""Starts NVML and lists its GPUs, each with the probes that read it."""

from __future__ import annotations

import contextlib
from typing import Any

import pynvml

from caboose_sidecar.hardware.report import Gpu
from caboose_sidecar.hardware.sources.gpu_make import GpuPlacement
from caboose_sidecar.hardware.sources.nvml.messages import Answer
from caboose_sidecar.hardware.sources.nvml.probes import NvmlProbe, gpu_probes, memory_probe
from caboose_sidecar.readings import TAG_PREFIX


def discover() -> tuple[Answer, dict[str, list[NvmlProbe]]]:
    """The GPUs or why there are none, and the probes by the UUID of a GPU or MIG instance."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError_LibraryNotFound:
        return Answer("No NVIDIA GPU: this host has no NVML library.", "absent", is_final=True), {}
    except pynvml.NVMLError_DriverNotLoaded:
        return Answer("No NVIDIA GPU: the driver is not loaded.", "absent"), {}

    found = Answer("")
    probes = {}
    for index in range(pynvml.nvmlDeviceGetCount()):
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            gpu = Gpu(index, pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle))
        except pynvml.NVMLError_NoPermission:
            continue  # another job's GPU, which CUDA does not count either
        except pynvml.NVMLError as error:
            found.gpus.append(Gpu(index, "", ""))
            found.unavailable[f"{TAG_PREFIX}gpu{index}"] = str(error)
            continue
        found.gpus.append(gpu)
        probes[gpu.uuid] = gpu_probes(handle, gpu)
        for instance, part in _mig_instances(handle).items():
            found.instances.append(GpuPlacement(gpu.uuid, instance))
            probes[instance] = [memory_probe(part)]
    if not found.gpus:
        return Answer("No NVIDIA GPU: the driver shows none to this process.", "absent"), {}
    return found, probes


def _mig_instances(handle: Any) -> dict[str, Any]:
    instances = {}
    with contextlib.suppress(pynvml.NVMLError):  # most GPUs have no MIG
        for slot in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
            with contextlib.suppress(pynvml.NVMLError):  # an empty slot
                part = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, slot)
                instances[pynvml.nvmlDeviceGetUUID(part)] = part
    return instances
