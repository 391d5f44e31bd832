"""Reading what a check could write. It may be a link, a pipe, or of any size."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from longstride.text import plain
from longstride.workspace.files import open_file

LONGEST_LINE = 1 << 16
LARGEST_FILE = 1 << 22
LARGEST_REPORT = 1 << 30


def open_regular(path: Path, *, inside: Path) -> BinaryIO | None:
    """None unless `path` is a regular file that really lies inside that folder."""
    try:
        real = Path(os.path.realpath(path))
        return open_file(real) if real.is_relative_to(os.path.realpath(inside)) else None
    except (OSError, ValueError):
        return None


def oversized(path: Path, what: str) -> str | None:
    """The fault of a report that is too large to be read."""
    with suppress(OSError):
        if path.stat().st_size > LARGEST_REPORT:
            return f"{what} has more than {LARGEST_REPORT:,} bytes. Make the tests print less, or split the check."
    return None


def read(path: Path, *, inside: Path) -> bytes | None:
    if (file := open_regular(path, inside=inside)) is None:
        return None
    with file:
        return file.read(LARGEST_FILE)


def lines(path: Path, *, inside: Path, last: int | None = None) -> Iterator[str]:
    """Without colours or line ends. A very long line comes in pieces. `last` keeps to that many bytes at the end."""
    if (file := open_regular(path, inside=inside)) is None:
        return
    with file:
        if last is not None:
            file.seek(max(0, os.fstat(file.fileno()).st_size - last))
        left = LARGEST_REPORT
        while left > 0 and (line := file.readline(LONGEST_LINE)):
            left -= len(line)
            yield (plain(line) if b"\x1b" in line else line.decode(errors="replace")).rstrip("\r\n")
