"""From what the user typed, or has in the environment, to what a command works on."""

import os
import sys
from typing import TYPE_CHECKING

from longstride.errors import UsageError

if TYPE_CHECKING:
    from longstride.journal.store import Journal


def open_journal() -> "Journal":
    from longstride.home import Home
    from longstride.journal.store import Journal

    return Journal(Home.find(os.environ))


def text_of(argument: str, longest: int) -> str:
    """`-` is standard input. Of a text with more than `longest` characters, just enough is read to refuse it."""
    if argument != "-":
        return argument
    return sys.stdin.buffer.read(longest * 4 + 4).decode("utf-8-sig", "replace")


def period(flag: str, text: str) -> float:
    """In seconds. A bare number is refused, since it would be seconds where days were surely meant."""
    from longstride.settings import seconds

    try:
        length = seconds(text)
    except ValueError as error:
        raise UsageError(f"{flag}: {error}, or 7d.") from error
    if length and not any(map(str.isalpha, text)):
        raise UsageError(f"{flag} needs a unit, like {text.strip()}d for days.")
    return length
