import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from caboose._wrapper import console, runs
from caboose._wrapper.console import ConsoleLines, Piece


@pytest.fixture(autouse=True, scope="module")
def small_limits():
    with pytest.MonkeyPatch.context() as patch:
        for name, size in ("BACKLOG_BYTES", 200), ("END_BYTES", 60), ("PORTION_BYTES", 50):
            patch.setattr(console, name, size)
        patch.setattr(runs, "_HELD_CHARACTERS", 40)
        yield


def assert_accounts_for(pieces, printed):
    """Each line is there whole and in its place, or is counted by the gap that stands in that place."""
    position = 0
    for piece in pieces:
        if piece.left_out:
            assert re.fullmatch(rf"\[caboose: {piece.left_out:,} lines? left out here\]", piece.text)
            position += piece.left_out
        else:
            lines = piece.text.split("\n")
            assert lines == printed[position : position + len(lines)]
            position += len(lines)
    assert position == len(printed)
    assert not pieces[0].left_out and not pieces[-1].left_out


@given(
    reads=st.lists(st.tuples(st.integers(1, 120), st.integers(0, 3)), max_size=40),
    newline=st.sampled_from(["\n", "\r\n"]),
)
def test_a_flood_keeps_its_start_and_its_end_and_counts_the_rest(reads, newline):
    printed = [f"line {number} ü" for number in range(300)]
    left, lines, pieces = "".join(each + newline for each in printed).encode(), ConsoleLines([]), []
    for size, takes in [*reads, *[(100, 0)] * 60]:
        lines.add(1, left[:size])
        left = left[size:]
        for _ in range(takes):
            pieces += lines.take(is_end=False)
    pieces += lines.take(is_end=True)
    assert any(piece.left_out for piece in pieces)
    assert_accounts_for(pieces, printed)


def test_a_flood_has_one_gap_spares_the_other_stream_and_shows_its_end_once_it_slows():
    lines, pieces = ConsoleLines([]), []
    for turn in range(100):
        for _ in range(2):
            lines.add(1, b"y\n" * 25)
        lines.add(2, b"Traceback\n" * (turn == 50))
        pieces += lines.take(is_end=False)
    pieces += lines.take(is_end=False)
    kept = "\n".join(piece.text for piece in pieces).split("\n")
    (gap,) = (piece for piece in pieces if piece.left_out)
    assert (kept.count("y") + gap.left_out, kept[-2:]) == (5000, ["y", "Traceback"])


def test_output_that_waits_for_a_run_keeps_its_start_and_its_end():
    printed, held = [f"line {number}" for number in range(100)], runs._Held()
    held.add(Piece(f"{a}\n{b}", 0) for a, b in zip(printed[::2], printed[1::2], strict=True))
    assert any(piece.left_out for piece in held)
    assert_accounts_for(list(held), printed)


def test_an_unfinished_line_shows_no_part_of_a_secret():
    lines = ConsoleLines(["train", "--password", "open sesame"])
    lines.add(1, b"\r10%\r20% open sesame, open ses")
    assert (lines.take(is_end=False), lines.unfinished()) == ([], "20% <redacted>, <redacted>")


@pytest.mark.parametrize("line", ["token {}", "cannot reach mysql://me:{}@db", "https://hooks.slack.com/{}"])
def test_a_secret_that_the_command_was_not_given_is_known_by_its_form(line):
    lines = ConsoleLines(["train"])
    lines.add(1, line.format("hf_" + "a1" * 17).encode() + b"\n")
    assert [each.text for each in lines.take(is_end=True)] == [line.format("<redacted>")]
