"""Builds and steers a stand-in for libnvidia-ml.so.1, so that the real binding runs with no GPU.

    env = fake_nvml.install(tmp_path, gpus=4, faults=[fake_nvml.refuse("power", gpu=1)])
    fake_nvml.set_faults(tmp_path, fake_nvml.hang("*"))   # also under a live daemon
    assert fake_nvml.struck(tmp_path)

A fault names one of `CALLS`, or `*` for every reading. Without `gpu` it strikes all GPUs.
"""

import os
import subprocess
from pathlib import Path

CALLS = {
    *("init", "handle", "utilization", "memory", "power", "power_limit", "energy", "temperature"),
    *("throttle", "ecc", "remap", "xid", "pcie", "pcie_throughput", "nvlink", "activity", "processes"),
    "clock",
}
NOT_SUPPORTED, NO_PERMISSION, DRIVER_NOT_LOADED, GPU_IS_LOST, VERSION_MISMATCH = 3, 4, 9, 15, 18


def install(directory, gpus=4, faults=(), *, mixed=False, mig=False, old_driver=False):
    """Compile the library into `directory`, and return the variables that make a daemon load it.

    `mixed` makes odd GPUs another model, `mig` splits GPU 0 in two, and `old_driver` lacks the newer calls.
    """
    assert 0 <= gpus <= 16
    directory = Path(directory).absolute()
    directory.mkdir(parents=True, exist_ok=True)
    source = Path(__file__).with_suffix(".c")
    flags = ["-shared", "-fPIC", "-w", *(["-DOLD_DRIVER"] if old_driver else [])]
    subprocess.run(["cc", *flags, "-o", directory / "libnvidia-ml.so.1", source], check=True)
    set_faults(directory, *faults)
    return {
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, [str(directory), os.getenv("LD_LIBRARY_PATH")])),
        "FAKE_NVML_DIR": str(directory),
        "FAKE_NVML_GPUS": str(gpus),
        "FAKE_NVML_MIXED": str(int(mixed)),
        "FAKE_NVML_MIG": str(int(mig)),
        "FAKE_NVML_OLD": str(int(old_driver)),
    }


def uuid(gpu, instance=0):
    """A GPU's UUID, or that of its MIG instance 1 or 2, which uses `instance / 4` of 10 GiB."""
    return f"{'MIG' if instance else 'GPU'}-{gpu:x}{instance:x}00cafe-0000-4000-8000-000000000000"


def readings(gpu):
    """The constant readings of the GPU with this NVML index. Its energy grows at `power_watts`."""
    return {
        "utilization_percent": 10 * (gpu + 1),
        "busy_processes_count": 1,
        "dram_busy_percent": 5 + gpu,
        "memory_used_gib": gpu + 1,
        "memory_total_gib": 80,
        "memory_reserved_gib": 0.5,
        "memory_percent": 100 * (gpu + 1) / 80,
        "power_watts": 100 * (gpu + 1),
        "power_limit_watts": 700,
        "temperature_celsius": 50 + gpu,
        "sm_clock_mhz": 1980 - 100 * gpu,
        "throttled_power_percent": 100 * (gpu % 4 == 1),
        "throttled_thermal_percent": 100 * (gpu % 4 == 2),
        "throttled_hardware_percent": 100 * (gpu % 4 == 3),
        "ecc_corrected_count": 20 + gpu,
        "ecc_uncorrected_count": gpu,
        "remapped_correctable_count": 3 + gpu,
        "remapped_uncorrectable_count": 2,
        "remap_pending_flag": 1,
        "remap_failed_flag": 0,
        "xid_count": gpu,
        "application_xid_count": 0,
        **({"last_xid_code": 79} if gpu else {}),
        "sm_active_percent": 10 + gpu,
        "tensor_active_percent": 25 + gpu,
        "dram_active_percent": 50 + gpu,
    }


def refuse(call, gpu=None, code=NOT_SUPPORTED):
    return _fault(call, gpu, "error", code)


def lost(gpu=None):
    return _fault("*", gpu, "error", GPU_IS_LOST)


def slow(call, seconds=5, gpu=None):
    return _fault(call, gpu, "slow", round(seconds * 1000))


def hang(call, gpu=None):
    """Blocks until the fault is taken away."""
    return _fault(call, gpu, "hang", 0)


def crash(call, gpu=None):
    return _fault(call, gpu, "crash", 0)


def set_faults(directory, *faults):
    """Replace the faults in force."""
    staged = Path(directory) / "faults.new"
    staged.write_text("".join(faults))
    staged.replace(staged.with_name("faults"))


def struck(directory):
    """The call and the pid of each fault that has struck, in order."""
    path = Path(directory) / "struck"
    lines = path.read_text().splitlines() if path.exists() else []
    return [(call, int(pid)) for call, pid in map(str.split, lines)]


def _fault(call, gpu, action, number):
    assert call == "*" or call in CALLS, f"{call!r} is not one of {sorted(CALLS)}"
    return f"{call} {-1 if gpu is None else gpu} {action} {number}\n"
