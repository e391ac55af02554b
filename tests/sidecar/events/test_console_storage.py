"""Console text is stored once, for TensorBoard, and comes back from there exactly."""

import pytest
from msgspec import json

from caboose._shared.records import CONSOLE_TAG, Console
from caboose_sidecar.events import event_metadata, framing, hidden_events, other_events
from caboose_sidecar.query.visibility import Selection

TEXTS = ["", "a\tb\r\n\n", "<code></code> &amp; &#10; &copy &#x41 \x00\x80\x1b[1m é😀\n", "</p>" * 300]
ORIGIN = event_metadata.Origin(1, 1, 0)


@pytest.mark.parametrize("text", TEXTS, ids=len)
@pytest.mark.parametrize("change", [bytes, hidden_events.hide])
def test_it_comes_back_exactly(store, text, change):
    (payload,) = framing.payloads_of(other_events.encode(Console(text, 3, time=1.0), ORIGIN, 0))
    store.append(framing.frame(change(payload)))
    with store.view() as view:
        series = view.series("text", CONSOLE_TAG, 0, Selection())
        assert [json.decode(series.text(key)) for _, _, key in series.text_places()] == [text]


def test_a_line_is_in_its_event_once():
    assert other_events.encode(Console("one line\n", time=1.0), ORIGIN, 0).count(b"one line") == 1
