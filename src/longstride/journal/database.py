"""What the journal asks of a database. The hash chain and the fencing are not here, but in `store.py`."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from longstride.journal.watching import Watch

HEAD = "SELECT length, hash FROM streams WHERE id = ?1"


class Head(NamedTuple):
    length: int = 0
    hash: str = ""


class Row(NamedTuple):
    stream: str
    seq: int
    at: float
    type: str
    body: str
    hash: str


class Batch(NamedTuple):
    kind: str
    root: str
    rows: Sequence[Row]
    head: Head
    """After the rows."""
    started: float
    """It counts only for a new stream."""
    updated: float
    parent: str | None = None
    """A stream that must still be there."""


class Database(Protocol):
    address: str
    """Fit to be shown."""
    shared: bool
    """Whether other machines may use it."""
    raw_body: str
    """In its own SQL: an event's body, in the form that is quickest to decode."""
    body_size: str
    goal_in_body: str

    def rows(self, query: str, *values: object) -> list[Any]:
        """One statement, with `?1` and so on for the values. It may be run twice."""

    def extend(self, stream: str, build: Callable[[Head], Batch], *, synced: bool) -> Batch:
        """Stores, exactly once, what `build` makes of the stream's head, provided that this is still the head."""

    def remove(self, streams: Mapping[str, float]) -> None:
        """All, if each was last written to at that time; else none."""

    def watch(self, streams: Collection[str] | None) -> AbstractContextManager[Watch]: ...

    def hold(self, stream: str, *, by_force: bool) -> AbstractContextManager[bool]:
        """Against other machines."""

    def is_held(self, stream: str) -> bool: ...

    def presence(self, group: str, name: str) -> AbstractContextManager[None]: ...

    def present(self, group: str) -> set[str]: ...

    def alone(self) -> bool: ...

    def shrink(self) -> None: ...

    def close(self) -> None: ...


def stored(text: str) -> str:
    """No database takes a NUL or a lone surrogate, so such text is kept as its escapes, after a backslash."""
    if text.isprintable() and not text.startswith("\\"):
        return text
    return "\\" + text.encode("unicode_escape").decode() if re.search("^\\\\|[\0\ud800-\udfff]", text) else text


def restored(text: str) -> str:
    return text[1:].encode().decode("unicode_escape") if text.startswith("\\") else text
