"""Typed references, such as `session:ID`: what the runtime knows of this project, for `read` and for the app's `@`.

A higher package registers its own sources, as it does its tools.
"""

import asyncio
import re
from collections.abc import Callable, Iterable
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from longstride.home import Home
from longstride.journal.store import Journal
from longstride.text import one_line
from longstride.tools.registry import ToolError

T = TypeVar("T")
MOST_LISTED = 50
_SHAPE = r"(?s)\s*@?([A-Za-z]+):([^:]*)(?::(.*))?"


class Scope(NamedTuple):
    """Who is looking. Nothing beyond `project` may be shown."""

    journal: Journal
    project: Path
    files: Path
    """The project's files, or a checkout of them."""
    owner: str
    """The session, or its goal."""
    mask: Callable[[str], str]
    caller: Any = None
    """The run, if it is a model that looks."""


class Reference(NamedTuple):
    kind: str
    id: str
    part: str = ""


Listing = Callable[[Scope], Iterable[tuple[str, str]]]
"""Ids and what they stand for, the newest first."""
Reader = Callable[[Scope, Reference], str | None]
"""`None` if the id is none of its own."""
SOURCES: dict[str, list[tuple[str, str]]] = {}


def register(kind: str, module: str, *, listing: str) -> None:
    """The module has a `Reader` called `kind`, and a `Listing`. It is imported when first needed."""
    SOURCES.setdefault(kind, []).append((module, listing))


async def looking(home: Home, look: Callable[[Journal], T]) -> T:
    """Off the event loop, with a journal of that thread's own."""

    def with_a_journal() -> T:
        with Journal(home) as journal:
            return look(journal)

    return await asyncio.to_thread(with_a_journal)


def parsed(name: str) -> Reference | None:
    if (found := re.fullmatch(_SHAPE, name)) and (kind := found[1].lower()) in SOURCES:
        return Reference(kind, found[2].strip(), (found[3] or "").strip())
    return None


def listing(scope: Scope, kind: str, most: int = MOST_LISTED) -> list[tuple[str, str]]:
    """Of each source the newest. Like `text`, it blocks."""
    sources: list[Listing] = [getattr(import_module(module), name) for module, name in SOURCES[kind]]
    found = (it for source in sources for it in islice(source(scope), most))
    return [(f"{kind}:{id}", one_line(scope.mask(meaning), 120)) for id, meaning in found]


def text(scope: Scope, reference: Reference) -> str:
    """With no id, a list."""
    kind = reference.kind
    if not reference.id:
        rows = [f"{name}  {meaning}" for name, meaning in listing(scope, kind)]
        return "\n".join(rows + ["There may be more, which are read by their ids."] * (len(rows) >= MOST_LISTED))
    for module, _ in SOURCES[kind]:
        reader: Reader = getattr(import_module(module), kind)
        if (found := reader(scope, reference)) is not None:
            return found
    name = one_line(f"{kind}:{reference.id}")
    raise ToolError(f"{name} does not exist in this project. `read` {kind}: lists those that do.")
