"""The process that opens a file: the file on standard input, a request in its arguments, one answer printed."""

import io
import resource
import sys
from contextlib import suppress
from typing import IO

import msgspec

from longstride.text import count, one_line, valid
from longstride.workspace.formats import HEAD, RAW, Format, bounds, format_of
from longstride.workspace.formats.bounds import TooSlow, Unreadable, within
from longstride.workspace.formats.messages import LARGEST_TEXT, Answer, Failure, Request, Text

MEMORY = 2**30
LARGEST_HELD = 2**27
"""Of a notebook, and of a PDF, zip or database within an archive, which must all be in memory to be read."""
DEEPEST = 6
_CHUNK = 2**20
_NOUNS = {Format.PDF: "PDF", Format.NOTEBOOK: "notebook", Format.SQLITE: "SQLite database"}


def main(request_json: str) -> None:
    request = msgspec.json.decode(request_json, type=Request)
    limits = {resource.RLIMIT_AS: MEMORY, resource.RLIMIT_CPU: int(request.seconds * 3) + 5, resource.RLIMIT_CORE: 0}
    for kind, limit in limits.items():
        with suppress(ValueError, OSError):  # it is lower already, or this system has no such limit
            resource.setrlimit(kind, (limit, limit))
    sys.stdout.buffer.write(msgspec.json.encode(answer(sys.stdin.buffer, request)))


def answer(stream: IO[bytes], request: Request) -> Answer:
    try:
        return _open(stream, request)
    except Unreadable as error:
        return Failure(valid(str(error)).strip())


def _open(stream: IO[bytes], request: Request) -> Answer:
    for depth in range(DEEPEST):
        format = None
        try:
            with within(request.seconds):
                stream.seek(0)
                head = stream.read(HEAD)
                stream.seek(0)
            format = format_of(head, request.file, request.part, for_program=request.for_program)
            if format is Format.NOTEBOOK or (depth and format in (Format.PDF, Format.ZIP, Format.SQLITE)):
                stream = _held(stream, request)
            if not isinstance(found := _read(stream, head, format, request), tuple):
                return found
            stream, request = found
        except Unreadable:
            raise
        except (Exception, TooSlow) as error:  # a parser fails in any way it likes
            kind = f" as {'a ' + _NOUNS[format] if format in _NOUNS else 'an archive'}" if format else ""
            raise Unreadable(f"{request.name} cannot be read{kind}: {bounds.cause(error)}. Try the shell.") from error
    raise Unreadable(f"{request.name} is packed more than {DEEPEST - 1} times over. Use the shell.")


def _read(
    stream: IO[bytes], head: bytes, format: Format | None, request: Request
) -> Answer | tuple[IO[bytes], Request]:
    match format:
        case Format.PDF:
            from longstride.workspace.formats import pdf

            return pdf.read(stream, request)
        case Format.NOTEBOOK:
            from longstride.workspace.formats import notebooks

            try:
                with within(request.seconds):
                    return notebooks.read(stream.read(), request)
            except (ValueError, RecursionError) as error:
                if request.part:
                    raise
                stream.seek(0)
                note = valid(f"It is shown as text, since it is no valid notebook: {bounds.cause(error)}.")
                return msgspec.structs.replace(_text(stream, request), note=note)
        case Format.SQLITE:
            from longstride.workspace.formats import databases

            return databases.read_file(stream, request) if request.path else databases.read_copy(stream.read(), request)
        case None if request.part.lower() in ("", RAW):
            return _text(stream, request)
        case None:
            raise Unreadable(f"{request.name}:{one_line(request.part)} does not exist. `offset` chooses a line.")
        case _:
            from longstride.workspace.formats import archives

            if format is Format.COMPRESSED:
                return archives.decompressed(stream, head, request)
            return archives.read(stream, format, request)


def _held(stream: IO[bytes], request: Request) -> IO[bytes]:
    with within(request.seconds):
        if len(content := stream.read(LARGEST_HELD + 1)) > LARGEST_HELD:
            raise Unreadable(f"{request.name} has more than {LARGEST_HELD:,} bytes. Use the shell.")
    return io.BytesIO(content)


def _text(stream: IO[bytes], request: Request) -> Text:
    with within(request.seconds):
        if b"\0" in (content := stream.read(LARGEST_TEXT + 1))[:8192] and len(content) > LARGEST_TEXT:
            raise Unreadable(f"{request.name} is not text, and has more than {LARGEST_TEXT:,} bytes. Use the shell.")
        if len(content) <= LARGEST_TEXT:
            return Text(request.name, content, request.file)
        if request.for_program:
            raise Unreadable(f"{request.name} is not text of up to {LARGEST_TEXT:,} bytes. Use the shell.")
        return _excerpt(stream, content, request)


def _excerpt(stream: IO[bytes], content: bytes, request: Request) -> Text:
    """The lines around the window, of a text that may be endless. Only a `tail` is read to its end."""
    skipped, window = 0, request.window
    if window.tail:
        while True:
            if (cut := content.find(b"\n", max(len(content) - _CHUNK, 0), -1) + 1) and len(content) > _CHUNK:
                skipped, content = skipped + content.count(b"\n", 0, cut), content[cut:]
            elif len(content) > _CHUNK:  # of a long line, the start is enough
                start = content.rfind(b"\n", 0, -1) + 1
                skipped += content.count(b"\n", 0, start)
                content = content[start : start + _CHUNK - 1] + content[max(start + _CHUNK - 1, len(content) - 1) :]
            if not (chunk := stream.read(_CHUNK)):
                return Text(request.name, content, request.file, excerpt=True, skipped=skipped)
            content += chunk
    while (to_skip := window.offset - 1 - skipped) > 0:
        if (ends := content.count(b"\n")) >= to_skip:
            skipped, content = skipped + to_skip, content.split(b"\n", to_skip)[-1]
        elif content := stream.read(_CHUNK):
            skipped += ends
        else:
            raise Unreadable(f"{request.name} has only about {count(skipped + ends, 'line')}.")
    content = content[: 2 * _CHUNK] + stream.read(max(2 * _CHUNK - len(content), 0))
    if more := len(content) == 2 * _CHUNK:
        content = content[: content.rfind(b"\n") + 1] or content
    return Text(request.name, content, request.file, excerpt=True, skipped=skipped, more=more)
