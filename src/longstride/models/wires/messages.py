"""Anthropic's Messages API."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, ClassVar

from longstride.journal.records import Call
from longstride.models.conversation import Prompt
from longstride.models.draft import Draft, Ending, Tokens, amount, call_of, dollars, ending_of
from longstride.models.encoding import json_object, whole
from longstride.models.quirks import Json
from longstride.models.wires.layout import GAP, Part, Said, gathered, laid_out
from longstride.models.wires.wire import Content, Reader, Result, Turn, Wire, error_in, plain_id

_CACHE = {"type": "ephemeral"}
_DELTA_FIELDS = ("text", "partial_json", "thinking", "signature")


class Messages(Wire):
    path = "/v1/messages"
    headers: ClassVar[dict[str, str]] = {"anthropic-version": "2023-06-01"}
    no_tool: ClassVar[str | Json] = {"type": "none"}

    def fields(self, prompt: Prompt) -> Json:
        # The top-level mark follows the end of the history without rewriting it. The system prompt's mark lets
        # other sessions share the start.
        return {
            "max_tokens": 32_000,
            "cache_control": _CACHE,
            "system": [{"type": "text", "text": prompt.system, "cache_control": _CACHE}] if prompt.system else [],
            "tools": [
                {"name": t.name, "description": t.description, "input_schema": t.parameters} for t in prompt.tools
            ],
        }

    def user(self, content: Content) -> list[Json]:
        return [{"role": "user", "content": _content(content)}]

    def turn(self, turn: Turn) -> list[Json]:
        return [{"role": "assistant", "content": [_block(part) for part in laid_out(turn)]}]

    def results(self, results: Sequence[Result]) -> list[Json]:
        blocks = [
            {"type": "tool_result", "tool_use_id": plain_id(result.call_id), "content": _content(result.content)}
            | ({"is_error": True} if result.failed else {})
            for result in results
        ]
        return [{"role": "user", "content": blocks}]

    def reader(self) -> Reader:
        return MessagesReader()


def _content(content: Content) -> str | list[Json]:
    images = [
        {"type": "image", "source": {"type": "base64", "media_type": picture.media_type, "data": picture.base64}}
        for picture in content.pictures
    ]
    return [*images, {"type": "text", "text": content.text}] if images else content.text


def _block(part: Part) -> Json:
    if isinstance(part, Said):
        return {"type": "text", "text": part.text}
    if isinstance(part, Call):
        return {"type": "tool_use", "id": plain_id(part.id), "name": part.name, "input": json_object(part.arguments)}
    return part


class MessagesReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: list[tuple[Json, defaultdict[str, list[str]]]] = []
        self._by_index: dict[Any, defaultdict[str, list[str]]] = {}
        self._usage: Json = {}
        self._refusal = ""
        self._spoke = False

    def feed(self, event: Json) -> str:
        match event.get("type"):
            case "message_start":
                self._count(event["message"].get("usage"))
            case "content_block_start":
                block = event["content_block"]
                self.size += len(str(block)) + 1000
                self._by_index[event.get("index")] = defaultdict(list)
                self._blocks.append((block, self._by_index[event.get("index")]))
                return self._extend(event.get("index"), block)
            case "content_block_delta":
                self._think(event["delta"].get("thinking"))
                return self._extend(event.get("index"), event["delta"])
            case "message_delta":
                self._count(event.get("usage"))
                if reason := event["delta"].get("stop_reason"):
                    self.ending = ending_of(reason)
                if self.ending is Ending.REFUSED:
                    self._refusal = str((event["delta"].get("stop_details") or {}).get("explanation") or "")
            case "message_stop":
                self.closed, self.ending = True, self.ending or Ending.UNSTATED
            case kind if kind == "error" or event.get("error"):
                raise error_in(event)
        return ""

    def draft(self) -> Draft:
        parts: list[Part] = []
        for block, pieces in self._blocks:
            text, arguments, thinking, signature = ("".join(pieces[name]) for name in _DELTA_FIELDS)
            match block.get("type"):
                case "text":
                    parts.append(Said(whole(text)))
                case "tool_use":
                    parts.append(call_of(block.get("id"), block.get("name"), arguments or block.get("input") or None))
                # Thinking that was cut has no signature yet, and would be refused.
                case "thinking" if signature or self.ending is not Ending.CUT:
                    parts.append(block | {"thinking": thinking, "signature": signature})
                case "redacted_thinking":
                    parts.append(block)
        return gathered(parts, self.ending, self._tokens(), self._refusal)

    def _extend(self, index: Any, delta: Json) -> str:
        pieces = self._by_index[index]
        gap = GAP if self._spoke and not pieces["text"] else ""
        text, *_ = (self._keep(pieces[name], delta.get(name)) for name in _DELTA_FIELDS)
        self._spoke = self._spoke or bool(text)
        return text and gap + text

    def _count(self, usage: Json | None) -> None:
        self._usage |= {name: value for name, value in (usage or {}).items() if value is not None}

    def _tokens(self) -> Tokens:
        fresh, read, written, output = (
            amount(self._usage.get(f"{kind}_tokens"))
            for kind in ("input", "cache_read_input", "cache_creation_input", "output")
        )
        total = None if fresh is None else fresh + (read or 0) + (written or 0)
        return Tokens(total, output, read, written, dollars(self._usage.get("cost")))
