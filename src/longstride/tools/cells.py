"""`edit` on a notebook: the text is a cell's source as `read` shows it, and every other byte of the JSON survives."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from longstride.text import count, some
from longstride.tools.registry import ToolError
from longstride.workspace.formats import RAW
from longstride.workspace.formats.notebooks import joined

_BETWEEN = re.compile(r"[\s,:]*")
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_value_at = json.JSONDecoder().raw_decode


def edited(
    name: str, text: str, old: str, new: str, *, everywhere: bool, near_miss: Callable[[str, str], str]
) -> tuple[str, str] | None:
    """The new text and a summary, or `None` if it is the JSON itself that is to be edited."""
    try:
        sources = _sources(text)
    except (ValueError, LookupError, RecursionError):
        return None
    pattern = re.compile(re.escape(old).replace("\\\n", r"\r?\n"))
    found = {number: it for number, it in sources.items() if pattern.search(joined(it[2]))}
    if not found:
        if not pattern.search(text):
            nearest = (near_miss(joined(source), old) for _, _, source in _likeliest(sources, old))
            raise ToolError(f"`old` is in no cell of {name}. {next(nearest, '')}")
        if everywhere or len(pattern.findall(text)) == 1:
            _insist_on_json(name, pattern.sub(lambda _: new, text))
        return None
    cells = f"cell{'s' * (len(found) > 1)} {some(list(map(str, found)))}"
    times = sum(len(re.findall(f"(?={pattern.pattern})", joined(source))) for _, _, source in found.values())
    if times > 1 and not everywhere:
        raise ToolError(
            f"`old` occurs {count(times, 'time')} in {name} ({cells}). Add context, from {name}:{RAW} if the cells "
            "are alike, or set `all`."
        )
    for start, end, source in reversed(found.values()):
        changed = pattern.sub(lambda _: new, joined(source))
        text = text[:start] + _spelt(changed, text[start:end]) + text[end:]
    return text, f"edited {name} in {cells}; outputs stay as they were"


def _sources(text: str) -> dict[int, tuple[int, int, Any]]:
    """By the cell's number: where its source starts and ends, and its value."""
    json.loads(text.removeprefix("\ufeff"))
    cells = enumerate(_items(text, _field(text, text.index("{"), "cells")[0]), 1)
    return {number: _field(text, start, "source") for number, (start, _, _) in cells}


def _items(text: str, at: int) -> Iterator[tuple[int, int, Any]]:
    """Of the array or object that opens here. An object gives its keys and values in turn."""
    if text[at] not in "[{":
        raise ValueError("It holds nothing.")
    at += 1
    while (gap := _BETWEEN.match(text, at)) and text[start := gap.end()] not in "]}":
        value, at = _value_at(text, start)
        yield start, at, value


def _field(text: str, at: int, name: str) -> tuple[int, int, Any]:
    items = list(_items(text, at))
    return {str(key[2]): value for key, value in zip(items[::2], items[1::2], strict=True)}[name]


def _spelt(source: str, before: str) -> str:
    """In the layout of what stood there, and with each unchanged line as it was written."""
    escaped = before.isascii() and "\\u" in before
    written = {json.loads(it): it for it in _STRING.findall(before)}
    if not before.startswith("["):
        return json.dumps(source, ensure_ascii=escaped)
    lines = [written.get(it) or json.dumps(it, ensure_ascii=escaped) for it in re.findall(r"[^\n]*\n|[^\n]+", source)]
    inside = before[1:-1]
    lead, end = inside[: len(inside) - len(inside.lstrip())], inside[len(inside.rstrip()) :]
    return f"[{lead}{f',{lead or chr(32)}'.join(lines)}{end}]" if lines else "[]"


def _likeliest(sources: dict[int, tuple[int, int, Any]], old: str) -> list[tuple[int, int, Any]]:
    words = set(re.findall(r"\w+", old))
    return sorted(sources.values(), key=lambda it: -len(words.intersection(re.findall(r"\w+", joined(it[2])))))


def _insist_on_json(name: str, text: str) -> None:
    try:
        json.loads(text.removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise ToolError(f"That would leave {name} invalid JSON ({error}), so nothing was changed.") from error
