"""Text as `read` shows it, whether it is a file's, an archive's member or what a reference names."""

import os
import re
from collections.abc import Callable
from typing import BinaryIO

from longstride.journal.records import Image, Observation, Status
from longstride.text import count
from longstride.tools.changes import LARGEST_EDITED
from longstride.tools.images import LARGEST_IMAGE, image_type
from longstride.tools.registry import Context, ToolError
from longstride.workspace.formats import Window
from longstride.workspace.workspace import OUTPUT

MOST_LINES = 2000
MOST_BYTES = 36_000
LONGEST_LINE = 4000
_CHUNK = 2**18


def of_file(context: Context, name: str, file: BinaryIO, whole: bytes | None, window: Window) -> Observation:
    """`whole` is its content, unless that is too large to hold."""
    if context.for_program:
        if whole is None or b"\0" in whole[:8192]:
            raise ToolError(f"{name} is not text of up to {LARGEST_EDITED:,} bytes. Use the shell.")
        return as_value(context, name, whole, window)
    size = file.seek(0, os.SEEK_END)
    if whole and (media_type := image_type(whole)):
        image = Image(media_type, context.blobs.put(whole))
        return Observation(Status.OK, f"{name} is an image of {size:,} bytes", images=(image,))
    file.seek(0)
    if b"\0" in file.read(8192) and not name.startswith(OUTPUT):
        raise ToolError(
            f"{name} ({size:,} bytes) is not UTF-8 text, nor a whole image of up to {LARGEST_IMAGE:,} bytes. "
            "In the shell, `file` tells what it is and `iconv` converts text. Scale a larger image down."
        )
    return numbered(context, name, file, window)


def as_value(context: Context, name: str, content: bytes, window: Window) -> Observation:
    """Without a byte order mark or CRLF line ends, which `write` puts back."""
    text = content.decode("utf-8-sig", "replace")
    text = context.secrets.mask(text.replace("\r\n", "\n") if text.count("\r\n") == text.count("\n") else text)
    if any(window):
        lines = re.findall(r"[^\n]*\n|[^\n]+", text)
        first, last = window.span(len(lines), most=len(lines))
        text = "".join(lines[first - 1 : last])
    return Observation(Status.OK, f"{name}, {count(len(text), 'character')}", value=context.keep(text))


def numbered(
    context: Context, name: str, file: BinaryIO, window: Window, *, skipped: int = 0, more: bool = False
) -> Observation:
    """`file` may be an excerpt, with `skipped` lines before it and `more` after it."""
    total = skipped + _count_lines(file)
    first, last = window.span(total, most=MOST_LINES)
    if first > max(total, 1):
        raise ToolError(f"{name} has only {count(total, 'line')}.")
    wanted = max(first - skipped, 1), last - skipped
    lines, long_lines = _lines(file, *wanted, context.secrets.mask, from_end=bool(window.tail))
    if not lines:
        return Observation(Status.OK, f"{name} is empty")
    shown_first, shown_last = min(lines) + skipped, max(lines) + skipped
    advice = [f"Go on with offset={shown_last + 1}."] * (shown_last < (last if window.limit else total + more))
    advice += [f"Earlier lines: offset={first}."] * (shown_first > first)
    advice += ["Lines that end in […] are longer; `cut -c` in the shell shows the rest."] * long_lines
    body = "\n".join(f"{number + skipped}\t{line}" for number, line in lines.items())
    summary = f"{name}, lines {shown_first}-{shown_last} of {'over ' * more}{total}"
    return Observation(Status.OK, summary, body, " ".join(advice) or None)


def _count_lines(file: BinaryIO) -> int:
    file.seek(0)
    total, last = 0, b"\n"
    while chunk := file.read(_CHUNK):
        total, last = total + chunk.count(b"\n"), chunk[-1:]
    return total + (last != b"\n")


def _lines(
    file: BinaryIO, first: int, last: int, mask: Callable[[str], str], *, from_end: bool
) -> tuple[dict[int, str], bool]:
    file.seek(0)
    to_skip = first - 1
    while to_skip and (chunk := file.read(_CHUNK)):
        if (ends := chunk.count(b"\n")) >= to_skip:
            file.seek(-len(chunk.split(b"\n", to_skip)[-1]), os.SEEK_CUR)
        to_skip -= min(ends, to_skip)
    lines: dict[int, str] = {}
    size, long_lines = 0, False
    for number in range(first, last + 1):
        start = more = file.readline(LONGEST_LINE * 4)
        while more and not more.endswith(b"\n"):
            more = file.readline(_CHUNK)
        line = start.decode("utf-8-sig" if number == 1 else "utf-8", "replace").removesuffix("\n").removesuffix("\r")
        if len(line := mask(line)) > LONGEST_LINE:  # masked first, or the cut could leave half of a secret
            line, long_lines = line[:LONGEST_LINE] + "[…]", True
        size += len(line.encode()) + 6
        if size > MOST_BYTES and not from_end:
            break
        lines[number] = line
        while size > MOST_BYTES:
            size -= len(lines.pop(next(iter(lines))).encode()) + 6
    return lines, long_lines
