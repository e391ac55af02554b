"""The index follows event files that are torn, damaged, replaced or from a newer Caboose."""

import builtins
import errno
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from caboose._records import Text
from caboose_sidecar.store import catalog, framing, indexer, recovery, stamp
from caboose_sidecar.store.writer import EventWriter


def test_a_record_that_arrives_byte_by_byte_shows_once_it_is_whole(store):
    store.append(store.counting([0]))
    for byte in store.counting([1]):
        assert store.steps() == [0]
        store.append(bytes([byte]))
    assert (store.steps(), store.problems()) == ([0, 1], [])


@pytest.mark.parametrize("kept", [3, 12, 40, -1])
def test_a_torn_tail_hides_nothing_before_or_after_it_and_moves_no_cursor(store, kept):
    whole, record_bytes = store.counting([0, 1, 2]), len(store.counting([0]))
    store.append(whole[: 2 * record_bytes] + whole[2 * record_bytes :][:kept])
    assert recovery.stored_offset(str(store.directory), stamp.Origin(1, 1, 0)) == 2

    store.append(store.counting([2, 3]), file=2)

    assert (store.steps(), store.problems()) == ([0, 1, 2, 3], [])


def test_bytes_that_show_after_the_files_size_did_are_read(store):
    """As on a network file system."""
    first, second = store.counting([0]), store.counting([1])
    path = store.append(first + bytes(len(second)))
    assert store.steps() == [0]
    path.write_bytes(first + second)
    assert (store.steps(), store.problems()) == ([0, 1], [])


@pytest.mark.parametrize("place", [0, 9, 30])
def test_a_damaged_record_costs_only_itself_and_is_reported(store, place):
    damaged = bytearray(store.counting([1]))
    damaged[place] ^= 0xFF
    store.append(store.counting([0]) + damaged + store.counting([2]))

    assert store.steps() == [0, 2]
    assert store.problems() == [f"an event file in r is not read in full: {len(damaged)} bytes are damaged"]


def test_a_record_larger_than_a_block_is_read_with_its_neighbours(store):
    text = "x" * 2 * indexer._BLOCK_BYTES
    store.append(
        store.counting(range(30_000)) + store.record(Text("t", text, time=1)) + store.counting([30_000])
    )

    assert store.steps() == list(range(30_001))
    with store.view() as view:
        assert view.tags("text") == ["t"]


def test_a_newer_stamp_is_refused_visibly_and_the_rest_is_served(store):
    payload = bytearray(store.counting([1])[framing.HEADER_BYTES : -framing.FOOTER_BYTES])
    payload[-len(stamp.MAGIC) - 1] = stamp.VERSION + 1
    store.append(store.counting([0]) + framing.frame(bytes(payload)) + store.counting([2]))

    assert store.steps() == [0, 2]
    (problem,) = store.problems()
    assert f"format {stamp.VERSION + 1}, and this Caboose reads up to {stamp.VERSION}" in problem


@pytest.mark.parametrize("steps", [[7], [7, 8], [7, 8, 9]])
def test_a_file_rewritten_under_the_same_name_and_inode_is_read_anew(store, steps):
    path = store.append(store.counting([0, 1]))
    inode = path.stat().st_ino
    assert store.steps() == [0, 1]

    path.write_bytes(store.counting(steps))

    assert path.stat().st_ino == inode
    assert store.steps() == steps


def test_a_deleted_file_takes_its_points_with_it(store):
    first = store.append(store.counting([0]))
    store.append(store.counting([1]), file=2)
    assert store.steps() == [0, 1]
    first.unlink()
    assert store.steps() == [1]


def test_a_deleted_run_is_not_found_and_its_problems_go(store):
    store.append(b"not a record" + store.counting([0]))
    assert store.steps() == [0] and store.problems()

    shutil.rmtree(store.directory)

    with pytest.raises(catalog.NotFound):
        store.view()
    assert store.problems() == []


def test_queries_that_race_to_read_a_replaced_file_each_see_all_of_it(store):
    path = store.append(b"")
    with ThreadPoolExecutor(6) as pool:
        for turn in range(15):
            steps = list(range(turn, 2 * turn + 50))
            path.write_bytes(store.counting(steps))
            assert list(pool.map(lambda _: store.steps(), range(6))) == [steps] * 6


def test_an_unreadable_file_is_reported_until_it_can_be_read(store, monkeypatch):
    def refuse(path, *arguments, **options):  # no mode keeps root out
        raise PermissionError(errno.EACCES, "Permission denied", path)

    store.append(store.counting([0]))
    monkeypatch.setattr(indexer, "open", refuse, raising=False)
    assert store.steps() == []
    assert store.problems() == ["an event file in r is not read in full: Permission denied"]

    monkeypatch.setattr(indexer, "open", builtins.open)
    assert (store.steps(), store.problems()) == ([0], [])


@pytest.mark.parametrize(
    "other", ["events.out.tfevents.4000000000.zz", "events.out.tfevents.9999999999", "z.tfevents"]
)
def test_each_new_file_sorts_after_all_others(store, other):
    store.directory.mkdir(parents=True)
    (store.directory / other).touch()
    writer = EventWriter(str(store.directory))
    for step in range(3):
        writer.append(events := store.counting([step]))
        writer.close()
        assert max(store.directory.iterdir()).read_bytes().endswith(events)
    assert store.steps() == [0, 1, 2]
