"""What a wire must do, and the clean values that it is given."""

import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from msgspec import Struct

from longstride.journal.records import Call
from longstride.models.conversation import Prompt
from longstride.models.draft import Draft, Ending
from longstride.models.encoding import whole
from longstride.models.faults import Fault, reported
from longstride.models.quirks import Json, Quirks


class Picture(Struct, frozen=True):
    media_type: str
    base64: str

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64}"


class Content(Struct, frozen=True):
    """What the model is told. The text is not blank."""

    text: str
    pictures: Sequence[Picture] = ()


class Result(Struct, frozen=True):
    call_id: str
    content: Content
    failed: bool


class Turn(Struct, frozen=True):
    """A reply that a provider will take back: it is not empty, and its calls have valid names and arguments."""

    text: str
    calls: Sequence[Call]
    state: Any


class Reader(ABC):
    """Gathers one stream."""

    def __init__(self) -> None:
        self.size = 0
        """Characters gathered. An event that adds none, such as a ping, is no progress."""
        self.ending: Ending | None = None
        self.closed = False
        """The stream's last event has come. Usage may still follow the ending, but nothing follows this."""
        self.served = ""
        self.on_thought: Callable[[str], None] = lambda _: None

    def note_model(self, event: Json) -> None:
        """Each wire names it in an event, or in the message or response that the event holds. The last word counts."""
        for holder in (event, event.get("message"), event.get("response")):
            if isinstance(holder, dict) and isinstance(name := holder.get("model"), str) and name:
                self.served = name

    @abstractmethod
    def feed(self, event: Json) -> str:
        """Returns the new text to show. Raises the fault that the event reports."""

    @abstractmethod
    def draft(self) -> Draft: ...

    def done(self) -> None:
        """The server sent `[DONE]`."""
        self.closed = True

    def _think(self, *spellings: object) -> None:
        """Some servers send the same words in several fields."""
        if words := next((it for it in spellings if it and isinstance(it, str)), ""):
            self.on_thought(whole(words))

    def _keep(self, pieces: list[str], piece: str | None) -> str:
        if piece:
            self.size += len(piece)
            pieces.append(piece)
        return piece or ""


class Wire(ABC):
    path: ClassVar[str]
    history_field: ClassVar[str] = "messages"
    headers: ClassVar[dict[str, str]] = {}
    no_tool: ClassVar[str | Json] = "none"

    def __init__(self, quirks: Quirks) -> None:
        self.quirks = quirks

    @abstractmethod
    def fields(self, prompt: Prompt) -> Json:
        """The request, apart from the model and the history."""

    def opening(self, prompt: Prompt) -> list[Json]:
        """What precedes the history in its list."""
        return []

    @abstractmethod
    def user(self, content: Content) -> list[Json]: ...

    @abstractmethod
    def turn(self, turn: Turn) -> list[Json]: ...

    @abstractmethod
    def results(self, results: Sequence[Result]) -> list[Json]:
        """All the results of one turn."""

    @abstractmethod
    def reader(self) -> Reader: ...


def error_in(event: Json) -> Fault:
    return reported(200, json.dumps(event, ensure_ascii=False), {})


def plain_id(call_id: str) -> str:
    """Another provider's ids, such as Kimi's `functions.read:0`, are refused on the strict wires."""
    if re.fullmatch(r"[A-Za-z0-9_-]{1,64}", call_id):
        return call_id
    return "call_" + hashlib.sha256(call_id.encode(errors="replace")).hexdigest()[:24]
