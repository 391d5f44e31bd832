"""PDFs, notebooks, archives and databases for `read`: asking the opener, and showing what it answers."""

import asyncio
import io
import json
import os
import shlex
import sys
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path, PurePath
from typing import BinaryIO

import msgspec
from msgspec.structs import replace

from longstride.journal.records import Image, Observation, Status
from longstride.text import clip, count, inert, one_line, valid
from longstride.tools import lines
from longstride.tools.images import LARGEST_IMAGE, image_type
from longstride.tools.registry import Context, Gear, ToolError
from longstride.workspace.formats import Window
from longstride.workspace.formats.messages import LARGEST_TEXT, Answer, Bare, Cell, Failure, Request, Rows, Text, Units

SECONDS = 90
MOST_AT_ONCE = 3
LONGEST_OUTPUT = 2000
LONGEST_CELL = 200
# Isolated, so that no PYTHONPATH leads it to a module that the agent wrote.
_LAUNCH = (
    "import sys; sys.path += sys.argv[2:]; from longstride.workspace.formats import opener; opener.main(sys.argv[1])"
)
_PACKAGES = ("msgspec", "pypdf", "cryptography", "longstride")


class _Turns(Gear, asyncio.Semaphore):
    """Reads run side by side, and each opener may take a gigabyte."""


async def opened(context: Context, file: BinaryIO | bytes, request: Request) -> Text | Units | Rows:
    origins = (spec.origin for spec in map(find_spec, _PACKAGES) if spec and spec.origin)
    folders = dict.fromkeys(os.path.dirname(os.path.dirname(it)) for it in origins)
    words = [sys.executable, "-I", "-S", "-c", _LAUNCH, msgspec.json.encode(request).decode(), *folders]
    command = f"exec {shlex.join(words)}"
    async with context.kit.get(_Turns, lambda: _Turns(MOST_AT_ONCE)):
        done = await context.programs.run(command, {}, input=file, seconds=SECONDS, most_output=8 * LARGEST_TEXT)
    try:
        answer: Answer = msgspec.json.decode(done.output, type=Answer)
    except msgspec.DecodeError as error:
        why = one_line(done.errors.strip().rpartition("\n")[2], 200) or "it takes too much time or memory"
        raise ToolError(f"{request.name} cannot be read: {why}. Try a smaller part, or the shell.") from error
    if isinstance(answer, Failure):
        raise ToolError(answer.message)
    return answer


async def read(context: Context, file: BinaryIO, path: Path, name: str, part: str, window: Window) -> Observation:
    room = LARGEST_TEXT // 4 if context.for_program else lines.MOST_BYTES
    request = Request(name, valid(path.name), part, window, context.for_program, room, os.fsencode(path))
    match answer := await opened(context, file, request):
        case Text():
            return await asyncio.to_thread(_text, context, answer, window)
        case Units():
            return await asyncio.to_thread(_units, context, answer)
        case Rows():
            return await asyncio.to_thread(_rows, context, answer)


def images_of(context: Context, text: Text) -> tuple[tuple[Image, ...], str]:
    """Those that a model can be shown, and what to say of the rest."""
    images = tuple(Image(kind, context.blobs.put(it)) for it in text.images if (kind := image_type(it)))
    unfit = len(text.images) - len(images)
    said = f"Not shown: {count(unfit, 'image')} broken or of over {LARGEST_IMAGE:,} bytes." * bool(unfit)
    return images, f"{said} {text.note}".strip()


def _text(context: Context, text: Text, window: Window) -> Observation:
    context.secrets.learn_member(PurePath(text.file), text.content)
    name, file = text.name, io.BytesIO(text.content)
    if text.excerpt:
        observation = lines.numbered(context, name, file, window, skipped=text.skipped, more=text.more)
    else:
        observation = lines.of_file(context, name, file, text.content, Window() if text.windowed else window)
    images, note = images_of(context, text)
    if images and not text.content:
        observation = Observation(Status.OK, f"{name} has no text, and {count(len(images), 'image')}")
    rest = _advice(context, observation.rest or "", note)
    return replace(observation, images=observation.images + images, rest=rest)


def _units(context: Context, answer: Units) -> Observation:
    name, mask = answer.name, context.secrets.mask
    if not answer.units:
        return Observation(Status.OK, f"{name} has no {answer.noun}s", rest=_advice(context, answer.left_out))
    blocks, size, cut = list[str](), 0, list[str]()
    for unit in answer.units:
        outputs = list(map(mask, unit.outputs))
        pieces = [mask(unit.title), mask(unit.text), *(clip(it, LONGEST_OUTPUT) for it in outputs)]
        block = "\n".join(filter(None, pieces))
        if (size := size + len(block.encode()) + 1) > lines.MOST_BYTES and blocks:
            break
        if size > lines.MOST_BYTES:
            block = clip(block, len(block) * lines.MOST_BYTES // size)
        blocks.append(block)
        cut += [f"{name}:{unit.part}"] * (size > lines.MOST_BYTES or any(len(it) > LONGEST_OUTPUT for it in outputs))
    last = answer.first + len(blocks) - 1
    rest = _advice(
        context,
        f"Go on with offset={last + 1}." * (last < answer.until),
        f"{cut[0]} has all of that {answer.noun}." if cut else "",
        answer.left_out,
    )
    summary = f"{name}, {answer.noun}s {answer.first}-{last} of {answer.total}"
    return Observation(Status.OK, summary, "\n".join(filter(None, [mask(answer.note), *blocks])), rest)


def _rows(context: Context, answer: Rows) -> Observation:
    name, mask = answer.name, context.secrets.mask
    columns = _distinct(map(mask, answer.columns))
    rows = [[mask(it) if isinstance(it, str) else _masked(context, it) for it in row] for row in answer.rows]
    if context.for_program:
        plain = ([it.text if isinstance(it, Bare) else it for it in row] for row in rows)
        value = [dict(zip(columns, row, strict=True)) for row in plain]
        return Observation(Status.OK, f"{name}, {count(len(rows), 'row')}", value=context.keep(value))
    shown = [clip(inert("#\t" + ", ".join(columns)), lines.MOST_BYTES // 4)]
    if not rows:
        return Observation(Status.OK, f"{name} has no rows", shown[0])
    # A row that comes alone has the room of many.
    texts = max(sum(isinstance(it, str) and len(it) > LONGEST_CELL for it in rows[0]), 1)
    longest = LONGEST_CELL if rows[1:] else max(LONGEST_CELL, lines.MOST_BYTES // 3 // texts)
    size, long_cells = len(shown[0].encode()), False
    for number, row in enumerate(rows, answer.first):
        line = f"{number}\t" + ", ".join(_literal(it, longest) for it in row)
        if (size := size + len(line.encode()) + 1) > lines.MOST_BYTES and shown[1:]:
            break
        shown.append(line if size <= lines.MOST_BYTES else clip(line, len(line) * lines.MOST_BYTES // size))
        long_cells |= size > lines.MOST_BYTES or any(isinstance(it, str) and len(it) > longest for it in row)
    last = answer.first + len(shown) - 2
    blobs = any(isinstance(it, Bare) and it.text.startswith("[") for row in rows for it in row)
    rest = _advice(
        context,
        f"Go on with offset={last + 1}." * (answer.total is None or last < answer.total),
        f"Cells with […] are longer: {'limit=1 shows more, and ' * bool(rows[1:])}substr() any part." * long_cells,
        "hex(substr()) shows a blob." * blobs,
    )
    summary = f"{name}, rows {answer.first}-{last} of {'more' if answer.total is None else answer.total}"
    return Observation(Status.OK, summary, "\n".join(shown), rest)


def _masked(context: Context, cell: Cell) -> Cell:
    """A secret may be all digits."""
    return mask if isinstance(cell, int) and (mask := context.secrets.mask(str(cell))) != str(cell) else cell


def _literal(cell: Cell, longest: int) -> str:
    if isinstance(cell, str):
        return json.dumps(cell[:longest], ensure_ascii=False) + "[…]" * (len(cell) > longest)
    return "NULL" if cell is None else cell.text if isinstance(cell, Bare) else str(cell)


def _distinct(names: Iterable[str]) -> list[str]:
    """A join may give two columns one name."""
    found: dict[str, None] = {}
    for number, name in enumerate(names, 1):
        found[f"{name}:{number}" if name in found else name] = None
    return list(found)


def _advice(context: Context, *sentences: str) -> str | None:
    return context.secrets.mask(" ".join(filter(None, sentences))) or None
