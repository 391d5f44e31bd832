"""A reply as a stream leaves it, and the rules that make it safe to store and to send back."""

import json
import os
from contextlib import suppress
from enum import Enum, auto
from typing import Any

from msgspec import DecodeError, Struct, field
from msgspec.json import decode

from longstride.journal.records import Call, Reply, Usage
from longstride.models.encoding import encode, json_object, whole, whole_json
from longstride.models.faults import Cause, Fault

EMPTY = "The reply was empty"
_DEEPEST = 100


class Ending(Enum):
    WHOLE = auto()
    CALLS = auto()
    """The server says that the model stopped in order to call a tool."""
    UNSTATED = auto()
    """The stream was closed in good order, with no reason given."""
    CUT = auto()
    REFUSED = auto()
    OVERFLOW = auto()
    BROKEN = auto()


_ENDINGS = {
    Ending.CALLS: ("tool_calls", "tool_use", "function_call"),
    Ending.CUT: ("length", "max_tokens", "max_output_tokens", "model_length"),
    Ending.REFUSED: (
        *("content_filter", "refusal", "sensitive"),
        *("safety", "recitation", "prohibited_content", "blocklist", "spii"),
    ),
    Ending.OVERFLOW: ("model_context_window_exceeded",),
    Ending.BROKEN: (
        *("abort", "aborted", "error", "insufficient_system_resource", "network_error"),
        *("pause_turn", "schema_enforcement_failed"),
        *("function_call_filter", "malformed_function_call", "malformed_response", "unexpected_tool_call"),
    ),
}


def ending_of(reason: str) -> Ending:
    """Gemini adds detail after a colon."""
    word = reason.lower().partition(":")[0]
    return next((ending for ending, words in _ENDINGS.items() if word in words), Ending.WHOLE)


class Tokens(Struct, frozen=True):
    """`input` includes those read from and written to the cache. `cost` is the provider's own figure."""

    input: int | None = None
    output: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None
    cost: float | None = None


class Draft(Struct, frozen=True):
    ending: Ending | None
    """None: the stream broke off."""
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    state: Any = None
    tokens: Tokens = Tokens()
    refusal: str = ""
    served: str = ""


def amount(value: Any) -> int | None:
    return int(value) if type(value) in (int, float) and 0 <= value < 2**53 else None


def dollars(value: Any) -> float | None:
    return None if amount(value) is None else float(value)


def call_of(call_id: Any, name: Any, arguments: Any) -> Call:
    return Call(whole(str(call_id or "")), whole(str(name or "")).strip(), whole_json(argument_text(arguments)))


def argument_text(arguments: Any) -> str:
    """Some servers send an object, or null, where the text belongs."""
    return arguments if isinstance(arguments, str) else "" if arguments is None else json.dumps(arguments)


def arguments_of(call: Call) -> dict[str, Any] | None:
    """`None` unless they are an object that is safe to walk and to encode."""
    arguments = json_object(call.arguments)
    return arguments if _is_shallow(arguments) else None


def _is_shallow(value: Any, levels: int = _DEEPEST) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return levels > 0 and all(_is_shallow(it, levels - 1) for it in inner)


def _stored(state: Any) -> Any:
    """Through JSON, so that it equals what a later process will load from the journal."""
    with suppress(DecodeError):  # such as of a number that JSON cannot hold
        if _is_shallow(state):
            return decode(encode(state))
    raise Fault(Cause.PASSING, "The reply was garbled")


def finish(draft: Draft, model: str, cost: float | None, used_ids: set[str], *, may_be_empty: bool) -> Reply:
    """Raises the fault if the draft is no answer. Adds the reply's call ids to `used_ids`."""
    if fault := _fault(draft):
        raise fault
    if not (draft.calls or draft.text.strip() or draft.ending is Ending.CUT or may_be_empty):
        raise Fault(Cause.PASSING, EMPTY)
    calls = []
    for call in draft.calls:
        fresh = call.id.strip() and call.id not in used_ids
        call_id = call.id if fresh else f"call_{os.urandom(8).hex()}"
        used_ids.add(call_id)
        calls.append(Call(call_id, call.name, call.arguments if call.arguments.strip() else "{}"))
    return Reply(
        text=draft.text,
        calls=tuple(calls),
        usage=Usage(draft.tokens.input, draft.tokens.cache_read, draft.tokens.output, cost),
        model=model,
        state=_stored(draft.state) if draft.state else None,
        cut=draft.ending is Ending.CUT,
        served=draft.served,
    )


def _fault(draft: Draft) -> Fault | None:
    match draft.ending:
        case _ if draft.refusal or draft.ending is Ending.REFUSED:
            return Fault(Cause.REFUSAL, "the model or a content filter stopped the reply", draft.refusal)
        case Ending.OVERFLOW:
            return Fault(Cause.OVERFLOW, "the window filled up during the reply")
        case None | Ending.BROKEN:
            return Fault(Cause.PASSING, "The reply broke off")
        case Ending.UNSTATED if draft.calls and json_object(draft.calls[-1].arguments) is None:
            return Fault(Cause.PASSING, "The reply broke off")
        case Ending.CALLS if not draft.calls:
            return Fault(Cause.PASSING, "The reply's tool call was lost")
    return None
