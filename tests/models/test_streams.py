"""Streams as servers really send them: dialects, reasoning state, and replies that are no answer."""

import asyncio
import json
import random
import threading
import time
from itertools import repeat

import msgspec
import pytest

from longstride.journal.records import Call, Reply, Usage
from longstride.models.conversation import ToolResult
from longstride.models.faults import ContextOverflow, ModelError
from longstride.testing import call, raw, say

A, B = '{"path":"a"}', '{"path":"b"}'
DONE = "data: [DONE]\n\n"


def events(*values):
    return "".join(f"data: {json.dumps(value, ensure_ascii=False)}\n\n" for value in values)


def delta(finish=None, **fields):
    return events({"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]})


def piece(name=None, arguments=None, **fields):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


def response(*items, status="completed", **fields):
    done = [{"type": "response.output_item.done", "output_index": n, "item": item} for n, item in enumerate(items)]
    return events(*done, {"type": f"response.{status}", "response": {"status": status, **fields}})


def said(text, **fields):
    return {"type": "message", "id": "msg_1", "content": [{"type": "output_text", "text": text}], **fields}


def message(*blocks, stop="end_turn", usage=None):
    """Each block is its start, then its deltas."""
    stream = [{"type": "message_start", "message": {"usage": usage}}]
    for index, (start, *deltas) in enumerate(blocks):
        stream.append({"type": "content_block_start", "index": index, "content_block": start})
        stream += [{"type": "content_block_delta", "index": index, "delta": each} for each in deltas]
    ending = {
        "type": "message_delta",
        "delta": {"stop_reason": stop},
        "usage": {"output_tokens": 7, "input_tokens": None},
    }
    return events(*stream, *([ending, {"type": "message_stop"}] if stop else []))


def text(words):
    return [{"type": "text", "text": ""}, {"type": "text_delta", "text": words}]


def tool_use(call_id, arguments):
    return [
        {"type": "tool_use", "id": call_id, "name": "read"},
        {"type": "input_json_delta", "partial_json": arguments},
    ]


DIALECTS = {
    "no index": (piece("read", A, id="a") + piece("read", B[:3], id="b") + piece(None, B[3:]), [A, B]),
    "no id": (piece("read", A, index=0) + piece("read", B, index=1), [A, B]),
    "neither": (piece("read", A) + piece("read", B), [A, B]),
    "one index for all": (piece("read", A, index=0, id="a") + piece("read", B, index=0, id="b"), [A, B]),
    "one id for all": (piece("read", A, index=0, id="a") + piece("read", B, index=1, id="a"), [A, B]),
    "one of each": ((piece("read", "", index=0, id="a") + piece(None, A, index=0)) * 2, [A, A]),
    "blanks later": (piece("read", A[:3], index=0, id="a") + piece("", A[3:], index=0, id=""), [A]),
    "name each time": (piece("read", A[:3], index=0, id="a") + piece("read", A[3:], index=0, id="a"), [A]),
    "new id each time": (piece("read", A[:3], index=0, id="a") + piece(None, A[3:], index=0, id="b"), [A]),
    "name last": (piece(None, A, index=0, id="a") + piece("read", None, index=0), [A]),
    "name in pieces": (piece("re", None, index=0, id="a") + piece("ad", A, index=0), [A]),
    "sent twice": (piece("read", A, index=0, id="a") * 2, [A]),
    "closed by its name": (piece("read", A, index=0, id="a") + piece("read", "", index=0, id="a"), [A]),
    "stand-in first": (piece("read", "{}", index=0, id="a") + piece(None, A, index=0), [A]),
    "interleaved": (
        piece("read", A[:3], index=1)
        + piece("read", B[:3], index=2)
        + piece("", A[3:], index=1)
        + piece("", B[3:], index=2),
        [A, B],
    ),
    "no arguments": (piece("read", None, index=0, id="a") + piece("read", " ", index=1, id=" "), ["{}", "{}"]),
    "an object": (piece("read", {"path": "a"}, index=0, id=7), ['{"path": "a"}']),
    "braces, and the name each time": (
        "".join(piece("read", it, id="a") for it in ['{"a":"', *"}x" * 300, '"}']) + piece("read", B, id="b"),
        ['{"a":"' + "}x" * 300 + '"}', B],
    ),
    "a husk": (piece("read", A, index=0, id="a") + piece(index=1), [A]),
}


@pytest.mark.parametrize(("stream", "arguments"), DIALECTS.values(), ids=DIALECTS)
def test_dialects_of_a_call(talk, server, stream, arguments):
    server.script(raw(stream + delta("stop") + DONE))
    chat = talk()
    assert [(c.name, c.arguments) for c in chat.step().calls] == [("read", each) for each in arguments]
    assert chat.step().text == "Done."


def test_a_call_with_no_name_is_handed_on_and_goes_back_with_one(talk, server):
    server.script(raw(piece("", A, index=0) + delta("tool_calls")))
    chat = talk()
    assert chat.step().calls[0].name == ""
    assert chat.step().text == "Done."


def test_ids_stay_unique_when_the_server_repeats_them_also_after_a_resume(talk, server):
    server.answer(lambda request: raw(piece("read", A, index=0, id="call_0") + delta("tool_calls") + DONE))
    first, resumed = talk(), talk()
    resumed.messages = first.messages
    ids = [chat.step().calls[0].id for chat in (first, first, resumed, resumed)]
    assert ids[0] == "call_0" and len(set(ids)) == 4


@pytest.mark.parametrize("kind", ["text/event-stream; charset=latin-1", "text/plain"])
def test_noise_in_a_stream_is_passed_over_wherever_it_is_split(talk, server, kind):
    words = "a\u2028b\u2029c\x85问题"
    noise = ": hello\n\nevent: ping\ndata: ping\n\n" + events({"novel": 1}, {"choices": None}, {"choices": [{}]})
    stream = ("\ufeff" + delta(content=words) + noise + delta("stop", content=None) + DONE).replace("\n", "\r\n")
    cuts = sorted(random.Random(0).sample(range(len(stream)), 60))
    pieces = [stream[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    server.script(raw(pieces, headers={"Content-Type": kind}))
    assert talk().step().text == words


@pytest.mark.parametrize(
    "answer",
    [
        raw(delta(content="Hi") + DONE),
        raw(delta("stop", content=[{"type": "thinking", "thinking": []}, {"type": "text", "text": "Hi"}])),
        raw({"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}),
    ],
    ids=["no finish reason", "content in parts", "not streamed"],
)
def test_odd_but_whole_answers(talk, server, answer):
    server.script(answer)
    assert talk().step().text == "Hi"


def test_responses_without_indexes_or_finished_items(talk, server):
    item = {"type": "function_call", "call_id": "fc_1", "name": "read", "arguments": ""}
    opening = events(
        {"type": "response.novel"},
        {"type": "response.output_item.added", "item": item},
        {"type": "response.function_call_arguments.delta", "item_id": "fc_1", "delta": A},
    )
    server.script(raw(opening + response()), raw(response(output=[said("Hi")])))
    chat = talk("openai/m")
    assert (chat.step().calls, chat.step().text) == ((Call("fc_1", "read", A),), "Hi")


def test_messages_with_unknown_blocks_and_whole_input(talk, server):
    whole = [{"type": "tool_use", "id": "a", "name": "read", "input": {"path": "a"}}]
    server.script(raw(events({"type": "ping"}) + message([{"type": "novel"}, {"type": "novel_delta"}], whole)))
    assert talk("anthropic/m").step().calls == (Call("a", "read", '{"path": "a"}'),)


def sent_back(talk, server, name, stream):
    """What a later process sends after the opening user message, when the first reply was this stream."""
    server.script(raw(stream))
    first, resumed = talk(name), talk(name)
    first.step()
    resumed.messages = [msgspec.json.decode(msgspec.json.encode(m), type=type(m)) for m in first.messages]
    first.step()
    resumed.step()
    assert server.requests[1].data == server.requests[2].data
    return server.requests[2].messages[len(server.requests[0].messages) :]


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
def test_reasoning_text_goes_back(talk, server, field):
    stream = delta(**{field: "I will "}) + delta(**{field: "read."}) + piece("read", A, id="a") + delta("tool_calls")
    assert sent_back(talk, server, "compatible/m", stream)[0][field] == "I will read."


def test_reasoning_details_go_back_whole(talk, server):
    kind = {"type": "reasoning.text", "index": 0, "format": "anthropic-claude-v1"}
    sealed = {"type": "reasoning.encrypted", "data": "opaque", "index": 0}
    details = [
        kind | {"text": "I will ", "signature": ""},
        kind | {"text": "read."},
        kind | {"signature": "sig"},
        sealed,
    ]
    stream = "".join(delta(reasoning=each.get("text"), reasoning_details=[each]) for each in details)
    assert sent_back(talk, server, "openrouter/m", stream + delta("stop", content="Hi"))[0] == {
        "role": "assistant",
        "content": "Hi",
        "reasoning_details": [kind | {"text": "I will read.", "signature": "sig"}, sealed],
    }


def test_a_thought_signature_goes_back_on_its_call(talk, server):
    signed = {"google": {"thought_signature": "sig"}}
    stream = piece("read", A, id="", extra_content=signed) + piece("read", B, id="") + delta("stop")
    calls = sent_back(talk, server, "gemini/gemini-4-neon", stream)[0]["tool_calls"]
    assert [each.get("extra_content") for each in calls] == [signed, None]


@pytest.mark.parametrize(("name", "mark"), [("gemini/gemini-4-neon", "skip_thought"), ("kimi/m", "reasoning_content")])
def test_another_models_turn_gets_the_stand_in_that_the_provider_demands(talk, server, name, mark):
    chat = talk(name)
    chat.messages += [Reply(calls=(Call("a", "read", A),), model="openai/m"), ToolResult("a", "ok")]
    chat.step()
    assert mark in server.requests[0].text


def test_encrypted_reasoning_and_phases_go_back_in_place(talk, server):
    sealed = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "opaque"}
    unstored = {"type": "reasoning", "id": "rs_2", "summary": []}
    asked = {"type": "function_call", "call_id": "a", "name": "read", "arguments": A}
    stream = events(
        {"type": "response.output_item.added", "output_index": 0, "item": sealed | {"encrypted_content": "op"}}
    )
    stream += response(
        sealed | {"status": None}, said("One.", phase="commentary"), unstored, asked | {"id": "fc_1"}, said("Two.")
    )
    assert sent_back(talk, server, "openai/m", stream)[:-1] == [
        sealed,
        {"role": "assistant", "content": "One.", "phase": "commentary"},
        asked,
        {"role": "assistant", "content": "Two."},
    ]
    assert server.requests[0].body["store"] is False


THINKING = [{"type": "thinking", "thinking": ""}, {"thinking": "Let me "}, {"thinking": "see."}, {"signature": "sig"}]
THOUGHT = {"type": "thinking", "thinking": "Let me see.", "signature": "sig"}


def test_thinking_blocks_go_back_in_place(talk, server):
    redacted = {"type": "redacted_thinking", "data": "opaque"}
    stream = message(THINKING, text("One."), [redacted], text("\n"), text("Two."), tool_use("a", A), stop="tool_use")
    assert sent_back(talk, server, "anthropic/m", stream)[0]["content"] == [
        THOUGHT,
        {"type": "text", "text": "One."},
        redacted,
        {"type": "text", "text": "Two."},
        {"type": "tool_use", "id": "a", "name": "read", "input": {"path": "a"}},
    ]


def test_a_reply_that_the_agent_rewrote_goes_back_as_rewritten(talk, server):
    server.script(raw(message(THINKING, tool_use("a", A), stop="tool_use")))
    chat = talk("anthropic/m")
    chat.messages[1:] = [msgspec.structs.replace(chat.step(), text="The answer.", calls=())]
    chat.step()
    assert server.requests[1].messages[1]["content"] == [THOUGHT, {"type": "text", "text": "The answer."}]


def test_thinking_that_was_cut_before_its_signature_stays_behind(talk, server):
    turn = sent_back(talk, server, "anthropic/m", message(THINKING[:-1], stop="max_tokens"))[0]
    assert [block["type"] for block in turn["content"]] == ["text"]


def test_work_goes_on_without_reasoning_that_the_provider_no_longer_takes(talk, server):
    stale = {
        "error": {"message": "Invalid `signature` in `thinking` block. The block is bound to a different conversation."}
    }
    thinks = raw(message(THINKING, text("Hi")))
    server.script(thinks, raw(stale, 400), thinks)
    chat = talk("anthropic/m", retries=0)
    for _ in range(3):
        chat.step()
    assert [request.text.count("Let me see") for request in server.requests] == [0, 1, 0, 1]


OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
NON_ANSWERS = {
    "cut": ("compatible/m", delta(content="Half")),
    "cut in an event": ("compatible/m", delta(content="Half") + 'data: {"choi'),
    "cut call, then DONE": ("compatible/m", piece("read", A[:5], id="a") + DONE),
    "nothing": ("compatible/m", ""),
    "blank": ("compatible/m", delta("stop", content=" \n") + DONE),
    "only thought": ("compatible/m", delta("stop", reasoning_content="Hm.") + DONE),
    "call lost": ("compatible/m", delta("tool_calls", content="I will read it.") + DONE),
    "garbled": ("compatible/m", delta(content="rm -r a") + "data: {oops\n\n" + delta("stop") + DONE),
    "misshapen": ("compatible/m", delta("stop", content=5) + DONE),
    "state too deep": ("compatible/m", delta("stop", content="Hi", extra_content=json.loads("[" * 500 + "]" * 500))),
    "state not JSON": (
        "compatible/m",
        delta("stop", content="Hi", extra_content=[float("inf"), "?"]).replace("?", r"\ud83d"),
    ),
    "error": ("compatible/m", delta(content="Half") + events({"error": {"code": 502, "message": "Upstream"}}) + DONE),
    "error event": ("compatible/m", delta(content="Half") + "event: error\ndata: boom\n\n" + DONE),
    "error as reason": ("compatible/m", delta("error", content="Half") + DONE),
    "aborted": ("deepseek/m", delta("aborted", content="Half") + DONE),
    "malformed": ("gemini/m", delta("malformed_response", content="Half") + DONE),
    "error as body": ("compatible/m", {"error": {"message": "Busy"}}),
    "responses cut": ("openai/m", events({"type": "response.output_text.delta", "delta": "Half"}) + DONE),
    "responses empty": ("openai/m", response()),
    "responses failed": ("openai/m", response(said("Half"), status="failed", error={"code": "server_error"})),
    "responses error": ("openai/m", events({"type": "error", "code": "server_error", "message": "Oops"})),
    "messages cut": ("anthropic/m", message(text("Half"), stop=None)),
    "messages empty": ("anthropic/m", message()),
    "messages error": ("anthropic/m", message(text("Half"), stop=None) + events(OVERLOADED)),
}


@pytest.mark.parametrize(("name", "body"), NON_ANSWERS.values(), ids=NON_ANSWERS)
def test_a_non_answer_is_tried_again(talk, server, name, body):
    server.script(raw(body), say("Whole."))
    chat = talk(name)
    assert chat.step().text == chat.shown == "Whole."
    assert len(chat.notices) == 1 and server.requests[0].data == server.requests[1].data


@pytest.mark.parametrize(("name", "kept"), [("anthropic/claude-opus-5-5", False), ("anthropic/claude-opus-4-8", True)])
def test_a_model_that_keeps_saying_nothing_is_asked_to_go_on(talk, server, name, kept):
    server.answer(lambda it: raw(message(THINKING, text("Hi")) if "empty" in it.last_message else message()))
    chat = talk(name)
    assert chat.step().text == "Hi" and len(server.requests) == 3
    server.script()
    chat.step()
    assert "was empty" not in server.requests[3].text and ("Let me see" in server.requests[3].text) == kept


@pytest.fixture
def hang():
    """Blocks a scripted step until the test is over."""
    over = threading.Event()
    yield over.wait
    over.set()


def test_silence_is_a_stall_before_or_after_the_first_byte(talk, server, hang):
    def falls_silent():
        yield delta(content="Half")
        hang()

    server.script(lambda request: hang() and say("Late."), raw(falls_silent()), say("Whole."))
    chat = talk(stall_seconds=0.3)
    assert chat.step().text in ("Whole.", "Done.")
    assert all("stalled" in notice for notice in chat.notices) and len(chat.notices) >= 2


@pytest.mark.parametrize(
    ("name", "beat"),
    [("compatible/m", ": alive\n\n"), ("compatible/m", delta(content="")), ("anthropic/m", events({"type": "ping"}))],
)
def test_keep_alives_do_not_hold_a_stream_for_ever(talk, server, name, beat):
    server.script(raw(time.sleep(0.01) or beat for _ in repeat(None)))
    with pytest.raises(ModelError, match="stalled"):
        talk(name, stall_seconds=0.1, retries=0).step()


def test_a_whole_reply_is_taken_though_the_server_never_ends_the_response(talk, server, hang):
    def lingers():
        yield delta("stop", content="Whole.") + DONE
        hang()

    server.script(raw(lingers()))
    assert talk(retries=0).step().text == "Whole."


@pytest.mark.parametrize("more", [delta(content="x" * 100_000), piece("read", A)], ids=["text", "calls"])
def test_a_reply_without_end_is_stopped(talk, server, more):
    server.script(raw(repeat(more)))
    with pytest.raises(ModelError, match="did not stop"):
        talk().step()


def test_a_reply_can_be_cancelled_and_the_model_used_again(talk, server, hang):
    def falls_silent():
        yield delta(content="Half")
        hang()

    async def interrupted():
        reply = asyncio.create_task(chat.model.reply(chat.prompt, on_text=lambda _: reply.cancel(), on_retry=len))
        await asyncio.wait([reply])
        return reply.cancelled()

    server.script(raw(falls_silent()), say("Whole."))
    chat = talk(retries=0)
    assert chat.run(interrupted()) and chat.step().text == "Whole."


def test_a_fault_of_the_caller_is_not_taken_for_the_servers(talk):
    chat = talk()
    with pytest.raises(ValueError, match="Do"):
        chat.run(chat.model.reply(chat.prompt, on_text=int, on_retry=len))


CUT_CALL = {"type": "function_call", "call_id": "a", "name": "read", "arguments": A[:9]}


@pytest.mark.parametrize(
    ("name", "stream", "arguments"),
    [
        ("compatible/m", piece("read", A[:9], id="a") + delta("length") + delta("stop") + DONE, [A[:9]]),
        ("compatible/m", delta("length", content="") + DONE, []),
        (
            "openai/m",
            response(CUT_CALL, status="incomplete", incomplete_details={"reason": "max_output_tokens"}),
            [A[:9]],
        ),
        ("anthropic/m", message(tool_use("a", A[:9]), stop="max_tokens"), [A[:9]]),
    ],
)
def test_the_output_limit_is_told_and_the_call_is_not_repaired(talk, server, name, stream, arguments):
    server.script(raw(stream))
    chat = talk(name)
    reply = chat.step()
    assert reply.cut and [c.arguments for c in reply.calls] == arguments
    assert chat.step().text == "Done."


@pytest.mark.parametrize(
    ("name", "stream"),
    [
        ("compatible/m", delta("content_filter", content="Sure, h") + DONE),
        ("gemini/m", delta("SPII", content="Su") + DONE),
        ("compatible/m", delta("stop", refusal="I cannot.") + DONE),
        ("openai/m", response({"type": "message", "content": [{"type": "refusal", "refusal": "I cannot."}]})),
        ("openai/m", response(said("Su"), status="incomplete", incomplete_details={"reason": "content_filter"})),
        ("anthropic/m", message(text("Su"), stop="refusal")),
    ],
)
def test_a_refusal_is_an_error(talk, server, name, stream):
    server.script(raw(stream))
    with pytest.raises(ModelError, match="refused to answer"):
        talk(name).step()
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("name", "stream"),
    [
        ("openai/m", response(status="failed", error={"code": "context_length_exceeded", "message": "Too much."})),
        ("anthropic/m", message(text("Su"), stop="model_context_window_exceeded")),
    ],
)
def test_overflow_inside_a_stream(talk, server, name, stream):
    server.script(raw(stream))
    with pytest.raises(ContextOverflow):
        talk(name).step()


def used(**usage):
    return delta("stop", content="Hi") + events({"choices": [], "usage": usage}) + DONE


@pytest.mark.parametrize(
    ("name", "stream", "usage"),
    [
        ("compatible/m", delta("stop", content="Hi"), Usage()),
        ("compatible/m", used(prompt_tokens="many", completion_tokens=-1, cost=float("nan")), Usage()),
        ("compatible/m", used(prompt_tokens=9, completion_tokens=2, prompt_cache_hit_tokens=4), Usage(9, 4, 2)),
        ("compatible/m", used(prompt_tokens=9, completion_tokens=2, total_tokens=20), Usage(9, None, 11)),
        (
            "openrouter/m",
            used(prompt_tokens=9, prompt_tokens_details={"cached_tokens": 4}, cost=0.5),
            Usage(9, 4, None, 0.5),
        ),
        ("openrouter/m", used(cost=0, is_byok=True, cost_details={"upstream_inference_cost": 2}), Usage(cost_usd=2)),
        (
            "openai/m",
            response(
                said("Hi"), usage={"input_tokens": 9, "output_tokens": 2, "input_tokens_details": {"cached_tokens": 4}}
            ),
            Usage(9, 4, 2),
        ),
    ],
)
def test_usage(talk, server, name, stream, usage):
    server.script(raw(stream))
    assert talk(name).step().usage == usage


def test_cost_counts_cache_reads_and_writes(talk, server):
    usage = {"input_tokens": 1000, "cache_read_input_tokens": 100_000, "cache_creation_input_tokens": 10_000}
    server.script(raw(message(text("Hi"), usage=usage)))
    dollars = (1000 * 4 + 100_000 * 0.2 + 10_000 * 5 + 7 * 20) / 1e6
    assert talk("anthropic/claude-opus-5-5").step().usage == Usage(111_000, 100_000, 7, pytest.approx(dollars))


def test_cost_includes_an_attempt_that_came_to_nothing(talk, server):
    server.script(raw(used(cost=0.25).replace("Hi", "")), raw(used(cost=0.5)), call("read"))
    assert talk("openrouter/m").step().usage.cost_usd == 0.75
