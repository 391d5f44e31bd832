"""Seeded damage to what a server sends. The result is a reply or an error of ours, and never depends on framing."""

import json
import random
import re
from itertools import pairwise

import msgspec
from models.test_streams import (
    DIALECTS,
    DONE,
    THINKING,
    A,
    delta,
    events,
    message,
    piece,
    response,
    said,
    text,
    tool_use,
)

from longstride.journal.records import Call, Reply
from longstride.models import faults, leaks
from longstride.models.faults import ModelError
from longstride.testing import raw

DETAIL = {"type": "reasoning.text", "text": "Hm 问题.", "index": 0}
ASKED = {"type": "function_call", "id": "fc", "call_id": "a", "name": "read", "arguments": A}
USAGE = {"input_tokens": 9, "output_tokens": 2, "input_tokens_details": {"cached_tokens": 4}, "cost": 1}
STREAMS = {
    "compatible/m": delta(content="é😀", reasoning="Hm.", reasoning_details=[DETAIL, DETAIL], extra_content={"a": 1})
    + DIALECTS["interleaved"][0]
    + piece("read", A, id="c", extra_content={"b": 2})
    + delta("tool_calls", refusal=None)
    + events({"model": "m", "usage": {"prompt_tokens": 9, "prompt_tokens_details": {}, "cost": 1, "is_byok": True}})
    + DONE,
    "openai/m": events(
        {"type": "response.output_item.added", "output_index": 2, "item": ASKED},
        {"type": "response.function_call_arguments.delta", "item_id": "fc", "delta": A},
        {"type": "response.output_text.delta", "output_index": 1, "delta": "é😀"},
    )
    + response({"type": "reasoning", "encrypted_content": "x"}, said("é😀", phase="commentary"), ASKED, usage=USAGE),
    "anthropic/m": message(THINKING, [{"type": "redacted_thinking"}], text("é😀"), tool_use("a", A), usage=USAGE)
    + events({"type": "message_delta", "delta": {"stop_reason": None, "stop_details": {"explanation": "No."}}}),
}
DEEP = "deep"
"""Stands for arrays nested so deeply that the parser takes them, and little else does."""
ODD = (None, True, -1, 2**70, 1e308, float("inf"), "", " ", "{", "}", "\ud83d", "\0", "refusal", "length", DEEP)
ODD += ([], [[]], [None], ["x"], [{}], {}, {"type": "text"}, {"slot": "text"}, json.dumps({"a": DEEP}))


def damaged(stream, chance):
    """With a few values replaced or added, and perhaps an event lost or repeated."""
    found = [json.loads(it) for it in re.findall(r"data: (\{.*)", stream)]
    holders = list(found)
    for holder in holders:
        inner = holder.values() if isinstance(holder, dict) else holder
        holders += [it for it in inner if isinstance(it, dict | list) and it]
    for holder in chance.sample(holders, chance.randint(1, 3)):
        keys = [*holder, "slot", "error"] if isinstance(holder, dict) else range(len(holder))
        holder[chance.choice(keys)] = chance.choice(ODD)
    at = chance.randrange(len(found))
    found[at : at + 1] = [found[at]] * chance.choice((0, 1, 1, 2))
    depth = chance.choice((300, 600, 900, 930, 960))
    whole = re.sub(rf'\\?"{DEEP}\\?"', "[" * depth + "]" * depth, events(*found))
    return (whole + DONE * stream.endswith(DONE)).encode(errors="backslashreplace")


def outcome(chat):
    try:
        reply = chat.step()
    except ModelError as error:
        return str(error).encode()
    stored = msgspec.json.decode(msgspec.json.encode(reply), type=Reply)
    assert stored == reply
    leaks.final_answer(reply, ["read"])
    return msgspec.structs.replace(stored, calls=[(it.name, it.arguments) for it in stored.calls]), chat.shown


def test_a_damaged_stream_ends_the_same_however_it_is_split_and_poisons_nothing(talk, server, name):
    chance, chat, kinds = random.Random(0), talk(name, retries=0), set()
    for _ in range(40):
        data = damaged(STREAMS[name], chance)
        cuts = sorted(chance.sample(range(len(data)), 12) + [data.find(it.encode()) + 1 for it in "é😀\n"])
        outcomes = []
        for body in (data, [data[start:end] for start, end in pairwise([0, *cuts, None])]):
            del chat.messages[1:]
            server.script(raw(body))
            outcomes.append(outcome(chat))
        assert outcomes[0] == outcomes[1]
        assert chat.step().text == "Done."
        kinds.add(type(outcomes[0]))
    assert kinds == {bytes, tuple}


WORDS = (
    *('{"error":', '{"message":', '{"metadata":{"raw":', '{"name": "read", "arguments":', '{"tool_calls":', "}", "]"),
    *('"\\ud83d"', "[", "[" * 900, '"', "\\", "<title>", "<", ">", "\n", " ", "```", "`", "9" * 5000, "٣", ",", "\0"),
    *("context length exceeded", "limit of ", "retry in ", "1,000", "s", "read(", ")", "</think>", "<tool_call>"),
    *("Wed, 21 Oct ", "2026", " 07:28:00", " GMT", " +9999", "to=functions.read", "[TOOL_CALLS]", "-" * 900),
)


def test_any_words_are_an_error_body_a_header_an_answer_or_arguments():
    chance, causes, leaked = random.Random(0), set(), set()
    for _ in range(400):
        words, wait = ("".join(chance.choices(WORDS, k=chance.randint(0, 9))) for _ in range(2))
        headers = {chance.choice(("retry-after", "retry-after-ms", "location")): wait}
        fault = faults.reported(chance.choice((200, 302, 400, 429, 500)), words, headers)
        assert isinstance(fault.said, str) and 0 <= (fault.wait or 0) < float("inf")
        assert fault.window is None or fault.window > 0
        causes.add(fault.cause)
        leaked.add(leaks.leaked_call(words, ["read"]))
        leaks.final_answer(Reply(calls=(Call("a", "done", words),)), ["read"])
    assert len(causes) > 3 and leaked == {True, False}
