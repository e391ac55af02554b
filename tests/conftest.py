import re
import signal

import pytest
from hypothesis import settings

from caboose._shared import guard
from support.lab import Lab

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")

# A suite that is started in the background ignores these, and so would the processes that tests signal.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)

BEYOND_CORE = ("extended", "framework", "gpu", "system", "versions")
# These need nothing that the core suite lacks, but would make it too slow to run after every change.
EXTENDED = (
    "client/config/test_launchers.py",
    "compatibility/test_mixed_releases.py",
    "docs/",
    "faults/test_clocks.py",
    "faults/test_copies.py",
    "faults/test_damaged_event_files.py",
    "faults/test_late_journals.py",
    "fuzz/",
    "installation/",
    "sidecar/alerts/diagnosis/",
    "sidecar/api/prometheus/",
    "sidecar/commands/",
    "sidecar/daemon/",
    "sidecar/destinations/",
    "sidecar/events/test_in_tensorboard.py",
    "sidecar/hardware/",
    "sidecar/index/foreign/",
    "sidecar/ingest/test_ingest_key.py",
    "sidecar/query/test_series_model.py",
)


def pytest_itemcollected(item):
    if not any(map(item.get_closest_marker, BEYOND_CORE)):
        is_extended = item.nodeid.removeprefix("tests/").startswith(EXTENDED)
        item.add_marker("extended" if is_extended else "core")


def pytest_ignore_collect(collection_path, config):
    """`-m core` does not import a module that is marked as a whole, since its imports may be missing."""
    if config.option.markexpr == "core" and collection_path.match("test_*.py"):
        marks = re.search(r"^pytestmark = .*(\n    .*)*", collection_path.read_text(), re.MULTILINE)
        if marks and any(f"mark.{name}" in marks[0] for name in BEYOND_CORE):
            return True
    return None


@pytest.fixture(autouse=True)
def no_swallowed_errors(monkeypatch):
    """The guard hides Caboose's bugs from trainers, never from tests. `Lab` checks other processes."""
    said = []
    say = guard.say
    monkeypatch.setattr(guard, "_warned", set())
    monkeypatch.setattr(guard, "say", lambda message: (said.append(message), say(message)))
    yield
    assert not [message for message in said if message.startswith("internal error")]


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path)
    yield lab
    lab.close()


@pytest.fixture(scope="module")
def shared_lab(tmp_path_factory):
    """For a module whose tests only read what one daemon holds, or keep to run names of their own."""
    lab = Lab(tmp_path_factory.mktemp("lab"))
    yield lab
    lab.close()
