"""Making outside text safe to store, send and show."""

import re

_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][0-~]|[=>78])")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def valid(text: str) -> str:
    """Without lone surrogates, which JSON encoders and providers refuse."""
    return _SURROGATE.sub("\ufffd", text)


def plain(output: bytes) -> str:
    """A command's output without its colours and cursor moves."""
    return _ESCAPE_SEQUENCE.sub("", output.decode(errors="replace")).replace("\r\n", "\n")


def inert(text: str) -> str:
    """For a terminal: control characters are shown, never obeyed."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], valid(text).replace("\r\n", "\n"))


def one_line(text: str, width: int = 100) -> str:
    line = " ".join(text[: width * 4].split())
    return line if len(line) <= width else line[: width - 1] + "…"


def clip(text: str, limit: int) -> str:
    """The start and the end of a long text, with a mark where the middle was."""
    if len(text) <= limit:
        return text
    head = limit // 3
    return f"{text[:head]}\n[… {len(text) - limit:,} characters cut …]\n{text[head - limit :]}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: list[str], most: int = 8) -> str:
    """The first few names, and how many more there are."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def code(text: str) -> str:
    """Inline, so that no name or command can be read as Markdown or HTML."""
    ticks = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{ticks} {' '.join(text.split())} {ticks}" if "`" in text else f"`{' '.join(text.split())}`"


def fenced(text: str) -> str:
    ticks = "`" * max(3, max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{ticks}text\n{text}\n{ticks}"
