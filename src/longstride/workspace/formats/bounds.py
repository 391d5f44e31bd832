"""What every format's reader shares: its ways to fail, its clock, and choosing numbered parts."""

import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager

from longstride.text import count, one_line
from longstride.workspace.formats.messages import Request

MOST_ASKED = 2000
_ALL = 2**31
_NUMBERS = re.compile(r"(?i)(?:pages?|cells?|p)?[ =]?([0-9]{1,9})(-([0-9]{0,9}))?")


class Unreadable(Exception):
    """The message tells the model what to do next."""


class TooSlow(BaseException):
    """No `Exception`, or a forgiving parser would catch it and go on."""


@contextmanager
def within(seconds: float) -> Iterator[None]:
    """Of CPU time, so that a busy machine gives the same answer. It does not nest."""

    def stop(*_: object) -> None:
        raise TooSlow

    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def cause(error: BaseException) -> str:
    if isinstance(error, TooSlow | MemoryError):
        return f"it takes too much {'time' if isinstance(error, TooSlow) else 'memory'}"
    return one_line(str(error), 200).rstrip(".") or type(error).__name__


def most(request: Request, usual: int) -> int:
    return _ALL if request.for_program else MOST_ASKED if request.window.limit or request.window.tail else usual


def until(request: Request, total: int) -> int:
    return request.window.span(total, most=_ALL)[1]


def numbers(request: Request, total: int, noun: str, *, usual: int) -> range:
    first, last = request.window.span(total, most=most(request, usual))
    if first > max(total, 1):
        raise Unreadable(f"{request.name} has only {count(total, noun)}.")
    return range(first, last + 1)


def chosen(request: Request, total: int, noun: str, *, other: str) -> int | range:
    """One page or cell, as in `3`, or several: as in `3-5`, or by the window."""
    if not request.part:
        return numbers(request, total, noun, usual=total)
    found = _NUMBERS.fullmatch(request.part.strip())
    first, last = (int(found[1]), int(found[3] or (total if found[2] else found[1]))) if found else (0, 0)
    if not (found and 1 <= first <= min(last, total)):
        parts = ", ".join(request.joint + it for it in ("1", "2-5", other))
        raise Unreadable(f"{request.name} has {count(total, noun)}. Its parts are like {parts}.")
    if not found[2]:
        return first
    resumed = request.window.offset
    return range(resumed if first < resumed <= min(last, total) else first, min(last, total) + 1)
