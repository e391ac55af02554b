"""Which of NVML's devices a trainer means by CUDA index 0, 1, 2 and so on."""

from __future__ import annotations

import re
from collections.abc import Sequence

from caboose._shared.protocol import GpuView
from caboose_sidecar.hardware.report import Gpu
from caboose_sidecar.hardware.sources.gpu_make import GpuPlacement, UnknownOrder

_LEADING_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")


def trainer_gpus(
    view: GpuView, devices: Sequence[Gpu], instances: Sequence[GpuPlacement] = (), same_gpus: bool = True
) -> list[GpuPlacement | None]:
    """By CUDA index. None stands for a GPU that the trainer has and the daemon cannot see."""
    places = [*(GpuPlacement(device.uuid) for device in devices), *instances]
    if view.uuids is not None:
        return [_by_uuid(uuid, places) for uuid in view.uuids]
    if view.visible is None:
        devices = devices if same_gpus else _given_to_container(view, devices)
        return list(_in_cuda_order(devices, instances, view.order))

    entries = [entry.strip() for entry in view.visible.split(",")]
    # The first entry decides whether the list holds UUIDs or indices.
    by_uuid = entries[0].startswith(("GPU-", "MIG-"))
    if not (same_gpus or by_uuid) and entries[0][:1] not in ("", "-"):
        devices = _given_to_container(view, devices)
    chosen: list[GpuPlacement | None] = []
    for entry in entries:
        if not by_uuid:
            index = int(number[0]) if (number := _LEADING_INTEGER.match(entry)) else -1
            found = (
                _in_cuda_order(devices, instances, view.order)[index] if 0 <= index < len(devices) else None
            )
        elif not entry.startswith(entries[0][:4]):
            break
        elif (found := _by_uuid(entry, places)) is None and not chosen:
            raise UnknownOrder(f"CUDA_VISIBLE_DEVICES begins with {entry}, which names no one GPU here.")
        if found is None:
            break
        if found in chosen:
            return []  # CUDA refuses to start when a device is named twice
        chosen.append(found)
    return chosen


def _given_to_container(view: GpuView, devices: Sequence[Gpu]) -> Sequence[Gpu]:
    """Another container numbers only the GPUs that it has. Kubernetes names them by their UUIDs."""
    uuids = {entry.strip() for entry in (view.container or "").split(",")}
    given = [device for device in devices if device.uuid and device.uuid in uuids]
    if devices and len(given) < len(uuids):
        raise UnknownOrder(
            "The trainer is in another container, which may number the GPUs differently. "
            "They are matched once torch has started CUDA, or if CUDA_VISIBLE_DEVICES names them by UUID."
        )
    return given


def _in_cuda_order(
    devices: Sequence[Gpu], instances: Sequence[GpuPlacement], order: str | None
) -> list[GpuPlacement]:
    uuids = [device.uuid for device in devices]
    if not all(uuids):
        raise UnknownOrder("A GPU cannot be identified, so it is not known how CUDA numbers the others.")
    if len(devices) > 1 and any(each.gpu in uuids for each in instances):
        raise UnknownOrder("MIG is on, so CUDA's numbering is not known. Name the device by its UUID.")
    # CUDA puts the fastest first by a rule of its own. Equal models stay in bus order, as in NVML.
    if order != "PCI_BUS_ID" and len({device.name for device in devices}) > 1:
        raise UnknownOrder(
            "The GPUs are of different models, so CUDA's numbering is not known. "
            "Set CUDA_DEVICE_ORDER=PCI_BUS_ID for the trainer."
        )
    return [GpuPlacement(uuid) for uuid in uuids]


def _by_uuid(name: str, places: Sequence[GpuPlacement]) -> GpuPlacement | None:
    """The one device whose UUID begins so. The old form `MIG-GPU-<uuid>/1/0` gives the whole GPU."""
    prefix = _bare(name.partition("/")[0])
    matches = [place for place in places if prefix and _bare(place.instance or place.gpu).startswith(prefix)]
    return matches[0] if len(matches) == 1 else None


def _bare(uuid: str) -> str:
    return uuid.removeprefix("MIG-").removeprefix("GPU-").lower()
