"""The scripted model, with the vendors' SDKs as its clients."""

import json
import socket
from urllib.parse import urlsplit

import httpx2
import pytest

from longstride.testing import ScriptedModel, call, edit, raw, say, shell

pytestmark = pytest.mark.xdist_group("sdk")

TURN = say("On it. ") + say("问题") + shell("ls", wait=1) + edit("a.py", "x", "y")
CALLS = [("shell", {"command": "ls", "wait": 1}), ("edit", {"path": "a.py", "old": "x", "new": "y"})]
ASK = {"role": "user", "content": "Fix it."}


@pytest.fixture
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture
def options():
    with httpx2.Client(trust_env=False) as client:
        yield {"api_key": "none", "http_client": client, "max_retries": 0, "_strict_response_validation": True}


def post(model, *messages, path="/chat/completions"):
    return httpx2.post(model.base_url + path, content=json.dumps({"messages": messages}), trust_env=False, verify=False)


def test_chat_completions(model, options):
    from openai import OpenAI

    model.script(TURN)
    with OpenAI(base_url=model.base_url, **options).chat.completions.stream(model="m", messages=[ASK]) as stream:
        final = stream.get_final_completion()
    message = final.choices[0].message
    assert message.content == "On it. 问题"
    assert [(c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls] == CALLS
    assert (final.usage.prompt_tokens, final.usage.completion_tokens) == (model.requests[0].size // 4, 10)


def test_responses(model, options):
    from openai import OpenAI

    model.script(TURN)
    with OpenAI(base_url=model.base_url, **options).responses.stream(model="m", input="Fix it.") as stream:
        final = stream.get_final_response()
    assert final.output_text == "On it. 问题"
    assert [(item.name, json.loads(item.arguments)) for item in final.output[1:]] == CALLS
    assert (final.usage.input_tokens, final.usage.output_tokens) == (model.requests[0].size // 4, 10)
    assert model.requests[0].last_message == "Fix it."


def test_messages(model, options):
    from anthropic import Anthropic

    model.script(TURN)
    with Anthropic(base_url=model.origin, **options).messages.stream(model="m", max_tokens=9, messages=[ASK]) as stream:
        final = stream.get_final_message()
    assert final.content[0].text == "On it. 问题"
    assert [(block.name, block.input) for block in final.content[1:]] == CALLS
    assert (final.usage.input_tokens, final.usage.output_tokens) == (model.requests[0].size // 4, 10)


def test_a_script_plays_in_order_and_then_says_done(model):
    model.script(raw("Busy", 429, {"retry-after": "3"}), lambda request: raw(request.last_message), raw(iter("ab")))
    busy, echo, pieces, done = (post(model, {"role": "system", "content": "Be brief."}, ASK) for _ in range(4))
    assert (busy.status_code, busy.headers["Retry-After"], echo.text, pieces.text) == (429, "3", "Fix it.", "ab")
    assert '"Do"' in done.text and '"ne."' in done.text
    assert [request.at for request in model.requests] == sorted(request.at for request in model.requests)


def asked(call_id="a", arguments="{}", name="read"):
    return {"role": "assistant", "tool_calls": [{"id": call_id, "function": {"name": name, "arguments": arguments}}]}


def result(call_id="a"):
    return {"role": "tool", "tool_call_id": call_id, "content": "ok"}


ITEM = {"type": "function_call", "call_id": "a", "name": "read", "arguments": "{}"}
BLOCK = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "read", "input": {}}]}


@pytest.mark.parametrize(
    "turn",
    [
        [asked(), result()],
        [
            {"role": "assistant", "content": "Hm."},
            ITEM,
            {"type": "function_call_output", "call_id": "a", "output": "ok"},
        ],
        [BLOCK, {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "ok"}]}],
    ],
)
def test_a_request_reads_the_same_on_every_wire(model, turn):
    post(model, ASK, *turn, {"role": "user", "content": [{"type": "text", "text": "问题"}]})
    request = model.requests[0]
    assert (request.turn, request.last_message, model.refused) == (1, "ok\n问题", [])
    assert "问题" in request.text


@pytest.mark.parametrize(
    ("history", "reason"),
    [
        ([asked()], "has no result"),
        ([ITEM], "has no result"),
        ([BLOCK, ASK], "has no result"),
        ([asked(), ASK, result()], "has no result"),
        ([result()], "answers no call"),
        ([asked(), result()] * 2, "used twice"),
        ([asked(""), result("")], "blank"),
        ([asked(name=""), result()], "tool name"),
        ([asked(arguments='{"pa'), result()], "not a JSON object"),
        ([{"role": "assistant", "content": " "}], "empty"),
        ([{"role": "user", "content": "\ud83d"}], "Unicode"),
        (["text"], "malformed"),
    ],
)
def test_it_refuses_what_hosted_providers_refuse(model, history, reason):
    model.script(call("read"))
    assert post(model, ASK, *history).status_code == 400
    assert len(model.refused) == 1 and reason in model.refused[0]
    assert "tool_calls" in post(model, ASK).text


def test_a_failure_in_a_step_fails_the_test():
    with pytest.raises(ZeroDivisionError), ScriptedModel() as model:
        model.answer(lambda request: 1 / 0)
        assert post(model, ASK).status_code == 400


def test_a_client_that_dies_makes_no_noise(model, capfd):
    model.script(raw("x" * 10_000_000))
    for length in (2, 50):
        with socket.create_connection(("127.0.0.1", urlsplit(model.origin).port)) as client:
            client.sendall(b"POST /v1/messages HTTP/1.1\r\nContent-Length: %d\r\n\r\n{}" % length)
            if length == 2:
                client.recv(1)
    assert post(model, ASK, path="/nowhere").status_code == 404
    assert len(model.requests) == 1 and capfd.readouterr() == ("", "")
