"""JSON and Unicode that every provider and the journal will take."""

import json
import re
from typing import Any

import msgspec

from longstride.text import valid

# An escaped backslash and a whole pair are matched too, so that neither is mistaken for a lone half.
_ESCAPE = re.compile(r"\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(\\u[dD][89a-fA-F][0-9a-fA-F]{2})")


def encode(value: Any) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return whole(json.dumps(value, ensure_ascii=False, separators=(",", ":"))).encode()


def whole(text: str) -> str:
    """Joins the surrogate pairs that a stream split between two events, and replaces the lone halves."""
    if text.isascii():
        return text
    return valid(text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass"))


def whole_json(text: str) -> str:
    """The same for JSON text, where a lone half may be written as an escape."""
    return _ESCAPE.sub(lambda found: r"\ufffd" if found[1] else found[0], whole(text))


def json_object(text: str) -> dict[str, Any] | None:
    """Strictly parsed, and never repaired: a repair would complete a command that was cut."""
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.MsgspecError, UnicodeError, RecursionError):
        return None
