import threading

from caboose_sidecar.hardware.report import Gpu
from caboose_sidecar.hardware.sources.nvml import sweep
from caboose_sidecar.hardware.sources.nvml.messages import Answer
from caboose_sidecar.hardware.sources.nvml.probes import NvmlProbe
from caboose_sidecar.readings import Reading
from support.lab import eventually


def test_a_late_value_is_thrown_away_and_the_reading_returns_after_a_rest(monkeypatch):
    monkeypatch.setattr(sweep, "CALL_SECONDS", 0.3)
    monkeypatch.setattr(sweep, "LONGEST_REST_SECONDS", 0.1)
    release = threading.Event()

    def power():
        if release.is_set():
            return [200]
        release.wait()
        return [100]

    found = Answer("", gpus=[Gpu(0, "GPU-a", "A")])
    sweeper = sweep.Sweeper(found, {"GPU-a": [NvmlProbe((Reading.GPU_POWER,), power)]})
    try:
        assert "has not answered" in sweeper.sweep().unavailable["hardware/gpu0/power_watts"]
    finally:
        release.set()
    assert eventually(lambda: sweeper.sweep().values) == {"GPU-a": {Reading.GPU_POWER: 200}}
