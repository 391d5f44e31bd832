"""A request as the model sees it, on any wire, and the reasons for which a hosted provider would refuse it."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

Json = dict[str, Any]

_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_SURROGATE_ESCAPE = re.compile(rb"\\u[dD][89a-fA-F]")


@dataclass(frozen=True)
class Request:
    path: str
    headers: Mapping[str, str] = field(repr=False)
    """By lower-case name."""
    data: bytes = field(repr=False)
    at: float
    """When it came, by `time.monotonic`."""

    @cached_property
    def body(self) -> Json:
        body: Json = json.loads(self.data)
        return body

    @property
    def size(self) -> int:
        return len(self.data)

    @property
    def text(self) -> str:
        """The whole body as JSON, with no character escaped that need not be."""
        return json.dumps(self.body, ensure_ascii=False)

    @property
    def messages(self) -> list[Json]:
        """The history, in the wire's own shape."""
        history = self.body.get("messages") or self.body.get("input") or []
        return [{"role": "user", "content": history}] if isinstance(history, str) else list(history)

    @property
    def tools(self) -> list[str]:
        return [tool["function"]["name"] if "function" in tool else tool["name"] for tool in self.body.get("tools", [])]

    @property
    def turn(self) -> int:
        """How many turns the model has had. On the Responses wire one turn is a run of items."""
        own = [_by_model(message) for message in self.messages]
        return sum(this and not before for before, this in zip([False, *own], own, strict=False))

    @property
    def last_message(self) -> str:
        """All text that the model was told since its last turn, without the system prompt."""
        told: list[str] = []
        for message in reversed(self.messages):
            if _by_model(message):
                break
            if message.get("role") not in ("system", "developer"):
                told[:0] = _texts(message)
        return "\n".join(told)


def objection(request: Request) -> str | None:
    try:
        if _SURROGATE_ESCAPE.search(request.data):
            request.text.encode()
        return _history_objection(request.messages)
    except UnicodeError:
        return "the request is not valid Unicode"
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        return f"the request is malformed: {error!r}"


def _history_objection(messages: list[Json]) -> str | None:
    used: set[str] = set()
    waiting: set[str] = set()
    model_spoke_last = False
    for message in messages:
        calls, results = list(_calls(message)), list(_results(message))
        for call_id in results:
            if call_id not in waiting:
                return f"the result for {call_id!r} answers no call"
            waiting.remove(call_id)
        same_turn = model_spoke_last and _by_model(message)
        if waiting and not results and not same_turn:
            break
        model_spoke_last = _by_model(message)
        if message.get("role") == "assistant" and not calls and not "".join(_texts(message)).strip():
            return "an assistant turn is empty"
        for call_id, name, arguments in calls:
            if not call_id or call_id in used:
                return f"the call id {call_id!r} is blank or used twice"
            if not _TOOL_NAME.fullmatch(name):
                return f"the tool name {name!r} is not valid"
            if not _is_object(arguments):
                return f"the arguments of {call_id!r} are not a JSON object"
            used.add(call_id)
            waiting.add(call_id)
    return f"the call {min(waiting)!r} has no result" if waiting else None


def _by_model(message: Json) -> bool:
    return message.get("role") == "assistant" or message.get("type") in ("function_call", "reasoning")


def _blocks(message: Json, kind: str) -> list[Json]:
    content = message.get("content")
    return [block for block in content if block.get("type") == kind] if isinstance(content, list) else []


def _calls(message: Json) -> Iterator[tuple[str, str, Any]]:
    for call in message.get("tool_calls") or []:
        yield call["id"], call["function"]["name"], call["function"]["arguments"]
    for block in _blocks(message, "tool_use"):
        yield block["id"], block["name"], block["input"]
    if message.get("type") == "function_call":
        yield message["call_id"], message["name"], message["arguments"]


def _results(message: Json) -> Iterator[str]:
    if message.get("role") == "tool":
        yield message["tool_call_id"]
    for block in _blocks(message, "tool_result"):
        yield block["tool_use_id"]
    if message.get("type") == "function_call_output":
        yield message["call_id"]


def _texts(value: Any) -> Iterator[str]:
    match value:
        case str():
            yield value
        case list():
            for part in value:
                yield from _texts(part)
        case dict():
            for key in ("text", "content", "output"):
                yield from _texts(value.get(key))


def _is_object(arguments: Any) -> bool:
    try:
        return isinstance(json.loads(arguments) if isinstance(arguments, str) else arguments, dict)
    except ValueError:
        return False
