"""Markdown files as people save them, with optional YAML front matter."""

import os
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from msgspec import Struct

from longstride.text import one_line, valid
from longstride.workspace.files import open_file

Report = Callable[[str], None]
"""Tells the user of a file that was skipped."""

LARGEST = 256_000
MOST_ENTRIES = 500
_LONGEST_FRONT = 16_000
_MOST_NESTS = 100  # a parser needs seconds, or all of its stack, for thousands
_FRONT = r"(?ms)\s*^---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$\n?"
_BARE_VALUE = r"""(?m)^([\w-]+):[ \t]+(?![|>][+\-\d]*[ \t]*$|"[^"\n]*"?[ \t]*$|'[^'\n]*'?[ \t]*$)(?=\S)"""


class Unusable(Exception):
    """The message says why, as a clause about the file."""


class Document(Struct, frozen=True):
    fields: dict[str, Any]
    body: str

    @property
    def description(self) -> str:
        return self.field("description") or self.body.partition("\n")[0].lstrip("# ")

    def field(self, name: str) -> str:
        """On one line. YAML takes a hint like `[file]` for a list, so a list is written back that way."""
        value = self.fields.get(name, "")
        if isinstance(value, dict):  # a sentence with a colon, on a line of its own
            value = " ".join(f"{key}: {text}" for key, text in value.items() if isinstance(text, str))
        elif isinstance(value, list):
            value = f"[{', '.join(item for item in value if isinstance(item, str))}]"
        return " ".join(value.split()) if isinstance(value, str) else ""

    def flag(self, name: str, *, default: bool) -> bool:
        return self.field(name).lower() in ("true", "yes", "on", "1") if self.field(name) else default


def unreported(problem: str) -> None:
    pass


def entries(folder: Path) -> list[Path]:
    """Nothing, if it is not a folder that can be read."""
    return [folder / name for name in sorted(names_in(folder))]


def below(folder: Path, report: Report = unreported) -> list[Path]:
    """The Markdown files in it and in its folders."""
    return [it for it in first_entries(folder, report, depth=3) if it.suffix.lower() == ".md" and not os.path.isdir(it)]


def first_entries(folder: Path, report: Report, *, depth: int) -> list[Path]:
    walked = list(islice(_walk(folder, depth), MOST_ENTRIES + 1))
    if len(walked) > MOST_ENTRIES:
        where = valid(str(folder))
        report(f"Only the first {MOST_ENTRIES} files and folders in {where} are looked at. Move the unused ones out.")
    return walked[:MOST_ENTRIES]


def _walk(folder: Path, depth: int) -> Iterator[Path]:
    for name in sorted(names_in(folder)) if depth else ():
        if not name.startswith("."):
            yield folder / name
            yield from _walk(folder / name, depth - 1)


def names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def named(folder: Path, *names: str) -> list[Path]:
    """What is at this path below `folder`, in any letter case."""
    found = [folder]
    for name in names:
        found = sorted(above / it for above in found for it in names_in(above) if it.lower() == name)
    return found


def command_name(text: str) -> str:
    return re.sub(r"[\s/]+", "-", valid(text).strip().lower())


def real(path: Path, inside: Path | None) -> Path:
    """A project's files must stay `inside` it, since a repository could link any name to one of the user's secrets."""
    resolved = Path(os.path.realpath(path))
    if inside and not resolved.is_relative_to(inside):
        raise Unusable("it is a link that leads out of the workspace")
    return resolved


def start_of(path: Path, inside: Path | None, limit: int) -> tuple[str, bool]:
    """The text of the first `limit` bytes, and whether there are more."""
    try:
        with open_file(real(path, inside)) as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise Unusable(f"it cannot be read ({error.strerror})") from error
    if b"\0" in content:
        raise Unusable("it is not UTF-8 text; save it as that")
    return re.sub("\r\n?", "\n", content[:limit].decode("utf-8-sig", "replace")), len(content) > limit


def read(path: Path, inside: Path | None = None) -> Document:
    text, more = start_of(path, inside, LARGEST)
    if more:
        raise Unusable(f"it is larger than {LARGEST:,} bytes; move the bulk to a file that it names")
    return parse(text)


def with_text(path: Path, inside: Path | None = None) -> Document:
    if not (document := read(path, inside)).body:
        raise Unusable("it has no text")
    return document


def parse(text: str) -> Document:
    if not (front := re.match(_FRONT, text)):
        return Document({}, text.strip())
    if len(front[1]) > _LONGEST_FRONT:
        raise Unusable(f"its front matter has more than {_LONGEST_FRONT:,} characters; move the bulk below it")
    if len(re.findall(r"[\[{]|[-?:][ \t]+(?=[-?:][ \t])", front[1])) > _MOST_NESTS:
        raise Unusable(f"its front matter has more than {_MOST_NESTS} brackets or nested lists; simplify it")
    import yaml

    source = re.sub(r"(?m)^([\w-]+:)\xa0", r"\1 ", front[1])  # as pasted from a web page; YAML would see no key
    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)  # either makes only strings, lists and maps
    try:
        try:
            fields = yaml.load(source, loader)
        except yaml.YAMLError:
            # People write `description: Use when: ...` and `argument-hint: [a] [b]`, and other agents take it.
            fields = yaml.load(re.sub(_BARE_VALUE, r"\1: >-\n ", source.expandtabs(2)), loader)
    except (yaml.YAMLError, RecursionError) as error:
        cause = one_line(getattr(error, "problem", None) or type(error).__name__)
        raise Unusable(f"its front matter is not valid YAML ({cause})") from error
    if not isinstance(fields, dict | None):
        return Document({}, text.strip())  # prose between two horizontal rules
    spelt = {key.lower().replace("_", "-"): value for key, value in (fields or {}).items()}
    return Document(spelt, text[front.end() :].strip())
