"""A conversation, in terms that belong to no provider."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from msgspec import Struct

from longstride.journal.records import Image, Reply


class UserMessage(Struct, frozen=True):
    text: str
    images: tuple[Image, ...] = ()


class ToolResult(Struct, frozen=True):
    call_id: str
    text: str
    failed: bool = False
    images: tuple[Image, ...] = ()


Message = UserMessage | Reply | ToolResult


class ToolSpec(Struct, frozen=True):
    name: str
    description: str
    parameters: dict[str, Any]


class Prompt(Struct, frozen=True):
    """One request. Each call of a reply is followed by its result, in order, before any other message."""

    system: str
    tools: Sequence[ToolSpec]
    messages: Sequence[Message]
    cache_key: str
    load_blob: Callable[[str], bytes]
    may_call: bool = True
    """False asks for text alone. The tools are still sent, since they are part of the cached prefix."""
    call_ids: Collection[str] = ()
    """Those that the reply may not use, beside the ones in the messages."""
