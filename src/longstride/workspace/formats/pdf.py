"""A PDF's pages as text, with what was filled in or noted on them, and their pictures."""

import logging
import struct
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import IO, Any

from pypdf import PageObject, PdfReader
from pypdf.generic import StreamObject

from longstride.text import clip, count, one_line, valid
from longstride.workspace.formats import bounds
from longstride.workspace.formats.bounds import TooSlow, Unreadable, within
from longstride.workspace.formats.messages import LARGEST_TEXT, MOST_IMAGES, Answer, Request, Text, Unit, Units

_CONTENTS = "toc"
_SMALLEST_PICTURE = 48
_LARGEST_PICTURE = 8000
"""In pixels a side. A provider refuses the whole request over a larger one."""
_LETTERS = {0: ""} | dict(enumerate(("ff", "fi", "fl", "ffi", "ffl", "st", "st"), 0xFB00))
"""A search for a word would miss it with a ligature in it."""


def read(stream: IO[bytes], request: Request) -> Answer:
    logging.getLogger("pypdf").setLevel(logging.ERROR)
    name = request.name
    with within(request.seconds):
        document = PdfReader(stream)
        if document.is_encrypted and not document.decrypt(""):
            raise Unreadable(f"{name} needs a password. Given one, `qpdf --decrypt` in the shell makes an open copy.")
        total = len(document.pages)
        if request.part.lower() == _CONTENTS:
            lines = "\n".join(_contents(document, document.outline))
            return Text(request.naming(_CONTENTS), valid(lines).encode())
    if isinstance(wanted := bounds.chosen(request, total, "page", other=_CONTENTS), int):
        return _one(document.pages[wanted - 1], wanted, request)
    pages, size, deadline = list[Unit](), 0, time.process_time() + request.seconds
    for number in wanted:
        if pages and (size > request.room or time.process_time() > deadline):
            if request.for_program:
                raise Unreadable(f"{name} is too long for one call. Pass `offset` and a `limit` of {len(pages)} pages.")
            break
        pages.append(_page(document.pages[number - 1], number, request))
        size += len(pages[-1].title) + len(pages[-1].text)
    if request.for_program:
        return Text(name, "\f".join(page.text for page in pages).encode(), windowed=True)
    listed = len(pages) < total and wanted.start == 1 and "/Outlines" in document.root_object
    return Units(
        name, "page", wanted.start, total, pages, wanted.stop - 1, f"{name}:{_CONTENTS} lists its sections." * listed
    )


def _page(page: PageObject, number: int, request: Request) -> Unit:
    """One that is broken does not cost the others."""
    try:
        with within(request.seconds / 3):
            text, pictures = _text(page), len(list(_pictures(page)))
    except (Exception, TooSlow) as error:
        if request.for_program:
            raise Unreadable(f"Page {number} of {request.name} cannot be read: {bounds.cause(error)}.") from error
        return Unit(f"[page {number} cannot be read: {valid(bounds.cause(error))}]")
    facts = ["no text"] * (not text) + [f"{count(pictures, 'image')} at {request.naming(number)}"] * bool(pictures)
    return Unit(f"[{', '.join([f'page {number}', *facts])}]", text, part=str(number))


def _one(page: PageObject, number: int, request: Request) -> Text:
    answer, pictures = Text(request.naming(number), b""), []
    with within(request.seconds):
        answer.content = _text(page).encode()
        pictures = [] if request.for_program else sorted(_pictures(page), key=lambda it: -it["/Width"] * it["/Height"])
    for picture in pictures[:MOST_IMAGES]:
        with suppress(Exception, TooSlow), within(request.seconds / MOST_IMAGES):
            answer.images += [image] if len(image := _as_image(picture)) in range(1, LARGEST_TEXT // 4) else []
    if missing := len(pictures) - len(answer.images):
        answer.note = f"Not shown: {count(missing, 'image')}. "
    if not (answer.content or answer.images) or missing:
        answer.note += f"In the shell, `pdftoppm -png -f {number} -l {number}` draws the page."
    return answer


def _text(page: PageObject) -> str:
    lines = [line.rstrip() for line in clip(page.extract_text(), LARGEST_TEXT // 4).translate(_LETTERS).splitlines()]
    with suppress(Exception):
        for note in (it.get_object() for it in page.annotations or ()):
            field = note if "/T" in note or "/Parent" not in note else note["/Parent"]
            if note.get("/Subtype") == "/Widget" and "/V" in field:
                lines.append(f"[field {field.get('/T')}: {field['/V']}]")
            elif note.get("/Subtype") != "/Link" and "/Contents" in note and note["/Contents"]:
                lines.append(f"[comment: {note['/Contents']}]")
    return valid("\n".join(lines).strip("\n"))


def _contents(document: PdfReader, entries: Any, depth: int = 0) -> Iterator[str]:
    for entry in entries:
        if isinstance(entry, list):
            yield from _contents(document, entry, depth + 1)
        else:
            index = document.get_destination_page_number(entry)
            yield "  " * depth + one_line(str(entry.title), 4000) + ("" if index is None else f", page {index + 1}")


def _pictures(holder: Any, depth: int = 0) -> Iterator[Any]:
    """Without bullets and rules. Nothing is decoded yet."""
    with suppress(LookupError, TypeError, AttributeError):
        for it in (each.get_object() for each in islice(holder["/Resources"]["/XObject"].values(), 100)):
            if it.get("/Subtype") == "/Image" and min(it["/Width"], it["/Height"]) >= _SMALLEST_PICTURE:
                yield it
            elif it.get("/Subtype") == "/Form" and depth < 2:
                yield from _pictures(it, depth + 1)


def _as_image(picture: Any) -> bytes:
    """A JPEG as it is, and plain pixels as a PNG. Other codings would need an imaging library, and give nothing."""
    width, height, filters = picture["/Width"], picture["/Height"], str(picture.get("/Filter", ""))
    if max(width, height) > _LARGEST_PICTURE or any(it in filters for it in ("JBIG2", "JPX", "CCITT")):
        return b""
    pixels: bytes = picture.get_data()
    if pixels.startswith(b"\xff\xd8\xff"):
        return pixels
    space, bits = picture["/ColorSpace"], picture["/BitsPerComponent"]
    palette = _palette(space) if space[0] == "/Indexed" else b""
    components = 1 if palette else _components(space)
    step = (width * components * bits + 7) // 8
    if len(pixels) < step * height or bits not in ((1, 2, 4, 8) if components == 1 else (8,)):
        return b""
    rows = b"".join(b"\0" + pixels[at : at + step] for at in range(0, step * height, step))
    header = struct.pack(">IIBBBBB", width, height, bits, 3 if palette else {1: 0, 3: 2}[components], 0, 0, 0)
    colours = [b"PLTE" + palette.ljust(768, b"\0")[: 3 * 2**bits]] * bool(palette)
    chunks = (b"IHDR" + header, *colours, b"IDAT" + zlib.compress(rows), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(it) - 4) + it + struct.pack(">I", zlib.crc32(it)) for it in chunks
    )


def _components(space: Any) -> int:
    name = space if isinstance(space, str) else space[0]
    known = {"/DeviceGray": 1, "/CalGray": 1, "/DeviceRGB": 3, "/CalRGB": 3}
    return int(space[1].get_object()["/N"]) if name == "/ICCBased" else known[name]


def _palette(space: Any) -> bytes:
    table, repeats = space[3].get_object(), {1: 3, 3: 1}[_components(space[1].get_object())]
    values = table.get_data() if isinstance(table, StreamObject) else table.original_bytes
    return bytes(value for value in values[:768] for _ in range(repeats))
