"""The vendors' own request types, as judges of what we send."""

from collections.abc import Iterator

import pytest
from pydantic import ConfigDict, TypeAdapter, ValidationError

from longstride.journal.records import Call, Image, Reply
from longstride.models.conversation import ToolResult, UserMessage

pytestmark = pytest.mark.xdist_group("sdk")  # so that only one worker imports them

SEALED = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "opaque"}
THOUGHT = {"type": "thinking", "thinking": "Hm.", "signature": "sig"}
SLOTS = [{"slot": "text", "length": 3, "phase": "commentary"}, {"slot": "call"}, {"slot": "call"}]


def request_type(name):
    if name.startswith("anthropic"):
        from anthropic.types.message_create_params import MessageCreateParamsStreaming

        return MessageCreateParamsStreaming
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    return ResponseCreateParamsStreaming if name.startswith("openai") else CompletionCreateParamsStreaming


def drained(value):
    """pydantic checks an iterable's items only as they are read."""
    if isinstance(value, dict):
        return {key: drained(item) for key, item in value.items()}
    return [drained(item) for item in value] if isinstance(value, list | Iterator) else value


@pytest.mark.parametrize(
    ("name", "state"),
    [
        ("compatible/m", None),
        ("openai/gpt-6.2-sol", [SEALED, *SLOTS]),
        ("anthropic/claude-opus-5-5", [THOUGHT, *SLOTS]),
        ("anthropic/claude-haiku-4-5", None),
    ],
)
def test_the_sdks_types_take_our_requests(talk, server, name, state):
    picture = (Image("image/png", "pixels"),)
    chat = talk(name, effort="high", images=True)
    chat.messages += [
        Reply("Hm.", (Call("a", "read", '{"path": "a"}'), Call("b", "read", "{")), model=name, state=state),
        ToolResult("a", "a.png", images=picture),
        ToolResult("b", "Not JSON.", failed=True),
        Reply("Done."),
        UserMessage("And this?", picture),
    ]
    chat.step()
    judge = TypeAdapter(list[request_type(name)], config=ConfigDict(arbitrary_types_allowed=True))
    body = server.requests[0].body
    assert drained(judge.validate_python([body])) == [body]  # an unknown field would have been dropped
    with pytest.raises(ValidationError):
        drained(judge.validate_python([body | {"tools": [{"type": "function"}]}]))
