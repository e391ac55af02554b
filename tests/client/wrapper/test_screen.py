import pytest
from hypothesis import given
from hypothesis import strategies as st

from caboose._wrapper.screen import Screen

CASES = {
    "a\nb\r\n\nc": ["a", "b", "", "c"],
    "\r 10%|#  |\r100%|###|\ndone\n": ["100%|###|", "done"],
    "\x1b[31mrot\x1b[0m \x1b]0;title\x07ü\ttab\n": ["rot ü\ttab"],
    "long line\r\x1b[2Kshort\n": ["short"],
    "⚠️ careful\n": ["⚠️ careful"],
    "aa\nbb\n\x1b[2Ac\n\nd\ne\n": ["ca", "bb", "d", "e"],
    "1/9\b\b\b9/9\n": ["9/9"],
    "\router 0\n\rinner 1\x1b[A\n\rinner 2\x1b[A\router 1\n\n": ["outer 1", "inner 2"],
}


@pytest.mark.parametrize("printed", CASES)
@given(data=st.data())
def test_lines_are_what_a_terminal_is_left_with_however_the_bytes_are_cut(printed, data):
    raw, screen = printed.encode(), Screen()
    cuts = sorted(data.draw(st.lists(st.integers(0, len(raw)), max_size=4)))
    for start, end in zip([0, *cuts], [*cuts, len(raw)], strict=True):
        screen.feed(raw[start:end])
    assert screen.take() + screen.take(is_end=True) == CASES[printed]


def test_a_display_that_is_redrawn_in_place_is_stored_once():
    screen, lines = Screen(), []
    screen.feed(b"start\na 0\nb 0\n")
    for step in range(1, 100):
        screen.feed(f"\x1b[2Aa {step}\nb {step}\n".encode())
        lines += screen.take()
    assert lines + screen.take(is_end=True) == ["start", "a 99", "b 99"]


def test_no_redrawing_reaches_more_than_one_line_of_a_flood():
    screen = Screen()
    screen.feed(b"y\n" * 1000 + b"\x1b[999A\x1b[2Kn")
    assert "\n".join(screen.take(is_end=True)) == "y\n" * 800 + "n" + "\ny" * 199


def test_the_first_frame_of_a_display_that_hides_the_cursor_is_not_stored():
    screen = Screen()
    screen.feed(b"\x1b[?25la 0\nb 0")
    assert screen.take() == []
    screen.feed(b"\r\x1b[1Aa 1\nb 1\n\x1b[?25h")
    assert screen.take(is_end=True) == ["a 1", "b 1"]
