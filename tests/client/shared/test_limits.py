"""Each limit refuses what is past it, counts that, and names itself."""

import functools
import itertools

import psutil
import pytest

from caboose._transport import journal
from support.lab import eventually


def nested(depth):
    return {"k": nested(depth - 1) if depth > 1 else 1}


@pytest.fixture
def refused(report, warnings):
    def refused(run, reason, limit, count=1):
        assert report(run)["dropped"] == {reason: count}
        (warning,) = warnings()
        assert f"({limit})" in warning

    return refused


def test_a_tag_over_a_kibibyte_is_skipped(run, stored, refused):
    run.log({"é" * 512: 1, "é" * 513: 2}, step=0)
    assert stored(run) == {"é" * 512: [(0, 1)]}
    refused(run, "tag_too_long", "CABOOSE_TAG_LIMIT=1024")


def test_nesting_beyond_sixteen_is_skipped(run, stored, refused):
    run.log(nested(16), step=0)
    run.log(nested(17), step=1)
    assert stored(run) == {"/".join("k" * 16): [(0, 1)]}
    refused(run, "nested_too_deep", "CABOOSE_NESTING_LIMIT=16")


def test_what_is_repeated_at_every_level_is_cut_and_its_neighbours_are_kept(run, stored, report, warnings):
    twice = functools.reduce(lambda inner, _: {"a": inner, "b": inner}, range(40), 1.0)
    shared = {"betas": [0.9, 0.99]}
    run.update_config({"first": shared, "second": shared, "twice": twice, "lr": 0.1})
    run.log({"twice": twice, "loss": 1.0}, step=0)

    config = report(run)["config"]
    assert config["lr"] == 0.1 and config["first"] == config["second"] == shared
    assert config["twice"]["b"] == "<repeated too often>" and stored(run) == {"loss": [(0, 1)]}
    of_config, of_log = warnings()
    assert "a part of the config" in of_config and "a part of 'twice'" in of_log


def test_a_shallow_value_with_too_many_repeats_names_that_limit(run, refused):
    run.update_config({"grid": [[[0] * 100] * 100] * 100})
    refused(run, "nested_too_deep", "CABOOSE_REPEAT_LIMIT=20000")


def test_text_over_a_mebibyte_is_cut_visibly_between_characters(run, stored, refused):
    run.log_text("t", "x" * 2**20, step=0)
    run.log_text("t", "损" * 2**20, step=1)
    cut = "损" * (2**20 // 3) + "\n[cut by Caboose at 1048576 bytes]"
    assert stored(run) == {"t": [(0, "x" * 2**20), (1, cut)]}
    refused(run, "text_cut", "CABOOSE_TEXT_LIMIT=1048576")


def test_an_endless_table_is_refused_at_the_record_limit(run, stored, refused):
    run.log_table("t", ["a"], itertools.repeat(["x" * 10_000]), step=0)
    assert stored(run) == {}
    refused(run, "record_too_large", "CABOOSE_RECORD_LIMIT=16777216")


def test_a_record_larger_than_any_segment_is_stored(run, stored):
    rows = [[letter * 2**20] for letter in "abcde"]
    run.log_table("t", ["a"], rows, step=0)
    assert stored(run) == {"t": [(0, {"columns": ["a"], "rows": rows})]}


def test_scalars_past_a_set_record_limit_are_refused_every_time(init, stored, refused, monkeypatch):
    monkeypatch.setenv("CABOOSE_RECORD_LIMIT", "1 KiB")
    run = init()
    for step in range(3):
        run.log({f"tag{number}": 1.0 for number in range(100)}, step=step)
    assert stored(run) == {}
    refused(run, "record_too_large", "CABOOSE_RECORD_LIMIT=1024", count=300)


def test_past_the_count_of_tags_new_ones_are_skipped_and_old_ones_go_on(init, stored, refused, monkeypatch):
    monkeypatch.setenv("CABOOSE_TAG_COUNT_LIMIT", "2")
    run = init()
    for step in range(2):
        run.log({"a": 1, "b": 2, f"new{step}": 3}, step=step)
    assert stored(run) == {"a": [(0, 1), (1, 1)], "b": [(0, 2), (1, 2)]}
    refused(run, "too_many_tags", "CABOOSE_TAG_COUNT_LIMIT=2", count=2)


@pytest.mark.parametrize("value", ["lots", "0", "-1", "100", "9" * 400], ids=lambda value: value[:5])
def test_a_wrong_limit_is_ignored_with_a_warning(init, stored, warnings, monkeypatch, value):
    monkeypatch.setenv("CABOOSE_SPOOL_LIMIT", value)
    run = init()
    run.log({"x": 1}, step=0)
    assert stored(run) == {"x": [(0, 1)]}
    (warning,) = warnings()
    assert "CABOOSE_SPOOL_LIMIT" in warning and warning.endswith("using 1073741824")


def test_a_full_spool_drops_and_counts_until_there_is_room_again(lab):
    trainer = lab.start(
        """
        run = caboose.init("r")
        for step in range(20_000):
            run.log({"a": step, "b": step}, step=step)
        tell()
        assert run.flush(60)
        run.log({"a": -1, "b": -1}, step=20_000)
        assert run.close(60)
        """,
        {"CABOOSE_ADDRESS": lab.address, "CABOOSE_SPOOL_LIMIT": "256k"},
    )
    trainer.hear()
    assert sum(path.stat().st_size for path in lab.spool.glob("*/*.segment")) <= 256 << 10
    daemon = lab.serve("--address", lab.address)
    trainer.finish()

    *kept, last = daemon.scalars("r", "a")
    assert 1000 < len(kept) < 20_000 and kept == [(step, step) for step in range(len(kept))]
    assert last == (20_000, -1)
    assert daemon.run("r")["dropped"] == {"spool_full": 2 * (20_000 - len(kept))}
    assert trainer.said.count("CABOOSE_SPOOL_LIMIT=262144") == 1


@pytest.mark.parametrize("fault", ["from the start", "later"])
def test_with_an_unwritable_spool_records_go_through_memory(train, daemon, shared_lab, name, fault):
    (shared_lab.root / "file").touch()
    trainer = train(
        """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))  # the first segment alone fits
        run = caboose.init()
        for step in range(20_000):
            run.log({"n": step}, step=step)
        run.log({"n": None})
        assert run.close(60)
        """,
        {} if fault == "later" else {"CABOOSE_SPOOL": shared_lab.root / "file" / "spool"},
    )
    assert trainer.said.count("cannot write to the spool") == 1
    assert daemon.scalars(name, "n") == [(step, step) for step in range(20_000)]
    assert daemon.run(name)["dropped"] == {"unsupported_value": 1}


def test_with_no_descriptor_left_records_wait_until_there_is_one(train, daemon, name):
    trainer = train(
        """
        import resource
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        caboose.log({"x": 1}, step=0)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        assert caboose.current().close(60)
        """
    )
    assert "cannot reach the daemon" in trainer.said
    assert daemon.scalars(name, "x") == [(0, 1)]


def test_a_backlog_costs_the_trainer_neither_memory_nor_descriptors(lab):
    trainer = lab.start(
        """
        run, values = caboose.init("r"), {f"tag{number}": 0.5 for number in range(100)}
        for steps in (100, 60_000):
            for step in range(steps):
                run.log(values, step=step)
            run.flush(0.3); tell(); wait()
        """,
        {"CABOOSE_ADDRESS": lab.address},
    )
    process = psutil.Process(trainer.pid)
    trainer.hear()
    memory, descriptors = process.memory_info().rss, process.num_fds()
    trainer.tell()
    trainer.hear()

    assert sum(path.stat().st_size for path in lab.spool.glob("*/*.segment")) > 80 << 20
    eventually(lambda: process.memory_info().rss < memory + (16 << 20))
    eventually(lambda: process.num_fds() <= descriptors + 2)


def test_closed_runs_that_wait_for_a_daemon_hold_no_spare_segments(lab):
    trainer = lab.start(
        """
        for number in range(5):
            caboose.init(f"r{number}").flush(0.1)
        caboose.current().close(0); tell(); wait()
        """,
        {"CABOOSE_ADDRESS": lab.address},
    )
    trainer.hear()
    eventually(lambda: len(list(lab.spool.glob("*/*.segment"))) == len(lab.journals()) == 5)


def test_a_journal_that_is_left_behind_no_longer_counts_against_the_spool(tmp_path):
    before = set(journal.held)
    left = journal.Journal(str(tmp_path), 1 << 20)
    left.finish()
    assert journal.held - before and left.disown() and not journal.held - before
