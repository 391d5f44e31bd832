"""What holds on every wire: replies, history that only grows, and history that cannot be poisoned."""

import asyncio
import json
from itertools import pairwise

import msgspec
import pytest

from longstride.journal.records import Call, Image, Reply, Usage
from longstride.models.conversation import Prompt, ToolResult, UserMessage
from longstride.testing import call, raw, say

PICTURE = Image("image/png", "pixels")
PIXELS = "cGl4ZWxz"


def test_text_and_calls_arrive_and_results_go_back(talk, server, name):
    server.script(say("Looking at 问题.") + call("read", path="a.py") + call("read", path="b.py"), say("Fixed."))
    chat = talk(name)
    reply = chat.step("print(1)")
    assert (reply.text, chat.shown, reply.model, reply.state, reply.cut) == (
        "Looking at 问题.",
        "Looking at 问题.",
        name,
        None,
        False,
    )
    assert [(c.name, json.loads(c.arguments)) for c in reply.calls] == [("read", {"path": p}) for p in ("a.py", "b.py")]
    assert reply.usage.input_tokens == server.requests[0].size // 4
    assert (reply.usage.output_tokens, reply.usage.cost_usd) == (10, None)
    assert chat.step().text == "Fixed."
    assert server.requests[1].last_message == "print(1)\nprint(1)"
    assert server.requests[1].tools == ["read"]


def test_requests_only_grow_byte_for_byte_also_in_a_new_process(talk, server, name):
    server.script(call("read", path="a") + call("read", path="b"), say("Hm."), call("read", '{"path": '), say("Done."))
    first = talk(name)
    for _ in range(3):
        first.step()
    first.messages.append(UserMessage("Also this."))
    first.step()
    resumed = talk(name)
    resumed.messages = [msgspec.json.decode(msgspec.json.encode(m), type=type(m)) for m in first.messages]
    resumed.step()
    for earlier, later in pairwise(server.requests):
        assert later.data.startswith(earlier.data.removesuffix(b"]}"))


def test_a_message_is_rendered_once(talk, name):
    chat, loads = talk(name, images=True), []
    messages = [UserMessage("See this.", (PICTURE,))]
    for _ in range(3):
        prompt = Prompt("", [], messages, "key", lambda blob: loads.append(blob) or b"pixels")
        messages += [chat.run(chat.model.reply(prompt, on_text=len, on_retry=len)), UserMessage("More.")]
    assert loads == ["pixels"]


def test_a_replaced_history_is_sent_as_it_now_is(talk, server, name):
    chat = talk(name)
    chat.step()
    chat.messages, chat.tools = [UserMessage("A summary.")], []
    chat.step()
    assert "Fix the bug" not in server.requests[1].text and "tools" not in server.requests[1].body


def test_conversations_can_share_a_model(talk, server, name):
    server.answer(lambda request: say(request.last_message.upper()))
    chat = talk(name)

    async def ask(word):
        prompt = Prompt("", [], [UserMessage(word)], word, str.encode)
        return (await chat.model.reply(prompt, on_text=len, on_retry=len)).text

    async def ask_all():
        return await asyncio.gather(*map(ask, "abc"))

    assert chat.run(ask_all()) == ["A", "B", "C"]


def test_arguments_nested_too_deeply_to_encode_are_mended_too(talk, server, name):
    server.script(call("read", '{"a":' * 500 + "1" + "}" * 500))
    chat = talk(name)
    assert chat.step().calls and chat.step().text == "Done."
    assert "invalid_arguments" in server.requests[1].text


@pytest.mark.parametrize(
    "history",
    [
        [Reply(calls=(Call("a", "read", arguments),)), ToolResult("a", "Not JSON.", failed=True)]
        for arguments in ('{"path": "cal', "[1]", '"text"', "", '{"n": NaN}', r'{"s": "\ud83d"}', "[" * 100_000)
    ]
    + [
        [Reply(calls=(Call("a", "", "{}"), Call("b", "a b.c" * 30, "{}"))), ToolResult("a", ""), ToolResult("b", " ")],
        [Reply(text=" \n", cut=True), UserMessage("")],
        [Reply(text="\n", calls=(Call("functions.read:0", "read", "{}"),)), ToolResult("functions.read:0", "ok")],
        [Reply(calls=(Call("a", "read", "{}"),)), UserMessage("It was never answered.")],
        [ToolResult("nobody", "It was never asked.")],
        [Reply(text="half \ud83d"), UserMessage("caf\udce9")],
    ],
)
def test_a_bad_turn_does_not_poison_the_history(talk, name, history):
    chat = talk(name)
    chat.messages += history
    assert chat.step().text == "Done."


def test_invalid_arguments_are_kept_for_the_tool_and_mended_for_the_provider(talk, server, name):
    server.script(call("read", '{"path": "cal'), call("check", ""))
    chat = talk(name)
    assert [chat.step().calls[0].arguments for _ in range(2)] == ['{"path": "cal', "{}"]
    assert "invalid_arguments" in server.requests[1].text


def test_lone_surrogates_never_reach_the_journal(talk, server, name):
    server.script(say("a\ud83d b") + call("read", r'{"path": "\ud83d \ud83d\ude00 \\ud83d ' + '\udc00"}'))
    chat = talk(name)
    reply = chat.step()
    assert reply.text == chat.shown == "a\ufffd b"
    assert msgspec.json.decode(reply.calls[0].arguments) == {"path": "\ufffd 😀 \\ud83d \ufffd"}
    assert msgspec.json.decode(msgspec.json.encode(reply), type=Reply) == reply
    chat.step()


def test_a_pair_of_surrogates_split_between_events_is_joined(talk, server, name):
    server.script(say("a\ud83d\ude00b"))
    chat = talk(name)
    assert chat.step().text == chat.shown == "a😀b"


def test_state_goes_back_to_no_other_model(talk, server, name):
    chat = talk(name)
    for state in ({"reasoning_content": "private"}, [{"type": "thinking", "thinking": "private"}]):
        chat.messages += [Reply("Hello.", (), Usage(), name + "2", state), UserMessage("Go on.")]
    chat.step()
    assert "private" not in server.requests[0].text


def with_images(chat):
    calls = (Call("a", "read", "{}"), Call("b", "read", "{}"))
    chat.messages += [Reply(calls=calls), ToolResult("a", "a.png", images=(PICTURE,)), ToolResult("b", "text")]
    chat.messages.append(UserMessage("And this.", (PICTURE,)))
    return chat


def test_images_go_only_to_a_model_known_to_take_them(talk, server, name):
    unknown, told = talk(name), talk(name, images=True)
    with_images(unknown).step()
    with_images(told).step()
    assert (unknown.model.takes_images, told.model.takes_images) == (False, True)
    assert [(r.text.count(PIXELS), r.text.count("is left out")) for r in server.requests] == [(0, 2), (2, 0)]


def test_the_user_may_withhold_images(talk):
    assert talk("anthropic/claude-opus-5-5").model.takes_images
    assert not talk("anthropic/claude-opus-5-5", images=False).model.takes_images


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "Could not process image"),
        (200, "image_too_large"),
        (500, "image input is not supported"),
        (400, "Invalid API parameter"),
    ],
)
def test_work_goes_on_without_a_rejected_image(talk, server, name, status, message):
    server.answer(lambda request: raw({"error": {"message": message}}, status) if PIXELS in request.text else say("Hi"))
    chat = with_images(talk(name, images=True, retries=0))
    assert [chat.step().text, chat.step().text] == ["Hi", "Hi"]
    summary = "An error inside the reply" if status == 200 else f"HTTP {status}"
    assert chat.notices == [f"{summary}; trying again without images"]
    assert not chat.model.takes_images
