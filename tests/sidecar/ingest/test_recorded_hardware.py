"""Hardware as it reaches the event files and the API, with the real NVML binding on a stand-in library."""

import pytest

from caboose_sidecar.logdir.layout import host_directory
from support import fake_nvml
from support.lab import eventually

QUICK = ("--sample-interval", "0.05", "--record-interval", "0.2")
TRAIN = """
    run = caboose.init()
    run.log({"x": 1}, step=5); tell(run.flush(60)); wait()
    run.log({"x": 1}, step=9)
"""


@pytest.fixture(scope="module")
def four_gpus(shared_lab):
    env = {**fake_nvml.install(shared_lab.root), "CUDA_VISIBLE_DEVICES": "0"}
    daemon = shared_lab.serve(*QUICK, env=env)
    eventually(lambda: len(daemon.get("/api/v1/hardware")["gpus"]) == 4)
    return daemon


@pytest.mark.system
@pytest.mark.parametrize(
    ("visible", "gpus"),
    [("2", [2]), ("3,1", [3, 1]), ("", []), (fake_nvml.uuid(1), [1]), (None, [0, 1, 2, 3])],
)
def test_a_run_shows_the_trainers_gpus_by_its_own_index(shared_lab, four_gpus, visible, gpus):
    name = f"sees {gpus}"
    trainer = shared_lab.start(TRAIN, {"CABOOSE_RUN": name, "CUDA_VISIBLE_DEVICES": visible})
    trainer.hear("True")
    eventually(lambda: "hardware/cpu/percent" in four_gpus.tags(name)["scalars"])
    trainer.finish()

    shown = {
        tag: value
        for tag, value in four_gpus.run(name)["ranks"][0]["hardware"].items()
        if tag.endswith("/power_watts")
    }
    expected = {f"hardware/gpu{index}/power_watts": 100 * (gpu + 1) for index, gpu in enumerate(gpus)}
    if gpus:
        expected["hardware/gpu/power_watts"] = sum(expected.values()) / len(gpus)
    assert shown == expected


@pytest.mark.system
def test_a_hung_nvml_holds_up_nothing_and_is_named(lab):
    daemon = lab.serve(*QUICK, env=fake_nvml.install(lab.root, faults=[fake_nvml.hang("power")]))
    eventually(lambda: fake_nvml.struck(lab.root))
    trainer = lab.start(TRAIN, {"CABOOSE_RUN": "r"})
    trainer.hear("True")
    trainer.finish()

    tags = daemon.tags("r")["scalars"]
    assert "hardware/ram/used_gib" in tags and not [tag for tag in tags if "power_watts" in tag]
    eventually(lambda: daemon.get("/status")["hardware"]["sources"]["nvml"]["state"] in ("slow", "hung"))
    assert daemon.get("/readyz") == {"status": "ready"}
    daemon.stop()


def test_even_the_shortest_run_has_hardware_at_its_first_step_and_its_end(lab):
    lab.train('for step in (3, 4, 5): caboose.log({"x": 1}, step=step)', {"CABOOSE_RUN": "r"})
    for tag in ("cpu/percent", "ram/used_gib", "ram/available_gib", "process/rss_gib"):
        assert [step for step, _ in lab.api().scalars("r", f"hardware/{tag}")] == [3, 5]


@pytest.mark.system
def test_the_hosts_sample_number_and_a_runs_energy_continue_across_restarts(lab):
    env = fake_nvml.install(lab.root, gpus=1)
    daemon = lab.serve("--address", lab.address, *QUICK, env=env)
    source = 'while True: caboose.log({"x": 1}); time.sleep(0.02)'
    lab.start(source, {"CABOOSE_RUN": "r", "CABOOSE_ADDRESS": lab.address, "CUDA_VISIBLE_DEVICES": None})

    def energy():
        return [value for _, value in daemon.scalars("r", "hardware/run/energy_joules")]

    def samples():
        series = daemon.get("/api/v1/scalars", run=host_directory(), tag="hardware/ram/used_gib")
        return [step for _, step in sorted(zip(series["times"], series["steps"], strict=True))]

    eventually(lambda: len(energy()) >= 5 and energy()[-1] > 0 and len(samples()) >= 3)
    daemon.process.sigkill()
    daemon = lab.serve("--address", lab.address, *QUICK, env=env)
    before = len(energy()), len(samples())
    eventually(lambda: len(energy()) > before[0] + 1 and len(samples()) > before[1] + 1)

    assert (values := energy()) == sorted(values)
    assert (numbers := samples()) == sorted(set(numbers))
    assert len(lab.event_files(host_directory())) == 2
    assert [run["name"] for run in daemon.get("/api/v1/runs")["runs"]] == ["r"]


def test_two_jobs_daemons_on_one_host_record_its_series_in_turn(lab, tmp_path_factory):
    def serve():
        return lab.serve(*QUICK, env={"CABOOSE_RUNTIME_DIR": tmp_path_factory.mktemp("job")})

    first, second, name = serve(), serve(), host_directory()

    def series():
        return second.get("/api/v1/scalars", run=name, tag="hardware/cpu/percent")

    eventually(lambda: len(series()["steps"]) > 20)
    assert len(lab.event_files(name)) <= 3
    first.stop()
    before = len(series()["steps"])
    eventually(lambda: len(series()["steps"]) > before + 5)
    found = series()
    assert found["times"] == sorted(found["times"]) and len(set(found["steps"])) == len(found["steps"])
