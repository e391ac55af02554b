"""Runs every probe once, going round any that is slow or hangs.

Each call has its own thread, which is left behind if it overruns. The late value is thrown away as stale.
"""

from __future__ import annotations

import threading
import time

import pynvml

from caboose_sidecar.hardware.sources.nvml.messages import Answer, Device
from caboose_sidecar.hardware.sources.nvml.probes import NvmlProbe, Values

CALL_SECONDS = 1.0
# A slow call is left alone for this many times as long as it took, or it would delay every sweep.
REST_FACTOR = 10
LONGEST_REST_SECONDS = 60.0
# With this many late calls the GPU itself is at fault, and each further call would cost a thread.
LATE_CALLS_A_GPU = 3

# These say what the GPU, the driver or the binding does not offer. Any other error is a fault.
_REFUSALS = (
    pynvml.NVMLError_NotSupported,
    pynvml.NVMLError_NoPermission,
    pynvml.NVMLError_FunctionNotFound,
    pynvml.NVMLError_ArgumentVersionMismatch,
    pynvml.NVMLError_InvalidArgument,
    AttributeError,
)


class _Call(threading.Thread):
    def __init__(self, uuid: str, probe: NvmlProbe) -> None:
        super().__init__(daemon=True)
        self.uuid = uuid
        self.probe = probe
        self.began = time.monotonic()
        self.ended: float | None = None
        self.values: Values = ()

    def run(self) -> None:
        try:
            self.values = self.probe.read()
        except Exception as error:
            # Without its traceback, which would tie this call into a reference cycle.
            self.values = [error.with_traceback(None)] * len(self.probe.readings)
        self.ended = time.monotonic()

    def seconds(self) -> float:
        return (self.ended or time.monotonic()) - self.began

    def rested(self) -> bool:
        rest = min(REST_FACTOR * self.seconds(), LONGEST_REST_SECONDS)
        return self.ended is not None and time.monotonic() > self.ended + rest


class Sweeper:
    def __init__(self, devices: list[Device], probes: dict[str, list[NvmlProbe]]) -> None:
        self._devices = devices
        self._probes = [(uuid, probe) for uuid, its_probes in probes.items() for probe in its_probes]
        self._labels = {device["uuid"]: f"gpu{device['index']}" for device in devices}
        self._late: list[_Call] = []

    def sweep(self) -> Answer:
        faults = [f"gpu{device['index']}: {device['error']}" for device in self._devices if device["error"]]
        answer = Answer(devices=self._devices, values={}, unavailable={}, late={}, faults=faults)
        self._late = [call for call in self._late if not call.rested()]
        answered: list[_Call] = []
        for uuid, probe in self._probes:
            late = [call.probe for call in self._late if call.uuid == uuid]
            if len(late) >= LATE_CALLS_A_GPU:
                _leave_out(uuid, probe, "Not tried, as this GPU is not answering in time", answer)
            elif probe not in late:
                (call := _Call(uuid, probe)).start()
                call.join(CALL_SECONDS)
                (self._late if call.ended is None else answered).append(call)
        working = {call.uuid for call in answered if not isinstance(call.values[0], Exception)}
        for call in answered:
            self._record(call, answer, call.uuid in working)
        for call in self._late:
            verb = "has not answered for" if call.ended is None else "took"
            _leave_out(call.uuid, call.probe, f"NVML {verb} {call.seconds():.1f} s", answer)
            name = call.probe.readings[0].short_tag.replace("gpu", self._label(call.uuid), 1)
            answer["late"][name] = call.seconds()
        return answer

    def _record(self, call: _Call, answer: Answer, gpu_works: bool) -> None:
        # Some drivers answer one optional call with "Unknown Error". A lost GPU answers every call so.
        refusals = (*_REFUSALS, pynvml.NVMLError_Unknown) if gpu_works else _REFUSALS
        for reading, value in zip(call.probe.readings, call.values, strict=True):
            if isinstance(value, Exception):
                answer["unavailable"].setdefault(call.uuid, {})[reading.name] = str(value)
                fault = f"{self._label(call.uuid)}: {value}"
                if not isinstance(value, refusals) and fault not in answer["faults"]:
                    answer["faults"].append(fault)
            elif value is not None:
                answer["values"].setdefault(call.uuid, {})[reading.name] = value

    def _label(self, uuid: str) -> str:
        return self._labels.get(uuid, uuid)


def _leave_out(uuid: str, probe: NvmlProbe, reason: str, answer: Answer) -> None:
    answer["unavailable"].setdefault(uuid, {}).update({each.name: reason for each in probe.readings})
