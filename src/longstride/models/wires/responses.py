"""OpenAI's Responses API, with nothing stored on the server."""

from collections.abc import Sequence

from msgspec import Struct, field

from longstride.journal.records import Call
from longstride.models.conversation import Prompt
from longstride.models.draft import Draft, Ending, Tokens, amount, call_of, dollars, ending_of
from longstride.models.encoding import whole
from longstride.models.quirks import Json
from longstride.models.wires.layout import GAP, Part, Said, gathered, laid_out
from longstride.models.wires.wire import Content, Reader, Result, Turn, Wire, error_in, plain_id


class Responses(Wire):
    path = "/responses"
    history_field = "input"

    def fields(self, prompt: Prompt) -> Json:
        # Strict is the default here, and would make the model fill in every optional argument.
        tools = [
            {
                "type": "function",
                "name": t.name,
                "description": t.description,
                "parameters": t.parameters,
                "strict": False,
            }
            for t in prompt.tools
        ]
        return {
            "store": False,
            "include": ["reasoning.encrypted_content"],
            "instructions": prompt.system,
            "tools": tools,
        }

    def user(self, content: Content) -> list[Json]:
        return [{"role": "user", "content": _content(content)}]

    def turn(self, turn: Turn) -> list[Json]:
        return [_item(part) for part in laid_out(turn)]

    def results(self, results: Sequence[Result]) -> list[Json]:
        return [
            {"type": "function_call_output", "call_id": plain_id(result.call_id), "output": _content(result.content)}
            for result in results
        ]

    def reader(self) -> Reader:
        return ResponsesReader()


def _content(content: Content) -> str | list[Json]:
    images = [{"type": "input_image", "image_url": picture.url, "detail": "auto"} for picture in content.pictures]
    return [*images, {"type": "input_text", "text": content.text}] if images else content.text


def _item(part: Part) -> Json:
    """Texts and calls go without their item ids, which name things that the server did not store."""
    if isinstance(part, Said):
        return {"role": "assistant", "content": part.text, **({"phase": part.phase} if part.phase else {})}
    if isinstance(part, Call):
        return {"type": "function_call", "call_id": plain_id(part.id), "name": part.name, "arguments": part.arguments}
    return part


class _OpenItem(Struct):
    item: Json
    index: int | None
    pieces: list[str] = field(default_factory=list)
    done: bool = False


class ResponsesReader(Reader):
    """A finished item is the truth. Deltas are for showing, and for an item that never finishes."""

    def __init__(self) -> None:
        super().__init__()
        self._items: list[_OpenItem] = []
        self._tokens = Tokens()
        self._spoke = False

    def feed(self, event: Json) -> str:
        match event.get("type", ""):
            case "response.output_item.added":
                self._open(event["item"], event)
            case "response.output_item.done":
                item = event["item"]
                found = self._find(item["type"], event, item.get("id") or item.get("call_id"))
                found = found or self._open(item, event)
                found.item, found.done = found.item | item, True
                self.size += 1 if found.pieces else len(str(item))
            case "response.output_text.delta" if event.get("delta"):
                found = self._find("message", event, event.get("item_id")) or self._open({"type": "message"}, event)
                gap, self._spoke = GAP if self._spoke and not found.pieces else "", True
                return gap + self._keep(found.pieces, event["delta"])
            case "response.function_call_arguments.delta":
                if found := self._find("function_call", event, event.get("item_id")):
                    self._keep(found.pieces, event.get("delta"))
            case "response.completed" | "response.incomplete" | "response.failed" as kind:
                self._end(event["response"], kind.removeprefix("response."))
            case kind if kind == "error" or event.get("error"):
                raise error_in(event)
            case str(kind) if kind.endswith(".delta"):
                self.size += len(str(event.get("delta") or ""))
                self._think(kind.startswith("response.reasoning") and event.get("delta"))
            case "response.reasoning_summary_part.added" if event.get("summary_index"):
                self._think(GAP)
        return ""

    def draft(self) -> Draft:
        parts: list[Part] = []
        refusal = ""
        for found in self._items:
            item, streamed = found.item, "".join(found.pieces)
            if item["type"] == "message":
                content = item.get("content") or []
                refusal += "".join(part.get("refusal") or "" for part in content)
                text = "".join(part.get("text") or "" for part in content)
                parts.append(Said(whole(text or streamed), item.get("phase")))
            elif item["type"] == "function_call":
                parts.append(call_of(item.get("call_id"), item.get("name"), item.get("arguments") or streamed))
            # Reasoning with only an id would send the server looking for what it did not store.
            elif item["type"] == "reasoning" and found.done and (item.get("encrypted_content") or item.get("content")):
                parts.append({name: value for name, value in item.items() if value is not None})
        return gathered(parts, self.ending, self._tokens, refusal)

    def _open(self, item: Json, event: Json) -> _OpenItem:
        self.size += len(str(item)) + 1000
        self._items.append(_OpenItem(item, event.get("output_index")))
        return self._items[-1]

    def _find(self, kind: str, event: Json, item_id: str | None) -> _OpenItem | None:
        """llama.cpp sends no index, and names a call by its call id."""
        last = self._items[-1] if self._items else None
        if last and not last.done and (kind, item_id) == (last.item["type"], last.item.get("id")) and item_id:
            return last
        candidates = [found for found in self._items if found.item["type"] == kind and not found.done]
        named = [found for found in candidates if item_id and item_id in map(found.item.get, ("id", "call_id"))]
        placed = [found for found in candidates if found.index == event.get("output_index")]
        return next(reversed(named or placed or candidates), None)

    def _end(self, response: Json, status: str) -> None:
        usage = response.get("usage") or {}
        details = usage.get("input_tokens_details") or {}
        self._tokens = Tokens(
            amount(usage.get("input_tokens")),
            amount(usage.get("output_tokens")),
            amount(details.get("cached_tokens")),
            amount(details.get("cache_write_tokens")),
            dollars(usage.get("cost")),
        )
        if response.get("error"):
            raise error_in({"error": response["error"]})
        output = response.get("output") or []
        if len(output) > sum(found.done for found in self._items):
            self._items = [_OpenItem(item, None, done=True) for item in output]
        self.closed = True
        if "incomplete" in (status, response.get("status")):
            ending = ending_of((response.get("incomplete_details") or {}).get("reason") or "length")
            self.ending = Ending.BROKEN if ending is Ending.WHOLE else ending
        else:
            self.ending = Ending.WHOLE if status == "completed" else Ending.BROKEN
