"""Reasoning is passed on as it streams, once, and apart from the reply's text."""

import pytest

from longstride.models.wires.chat import ChatReader
from longstride.models.wires.messages import MessagesReader
from longstride.models.wires.responses import ResponsesReader

TWICE = {"reasoning": "Hm.", "reasoning_details": [{"type": "reasoning.text", "text": "Hm."}]}
BLOCK = {"type": "content_block_start", "index": 0, "content_block": {"type": "thinking"}}


@pytest.mark.parametrize(
    ("kind", "events"),
    [
        (ChatReader, [{"choices": [{"delta": TWICE}]}]),
        (MessagesReader, [BLOCK, {"type": "content_block_delta", "index": 0, "delta": {"thinking": "Hm."}}]),
        (ResponsesReader, [{"type": f"response.{it}.delta", "delta": "Hm."} for it in ("reasoning_text", "audio")]),
    ],
)
def test_each_wire_shows_its_reasoning(kind, events):
    reader, thoughts = kind(), []
    reader.on_thought = thoughts.append
    assert ("".join(map(reader.feed, events)), thoughts) == ("", ["Hm."])
