"""`edit` on a notebook: the text is a cell's source as `read` shows it, and every other byte of the JSON survives."""

import json
import re
from collections.abc import Iterator
from typing import Any

from longstride.text import count, some
from longstride.tools.changes import Change, Target
from longstride.tools.matching import Matches, near_miss
from longstride.tools.registry import ToolError
from longstride.workspace.formats import RAW
from longstride.workspace.formats.notebooks import joined

_BETWEEN = re.compile(r"[\s,:]*")
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_value_at = json.JSONDecoder().raw_decode


def edited(target: Target, old: str, new: str, *, everywhere: bool) -> Change | None:
    """`None` if it is the JSON itself that is to be edited."""
    name, text = target.name, target.old or ""
    try:
        sources = _sources(text)
    except (ValueError, LookupError, RecursionError):
        return None
    found = {number: it for number, (*_, source) in sources.items() if (it := Matches(joined(source), old)).count}
    matches = list(found.values()) or [Matches(text, old)]
    if not (times := sum(it.count for it in matches)):
        nearest = (near_miss(joined(source), old) for _, _, source in _likeliest(sources, old))
        raise ToolError(f"`old` is in no cell of {name}. {next(nearest, '')}")
    cells = f"cell{'s' * (len(found) > 1)} {some(list(map(str, found)))}"
    if not everywhere and (times > 1 or matches[0].ambiguous):
        if not found:
            return None
        raise ToolError(
            f"`old` occurs {count(max(times, 2), 'time')} in {name} ({cells}). Add context, from {name}:{RAW} if the "
            "cells are alike, or set `all`."
        )
    target.admit(len(text) + times * (len(new) - len(old)))
    if not found:
        _insist_on_json(name, matches[0].replaced(new))
        return None
    pieces, done = [], 0
    for number, it in found.items():
        start, end, _ = sources[number]
        pieces += [text[done:start], _spelt(it.replaced(new), text[start:end])]
        done = end
    return target.becoming("".join([*pieces, text[done:]]), f"edited {name} in {cells}; outputs stay as they were")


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
