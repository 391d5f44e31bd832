"""A turn as server-sent events, on each of the three wires."""

import json
import secrets
from collections.abc import Callable, Iterator
from typing import Any

from longstride.testing.requests import Json, Request
from longstride.testing.steps import Turn

OUTPUT_TOKENS = 10


def _input_tokens(request: Request) -> int:
    return request.size // 4


def _new_id(prefix: str) -> str:
    """Random, since a resumed session may hold the ids of an earlier server."""
    return f"{prefix}_{secrets.token_hex(6)}"


def _halves(text: str) -> list[str]:
    """Two pieces, so that a client has to join them."""
    middle = len(text) // 2
    return [piece for piece in (text[:middle], text[middle:]) if piece]


def _named(events: Iterator[Json]) -> str:
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def _chat(turn: Turn, request: Request) -> str:
    deltas: list[Json] = [{"role": "assistant"}, *({"content": piece} for piece in _halves(turn.text))]
    for index, (name, arguments) in enumerate(turn.calls):
        function = {"name": name, "arguments": ""}
        deltas.append(
            {"tool_calls": [{"index": index, "id": _new_id("call"), "type": "function", "function": function}]}
        )
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": piece}}]} for piece in _halves(arguments)]
    chunks: list[Json] = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls" if turn.calls else "stop"}]})
    read = _input_tokens(request)
    usage = {"prompt_tokens": read, "completion_tokens": OUTPUT_TOKENS, "total_tokens": read + OUTPUT_TOKENS}
    chunks.append({"choices": [], "usage": usage})
    head = {"id": _new_id("chat"), "object": "chat.completion.chunk", "created": 0, "model": request.body.get("model")}
    return "".join(f"data: {json.dumps(head | chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"


def _responses(turn: Turn, request: Request) -> str:
    events = _response_events(turn, request)
    return _named(event | {"sequence_number": number} for number, event in enumerate(events))


def _response_events(turn: Turn, request: Request) -> Iterator[Json]:
    output: list[Json] = []
    response: Json = {
        "id": _new_id("resp"),
        "object": "response",
        "created_at": 0,
        "model": request.body.get("model"),
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }

    def event(kind: str, **fields: Any) -> Json:
        return {"type": f"response.{kind}", "output_index": len(output), **fields}

    yield {"type": "response.created", "response": response | {"status": "in_progress", "output": []}}
    if turn.text:
        part: Json = {"type": "output_text", "text": turn.text, "annotations": []}
        item: Json = {"type": "message", "id": _new_id("msg"), "role": "assistant"}
        place = {"item_id": item["id"], "content_index": 0}
        yield event("output_item.added", item=item | {"status": "in_progress", "content": []})
        yield event("content_part.added", part=part | {"text": ""}, **place)
        for piece in _halves(turn.text):
            yield event("output_text.delta", delta=piece, logprobs=[], **place)
        yield event("output_text.done", text=turn.text, logprobs=[], **place)
        yield event("content_part.done", part=part, **place)
        item |= {"status": "completed", "content": [part]}
        yield event("output_item.done", item=item)
        output.append(item)
    for name, arguments in turn.calls:
        item = {"type": "function_call", "id": _new_id("fc"), "call_id": _new_id("call"), "name": name}
        yield event("output_item.added", item=item | {"status": "in_progress", "arguments": ""})
        for piece in _halves(arguments):
            yield event("function_call_arguments.delta", item_id=item["id"], delta=piece)
        yield event("function_call_arguments.done", item_id=item["id"], name=name, arguments=arguments)
        item |= {"status": "completed", "arguments": arguments}
        yield event("output_item.done", item=item)
        output.append(item)
    usage = {
        "input_tokens": _input_tokens(request),
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": OUTPUT_TOKENS,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": _input_tokens(request) + OUTPUT_TOKENS,
    }
    yield {
        "type": "response.completed",
        "response": response | {"status": "completed", "output": output, "usage": usage},
    }


def _messages(turn: Turn, request: Request) -> str:
    return _named(_message_events(turn, request))


def _message_events(turn: Turn, request: Request) -> Iterator[Json]:
    blocks: list[tuple[Json, list[Json]]] = []
    if turn.text:
        blocks.append(({"type": "text", "text": ""}, [{"type": "text_delta", "text": p} for p in _halves(turn.text)]))
    for name, arguments in turn.calls:
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in _halves(arguments)]
        blocks.append(({"type": "tool_use", "id": _new_id("toolu"), "name": name, "input": {}}, deltas))
    message = {"id": _new_id("msg"), "type": "message", "role": "assistant", "model": request.body.get("model")}
    usage = {"input_tokens": _input_tokens(request), "output_tokens": 0}
    yield {"type": "message_start", "message": message | {"content": [], "usage": usage}}
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": "tool_use" if turn.calls else "end_turn", "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": {"output_tokens": OUTPUT_TOKENS}}
    yield {"type": "message_stop"}


STREAMS: dict[str, Callable[[Turn, Request], str]] = {
    "/v1/chat/completions": _chat,
    "/v1/responses": _responses,
    "/v1/messages": _messages,
}
