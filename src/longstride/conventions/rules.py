"""AGENTS.md files: the user's own, and those of a project's folders."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from longstride.conventions import documents
from longstride.conventions.documents import Report, Unusable
from longstride.home import Home
from longstride.text import valid
from longstride.workspace.place import Place

LONGEST_RULES = 32_000
_MOST_INCLUDED = 20
_RULE_FILES = ("agents.override.md", "agents.md", "claude.md", ".claude")
# What a dependency ships is no rule of this project.
_NOT_THE_PROJECTS = {"node_modules", "site-packages", ".git"}
_INCLUDE = r"(?ims)^```.*?^```|^[ \t]*(?:[-*] +)?@([^\s\0]+\.md)[ \t]*$"


def user_rules(home: Home, report: Report = documents.unreported) -> str:
    for path in documents.named(home.config.parent, "agents.md"):
        if text := _bounded(path, None, "The rest is left out.", report):
            return f"# The user's rules, for every project\n{text}"
    return ""


def opening_rules(place: Place, report: Report = documents.unreported) -> list[str]:
    """From the workspace's root down to the starting folder."""
    return [text for folder in _down_to(place, place.cwd) if (text := _rules(place, folder, report))]


def nested_rules(place: Place, path: Path) -> list[str]:
    """Those that govern a path, and were not in the opening."""
    folders = [
        folder
        for folder in _down_to(place, path)
        if not place.cwd.is_relative_to(folder) and _NOT_THE_PROJECTS.isdisjoint(folder.relative_to(place.root).parts)
    ]
    # A folder's `.claude/CLAUDE.md` belongs to that folder, and was told with it.
    return [text for it in folders if it.name != ".claude" and (text := _rules(place, it, documents.unreported))]


def with_includes(path: Path, inside: Path | None, seen: set[Path] | None = None) -> str:
    """A line like `@docs/style.md` stands for that file, as in Claude Code."""
    seen = set() if seen is None else seen
    seen.add(documents.real(path, inside))

    def included(line: re.Match[str]) -> str:
        if not line[1] or len(seen) > _MOST_INCLUDED:
            return line[0]
        other = path.parent / os.path.expanduser(line[1])
        try:
            return line[0] if documents.real(other, inside) in seen else with_includes(other, inside, seen)
        except Unusable:
            return line[0]

    text, _ = documents.start_of(path, inside, documents.LARGEST)
    return re.sub(_INCLUDE, included, text).strip()


def _down_to(place: Place, path: Path) -> list[Path]:
    return [folder for folder in (*reversed(path.parents), path) if folder.is_relative_to(place.root)]


def _rules(place: Place, folder: Path, report: Report) -> str:
    for path in _rule_files(folder):
        if text := _bounded(path, place.root, "Read the file for the rest.", report):
            return f"# The project's rules, from {place.name(path)}\n{text}"
    return ""


def _rule_files(folder: Path) -> Iterator[Path]:
    """The folder is listed once, since it may be large and this comes before each call of a file tool."""
    found = sorted(name for name in documents.names_in(folder) if name.lower() in _RULE_FILES)
    for name in sorted(found, key=lambda it: _RULE_FILES.index(it.lower())):
        yield from documents.named(folder / name, "claude.md") if name.lower() == ".claude" else [folder / name]


def _bounded(path: Path, inside: Path | None, advice: str, report: Report) -> str:
    try:
        text = with_includes(path, inside)
    except Unusable as error:
        report(f"Skipped the rules in {valid(str(path))}: {error}.")
        return ""
    if len(text) <= LONGEST_RULES:
        return text
    report(f"The model is given only the first {LONGEST_RULES:,} characters of {valid(str(path))}. Shorten it.")
    return f"{text[:LONGEST_RULES]}\n[cut] {advice}"
