"""Chat Completions, in the dialects of the many servers that speak it."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct, field

from longstride.models.conversation import Prompt
from longstride.models.draft import Draft, Ending, Tokens, amount, argument_text, call_of, dollars, ending_of
from longstride.models.encoding import json_object, whole
from longstride.models.quirks import Json
from longstride.models.wires.wire import Content, Reader, Result, Turn, Wire, error_in

_LONGEST_NAME = 64
_MOST_LOOKS = 200
_WORDS_IN = {"reasoning.text": "text", "reasoning.summary": "summary"}


class Chat(Wire):
    """A turn's state is the fields that go back on its message, and under "calls" those that go back on each call."""

    path = "/chat/completions"

    def fields(self, prompt: Prompt) -> Json:
        functions = [{"name": t.name, "description": t.description, "parameters": t.parameters} for t in prompt.tools]
        tools = [{"type": "function", "function": function} for function in functions]
        return {"stream_options": {"include_usage": True}, "tools": tools}

    def opening(self, prompt: Prompt) -> list[Json]:
        return [{"role": "system", "content": prompt.system}] if prompt.system else []

    def user(self, content: Content) -> list[Json]:
        images = [{"type": "image_url", "image_url": {"url": picture.url}} for picture in content.pictures]
        parts = [*images, {"type": "text", "text": content.text}]
        return [{"role": "user", "content": parts if images else content.text}]

    def turn(self, turn: Turn) -> list[Json]:
        state = dict(turn.state) if isinstance(turn.state, dict) else {}
        extras = state.pop("calls", None) or [self.quirks.call_fields]
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in turn.calls
        ]
        for call, extra in zip(calls, extras, strict=False):
            call.update(extra)
        message = {"role": "assistant", "content": turn.text if turn.text.strip() else None}
        return [message | self.quirks.turn_fields | state | ({"tool_calls": calls} if calls else {})]

    def results(self, results: Sequence[Result]) -> list[Json]:
        messages = [{"role": "tool", "tool_call_id": r.call_id, "content": r.content.text} for r in results]
        # A tool message holds only text, and nothing may come between two of them.
        pictures = [picture for result in results for picture in result.content.pictures]
        return messages + (self.user(Content("The images of the results above.", pictures)) if pictures else [])

    def reader(self) -> Reader:
        return ChatReader()


class _OpenCall(Struct):
    index: Any
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: Json = field(default_factory=dict)
    echo: bool = False
    """Its opening repeated that of a finished call, so it is a call only if arguments follow."""
    looks: int = 0

    def is_complete(self) -> bool:
        """Each look reads all that has come, so their number is bounded."""
        if not (self.arguments and self.arguments[-1].rstrip().endswith("}")):
            return False
        self.looks += 1
        return self.looks <= _MOST_LOOKS and json_object("".join(self.arguments)) is not None


class ChatReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._text: list[str] = []
        self._refusal: list[str] = []
        self._reasoning: dict[str, list[str]] = {"reasoning_content": [], "reasoning": []}
        self._details: list[tuple[Json, list[str]]] = []
        self._extra: Any = None
        self._calls: list[_OpenCall] = []
        self._tokens = Tokens()

    def feed(self, event: Json) -> str:
        choice = (event.get("choices") or [{}])[0]
        if event.get("error") or event.get("object") == "error" or choice.get("error"):
            raise error_in(choice if choice.get("error") else event)
        if usage := event.get("usage") or choice.get("usage"):
            self._tokens = _tokens(usage)
        if choice.get("finish_reason") and self.ending in (None, Ending.WHOLE):
            self.ending = ending_of(choice["finish_reason"])
        # A server that cannot stream sends the whole message at once.
        delta = choice.get("delta") or (choice.get("message") if not self.size else None) or {}
        self._keep(self._refusal, delta.get("refusal"))
        for name, pieces in self._reasoning.items():
            if isinstance(delta.get(name), str):
                self._keep(pieces, delta[name])
        for detail in (details := delta.get("reasoning_details") or []):
            self._add_detail(detail)
        self._think(*map(delta.get, self._reasoning), *(it.get("text") or it.get("summary") for it in details))
        self._extra = delta.get("extra_content") or self._extra
        for fragment in delta.get("tool_calls") or []:
            self._add_fragment(fragment)
        content = delta.get("content")
        if isinstance(content, list):
            self.size += len(str(content))
            content = "".join(part["text"] for part in content if part.get("type") == "text")
        return self._keep(self._text, content)

    def done(self) -> None:
        super().done()
        self.ending = self.ending or Ending.UNSTATED

    def draft(self) -> Draft:
        calls = [call for call in self._calls if call.arguments or (call.name and not call.echo)]
        state: Json = {name: "".join(pieces) for name, pieces in self._reasoning.items()}
        if self._details or state["reasoning_content"]:
            del state["reasoning"]  # the same words again
        details = [it | {_WORDS_IN[it["type"]]: "".join(words)} if words[1:] else it for it, words in self._details]
        state |= {"reasoning_details": details, "extra_content": self._extra}
        if any(call.extra for call in calls):
            state["calls"] = [call.extra for call in calls]
        return Draft(
            self.ending,
            whole("".join(self._text)),
            [call_of(call.id, call.name, "".join(call.arguments)) for call in calls],
            {name: value for name, value in state.items() if value},
            self._tokens,
            "".join(self._refusal),
        )

    def _add_detail(self, detail: Json) -> None:
        """OpenRouter streams one block of reasoning as many entries, and its signature covers the whole."""
        self.size += sum(len(str(detail.get(name) or "")) for name in ("text", "summary", "data", "signature")) + 1
        name = _WORDS_IN.get(detail.get("type", ""), "")
        last, words = self._details[-1] if self._details else ({}, [])
        if name and not last.get("signature") and all(last.get(key) == detail.get(key) for key in ("type", "index")):
            last |= {key: value for key, value in detail.items() if value}
            words.append(detail.get(name) or "")
        else:
            self._details.append((dict(detail), [detail.get(name) or ""]))

    def _add_fragment(self, fragment: Json) -> None:
        function = fragment.get("function") or {}
        index, call_id, name = fragment.get("index"), str(fragment.get("id") or ""), function.get("name") or ""
        arguments = argument_text(function.get("arguments"))
        call = self._continued(index, call_id)
        if call and name and call.name:
            other_id = bool(call_id) and call_id != call.id
            if call.id and not call_id and not call.arguments and name != call.name and len(call.name) < _LONGEST_NAME:
                call.name += name  # the name itself comes in pieces
                self.size += len(name)
            elif name != call.name or (other_id and (call.is_complete() or not call.arguments)):
                call = None
            elif arguments.lstrip()[:1] in ("", "{") and call.arguments != ["{}"] and call.is_complete():
                if call_id and arguments == "".join(call.arguments):
                    return  # the finished call, sent once more
                call = self._open(index, echo=True)
        call = call or self._open(index)
        call.id, call.name = call.id or call_id, call.name or name
        if call.arguments == ["{}"] and arguments.startswith("{"):
            call.arguments.clear()  # it stood in for the arguments that come now
        self._keep(call.arguments, arguments)
        if extra := fragment.get("extra_content"):
            call.extra = {"extra_content": extra}

    def _continued(self, index: Any, call_id: str) -> _OpenCall | None:
        """The call that a fragment seems to belong to. Either clue may be missing, or the same for every call."""
        latest = None
        for call in reversed(self._calls):
            if index is None or call.index == index:
                if call_id in ("", call.id):
                    return call
                latest = latest or call
        return latest

    def _open(self, index: Any, *, echo: bool = False) -> _OpenCall:
        self.size += 1000  # so that the bound on a reply's size also bounds the number of its calls
        self._calls.append(_OpenCall(index, echo=echo))
        return self._calls[-1]


def _tokens(usage: Json) -> Tokens:
    details = usage.get("prompt_tokens_details") or {}
    cached = (details.get("cached_tokens"), usage.get("prompt_cache_hit_tokens"), usage.get("cached_tokens"))
    read, written, total = (amount(usage.get(f"{kind}_tokens")) for kind in ("prompt", "completion", "total"))
    if read is not None and written is not None and total:
        written = max(written, total - read)  # Gemini bills thinking, but counts it only in the total
    cost = dollars(usage.get("cost"))
    if cost is not None and usage.get("is_byok"):  # OpenRouter's figure is then only its own fee
        cost += dollars((usage.get("cost_details") or {}).get("upstream_inference_cost")) or 0
    cache_read = next((amount(number) for number in cached if number is not None), None)
    return Tokens(read, written, cache_read, amount(details.get("cache_write_tokens")), cost)
