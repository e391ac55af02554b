"""Tokens a second and MFU. Each trainer here sets its own clock for `progress`, so the rates are exact."""

import pytest
from pytest import approx

from caboose._shared.records import Progress
from caboose_sidecar.hardware.peaks import peak_tflops
from caboose_sidecar.ingest.recorders.throughput import Throughput
from support import fake_nvml
from support.lab import eventually

TRAINER = """
    from caboose._recording import recorder
    now = time.time()
    recorder.time = lambda: now
    run = caboose.init({name!r}, **{arguments})
    for step in range({first}, {first} + 100_000):
        time.sleep(0.05)
        now += 0.05
        run.progress(step, tokens=1000 * step, flops=0.05 * 989e12)
        if step % 10 == 0:
            now += 0.2
            run.progress(1, phase="eval")
"""


def start(lab, name, first=1, env=None, **arguments):
    return lab.start(TRAINER.format(name=name, first=first, arguments=arguments), env)


def values(daemon, run, tag, **query):
    eventually(lambda: f"pace/{tag}" in daemon.tags(run)["scalars"])
    return [value for _, value in daemon.scalars(run, f"pace/{tag}", **query)]


def test_tokens_are_counted_across_a_resume_and_without_evaluations(lab):
    daemon, trainer = lab.serve(), start(lab, "job")
    before = len(values(daemon, "job", "tokens_per_second"))
    trainer.sigkill()
    start(lab, "job", 5001, resume_step=5000)
    eventually(lambda: daemon.scalars("job", "pace/tokens_per_second")[-1][0] > 5000)
    rates = values(daemon, "job", "tokens_per_second")
    assert len(rates) > before and rates == approx([20_000] * len(rates), rel=1e-3)
    assert "pace/mfu_percent" not in daemon.tags("job")["scalars"]
    assert not any(tag.startswith("pace/") for tag in daemon.run("job")["ranks"][0]["hardware"])


@pytest.mark.system
def test_mfu_counts_the_whole_job_and_needs_a_whole_known_gpu(lab):
    model = {"FAKE_NVML_MODEL": "NVIDIA H100 80GB HBM3"}
    daemon = lab.serve(env=fake_nvml.install(lab.root / "nvml", mig=True) | model)
    gpus = {"apart": (1, 2), "shared": (3, 3)}
    for name, rank in ((name, rank) for name in gpus for rank in (0, 1)):
        start(
            lab, name, 1, {"CUDA_VISIBLE_DEVICES": fake_nvml.uuid(gpus[name][rank])}, rank=rank, world_size=2
        )
    start(lab, "only-rank-0", 1, {"CUDA_VISIBLE_DEVICES": fake_nvml.uuid(1)}, rank=0, world_size=8)
    unknown = {"mig": fake_nvml.uuid(0, 1), "two": f"{fake_nvml.uuid(1)},{fake_nvml.uuid(2)}", "cpu": ""}
    for name, visible in unknown.items():
        start(lab, name, env={"CUDA_VISIBLE_DEVICES": visible})

    for name, expected in {"apart": 50, "shared": 100, "only-rank-0": 12.5}.items():
        eventually(lambda n=name, e=expected: values(daemon, n, "mfu_percent")[-1] == approx(e, rel=1e-3))
        assert set(values(daemon, name, "peak_tflops")) == {989}
    for name in unknown:
        eventually(lambda name=name: len(values(daemon, name, "tokens_per_second")) > 1)
        assert not {"pace/mfu_percent", "pace/peak_tflops"} & set(daemon.tags(name)["scalars"])


def test_only_a_model_that_is_named_in_full_has_a_peak():
    known = {"A100-SXM4-80GB": 312, "A100 80GB PCIe": 312, "H100 PCIe": 756, "H200": 989, "H20": 148}
    known |= dict.fromkeys(["GH200 480GB", "RTX A1000", "A10", "L40", "L4", "H100"])
    assert {name: peak_tflops(f"NVIDIA {name}") for name in known} == known


@pytest.mark.parametrize(
    "tokens, phases",
    [
        ([0, 10, 20, 0, 10, 20, 30], ["train"]),  # it begins again in each epoch
        ([0, 0, 0, 30, 30, 30, 60], ["train"]),
        ([0, None, 20, None, 40, None, None], ["train"]),
        ([0, 10, 20, 30, 40, 50, 60], ["eval", "train"]),
    ],
)
def test_counts_that_stand_or_begin_again_give_the_same_rate(tokens, phases):
    throughput = Throughput()
    for step, count in enumerate(tokens, 1):
        throughput.observe([], [Progress(each, tokens=count, time=step, step=step) for each in phases])
    assert throughput.take(lambda: None) == {"pace/tokens_per_second": 10}


def test_wrong_counts_cost_a_warning_and_not_the_progress(lab):
    daemon = lab.serve()
    trainer = lab.train("""
        run = caboose.init("job")
        run.progress(7, 10, tokens="many", flops=float("nan"))
    """)
    run = daemon.await_state("job", "finished")
    assert (run["step"], run["dropped"]) == (7, {"unsupported_value": 2})
    assert ["progress(tokens=)" in trainer.warnings[0], "progress(flops=)" in trainer.warnings[1]] == [
        True
    ] * 2
