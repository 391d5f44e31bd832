"""Files that are more than text: PDFs, notebooks, archives and SQLite databases.

They are parsed in a process of their own (`opener`), since a parser can take hours or gigabytes and a thread cannot
be ended. That process knows no secrets, so the caller masks what it answers, and only then cuts it to size.
"""

import re
from enum import Enum, auto
from typing import NamedTuple

HEAD = 1024
RAW = "raw"
"""The part of a notebook or a PDF that is the file's own text."""
_COMPRESSED = rb"\x1f\x8b\x08|BZh[1-9](1AY&SY|\x17rE8P\x90)|\xfd7zXZ\0|\x28\xb5\x2f\xfd"


class Format(Enum):
    PDF = auto()
    NOTEBOOK = auto()
    ZIP = auto()
    TAR = auto()
    COMPRESSED = auto()
    SQLITE = auto()


class Window(NamedTuple):
    """Which lines, pages, cells, members or rows are wanted. Zero is not given."""

    offset: int = 0
    limit: int = 0
    tail: int = 0

    def size(self, most: int) -> int:
        return min(self.tail or self.limit or most, most)

    def span(self, total: int, *, most: int) -> tuple[int, int]:
        first = max(1, total - self.size(most) + 1) if self.tail else max(1, self.offset)
        return first, min(total, first + self.size(most) - 1)


def format_of(head: bytes, name: str, part: str, *, for_program: bool) -> Format | None:
    """By the first bytes. The suffix counts only for a format whose mark may be missing or come later."""
    name, binary, raw = name.lower(), b"\0" in head, part.lower() == RAW
    if head.startswith(b"SQLite format 3\0"):
        return Format.SQLITE
    if binary and head[257:262] == b"ustar":
        return Format.TAR
    if re.match(_COMPRESSED, head):
        return Format.COMPRESSED
    if head.startswith((b"PK\3\4", b"PK\5\6")) or (binary and name.endswith((".zip", ".jar", ".war", ".pyz", ".pex"))):
        return Format.ZIP
    if binary and name.endswith(".tar"):
        return Format.TAR
    if is_pdf(head, name) and not raw:
        return Format.PDF
    # A program gets a notebook's JSON, which it can parse, change and write back.
    if name.endswith(".ipynb") and not raw and (part or not for_program):
        return Format.NOTEBOOK
    return None


def is_pdf(head: bytes, name: str = "") -> bool:
    start = re.match(rb"(\xef\xbb\xbf)?\s*%PDF-\d", head[:HEAD])
    return bool(start) or (name.lower().endswith(".pdf") and b"%PDF-" in head[:HEAD])
