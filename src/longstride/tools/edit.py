import difflib
import os
import re

from longstride.text import count, valid
from longstride.tools import paths
from longstride.tools.changes import FileTool, Target
from longstride.tools.registry import Context, Reach, ToolError, register


@register(Reach.WRITE)
class Edit(FileTool):
    """Replace the exact text `old` with `new` in a file. `old` must occur once, unless `all` is set."""

    old: str
    new: str
    all: bool = False

    def changed(self, context: Context, target: Target) -> tuple[str, str]:
        if (text := target.text) is None:
            raise paths.missing(context, target.path)
        old, new = self.old.replace("\r\n", "\n"), self.new.replace("\r\n", "\n")
        if not old:
            raise ToolError("`old` is empty. Give the text to replace, or use `write` for a whole file.")
        if old == new:
            raise ToolError("`old` and `new` are the same, so there is nothing to change.")
        if target.path.suffix.lower() == ".ipynb":
            from longstride.tools import cells

            if done := cells.edited(target.name, text, old, new, everywhere=self.all, near_miss=_near_miss):
                return done
        # What both share at their ends is kept byte for byte, whatever mix of line ends it has.
        head = len(os.path.commonprefix([old, new]))  # noqa: RUF071
        tail = len(os.path.commonprefix([old[head:][::-1], new[head:][::-1]]))  # noqa: RUF071
        parts = (old[:head], old[head : len(old) - tail], old[len(old) - tail :])
        pattern = re.compile("".join(f"({re.escape(part)})" for part in parts).replace("\\\n", r"\r?\n"))
        if not (first := pattern.search(text)):
            raise ToolError(f"`old` is not in {target.name}. {_near_miss(text, old)}")
        line = text.count("\n", 0, first.start()) + 1
        overlapping = first.start() + 1 + text.startswith("\r\n", first.start())
        if not self.all and pattern.search(text, overlapping):
            found = [match.start() for match, _ in zip(pattern.finditer(text), range(10), strict=False)]
            lines = ", ".join(dict.fromkeys(str(text.count("\n", 0, at) + 1) for at in found))
            raise ToolError(f"`old` occurs more than once in {target.name} (line {lines}). Add context, or set `all`.")
        middle = new[head : len(new) - tail]

        def replacement(match: re.Match[str]) -> str:
            crlf = "\n" in middle and _ends_in_crlf(text, match.start(2))
            return match[1] + (middle.replace("\n", "\r\n") if crlf else middle) + match[3]

        result, times = pattern.subn(replacement, text)
        return result, f"edited {target.name} " + (f"at line {line}" if times == 1 else f"in {count(times, 'place')}")


def _ends_in_crlf(text: str, at: int) -> bool:
    """The line at this place, or the one before if it is the last and has no end."""
    end = found if (found := text.find("\n", at)) >= 0 else text.rfind("\n")
    return end > 0 and text[end - 1] == "\r"


def _near_miss(text: str, old: str) -> str:
    lines, wanted = text.replace("\r\n", "\n").split("\n"), old.strip("\n").split("\n")
    if all(re.match(r"\s*\d+\t", line) for line in wanted):
        return "It starts with `read`'s line numbers: leave those out."
    squeezed, sought = (["".join(line.split()) for line in some] for some in (lines, wanted))
    anchor = max(range(len(sought)), key=lambda index: len(sought[index]))
    candidates = [line[:200] for line in squeezed[:20_000]]
    close = difflib.get_close_matches(sought[anchor][:200], set(candidates), n=1, cutoff=0.5)
    starts = [max(0, index - anchor) for index, line in enumerate(candidates) if close and line == close[0]][:200]
    if not starts:
        return "Nothing is close to it. Read the file again."
    start = max(
        starts, key=lambda at: sum(a == b for a, b in zip(squeezed[at : at + len(sought)], sought, strict=False))
    )
    shown = lines[start : start + min(len(wanted), 30)]
    same = squeezed[start : start + len(sought)] == sought
    lead = "These lines differ from it only in whitespace:" if same else "The nearest lines are:"
    return valid("\n".join([lead, *(f"{start + n}\t{line[:500]}" for n, line in enumerate(shown, 1))]))
