"""When ingest starts more threads. The test plays the server's thread, by a clock of its own."""

import threading
from types import SimpleNamespace

import pytest

from caboose_sidecar.ingest import pool
from caboose_sidecar.ingest.pool import GROW_SECONDS, Pool
from support.lab import eventually

TURNS = 200


@pytest.fixture
def begun_after(monkeypatch):
    """The number of turns that have begun, none of which ends, after calls with those pauses between."""
    clock, hang, begun = SimpleNamespace(now=100.0), threading.Event(), []
    monkeypatch.setattr(pool, "time", SimpleNamespace(monotonic=lambda: clock.now))
    threads = Pool(threading.Lock())
    for _ in range(TURNS):
        threads.submit(lambda: (begun.append(1), hang.wait()))

    def count(pauses):
        for pause in pauses:
            clock.now += pause
            threads.grow_if_held_up()
            eventually(lambda: len(begun) >= min(len(threads._threads), TURNS))
        return len(begun)

    yield count
    for _ in range(TURNS * 2):
        threads.submit(None)
    hang.set()


def test_turns_that_wait_for_files_soon_all_have_a_thread(begun_after):
    assert begun_after([1.05 * GROW_SECONDS] * 30) == TURNS


def test_threads_stay_few_while_the_processor_is_scarce_but_a_hang_still_gets_more(begun_after):
    few = begun_after([3 * GROW_SECONDS] * 15)
    assert few <= 5 and begun_after([3 * GROW_SECONDS] * 30) > few
