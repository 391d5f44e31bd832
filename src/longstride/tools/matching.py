"""Finding and replacing exact text, whichever line ends it has. Pure, and linear in the text."""

import heapq
import os
import re
from bisect import bisect_left
from collections.abc import Iterator

from longstride.text import valid

_MOST_COMPARED = 50


class Matches:
    """The places of `old` in a text. A line end in `old` is LF, and also matches CRLF."""

    def __init__(self, text: str, old: str) -> None:
        self._text, self._old = text, old
        self._plain = text.replace("\r\n", "\n") if "\n" in old else text
        self.count = self._plain.count(old)

    @property
    def ambiguous(self) -> bool:
        """Also where two places overlap."""
        return self._plain.find(self._old, self._plain.find(self._old) + 1) >= 0

    def lines(self) -> Iterator[int]:
        return (self._plain.count("\n", 0, at) + 1 for at in self._places())

    def replaced(self, new: str) -> str:
        """What `old` and `new` share at their ends is kept byte for byte. New lines end as the one they are put in."""
        text, old = self._text, self._old
        head = len(os.path.commonprefix([old, new]))  # noqa: RUF071
        tail = len(os.path.commonprefix([old[head:][::-1], new[head:][::-1]]))  # noqa: RUF071
        middle = new[head : len(new) - tail]
        if "\r\n" not in text:
            return text.replace(old, new)
        dropped = [it.start() - n for n, it in enumerate(re.finditer("\r\n", text))] if "\n" in old else []
        middles = {False: middle, True: middle.replace("\n", "\r\n")}
        pieces, done, line_end, last_end = [], 0, -1, text.rfind("\n")
        for at in self._places():
            start, end = (it + bisect_left(dropped, it) for it in (at + head, at + len(old) - tail))
            if line_end < start:  # the last line may have no end, and then goes by the one before
                line_end = text.find("\n", start) if start <= last_end else last_end
            pieces += [text[done:start], middles[text[line_end - 1 : line_end] == "\r"]]
            done = end
        return "".join([*pieces, text[done:]])

    def _places(self) -> Iterator[int]:
        at = self._plain.find(self._old)
        while at >= 0:
            yield at
            at = self._plain.find(self._old, at + len(self._old))


def near_miss(text: str, old: str) -> str:
    """What to tell a model whose `old` is not there."""
    lines, wanted = text.replace("\r\n", "\n").split("\n"), old.strip("\n").split("\n")
    if all(re.match(r"\s*\d+\t", line) for line in wanted):
        return "It starts with `read`'s line numbers: leave those out."
    squeezed, sought = (["".join(line.split()) for line in some] for some in (lines, wanted))
    anchor = max(range(len(sought)), key=lambda index: len(sought[index]))
    candidates = [line[:200] for line in squeezed]
    close = _closest(sought[anchor][:200], dict.fromkeys(candidates))
    starts = [max(0, index - anchor) for index, line in enumerate(candidates) if line == close][:200]
    if not starts:
        return "Nothing is close to it. Read the file again."
    start = max(starts, key=lambda at: sum(map(str.__eq__, squeezed[at : at + 500], sought)))
    shown = lines[start : start + min(len(wanted), 30)]
    same = squeezed[start : start + len(sought)] == sought
    lead = "These lines differ from it only in whitespace:" if same else "The nearest lines are:"
    return valid("\n".join([lead, *(f"{start + n}\t{line[:500]}" for n, line in enumerate(shown, 1))]))


def _closest(line: str, others: dict[str, None]) -> str | None:
    """A true comparison takes a millisecond, so it is kept for those that hold the most pieces of the line."""
    from difflib import get_close_matches

    if line in others:
        return line
    width = max(3, len(line) // 12)
    pieces = [line[at : at + width] for at in range(0, len(line), width)]
    likely = heapq.nlargest(_MOST_COMPARED, others, key=lambda it: (sum(map(it.__contains__, pieces)), -len(it)))
    return next(iter(get_close_matches(line, likely, n=1, cutoff=0.5)), None)
