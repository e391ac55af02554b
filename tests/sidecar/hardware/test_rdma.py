from types import SimpleNamespace

import pytest

from caboose_sidecar.alerts.episodes import CLEAR_SAMPLES, EpisodeBook
from caboose_sidecar.alerts.rule import HostSample
from caboose_sidecar.alerts.rules.links import LinkDown
from caboose_sidecar.hardware.report import HardwareReport
from caboose_sidecar.hardware.sources import rdma
from caboose_sidecar.readings import MIB
from support.kernel_trees import rdma_port, write

ONE_LINK = 50e9 / MIB


@pytest.fixture
def node(tmp_path, monkeypatch):
    """Two links and a port with no cable. Each call of `sample` is two seconds after the last."""
    source, rule, book = rdma.RdmaSource(tmp_path), LinkDown(), EpisodeBook()
    node = SimpleNamespace(number=0, alerts=[], ports=[rdma_port(tmp_path, f"mlx5_{n}") for n in range(2)])
    rdma_port(tmp_path, "mlx5_2", "1: DOWN")
    monkeypatch.setattr(rdma, "time", SimpleNamespace(monotonic=lambda: 2 * node.number))

    def sample():
        node.number += 1
        values = source.sample({}).host
        rule.check(
            HostSample(HardwareReport("n1", {}, [], {}, links=source.links), node.number, "", ""), book
        )
        node.alerts += [alert.message.split(". ")[0] for alert in book.take_alerts()]
        return {tag.removeprefix("hardware/rdma/"): value for tag, value in values.items()}

    node.sample = sample
    return node


def test_with_no_port_there_is_no_reading(tmp_path):
    found = rdma.RdmaSource(tmp_path).sample({})
    assert (found.state, found.host) == ("absent", {})


def test_traffic_is_summed_in_bytes_and_faults_count_from_the_start(node):
    assert node.sample() == {
        "capacity_mib_per_second": 2 * ONE_LINK,
        "errors_count": 0,
        "link_downs_count": 0,
    }
    for port in node.ports:
        write(port / "counters", {"port_xmit_data": 10**12 + MIB, "symbol_error": 504})
    found = node.sample()
    assert (found["sent_mib_per_second"], found["received_mib_per_second"], found["errors_count"]) == (
        4,
        0,
        8,
    )
    assert node.alerts == []


def test_a_counter_that_is_reset_or_unreadable_for_a_while_loses_no_error(node):
    counts = []
    for value in (500, 510, "N/A (no PMA)", 512, 0, 1):
        write(node.ports[0], {"counters/symbol_error": value})
        counts.append(node.sample()["errors_count"])
    assert counts == [0, 10, 10, 12, 12, 13]


def test_a_port_whose_state_is_unknown_is_not_called_down(node):
    node.sample()
    (node.ports[0] / "state").unlink()
    assert "capacity_mib_per_second" not in node.sample() and node.alerts == []


def test_a_link_that_stays_down_is_one_alert(node):
    node.sample()
    write(node.ports[1], {"state": "1: DOWN", "counters/link_downed": 4})
    for _ in range(CLEAR_SAMPLES + 5):
        found = node.sample()
    assert (found["capacity_mib_per_second"], found["link_downs_count"]) == (ONE_LINK, 1)
    assert node.alerts == ["The RDMA link mlx5_1:1 of n1 is down"]


def test_a_link_that_is_back_by_the_next_sample_is_an_alert_too(node):
    node.sample()
    write(node.ports[0], {"counters/link_downed": 4})
    node.sample()
    assert node.alerts == ["The RDMA link mlx5_0:1 of n1 went down, and is up again"]
