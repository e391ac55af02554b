import pytest

from support import kernel_trees
from support.lab import CABOOSE, Api, eventually
from support.tensorboard_readers import Accumulator

pytestmark = pytest.mark.system

ON_ROCM = """
    import types, uuid
    device = types.SimpleNamespace(uuid=uuid.UUID(bytes=b"00ab00cd00ef0001"))
    sys.modules["torch.cuda"] = types.SimpleNamespace(
        is_initialized=lambda: True, device_count=lambda: 1, get_device_properties=lambda index: device
    )
    run, waited = caboose.init("r"), 0
    for step in range(10**6):
        run.log({"x": 1}, step)
        time.sleep(0.4 if (is_slow := os.path.exists("slow")) else 0.03)
        waited += 300_000 * is_slow
        with open("kernel/proc/pressure/staged", "w") as file:
            file.write(f"some avg10=0.00 avg60=0.00 avg300=0.00 total={waited}")
        os.replace(file.name, "kernel/proc/pressure/io")
"""


def test_a_slowdown_cites_the_readings_that_got_worse_with_it(lab):
    root = lab.root / "kernel"
    gpus = [kernel_trees.amd_gpu(root, number, number + 1) for number in range(2)]
    ports = [kernel_trees.rdma_port(root, f"mlx5_{number}") for number in range(2)]
    (root / "proc/pressure").mkdir(parents=True)
    process = lab.spawn([*kernel_trees.seeing(root), *CABOOSE, "serve", "--record-interval=1"])
    eventually(lambda: "/status\n" in process.said)
    daemon = Api(process.said.split("status at ")[1].split("/status")[0])
    lab.start(ON_ROCM, {"CUDA_VISIBLE_DEVICES": "1"})
    eventually(lambda: len(daemon.scalars("r", "pace/step_seconds")) >= 7)

    (lab.root / "slow").touch()
    kernel_trees.write(gpus[1], {"hwmon/hwmon3/freq1_input": 800_000_000})
    kernel_trees.write(ports[1], {"state": "1: DOWN", "counters/link_downed": 4})
    kernel_trees.write(ports[0], {"counters/symbol_error": 5500})

    def cited():
        findings = daemon.get("/api/v1/diagnosis", run="r")["findings"]
        return [each["message"] for each in findings if "hardware" in each["evidence"]]

    message = eventually(cited)[0]
    for words in (
        "2,100 to 800 MHz",
        "95,367 to 47,684 MiB/s",
        "went down",
        "5,000 RDMA",
        "pressure on the I/O",
    ):
        assert words in message
    (alert,) = daemon.get("/api/v1/alerts", kind="link")["alerts"]
    assert "mlx5_1:1" in alert["message"]
    assert 'caboose_rdma_link_up{link="mlx5_1:1"} 0' in daemon.request("/metrics")[1]
    for tag, last in (
        ("gpu0/sm_clock_mhz", 800),
        ("gpu0/utilization_percent", 20),
        ("rdma/errors_count", 5000),
    ):
        assert Accumulator(lab.logdir).scalars("r", f"hardware/{tag}")[-1][1] == last
