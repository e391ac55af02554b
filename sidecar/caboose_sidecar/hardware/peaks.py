"""The dense 16-bit peaks of GPUs, in TFLOPS. Data sheets lead with the sparse ones, which are double."""

from __future__ import annotations

import re

# Each must fit all of NVML's name for the model, after `NVIDIA `.
_PEAKS = {
    r"A100[- ].*": 312.0,
    r"H100 80GB HBM3|H200": 989.0,
    r"H100 PCIe": 756.0,
    r"H[12]00 NVL": 835.0,
    r"H20": 148.0,
    r"B200": 2250.0,
    r"GB200": 2500.0,
    r"L40S": 362.0,
}


def peak_tflops(model: str) -> float | None:
    name = model.removeprefix("NVIDIA ")
    return next((peak for pattern, peak in _PEAKS.items() if re.fullmatch(pattern, name)), None)
