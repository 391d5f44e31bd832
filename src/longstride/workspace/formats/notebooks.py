"""A Jupyter notebook's cells, with what they printed, raised and drew."""

import base64
import json
from collections.abc import Iterator
from typing import Any

from longstride.text import clip, plain, valid
from longstride.workspace.formats import RAW, bounds
from longstride.workspace.formats.messages import LARGEST_TEXT, MOST_IMAGES, Answer, Request, Text, Unit, Units

_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_TEXTS = ("text/markdown", "text/plain", "text/latex", "application/json", "text/html")


def read(content: bytes, request: Request) -> Answer:
    """Raises `ValueError` for what is no notebook."""
    try:
        return _read(json.loads(content)["cells"], request)
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError("its JSON is not that of format 4") from error


def joined(value: Any) -> str:
    """A text is stored whole, or as a list of its lines."""
    if isinstance(value, list) and all(isinstance(it, str) for it in value):
        return "".join(value)
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)


def _read(cells: list[Any], request: Request) -> Answer:
    name = request.name
    wanted = bounds.chosen(request, len(cells), "cell", other=RAW)
    if request.for_program:
        sources = (joined(cells[it - 1].get("source")) for it in ([wanted] if isinstance(wanted, int) else wanted))
        return Text(name, valid("\f".join(sources)).encode(), windowed=isinstance(wanted, range))
    if isinstance(wanted, int):
        unit, images = _cell(cells[wanted - 1], wanted, ""), list(_images(cells[wanted - 1]))
        more = f"Only the first {MOST_IMAGES} of its {len(images)} images are shown." * (len(images) > MOST_IMAGES)
        text = clip("\n".join([unit.text, *unit.outputs]), LARGEST_TEXT // 4).encode()
        return Text(f"{name}:{wanted}", text, images=[_decoded(it) for it in images[:MOST_IMAGES]], note=more)
    units, size = list[Unit](), 0
    for number in wanted:
        units.append(unit := _cell(cells[number - 1], number, f" at {name}:{number}"))
        if (size := size + len(unit.text) + sum(len(it) // 50 for it in unit.outputs)) > request.room:
            break
    note = f"`edit` takes a cell's source as shown. {name}:{RAW} is the JSON." * (wanted.start == 1)
    return Units(name, "cell", wanted.start, len(cells), units, wanted.stop - 1, note)


def _cell(cell: Any, number: int, where: str) -> Unit:
    kind, ran = cell["cell_type"], cell.get("execution_count")
    state = "" if kind != "code" else f", In[{ran}]" if ran else ", not run"
    outputs = [_output(it, where) for it in cell.get("outputs") or ()]
    outputs += [f"[attachment {name}{where}]" for name in cell.get("attachments") or ()]
    # A training loop's thousands of small outputs are one text, to be cut as one.
    outputs = outputs if len(outputs) <= 8 else [*outputs[:3], "\n".join(outputs[3:-2]), *outputs[-2:]]
    title, source = valid(f"[cell {number}, {kind}{state}]"), _tidy(joined(cell.get("source")))
    return Unit(title, source, list(map(_tidy, outputs)), str(number))


def _output(output: Any, where: str) -> str:
    if output.get("output_type") == "stream":
        return f"[{output.get('name')}]\n{_as_left(joined(output.get('text')))}"
    if output.get("output_type") == "error":
        said = _as_left("\n".join(output.get("traceback") or ()))
        return f"[error {output.get('ename')}]\n{said or output.get('evalue')}"
    data = output.get("data") or {}
    text = next((joined(data[kind]) for kind in _TEXTS if kind in data), None)
    label = f"image{where}" if any(kind in data for kind in _IMAGES) else "result"
    if label == "result" and (text is None or text.startswith("<")):  # as in <IPython.core.display.HTML object>
        others = [kind for kind in data if kind != "text/plain"]
        label += f"; its {', '.join(others)} is in :{RAW}" * bool(others)
    return f"[{label}]\n{_as_left(text or '')}".rstrip()


def _as_left(text: str) -> str:
    """On a terminal: without colours, and with only the last state of a progress bar."""
    lines = plain(valid(text).encode()).split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines).rstrip()


def _tidy(text: str) -> str:
    return clip(valid(text).replace("\r\n", "\n").replace("\0", "\\0"), LARGEST_TEXT // 16)


def _images(cell: Any) -> Iterator[str]:
    bundles = [it.get("data") or {} for it in cell.get("outputs") or ()]
    for bundle in [*bundles, *(cell.get("attachments") or {}).values()]:
        yield from [joined(bundle[kind]) for kind in _IMAGES if kind in bundle][:1]


def _decoded(image: str) -> bytes:
    """What is cut or broken here is no whole image to the caller, who says so."""
    try:
        return base64.b64decode(image)[: LARGEST_TEXT // 4]
    except ValueError:
        return b""
