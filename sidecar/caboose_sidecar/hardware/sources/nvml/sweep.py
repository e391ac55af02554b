"""Runs every probe once, going round any that is slow or hangs.

Each call has its own thread, which is left behind if it overruns. The late value is thrown away as stale.
"""

from __future__ import annotations

import threading
import time
from dataclasses import replace

import pynvml

from caboose_sidecar.hardware.report import HUNG_SECONDS
from caboose_sidecar.hardware.sources.nvml.messages import ANSWER_SECONDS, Answer
from caboose_sidecar.hardware.sources.nvml.probes import NvmlProbe, Values
from caboose_sidecar.readings import TAG_PREFIX, Reading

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
    def __init__(self, found: Answer, probes: dict[str, list[NvmlProbe]]) -> None:
        self._found = found
        self._probes = [(uuid, probe) for uuid, its_probes in probes.items() for probe in its_probes]
        self._labels = {gpu.uuid: f"gpu{gpu.index}" for gpu in found.gpus}
        self._late: list[_Call] = []

    def sweep(self) -> Answer:
        answer = replace(self._found, values={}, unavailable=dict(self._found.unavailable))
        faults = [f"{tag.removeprefix(TAG_PREFIX)}: {error}" for tag, error in answer.unavailable.items()]
        self._late = [call for call in self._late if not call.rested()]
        answered: list[_Call] = []
        for uuid, probe in self._probes:
            late = [call.probe for call in self._late if call.uuid == uuid]
            if len(late) >= LATE_CALLS_A_GPU:
                _leave_out(answer, uuid, "Not tried, as this GPU is not answering in time", *probe.readings)
            elif probe not in late:
                (call := _Call(uuid, probe)).start()
                call.join(CALL_SECONDS)
                (self._late if call.ended is None else answered).append(call)
        working = {call.uuid for call in answered if not isinstance(call.values[0], Exception)}
        for call in answered:
            # Some drivers answer one optional call with "Unknown Error". A lost GPU answers every call so.
            refusals = (*_REFUSALS, pynvml.NVMLError_Unknown) if call.uuid in working else _REFUSALS
            for reading, value in zip(call.probe.readings, call.values, strict=True):
                if isinstance(value, Exception):
                    _leave_out(answer, call.uuid, str(value), reading)
                    if not isinstance(value, refusals):
                        faults.append(f"{self._labels.get(call.uuid, call.uuid)}: {value}")
                elif value is not None:
                    answer.values.setdefault(call.uuid, {})[reading] = value
        for call in self._late:
            verb = "has not answered for" if call.ended is None else "took"
            _leave_out(answer, call.uuid, f"NVML {verb} {call.seconds():.1f} s", *call.probe.readings)
        return self._with_health(answer, "; ".join(dict.fromkeys(faults)))

    def _with_health(self, answer: Answer, faults: str) -> Answer:
        call = max(self._late, key=_Call.seconds, default=None)
        # While any reading arrives this process is worth keeping. With none, a fresh start may help.
        if not answer.values and call and call.seconds() >= ANSWER_SECONDS:
            return Answer(f"NVML gave no reading for {ANSWER_SECONDS:g} s.", "hung")
        if not answer.values and faults:
            return Answer(f"{faults}.", "failed")
        if call:
            name = call.probe.readings[0].short_tag.replace("gpu", self._labels.get(call.uuid, call.uuid), 1)
            detail = (
                f"NVML has taken {call.seconds():.0f} s over {name}. Other readings go on where they can."
            )
            return replace(answer, detail=detail, state="hung" if call.seconds() >= HUNG_SECONDS else "slow")
        if faults:
            return replace(answer, detail=f"{faults}.", state="degraded")
        return replace(answer, detail=f"Reading {len(answer.gpus)} NVIDIA GPU{'s' * (len(answer.gpus) > 1)}.")


def _leave_out(answer: Answer, uuid: str, reason: str, *readings: Reading) -> None:
    for gpu in answer.gpus:
        if gpu.uuid == uuid:
            answer.unavailable |= {reading.on_gpu(gpu.index): reason for reading in readings}
