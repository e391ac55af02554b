"""The table of rules. Findings are given in its order, so a cause stands above its effects."""

from __future__ import annotations

from caboose_sidecar.alerts.rule import Rule, as_raised
from caboose_sidecar.alerts.rules import (
    disks,
    dropped,
    endings,
    gpu_faults,
    links,
    loss_curve,
    losses,
    memory,
    non_finite,
    post_mortem,
    resources,
    slow_gpus,
    slowdown,
    slowness,
    stalls,
    standstill,
    stragglers,
)

RULES = (
    Rule(on_run=stalls.Stall, find=standstill.findings),
    Rule(on_stream=post_mortem.PostMortem, find=endings.findings),
    Rule(on_stream=non_finite.NonFinite, find=losses.lasting),
    Rule(find=stragglers.findings),
    Rule(find=slow_gpus.findings),
    Rule(on_run=slowdown.SlowSteps, find=slowness.findings),
    Rule(find=resources.findings),
    Rule(on_run=memory.MemoryLimit, find=as_raised("memory")),
    Rule(on_stream=loss_curve.LossChanges, find=losses.spikes),
    Rule(on_stream=dropped.DroppedRecords, find=as_raised("dropped")),
    Rule(on_host=memory.HostMemory),
    Rule(on_host=disks.FullDisks),
    Rule(on_host=gpu_faults.GpuFaults),
    Rule(on_host=links.LinkDown),
)
STREAM_RULES = [rule.on_stream for rule in RULES if rule.on_stream]
RUN_RULES = [rule.on_run for rule in RULES if rule.on_run]
HOST_RULES = [rule.on_host for rule in RULES if rule.on_host]
