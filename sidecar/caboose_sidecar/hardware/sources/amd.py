"""AMD's GPUs, from the files of the amdgpu driver. Reading them takes no library and no privilege."""

from __future__ import annotations

from pathlib import Path

from caboose_sidecar.hardware.report import Gpu
from caboose_sidecar.hardware.source import Trainer
from caboose_sidecar.hardware.sources.gpu_make import GpuMake, GpuPlacement, GpuSample, UnknownOrder
from caboose_sidecar.hardware.sources.kernel_files import number_in, text_of
from caboose_sidecar.readings import GIB, Reading

_VENDOR = "0x1002"


class Amd(GpuMake):
    def __init__(self, root: Path = Path("/")) -> None:
        self._root = root
        self._gpus: list[GpuPlacement] = []
        self._in_rocm_order: list[GpuPlacement | None] = []

    def read(self) -> GpuSample:
        cards = self._root.glob("sys/class/drm/card*/device")
        devices = sorted({card.resolve() for card in cards if text_of(card / "vendor") == _VENDOR})
        if not devices:
            return GpuSample("No AMD GPU.", "absent")
        sample = GpuSample(f"Reading {len(devices)} AMD GPU{'' if len(devices) == 1 else 's'}.")
        places = {}
        for index, device in enumerate(devices):
            # Some models have no id of their own, and go by their PCI address.
            uuid = f"GPU-{unique_id}" if (unique_id := text_of(device / "unique_id")) else device.name
            places[device] = GpuPlacement(uuid)
            sample.gpus.append(Gpu(index, uuid, text_of(device / "product_name") or "AMD GPU"))
            for reading, value in _readings(device).items():
                if value is None:
                    sample.unavailable[reading.on_gpu(index)] = "The driver does not give it."
                else:
                    sample.values.setdefault(uuid, {})[reading] = value
        self._gpus = list(places.values())
        self._in_rocm_order = [places.get(device) for device in self._rocm_devices()]
        return sample

    def place(self, trainer: Trainer) -> list[GpuPlacement | None]:
        view = trainer.gpus
        # HIP's UUID is the 16 digits of the driver's id, as ASCII.
        by_uuid = {each.gpu.removeprefix("GPU-").encode().hex(): each for each in self._gpus}
        found = [by_uuid.get(uuid.replace("-", "")) for uuid in view.uuids or ()]
        if any(found):
            return found
        if not (trainer.same_gpus and self._in_rocm_order):
            raise UnknownOrder(
                "The trainer may have other GPUs than the daemon. They are matched once torch has used one."
            )
        hip = view.visible if view.hip is None else view.hip
        return _chosen(hip, _chosen(view.rocr, self._in_rocm_order))

    def _rocm_devices(self) -> list[Path]:
        """ROCm numbers the compute nodes whose device file it has. That need not be the bus order."""
        nodes = self._root.glob("sys/class/kfd/kfd/topology/nodes/*/properties")
        in_order = sorted(nodes, key=lambda node: int(node.parent.name))
        minors = (number_in(node, after="drm_render_minor ") for node in in_order)
        names = (f"renderD{minor:.0f}" for minor in minors if minor)  # a CPU's is 0
        given = (name for name in names if (self._root / "dev/dri" / name).exists())
        return [(self._root / "sys/class/drm" / name / "device").resolve() for name in given]


def _chosen(variable: str | None, among: list[GpuPlacement | None]) -> list[GpuPlacement | None]:
    """What a list of indices and UUIDs selects, up to its first entry that names no GPU."""
    if variable is None:
        return among
    indices = {str(index): index for index in range(len(among))}
    indices |= {place.gpu.lower(): index for index, place in enumerate(among) if place}
    chosen = []
    for entry in variable.lower().split(","):
        if (index := indices.get(entry.strip())) is None:
            break
        chosen.append(index)
    return [among[index] for index in dict.fromkeys(chosen)]


def _readings(device: Path) -> dict[Reading, float | None]:
    sensors = next(device.glob("hwmon/hwmon*"), device)
    labels = {text_of(label): label.name.removesuffix("_label") for label in sensors.glob("temp*_label")}
    die = labels.get("edge") or labels.get("junction", "temp1")
    power = "power1_average" if (sensors / "power1_average").exists() else "power1_input"
    used, total = (number_in(device / f"mem_info_vram_{name}", unit=GIB) for name in ("used", "total"))
    return {
        Reading.GPU_UTILIZATION: number_in(device / "gpu_busy_percent"),
        Reading.GPU_DRAM_BUSY: number_in(device / "mem_busy_percent"),
        Reading.GPU_MEMORY_USED: used,
        Reading.GPU_MEMORY_TOTAL: total,
        Reading.GPU_MEMORY_SHARE: 100 * used / total if total and used is not None else None,
        Reading.GPU_POWER: number_in(sensors / power, unit=1e6),
        Reading.GPU_POWER_LIMIT: number_in(sensors / "power1_cap", unit=1e6),
        Reading.GPU_TEMPERATURE: number_in(sensors / f"{die}_input", unit=1e3),
        Reading.GPU_SM_CLOCK: number_in(sensors / "freq1_input", unit=1e6),
        Reading.GPU_ECC_CORRECTED: number_in(device / "ras/umc_err_count", after="ce: "),
        Reading.GPU_ECC_UNCORRECTED: number_in(device / "ras/umc_err_count", after="ue: "),
    }
