"""What a scripted model can answer."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from longstride.testing.requests import Request


@dataclass(frozen=True)
class Turn:
    """One reply: its text, then its calls as (tool, arguments as text)."""

    text: str = ""
    calls: tuple[tuple[str, str], ...] = ()

    def __add__(self, other: "Turn") -> "Turn":
        return Turn(self.text + other.text, self.calls + other.calls)


@dataclass(frozen=True)
class Raw:
    body: bytes | Iterable[str | bytes]
    status: int
    headers: Mapping[str, str]


Step: TypeAlias = Turn | Raw | Callable[[Request], "Step"]


def say(text: str) -> Turn:
    return Turn(text)


def call(tool: str, verbatim: str | None = None, /, **arguments: Any) -> Turn:
    """A tool call. `verbatim` is sent in place of the arguments, to play a model that writes broken JSON."""
    return Turn(calls=((tool, json.dumps(arguments) if verbatim is None else verbatim),))


def shell(command: str, **arguments: Any) -> Turn:
    return call("shell", command=command, **arguments)


def edit(path: str, old: str, new: str) -> Turn:
    return call("edit", path=path, old=old, new=new)


def raw(
    body: str | bytes | dict[str, Any] | Iterable[str | bytes],
    status: int = 200,
    headers: Mapping[str, str] | None = None,
) -> Raw:
    """An HTTP response as given. A dict goes as JSON; an iterable goes piece by piece, so it can dawdle or stall."""
    kind = "application/json" if status != 200 or isinstance(body, dict) else "text/event-stream"
    if isinstance(body, dict):
        body = json.dumps(body)
    given = {name.title(): value for name, value in (headers or {}).items()}
    return Raw(body.encode() if isinstance(body, str) else body, status, {"Content-Type": kind, **given})
