"""Text, Markdown and diffs as rows of the screen. Every row is made by `row`, which obeys nothing in its text.

Only the terminal's own colours are used, on its own background, so light and dark need no setting. No meaning rests on
colour alone.
"""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual.strip import Strip

from longstride.text import inert

Piece = str | tuple[str, str]
"""Text, or text and its Rich style."""

ACCENT = "cyan"
PROOF = "magenta"
BLANK = Strip([], 0)
MOST_LINES = 5000
_CONSOLE = Console(color_system="standard", force_terminal=True, markup=False, emoji=False, highlight=False)
_HUNK = re.compile(r"@@ -(\d{1,12})(?:,\d+)? \+(\d{1,12})(?:,\d+)? @@")
_ABOUT_THE_FILE = re.compile(r"\\ |(new|deleted) file mode \d+$")
_FENCE = re.compile(r" *(`{3,}|~{3,})")
_LONGEST_MARKDOWN, _LONGEST_STREAMED = 40_000, 4000


def safe(text: str) -> str:
    return inert(text).replace("\u2028", "\\u2028").replace("\u2029", "\\u2029").expandtabs(4)


def row(*pieces: Piece | Segment) -> Strip:
    segments = []
    for piece in pieces:
        text, style = (piece, None) if isinstance(piece, str) else piece[:2]
        if text:
            parsed = Style.parse(style or "none") if isinstance(style, str | None) else style
            segments.append(Segment(safe(text).replace("\n", " "), parsed))
    return Strip(segments)


def fitted(strip: Strip, width: int) -> Strip:
    return strip if strip.cell_length <= width else Strip.join([strip.crop(0, max(width - 1, 0)), row(("…", "dim"))])


def spread(left: Strip, right: Strip, width: int) -> Strip:
    """One at each edge. Where they do not fit, the left one gives way."""
    left = fitted(left, max(width - right.cell_length - 2, 0))
    return Strip.join([left, row(" " * (width - left.cell_length - right.cell_length)), right])


def beside(first: Piece, rows: Iterable[Strip], rest: Piece | None = None) -> list[Strip]:
    """With a margin, which after the first row is `rest`, or blank."""
    lead = row(first)
    later = row(" " * lead.cell_length if rest is None else rest)
    return [Strip.join([later if number else lead, it]) for number, it in enumerate(rows)]


def prose(width: int, *pieces: Piece) -> list[Strip]:
    """Wrapped between words."""
    text = Text.assemble(*(safe(it) if isinstance(it, str) else (safe(it[0]), it[1]) for it in pieces))
    return [row(*line.render(_CONSOLE)) for line in text.wrap(_CONSOLE, max(width, 4), overflow="fold")]


def verbatim(width: int, text: str, style: str = "") -> list[Strip]:
    """Wrapped at the edge, as a terminal would."""
    lines = text.split("\n")
    rows = [row((part, style)) for line in lines[:MOST_LINES] for part in _chopped(_squeezed(line, width), width)]
    return rows + _left_out(lines)


def diff(width: int, patch: str, *, brief: bool = False, names: bool = False) -> list[Strip]:
    """A unified diff, with line numbers. A `brief` one has only the changed lines and their neighbours,
    and if asked the files' `names`."""
    rows: list[Strip] = []
    old = new = 0
    lines, in_hunk = patch.removesuffix("\n").split("\n") if patch else [], False
    for at, line in enumerate(lines[:MOST_LINES]):
        if hunk := _HUNK.match(line):
            rows += [row(("    ⋮", "dim"))] * in_hunk
            old, new, in_hunk = int(hunk[1]), int(hunk[2]), True
        elif in_hunk and line[:1] in ("+", "-", " "):
            if not brief or any(it[:1] in ("+", "-") for it in lines[at - 1 : at + 2]):
                style = {"+": "green", "-": "red", " ": "dim"}[line[0]]
                parts = [row((part, style)) for part in _chopped(line[1:].removesuffix("\r"), width - 8)]
                rows += beside((f"{old if line[0] == '-' else new:>5} ", "dim"), beside((f"{line[0]} ", style), parts))
            old, new = old + (line[0] != "+"), new + (line[0] != "-")
        elif line.startswith("diff --git ") and (names or not brief):
            both = line.removeprefix("diff --git ")
            rows += [BLANK] * bool(at) + verbatim(width, both[len(both) // 2 + 1 :].replace("b/", "", 1), "bold")
            in_hunk = False
        elif brief:
            pass
        elif in_hunk or not re.match(r"index \w+\.\.\w+|(---|\+\+\+) ", line):
            rows += verbatim(width, line.removesuffix(" mode 100644"), "dim" * bool(_ABOUT_THE_FILE.match(line)))
    return rows + _left_out(lines)


def markdown(width: int, text: str, *, streaming: bool) -> list[Strip]:
    """Part by part, so that a reply that is streaming costs only its last part. A long one waits for its colours."""
    *parts, last = _parts(safe(text))
    rows = [it for part in parts for it in (*_rendered(width, part), BLANK)]
    return rows + (verbatim if streaming and len(last) > _LONGEST_STREAMED else _rendered)(width, last)


@lru_cache(maxsize=2048)
def _rendered(width: int, text: str) -> list[Strip]:
    if len(text) > _LONGEST_MARKDOWN:
        return verbatim(width, text)
    if not re.search(r"[*_`#|\[~&\\]|^\s*([-+>=]|\d+[.)])|^ {4}", text, re.MULTILINE):
        return prose(width, text)
    from longstride.surfaces.tui.markdown import rendered

    rows = [row(*line) for line in rendered(text, width)]
    filled = [number for number, it in enumerate(rows) if it.text.strip()]
    return rows[filled[0] : filled[-1] + 1] if filled else verbatim(width, text)


def _parts(text: str) -> Iterator[str]:
    """Cut where a blank line is followed by something that cannot belong to what came before."""
    part: list[str] = []
    fence = ""
    for line in text.strip().split("\n"):
        if not fence and part and not part[-1].strip() and re.match(r"(?![-*+] |\d+[.)] )\S", line):
            yield "\n".join(part).rstrip()
            part = []
        if found := _FENCE.match(line):
            closes = fence and found[1].startswith(fence) and not line[found.end() :].strip()
            fence = "" if closes else fence or found[1]
        part.append(line)
    yield "\n".join(part)


def _squeezed(line: str, width: int) -> str:
    """Test runners rule and pad their lines for a screen with no margin."""
    if 0 < (over := len(line) - width) <= 12:
        return re.sub(rf"(?<=\S) {{{over + 12}}}|([=_-])\1{{{over + 11}}}", lambda run: run[0][:12], line, count=1)
    return line


def _chopped(line: str, width: int) -> list[str]:
    line = safe(line)
    return [line] if cell_len(line) <= width else chop_cells(line, max(width, 2))


def _left_out(lines: list[str]) -> list[Strip]:
    return [row((f"… {len(lines) - MOST_LINES:,} more lines are not shown", "dim"))] * (len(lines) > MOST_LINES)
