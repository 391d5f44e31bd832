"""The parts of the Language Server Protocol that are used, and its way of naming files and places."""

import os
import re
from bisect import bisect_left, bisect_right
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote_to_bytes, urlsplit

from msgspec import Struct

from longstride.text import valid
from longstride.workspace.files import open_file

LARGEST_FILE = 2 * 2**20
CREATED, CHANGED, DELETED = 1, 2, 3
KINDS = """
    symbol file module namespace package class method property field constructor enum interface function variable
    constant string number boolean array object key null member struct event operator parameter
""".split()  # noqa: SIM905
_BOM = "\ufeff"


class Part(Struct, frozen=True, rename="camel"):
    pass


class Position(Part, frozen=True, order=True):
    line: int
    character: int
    """In UTF-16 code units."""


class Range(Part, frozen=True):
    start: Position
    end: Position


class Location(Part, frozen=True):
    uri: str
    range: Range


class Diagnostic(Part, frozen=True):
    range: Range
    message: str
    severity: int | None = None


class Published(Part, frozen=True):
    uri: str
    diagnostics: list[Diagnostic] | None = None
    version: int | None = None


class Report(Part, frozen=True):
    items: list[Diagnostic] = []


class Link(Part, frozen=True):
    """A workspace symbol's location, which may lack its range."""

    uri: str
    range: Range | None = None


class Symbol(Part, frozen=True):
    """In either form: nested, with ranges, or flat, with a location."""

    name: str
    kind: int
    range: Range | None = None
    selection_range: Range | None = None
    children: "list[Symbol] | None" = None
    location: Link | None = None
    container_name: str | None = None


class TextEdit(Part, frozen=True):
    range: Range
    new_text: str


class DocumentChange(Part, frozen=True):
    """With no document, it would create, move or delete a file."""

    text_document: Link | None = None
    edits: list[TextEdit] = []


class WorkspaceEdit(Part, frozen=True):
    changes: dict[str, list[TextEdit]] | None = None
    document_changes: list[DocumentChange] | None = None


class Text:
    """A file's text, read with `surrogateescape`. Offsets are the same in `raw` and in `sent`."""

    def __init__(self, whole: str) -> None:
        self.whole, self.raw = whole, whole.removeprefix(_BOM)
        self.mark = whole[: len(whole) - len(self.raw)]
        # TypeScript takes these two for line ends, and the protocol does not.
        self.sent = valid(self.raw).replace("\u2028", " ").replace("\u2029", " ")
        self._starts = [0, *(end.end() for end in re.finditer(r"\r\n?|\n", self.raw))]

    @classmethod
    def read(cls, path: Path) -> "Text | None":
        """`None` for a file that is gone, or too large for a server."""
        return None if (content := content_of(path)) is None else cls(content.decode(errors="surrogateescape"))

    def line(self, number: int) -> str:
        return self.sent[self._starts[number] : self._end(number)] if 0 <= number < len(self._starts) else ""

    def offset(self, position: Position) -> int:
        if not 0 <= position.line < len(self._starts):
            return len(self.raw)
        start, end = self._starts[position.line], self._end(position.line)
        units = self._units(start) + max(0, position.character)
        return bisect_right(range(end + 1), units, start, key=self._units) - 1

    def position(self, offset: int) -> Position:
        line = bisect_right(self._starts, offset) - 1
        return Position(line, self._units(offset) - self._units(self._starts[line]))

    def _end(self, line: int) -> int:
        if line + 1 == len(self._starts):
            return len(self.raw)
        return (after := self._starts[line + 1]) - 1 - self.raw.endswith("\r\n", 0, after)

    def _units(self, offset: int) -> int:
        """Before it, in UTF-16. Its cost must not grow with a line's length, since a bundle is all one line."""
        return offset + bisect_left(self._pairs, offset)

    @cached_property
    def _pairs(self) -> list[int]:
        return [found.start() for found in re.finditer("[\U00010000-\U0010ffff]", self.sent)]


def content_of(path: Path) -> bytes | None:
    try:
        with open_file(path) as file:
            content = file.read(LARGEST_FILE + 1)
    except OSError:
        return None
    return content if len(content) <= LARGEST_FILE else None


def path_of(uri: str) -> Path | None:
    try:
        parts = urlsplit(uri)
        name = os.fsdecode(unquote_to_bytes(parts.path))
    except ValueError:
        return None
    return Path(name) if parts.scheme == "file" and name.startswith("/") and "\0" not in name else None


def word(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w){re.escape(name)}(?!\w)")
